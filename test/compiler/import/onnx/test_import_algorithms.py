"""Operators that are more than a formula: heaps, scans, scatters, transforms and patches."""

import time

import numpy as np
import onnx
import pytest

import ferrule
from graphs import Graph
from running import (
    assert_close,
    assert_matches,
    compile_for,
    onnx_reference,
    onnx_runtime,
    random_inputs,
    run,
    run_artifact,
)


@pytest.mark.parametrize("after", [pytest.param("import", marks=pytest.mark.slow), None])
def test_top_k_scans_and_scatters_at_every_length(after):
    g = Graph()
    x, where = g.input("x", (2, "n", 3)), g.input("where", (2, "n", 3), np.int64)
    length = g.Shape(x, start=1, end=2)
    rounded = g.Round(x)
    outputs = [
        *g.TopK(rounded, [4], axis=1, outputs=2),
        *g.TopK(rounded, length, axis=1, largest=0, outputs=2),
        *g.TopK(x, [1], outputs=2),
        g.CumSum(x, 1, exclusive=1, reverse=1),
        g.CumSum(where, 0),
        g.ScatterElements(x, where, rounded, axis=1, reduction="add"),
        g.ScatterND(x, g.Slice(where, [0], [2], [2]), g.Neg(x), reduction="max"),
        g.Det(g.Slice(x, [0], [3], [1])),
    ]
    model = g.model(*outputs)
    artifact = compile_for(model, shapes={"x": (2, (4, 40), 3)}, reference_after=after)
    for size in (0, 0.1, 0.35, 1):
        inputs = random_inputs(artifact, size=size)
        before = inputs[0].copy()
        actual = run_artifact(artifact, inputs)
        np.testing.assert_array_equal(inputs[0], before)
        for name, ours, theirs in zip(outputs, actual, onnx_runtime(model, inputs), strict=True):
            assert_close(ours, theirs, name=name)


def test_their_cost_is_not_quadratic():
    """At this size a quadratic algorithm takes minutes."""
    size = 8400 * 80
    g = Graph()
    x, order = g.input("x", (size,)), g.input("order", (size,), np.int64)
    best, places = g.TopK(x, [300], outputs=2)
    model = g.model(best, places, g.CumSum(order, 0), g.ScatterElements(x, order, x))
    # In rising order, every element enters the heap.
    x, order = np.arange(size, dtype=np.float32), g.random.permutation(size)
    x[7] = np.nan
    with ferrule.VirtualMachine(compile_for(model).path) as vm:
        start = time.process_time()
        best, places, sums, scattered = vm["main"](x, order)
        assert time.process_time() - start < 2
    assert places.tolist() == [7, *range(size - 1, size - 300, -1)]
    np.testing.assert_array_equal(best, x[places])
    np.testing.assert_array_equal(sums, np.cumsum(order))
    np.testing.assert_array_equal(scattered[order], x)


def test_they_take_part_in_shape_arithmetic():
    g = Graph()
    x = g.input("x", ("n", 6))
    ends = g.CumSum(g.Shape(x), 0)
    sizes = g.ScatterElements(g.TopK([1, 3, 2], [3], outputs=2)[0], [2], g.Gather(ends, [1]))
    artifact = compile_for(g.model(g.ConstantOfShape(sizes)), "generic", shapes={"x": "1..4x6"})
    assert run_artifact(artifact, [np.zeros((2, 6), np.float32)])[0].shape == (3, 2, 8)


def test_fourier_transforms_of_smooth_prime_and_symbolic_lengths():
    g = Graph()
    x, signal = g.input("x", (2, 60, 2)), g.input("signal", (1, "n", 1))
    outputs = [
        g.DFT(x, 128),
        g.DFT(x, 77, inverse=1),
        g.DFT(x, None, 0),
        g.DFT(x, 21, inverse=1, onesided=1),
        g.DFT(signal, onesided=1),
        g.STFT(signal, 5, g.HannWindow(12)),
    ]
    model = g.model(*outputs)
    artifact = compile_for(model, "generic", shapes={"signal": "1x12..31x1"})
    for size in (0, 1):
        inputs = random_inputs(artifact, size=size)
        expected = onnx_reference(model, inputs)
        for ours, theirs in zip(run_artifact(artifact, inputs), expected, strict=True):
            assert_close(ours, theirs)


