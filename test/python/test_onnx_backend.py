"""`ferrule.onnx_backend`. The folder `conformance` runs onnx's own cases through it."""

import numpy as np
import onnx
import pytest

import ferrule
from ferrule import onnx_backend
from graphs import Graph

TARGET = "c_static -mcpu=generic"


def test_only_an_input_that_decides_an_axis_is_fixed():
    g = Graph()
    x, axes = g.input("x", ("n", 6)), g.input("axes", (2,), np.int64)
    y = g.Unsqueeze(g.Mul(x, g.input("factor", ())), g.Abs(axes))
    prepared = onnx_backend.prepare(g.model(y), target=TARGET)
    values = np.arange(12, dtype=np.float32).reshape(2, 6)
    for rows, added, factor in ((2, (0, 2), 2), (2, (0, 2), 5), (1, (2, 3), 5)):
        inputs = {"x": values[:rows], "axes": np.int64(added), "factor": np.float32(factor)}
        np.testing.assert_array_equal(
            prepared.run(inputs)[y], np.expand_dims(values[:rows], added) * factor
        )
    assert prepared.fixed_inputs == ["axes"]
    with pytest.raises(ferrule.InputError, match="takes 3 inputs, but got 1"):
        prepared.run(values)
    with pytest.raises(ferrule.InputError, match="'axes' has dtype int32"):
        prepared.run([values, np.int32([3, 4]), np.float32(1)])


def test_a_node_a_device_and_a_refusal():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    (y,) = onnx_backend.run_node(node, [np.int32([1, 9]), np.int32(4)], target=TARGET)
    assert y.tolist() == [1, 4]
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:0")
    g = Graph()
    with pytest.raises(ferrule.CompileError, match="works on text"):
        onnx_backend.prepare(g.model(g.StringSplit(g.input("x", (2,)))))
