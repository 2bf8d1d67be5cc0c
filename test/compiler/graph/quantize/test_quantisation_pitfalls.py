"""Faults that other compilers have had with quantised models."""

import subprocess

import numpy as np
import pytest

import ferrule
from exact_qdq import assert_within_one_unit, evaluate_exactly
from graphs import Graph
from running import assert_matches, compile_for, run, run_artifact

CPUS = ("generic", "x86-64-v3", "native")


def integers(g, *shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return g.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def dequantised_input(g, x, scale, zero_point=0):
    name = g.input(f"x{len(g.inputs)}", x.shape, x.dtype)
    return g.DequantizeLinear(name, np.float32(scale), x.dtype.type(zero_point))


def quantised(g, x, scale, zero_point=0, dtype=np.int8):
    return g.QuantizeLinear(x, np.float32(scale), dtype(zero_point))


def check_integer(model, inputs, cpu="native"):
    outputs = run(model, inputs, cpu, require_integer=True)
    assert_within_one_unit(model, inputs, outputs)
    return outputs


def reasons(artifact):
    return [reason for layer in artifact.manifest["layers"] for reason in layer["declined"]]


@pytest.mark.parametrize("cpu", CPUS)
def test_padding_reads_as_the_zero_point(cpu):
    g = Graph()
    x = integers(g, 1, 5, 6, 7, dtype=np.uint8)
    real = dequantised_input(g, x, 0.02, 201)
    padded = g.Pad(real, [0, 0, 1, 2, 0, 0, 2, 1])
    results = [
        g.Conv(real, g.quantised_weights(4, 5, 3, 3), pads=[2, 1, 1, 2]),
        g.Conv(real, g.quantised_weights(5, 1, 3, 3), pads=[1] * 4, group=5),
        g.Conv(g.qdq(padded, 0.02, 201, np.uint8), g.quantised_weights(4, 5, 3, 3)),
        g.ConvTranspose(real, g.quantised_weights(5, 3, 3, 3, axis=1), strides=[2, 2]),
        g.AveragePool(real, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
        g.MaxPool(padded, kernel_shape=[2, 2]),
        g.Pad(real, [0, 1, 1, 0, 0, 0, 0, 1], 0.777),
    ]
    check_integer(g.model(*(quantised(g, y, 0.06) for y in results)), [x], cpu)


@pytest.mark.parametrize("cpu", CPUS)
def test_ties_go_to_even(cpu):
    g = Graph()
    steps = np.tile(np.array([1, 3, 5, 7, -1, -3, -5, -7], np.int8), 5).reshape(1, 1, 5, 8)
    quarters = dequantised_input(g, steps, 0.25)
    one = g.DequantizeLinear(np.ones((1, 1, 1, 1), np.int8), 1.0)
    results = [quarters, g.Conv(quarters, one), g.input("real", steps.shape)]
    model = g.model(*(quantised(g, y, 0.5) for y in results))
    for y in run(model, [steps, steps / np.float32(4)], cpu):
        assert y.ravel().tolist() == [0, 2, 2, 4, 0, -2, -2, -4] * 5


@pytest.mark.parametrize("after", ["import", None], ids=["reference", "optimised"])
def test_huge_values_saturate(after):
    """onnx.reference converts to int32 first, and so gives the wrong end."""
    g = Graph()
    x = np.float32([3e9, -3e9, 3e38, -3e38, np.inf, -np.inf] * 4)
    real, scale = g.input("x", x.shape), g.input("scale", ())
    results = [quantised(g, real, 0.5, 7), quantised(g, x, 0.5, 7)]
    model = g.model(*results, g.QuantizeLinear(real, scale, np.int8(7)))
    for y in run(model, [x, np.array(0.5, np.float32)], reference_after=after):
        assert y.tolist() == [127, -128] * 12


def test_a_float_input_is_divided_by_its_scale():
    g = Graph()
    scale = np.float32(0.049)
    x = (np.arange(-128, 127, dtype=np.float32) + np.float32(0.5)) * scale
    assert np.any(np.rint(x / scale) != np.rint(x * (1 / scale)))
    [y] = run(g.model(quantised(g, g.input("x", x.shape), scale)), [x])
    np.testing.assert_array_equal(y, np.rint(x / scale))


def test_relu_stays_unless_the_zero_point_is_the_minimum():
    g = Graph()
    x = integers(g, 1, 8, 5, 5)
    real = dequantised_input(g, x, 0.02)
    zero_points = (0, -128, 17)
    layers = [g.Relu(g.Conv(real, g.quantised_weights(8, 8, 1, 1))) for _ in zero_points]
    model = g.model(*(quantised(g, y, 0.03, z) for y, z in zip(layers, zero_points, strict=True)))
    assert tuple(y.min() for y in check_integer(model, [x])) == zero_points


def test_multipliers_above_one_and_tiny():
    g = Graph()
    x = g.random.integers(-2, 3, (6, 4), np.int8)
    wide = integers(g, 4, 300, dtype=np.int16)
    small = g.DequantizeLinear(g.random.integers(-2, 3, (4, 9), np.int8), 1.0)
    large = g.DequantizeLinear(integers(g, 300, 9, dtype=np.int16), 1e-6)
    # This bias is less than one step of the accumulator, and several of the output.
    magnified = g.Gemm(dequantised_input(g, x, 1), small, np.full(9, 0.4, np.float32))
    shrunk = g.MatMul(dequantised_input(g, wide, 1e-3), large)
    model = g.model(quantised(g, magnified, 0.11), quantised(g, shrunk, 0.2))
    assert all(np.unique(y).size > 8 for y in check_integer(model, [x, wide]))


def test_a_bias_that_overflows_the_accumulator_is_not_clipped():
    g = Graph()
    x = integers(g, 1, 4, 3, 3)
    scales = np.array([1e-12, 1e-3, 1e-30, 1.17e-7], np.float32)
    w = g.DequantizeLinear(integers(g, 4, 4, 1, 1), scales, axis=0)
    y = g.Conv(dequantised_input(g, x, 0.02), w, np.array([5, 1, -5, 5], np.float32))
    [result] = check_integer(g.model(quantised(g, y, 0.05)), [x])
    assert [set(result[0, c].flat) for c in (0, 2, 3)] == [{100}, {-100}, {100}]


@pytest.mark.parametrize("cpu", CPUS)
def test_extreme_products_neither_saturate_nor_overflow(cpu):
    g = Graph()
    inputs, results = [], []
    for depth in (64, 70000):
        inputs.append(np.full((2, depth), 255, np.uint8))
        w = g.DequantizeLinear(np.tile(np.array([127, -128], np.int8), (depth, 1)), 1.0)
        y = g.MatMul(dequantised_input(g, inputs[-1], 1), w)
        results.append(quantised(g, y, 255 * depth))
    for y in run(g.model(*results), inputs, cpu, require_integer=True):
        assert y.tolist() == [[127, -128]] * 2


def test_the_axis_moves_with_the_data():
    g = Graph()
    x, image = integers(g, 3, 4, 5), integers(g, 1, 4, 5, 5)
    scales = np.array([0.01, 0.02, 0.03, 0.05], np.float32)
    zeros = np.array([-9, 0, 4, 30], np.int8)
    channels = g.DequantizeLinear(g.input("x", x.shape, np.int8), scales, zeros, axis=-2)
    real = dequantised_input(g, image, 0.02, 3)
    transposed_weights = g.Transpose(g.quantised_weights(7, 5), perm=[1, 0])
    moved = g.Transpose(g.Conv(real, g.quantised_weights(4, 4, 1, 1)), perm=[0, 2, 3, 1])
    model = g.model(
        quantised(g, g.Transpose(channels, perm=[1, 2, 0]), 0.04),
        quantised(g, g.Reshape(channels, [12, 5]), 0.04),
        quantised(g, g.ConvTranspose(real, g.quantised_weights(4, 4, 2, 2, axis=1)), 0.05),
        quantised(
            g, g.ConvTranspose(real, g.quantised_weights(4, 3, 2, 2, axis=-3), group=2), 0.05
        ),
        quantised(g, g.MatMul(real, transposed_weights), 0.05),
        g.QuantizeLinear(moved, scales, zeros, axis=-1),
    )
    check_integer(model, [x, image])


def test_a_declined_fusion_is_correct_and_says_why():
    g = Graph()
    x = integers(g, 1, 4, 5, 5)
    scales = np.array([0.01, 0.02, 0.03, 0.05], np.float32)
    real = g.DequantizeLinear(g.input("x", x.shape, np.int8), scales, axis=1)
    mixed = g.Conv(real, g.quantised_weights(6, 4, 3, 3), name="mixed")
    apart = g.Conv(real, g.quantised_weights(8, 1, 3, 3), group=4, name="apart")
    model = g.model(quantised(g, g.Relu(mixed), 0.05), quantised(g, apart, 0.05))
    artifact = compile_for(model)
    assert_within_one_unit(model, [x], run_artifact(artifact, [x]))
    convolutions = [layer for layer in artifact.manifest["layers"] if layer["macs"]]
    assert [(c["dtype"], bool(c["declined"])) for c in convolutions] == [
        ("f32", True),
        ("i8", False),
    ]
    assert "quantised along axis 1" in convolutions[0]["declined"][0]
    with pytest.raises(ferrule.Error, match=r"'mixed'.*stays in float.*along axis 1"):
        compile_for(model, require_integer=True)


def test_a_pattern_of_constants_folds():
    g = Graph()
    x = integers(g, 1, 6, 3, 3)
    constant = g.DequantizeLinear(integers(g, 1, 4, 5, 5), 0.02)
    folded = g.qdq(g.Relu(g.Conv(constant, g.quantised_weights(6, 4, 3, 3))), 0.03)
    model = g.model(quantised(g, g.Add(dequantised_input(g, x, 0.02), folded), 0.05))
    artifact = compile_for(model, require_integer=True)
    assert_within_one_unit(model, [x], run_artifact(artifact, [x]))
    assert len(artifact.manifest["layers"]) == 1
    no_orphans = ["cc", "-c", "-o", "/dev/null", "-Werror=unused-function", "lib0.c"]
    subprocess.run(no_orphans, cwd=artifact.path, check=True)


def test_many_channels_and_a_bias_behind_a_reshape():
    g = Graph()
    x = integers(g, 1, 3, 2, 2)
    bias = g.DequantizeLinear(g.random.integers(-900, 900, 1100, np.int32), 2e-3)
    y = g.Conv(dequantised_input(g, x, 0.02), g.quantised_weights(1100, 3, 1, 1))
    model = g.model(quantised(g, g.Add(y, g.Reshape(bias, [1, -1, 1, 1])), 0.04))
    check_integer(model, [x])


def test_each_rounding_of_a_fused_chain_is_kept():
    g = Graph()
    x = integers(g, 1, 8, 6, 6)
    real = dequantised_input(g, x, 1 / 32)
    weights = g.DequantizeLinear(integers(g, 8, 8, 1, 1), 1 / 256)
    coarse = g.qdq(g.Conv(real, weights), 0.5, 3)
    gated = g.Mul(coarse, g.qdq(g.Sigmoid(coarse), 1 / 8, -128))
    model = g.model(quantised(g, g.Add(g.qdq(gated, 1 / 16), real), 1 / 16))
    artifact = compile_for(model, require_integer=True)
    [(expected, _)] = evaluate_exactly(model, [x])
    np.testing.assert_array_equal(run_artifact(artifact, [x])[0], expected)


def test_resizing_and_weights_quantised_in_the_graph_stay_integer():
    g = Graph()
    x = g.qdq(g.input("x", (1, 3, 5, 6)), 0.03, 100, np.uint8)
    resized = [g.Resize(x, None, [1.0, 1.0, 2.0, 1.5], mode=m) for m in ("nearest", "linear")]
    convolved = g.Conv(x, g.qdq(g.weights(4, 3, 3, 3), 0.01))
    model = g.model(*(g.qdq(y, 0.04) for y in (*resized, convolved)))
    assert not reasons(assert_matches(model, require_integer=True))


def test_every_float_layer_has_a_reason():
    g = Graph()
    x = g.qdq(g.input("x", (1, 4, 5, 5)), 0.03)
    y = g.Relu(g.Conv(x, g.weights(4, 4, 1, 1), name="kept"))
    y = g.Conv(y, g.quantised_weights(4, 4, 1, 1), name="fed")
    model = g.model(g.qdq(g.Softmax(g.qdq(y, 0.05), name="scores"), 1 / 256, -128))
    with pytest.raises(ferrule.Error) as refusal:
        compile_for(model, require_integer=True)
    lines = [line for line in str(refusal.value).splitlines() if "stays in float" in line]
    expected = [("kept", "weights are not"), ("fed", "input is not"), ("scores", "no integer form")]
    for line, (name, reason) in zip(lines, expected, strict=True):
        assert f"'{name}'" in line
        assert reason in line
    recorded = " ".join(reasons(compile_for(model)))
    assert all(reason in recorded for _, reason in expected)