def test_a_signal_with_no_axis_of_parts():
    g = Graph()
    assert_matches(g.model(g.STFT(g.input("x", (2, 30)), 5, g.HannWindow(12))), cpu="generic")


def test_patches_and_regions():
    g = Graph()
    x = g.input("x", (2, 4, 7, 6))
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    offsets, mask = g.input("offsets", (2, 24, 4, 4)), g.input("mask", (2, 12, 4, 4))
    geometry = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 0]}
    regions = np.float32([[0, 0, 0, 9, 11], [1, 3, 2, 4, 30], [1, 40, 40, 50, 50]])
    model = g.model(
        g.MaxUnpool(*g.MaxPool(x, outputs=2, **window), [2, 4, 7, 6], **window),
        g.Col2Im(g.Reshape(x, [2, 12, 14]), [13, 4], [3, 2], **geometry),
        g.MaxRoiPool(x, regions, pooled_shape=[2, 3], spatial_scale=0.5),
        g.DeformConv(
            x,
            g.weights(6, 2, 3, 2),
            offsets,
            g.weights(6),
            mask,
            group=2,
            offset_group=2,
            **geometry,
        ),
    )
    assert_matches(model)


def test_integer_sums_along_the_last_axis_and_the_error_function_of_integers():
    g = Graph(opset=11)
    x = g.input("x", (2, 3), np.int32)
    model = g.model(g.ReduceL1(x, axes=[1], keepdims=0), g.MatMul(x, g.Transpose(x)), g.Erf(x))
    outputs = run(model, [np.int32([[-9, 0, 1], [2, 3, 9]])], "generic")
    assert [y.tolist() for y in outputs] == [
        [10, 14],
        [[82, -9], [-9, 94]],
        [[-1, 0, 0], [0, 0, 1]],
    ]


def test_packing_round_trips():
    g = Graph(opset=29)
    x = g.input("x", (2, 23), np.uint8)
    words = onnx.TensorProto.UINT32
    model = g.model(
        g.Unpack(g.Pack(x, bits=3, output_type=words), 23, bits=3),
        g.Unpack(g.Pack(x, radix=7, group_size=22, axis=0), 2, radix=7, group_size=22, axis=0),
        g.Pack(g.Slice(x, [0], [8], [1]), bits=3),
    )
    codes = g.random.integers(0, 7, (2, 23), np.uint8)
    codes[0, :8] = [0, 1, 2, 3, 4, 5, 6, 0]
    first, second, packed = run(model, [codes], "generic")
    assert first.tolist() == second.tolist() == codes.tolist()
    assert packed[0].tolist() == [136, 198, 26]


def test_opsets_before_9_broadcast_and_normalise_in_their_own_way():
    g = Graph(opset=6)
    x = g.input("x", (2, 3, 4))
    slopes, table = np.float32([1, 2, 3]), g.random.uniform(1, 2, (3, 4)).astype(np.float32)
    model = g.model(
        g.Sub(x, slopes, broadcast=1, axis=1),
        g.PRelu(x, slopes),
        g.BatchNormalization(x, table, table, table, table, spatial=0, is_test=1, epsilon=0.0),
    )
    x = g.random.standard_normal((2, 3, 4), np.float32)
    difference, rectified, normalised = run(model, [x], "generic")
    assert_close(difference, x - slopes[:, None])
    assert_close(rectified, np.where(x < 0, x * slopes[:, None], x))
    assert_close(normalised, (x - table) * np.sqrt(table) + table)


def test_the_phase_of_a_flat_signal_is_a_number():
    window, level = np.float32(np.hanning(21)[:-1]), np.float32(-0.029441748)
    g = Graph()
    spectrum = g.STFT(g.input("x", (1, 20, 1)), 5, window, 20)
    real, imaginary = (g.Gather(spectrum, part, axis=3) for part in (0, 1))
    model = g.model(g.Atan(g.Div(imaginary, real)))
    (phase,) = run(model, [np.full((1, 20, 1), level)], "generic")
    exact = np.fft.rfft(np.float64(window) * level)
    np.testing.assert_allclose(phase[0, 0], np.arctan(exact.imag / exact.real), atol=1e-6)
