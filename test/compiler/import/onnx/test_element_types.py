"""Floats of 16 bits and fewer, and integers of 4 and 2, from the file to the caller's array."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule
from ferrule.cli import main
from ferrule.tensors.element_types import as_bits, is_float
from graphs import Graph
from running import assert_close, compile_for, onnx_reference, random_inputs, run, run_artifact

NAMES = """float16 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
float6_e2m3fn float6_e3m2fn float4_e2m1fn int4 uint4 int2 uint2"""
TYPES = [np.dtype(getattr(ml_dtypes, name, name)) for name in NAMES.split()]
FLOAT = onnx.TensorProto.FLOAT


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every_value(dtype):
    bits = (ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits
    return np.arange(2**bits, dtype=f"u{dtype.itemsize}").view(dtype)


def boundaries(dtype):
    """Each value, each midpoint between two, and the f32 on either side of those."""
    values = np.unique(every_value(dtype).astype(np.float32))
    values = values[np.isfinite(values)].astype(np.float64)
    points = np.float32([*values, *((values[1:] + values[:-1]) / 2), np.inf, -np.inf, np.nan])
    with np.errstate(over="ignore"):
        return np.concatenate([points, *(np.nextafter(points, to) for to in (-np.inf, np.inf))])


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("cpu", ["native", pytest.param("cortex-m7", marks=pytest.mark.slow)])
def test_casts_of_every_value_and_rounding_boundary(cpu):
    g = Graph(opset=25)
    inputs, outputs, expected = [], [], []
    for dtype in TYPES:
        values = every_value(dtype)
        reals = boundaries(dtype) if is_float(dtype) else values.astype(np.float32) * 0.9
        reals = np.abs(reals) if "e8m0" in dtype.name else reals
        inputs += [values, reals]
        x, real = (g.input(f"x{len(g.inputs)}", a.shape, a.dtype) for a in inputs[-2:])
        # An odd length leaves part of a byte over in the file.
        outputs += [g.Cast(x, to=FLOAT), g.Cast(values[1:], to=FLOAT), g.Identity(values[1:])]
        outputs.append(g.Cast(real, to=code_of(dtype)))
        expected += [values.astype(np.float32), values[1:].astype(np.float32), values[1:]]
        if "e8m0" in dtype.name:
            expected.append(onnx.numpy_helper.to_float8e8m0(reals))
            expected[-1][np.isinf(reals)] = 2.0**127
        elif dtype.name.startswith("float8"):
            outputs.append(g.Cast(real, to=code_of(dtype), saturate=0))
            expected += [onnx.numpy_helper.saturate_cast(reals, dtype), reals.astype(dtype)]
        else:
            expected.append(reals.astype(dtype))
    for actual, wanted in zip(run(g.model(*outputs), inputs, cpu), expected, strict=True):
        assert_same(actual, wanted)


def half_precision_network(dtype):
    g = Graph()

    def weights(*shape):
        return (g.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(dtype)

    x = g.Relu(g.Conv(g.input("x", (1, 3, 8, 8), dtype), weights(5, 3, 3, 3), weights(5)))
    x = g.Flatten(g.Pad(x, [0, 0, 1, 0] * 2, np.array(0.3, dtype)))
    return g.model(g.Gemm(x, weights(4, 240), transB=1))


def test_a_half_precision_network_runs_on_the_f32_kernels():
    model = half_precision_network(np.float16)
    artifact = compile_for(model)
    assert [layer["dtype"] for layer in artifact.manifest["layers"] if layer["macs"]] == ["f32"] * 2
    assert "const uint16_t *" in (artifact.path / "lib0.h").read_text()
    inputs = random_inputs(artifact)
    assert_close(run_artifact(artifact, inputs)[0], onnx_reference(model, inputs)[0])
    with pytest.raises(ferrule.InputError, match="has dtype uint16, but the model takes float16"):
        run_artifact(artifact, [inputs[0].view(np.uint16)])


def test_four_bit_and_fp8_quantisation():
    g = Graph()
    x = g.input("x", (3, 8))
    nibbles = g.random.integers(-8, 8, (8, 5)).astype(ml_dtypes.int4)
    scales = g.random.uniform(0.1, 0.2, (2, 5)).astype(np.float32)
    zeros = g.random.integers(-2, 2, (2, 5)).astype(ml_dtypes.int4)
    model = g.model(
        g.MatMul(x, g.DequantizeLinear(nibbles, scales, zeros, axis=0, block_size=4)),
        g.MatMul(x, g.DequantizeLinear(nibbles, scales[0], axis=1)),
        g.QuantizeLinear(x, 0.2, np.array(3, ml_dtypes.uint4)),
        g.qdq(x, 0.004, dtype=ml_dtypes.float8_e4m3fn),
    )
    inputs = [g.random.standard_normal((3, 8), np.float32)]
    for actual, expected in zip(run(model, inputs), onnx_reference(model, inputs), strict=True):
        assert_close(actual, expected)


def test_the_commands_take_types_that_numpy_lacks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    g = Graph()
    x = g.input("x", (4,), ml_dtypes.bfloat16)
    y = g.Cast(g.Mul(x, x), to=code_of(ml_dtypes.float8_e5m2))
    onnx.save(g.model(y), "m.onnx")
    values = np.array([1, -2, 0.3, 900], ml_dtypes.bfloat16)
    np.save("x.npy", values)
    assert main(["compile", "m.onnx", "-o", "out"]) == 0
    assert main(["run", "out", "--input", "x.npy", "-o", "y.npz"]) == 0
    assert "[1, 4, 0.09375, 57344]" in capsys.readouterr().out
    expected = np.array([1, 4, 0.09375, 57344], ml_dtypes.float8_e5m2)
    assert np.load("y.npz")[y].tobytes() == as_bits(expected).tobytes()
    assert main(["check", "m.onnx"]) == 0
