"""Winograd on bytes gives the very sums of the direct algorithm. NumPy's int64 judges."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ferrule
from graphs import Graph
from running import assert_matches, compile_for, run_artifact

CPU = "x86-64-v3"


def convolve(x, weights, zero_point=0):
    padded = np.pad(x.astype("i8") - zero_point, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weights.astype("i8"), optimize=True)


def squares(artifact):
    """The sides of the transforms in its C."""
    source = (artifact.path / "lib0.c").read_text()
    return {side for side in (4, 6) if f"winograd_input_i8_{side}x{side}x" in source}


def extreme_images(random, shape):
    """Flat, and then with the signs of a transform's row, which make its largest point."""
    yield np.full(shape, 255, np.uint8)
    rows, columns = (np.arange(size) % 4 == 3 for size in shape[2:])
    yield np.broadcast_to(255 * (rows[:, None] == columns), shape).astype(np.uint8)
    yield random.choice(np.uint8([0, 255]), shape)


@pytest.mark.parametrize(
    ("cpu", "options"),
    [(CPU, {}), (CPU, {"reference_after": "tile-dispatch"}), ("x86-64-v4", {})],
    ids=["avx2", "reference", "avx512"],
)
def test_every_edge_of_a_tile_and_a_vector(cpu, options):
    g, cases = Graph(), []
    for batch, depth, n, height, width in ((2, 33, 47, 13, 10), (1, 70, 65, 2, 59)):
        shape = (batch, depth, height, width)
        weights = g.random.choice(np.int8([-128, 127]), (n, depth, 3, 3))
        x = g.input(f"x{len(cases)}", shape, np.uint8)
        cases.append((g.ConvInteger(x, weights, np.uint8(7), pads=[1] * 4), shape, weights))
    artifact = compile_for(g.model(*(y for y, _, _ in cases)), cpu, **options)
    assert squares(artifact) == {4, 6}
    for inputs in zip(*(extreme_images(g.random, shape) for _, shape, _ in cases), strict=True):
        for y, x, (_, _, weights) in zip(
            run_artifact(artifact, inputs), inputs, cases, strict=True
        ):
            np.testing.assert_array_equal(y, convolve(x, weights, 7))


@pytest.mark.parametrize(("depth", "side"), [(114, 6), (115, 4)])
def test_a_sum_that_the_larger_tile_would_wrap_takes_the_smaller(depth, side):
    """255 * 128 * 9 * 114 is just below 2^25."""
    g, shape = Graph(), (1, depth, 16, 16)
    weights = np.full((32, depth, 3, 3), -128, np.int8)
    y = g.ConvInteger(g.input("x", shape, np.uint8), weights, pads=[1] * 4)
    artifact = compile_for(g.model(y), CPU)
    assert squares(artifact) == {side}
    for x in extreme_images(g.random, shape):
        np.testing.assert_array_equal(run_artifact(artifact, [x])[0], convolve(x, weights))


def test_a_residual_block_has_the_bits_of_the_direct_algorithm():
    g = Graph()
    x = g.qdq(g.input("x", (1, 40, 18, 14)), 0.03, -5)
    y = g.qdq(g.Conv(x, g.quantised_weights(40, 40, 3, 3), g.weights(40), pads=[1] * 4), 0.03)
    model = g.model(g.qdq(g.Relu(g.Add(x, y)), 0.03, -128))
    inputs = [g.random.standard_normal((1, 40, 18, 14), "f")]
    fast = assert_matches(model, inputs, CPU, threads=2)
    direct = compile_for(model, f"{CPU} -winograd=0")
    assert (squares(fast), squares(direct)) == ({6}, set())
    np.testing.assert_array_equal(run_artifact(fast, inputs), run_artifact(direct, inputs))


def test_open_sizes_from_one_pixel_to_many_bands():
    g = Graph()
    weights = g.random.integers(-128, 128, (24, 32, 3, 3), np.int8)
    x = g.input("x", ("batch", 32, "height", "width"), np.uint8)
    artifact = compile_for(g.model(g.ConvInteger(x, weights, pads=[1] * 4)), CPU)
    assert squares(artifact) == {6}
    run = ferrule.VirtualMachine(artifact.path, threads=2)["main"]
    for batch, height, width in ((1, 1, 1), (9, 3, 40), (1, 4, 4), (7, 4, 5), (2, 45, 67)):
        x = g.random.integers(0, 256, (batch, 32, height, width), np.uint8)
        np.testing.assert_array_equal(run(x), convolve(x, weights))


def test_a_float_layer_whose_weights_have_the_same_bytes_transforms_its_own():
    g, shape = Graph(), (1, 32, 16, 16)
    floats = g.random.standard_normal((32, 32, 3, 3), "f")
    weights = floats.view("i1").reshape(-1, 32, 3, 3)
    exact = g.ConvInteger(g.input("q", shape, np.uint8), weights, pads=[1] * 4)
    artifact = compile_for(g.model(exact, g.Conv(g.input("x", shape), floats, pads=[1] * 4)), CPU)
    assert [layer["kernel"] for layer in artifact.manifest["layers"]].count("winograd_conv") == 2
    q = g.random.integers(0, 256, shape, np.uint8)
    sums, _ = run_artifact(artifact, [q, q.astype("f")])
    np.testing.assert_array_equal(sums, convolve(q, weights))
