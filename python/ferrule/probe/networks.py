"""Builds small quantised ONNX models, with inputs for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..tensors.files import Array

_OPSET, _IR_VERSION = 21, 10


class Network:
    """Inputs and outputs are integers, so that no float arithmetic lies around a layer."""

    def __init__(self, dtype: type[np.signedinteger[Any]] = np.int8) -> None:
        self.dtype = dtype
        self.random = np.random.default_rng(0)
        self.inputs: list[Array] = []
        self._graph = onnx.GraphProto(name="probe")

    def node(self, op: str, *operands: str | Array, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        name = f"{op.lower()}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def _constant(self, value: Array) -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def integers(self, shape: Sequence[int], reach: int) -> Array:
        return self.random.integers(-reach, reach + 1, shape).astype(self.dtype)

    def input(self, value: Array) -> str:
        name = f"input{len(self.inputs)}"
        code = helper.np_dtype_to_tensor_dtype(value.dtype)
        self._graph.input.append(helper.make_tensor_value_info(name, code, value.shape))
        self.inputs.append(value)
        return name

    def _parameters(self, scale: float, zero_point: int) -> tuple[Array, Array]:
        return np.array(scale, np.float32), np.array(zero_point, self.dtype)

    def real(self, x: str | Array, scale: float = 1, zero_point: int = 0) -> str:
        return self.node("DequantizeLinear", x, *self._parameters(scale, zero_point))

    def quantised(self, x: str, scale: float = 1, zero_point: int = 0) -> str:
        return self.node("QuantizeLinear", x, *self._parameters(scale, zero_point))

    def rounded(self, x: str, scale: float, zero_point: int = 0) -> str:
        return self.real(self.quantised(x, scale, zero_point), scale, zero_point)

    def weights(self, shape: Sequence[int], depth: int) -> str:
        """They keep a sum of `depth` products about as large as one input."""
        return self.real(self.integers(shape, 127), 1 / (73 * depth**0.5))

    def conv(self, x: str, inputs: int, outputs: int, side: int, **attributes: Any) -> str:
        depth = inputs // attributes.get("group", 1)
        weights = self.weights((outputs, depth, side, side), depth * side * side)
        return self.node("Conv", x, weights, pads=[side // 2] * 4, **attributes)

    def model(self, *outputs: str) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model


Example = tuple[onnx.ModelProto, list[Array]]


def _image(n: Network, *shape: int) -> str:
    return n.real(n.input(n.integers((1, *shape), 127)), 0.02, -9)


def _residual_block() -> Example:
    n = Network()
    x = _image(n, 64, 56, 56)
    y = n.rounded(n.node("Relu", n.conv(x, 64, 64, 3)), 0.02, -128)
    y = n.rounded(n.node("Add", x, n.rounded(n.conv(y, 64, 64, 3), 0.04)), 0.05)
    y = n.node("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return n.model(n.quantised(y, 0.05)), n.inputs


def _inverted_residual() -> Example:
    n = Network()
    y = n.rounded(n.conv(_image(n, 32, 28, 28), 32, 192, 1), 0.04)
    y = n.rounded(n.node("HardSwish", y), 0.02, -100)
    y = n.rounded(n.node("Relu", n.conv(y, 192, 192, 3, group=192)), 0.02, -128)
    y = n.rounded(n.conv(y, 192, 64, 1), 0.03)
    return n.model(n.quantised(n.node("GlobalAveragePool", y), 0.01)), n.inputs


def _attention() -> Example:
    n = Network()
    x = _image(n, 128, 64)
    q, k, v = (n.rounded(n.node("MatMul", x, n.weights((64, 64), 64)), 0.04) for _ in range(3))
    shares = n.node("Softmax", n.node("MatMul", q, n.node("Transpose", k, perm=[0, 2, 1])))
    y = n.node("LayerNormalization", n.node("MatMul", shares, v), np.ones(64, np.float32))
    return n.model(n.quantised(y, 0.03)), n.inputs


BLOCKS = {
    "residual block": _residual_block,
    "inverted residual": _inverted_residual,
    "attention": _attention,
}
"""The parts that most networks are made of, for a board to time."""
