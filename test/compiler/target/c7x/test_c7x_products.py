"""The products that the MMA takes in 16 bits, against NumPy."""

import numpy as np
import onnx
import pytest

import ferrule
from c7x_models import MMALIB, transformer_block
from ferrule.cli import main
from graphs import Graph
from running import onnx_runtime

KERNEL, INT8 = "mmalib_matmul_i16", onnx.TensorProto.INT8


def assert_within_lengths(actual, a, b):
    """Half a step of the result, and the rounding of operands that are floats."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    lengths = np.linalg.norm(a, axis=-1, keepdims=True) * np.linalg.norm(b, axis=-2, keepdims=True)
    assert (np.abs(actual - a @ b) <= 2.0**-14 * lengths).all()


def kernels_of(manifest):
    return [layer["kernel"] for layer in manifest["layers"] if layer["macs"]]


@pytest.mark.quick
def test_floats_of_any_size_times_8_bit_weights(on_c7x):
    g = Graph()
    x = g.random.standard_normal((2, 9, 70)).astype(np.float32)
    x[0, 0], x[0, 1], x[0, 2], x[0, 3, 5] = 0, 1, x[0, 2] * 1e30, 1e4
    x[1] *= np.logspace(-28, 4, 9, dtype=np.float32)[:, None]
    stored = g.random.integers(0, 256, (70, 45), np.uint8)
    scales, zeros = g.random.uniform(0.01, 0.1, 45).astype(np.float32), stored[0]
    stored[:, 7] = zeros[7]
    model = g.model(
        g.MatMul(g.input("x", x.shape), g.DequantizeLinear(stored, scales, zeros, axis=1))
    )
    manifest, (actual,) = on_c7x(model, [x])
    assert kernels_of(manifest) == [KERNEL]
    assert_within_lengths(actual, x, (stored.astype(int) - zeros) * scales)

    x[1, 4, 0] = np.nan
    spoilt = np.isnan(on_c7x(model, [x])[1][0])
    assert spoilt[1, 4].all()
    assert spoilt.sum() == 45


@pytest.mark.parametrize(
    ("left", "right", "is_transposed"),
    [
        ((2, 3, 33, 40), (2, 1, 40, 17), False),
        ((2, 8, 100), (2, 100, 90), True),
        pytest.param((1, 64, 1500), (1, 1500, 32), False, marks=pytest.mark.slow),
    ],
)
def test_two_activations_with_zero_points(on_c7x, left, right, is_transposed):
    g = Graph()
    a, b = g.random.integers(0, 256, left, np.uint8), g.random.integers(-128, 128, right, np.int8)
    a[..., 0, :], b[..., 0] = 255, -128
    given = b.swapaxes(-1, -2).copy() if is_transposed else b
    x = g.DequantizeLinear(g.input("a", left, np.uint8), np.float32(0.5), np.uint8(3))
    y = g.DequantizeLinear(g.input("b", given.shape, np.int8), np.float32(0.25), np.int8(100))
    y = g.Transpose(y, perm=[0, 2, 1]) if is_transposed else y
    manifest, (actual,) = on_c7x(g.model(g.MatMul(x, y)), [a, given])
    assert kernels_of(manifest) == [KERNEL]
    assert_within_lengths(actual, (a.astype(int) - 3) / 2, (b.astype(int) - 100) / 4)


def test_a_pointwise_convolution_that_was_left_in_float(on_c7x):
    g = Graph()
    x = g.qdq(g.input("x", ("n", 20, 5, 7)), 0.03, 4)
    x = g.qdq(g.Conv(x, g.quantised_weights(40, 20, 1, 1)), 0.04)
    weights, bias = g.random.standard_normal((50, 40, 1, 1)).astype(np.float32), g.weights(50)
    model = g.model(x, g.Conv(x, weights), g.Conv(x, weights, bias))
    inputs = [g.random.standard_normal((2, 20, 5, 7)).astype(np.float32)]
    manifest, (image, plain, biased) = on_c7x(model, inputs, shapes={"x": ((1, 3), 20, 5, 7)})
    assert kernels_of(manifest) == ["mmalib_conv2d_i8", KERNEL, KERNEL]
    assert_within_lengths(plain.reshape(2, 50, 35), weights[..., 0, 0], image.reshape(2, 40, 35))
    _, without, with_bias = onnx_runtime(model, inputs)
    np.testing.assert_allclose(biased - plain, with_bias - without, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda g, x: g.MatMul(x, g.weights(64, 64)), "it is not quantised"),
        (
            lambda g, x: g.MatMul(g.ReduceMax(x, [0]), g.quantised_weights(64, 64, axis=1)),
            "few rows",
        ),
        (
            lambda g, x: g.MatMulInteger(g.Cast(x, to=INT8), np.eye(64, dtype=np.int8)),
            "must be exact",
        ),
    ],
)
def test_what_must_not_lose_bits_or_would_not_gain_stays_in_loops(build, reason):
    g = Graph()
    model = g.model(build(g, g.input("x", (64, 64))))
    layers = ferrule.compile(model, MMALIB, dsp_mode="c7x_dload").manifest["layers"]
    assert not any(layer["offloaded"] for layer in layers)
    assert any(reason in text for layer in layers for text in layer["declined"])


def test_a_transformer_block_is_all_on_the_mma_and_passes_the_check(tmp_path):
    model = transformer_block().model()
    manifest = ferrule.compile(model, MMALIB, dsp_mode="c7x_dload").manifest
    assert kernels_of(manifest) == [KERNEL] * 3
    assert {"softmax", "norm"} <= {layer["kernel"] for layer in manifest["layers"]}
    onnx.save(model, tmp_path / "block.onnx")
    assert main(["check", str(tmp_path / "block.onnx"), "--target", MMALIB]) == 0
