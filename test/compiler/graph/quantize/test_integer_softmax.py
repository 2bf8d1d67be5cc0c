"""With -rounding=tflite, the softmax of a Q/DQ model computes in integers."""

import numpy as np
import pytest

from ferrule.check.tflite import open_interpreter
from graphs import Graph
from running import compile_for, onnx_runtime, run_artifact
from tflite_graphs import Net

INTEGERS = "generic -rounding=tflite"


def softmax(shape, axis, scale, zero, dtype=np.int8):
    g = Graph()
    x = g.DequantizeLinear(g.input("x", shape, dtype), np.float32(0.08), dtype(3))
    return g.model(g.QuantizeLinear(g.Softmax(x, axis=axis), np.float32(scale), dtype(zero)))


def test_it_has_the_bits_of_micro(tmp_path):
    net = Net("i8")
    x = net.declare(net.tensor([500, 12], np.int8, 0.08, 3))
    y = net.op("SOFTMAX", [x], net.fixed(x.shape, 1 / 256, -128), "Softmax", beta=1)
    sample = [net.noise(x.shape).astype(np.int8)]
    ((expected,),) = open_interpreter(net.save(tmp_path / "m", y).read_bytes(), "m").stream(
        [sample]
    )
    artifact = compile_for(softmax(x.shape, -1, 1 / 256, -128), INTEGERS, require_integer=True)
    np.testing.assert_array_equal(run_artifact(artifact, sample)[0], expected)


@pytest.mark.parametrize(("axis", "shapes"), [(1, "n=3"), (0, "n=1..9")])
def test_any_axis_scale_and_sign_is_within_a_unit(axis, shapes):
    model = softmax(("n", 7, 1, 40), axis, 0.9 / 255, 0, np.uint8)
    x = np.random.default_rng(0).integers(0, 256, (3, 7, 1, 40), np.uint8)
    x[:, :, :, 0] = 9
    (y,) = run_artifact(compile_for(model, INTEGERS, shapes=shapes, require_integer=True), [x])
    errors = np.abs(y.astype(int) - onnx_runtime(model, [x])[0])
    assert errors.max() <= 1
    assert errors.mean() < 0.01
