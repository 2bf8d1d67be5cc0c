"""Evaluates ONNX's quantised operators as what they stand for: dequantise, compute, quantise."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ..tensors.element_types import integer_range, is_float
from ..tensors.files import Array
from .operators import Operands, convolve, softmax_family
from .wiring import attributes_of

Round = Callable[[Array, str], Array]
"""Rounds the steps that are to become the named tensor, or leaves them as they are."""

_BINARY = {"QLinearAdd": np.add, "QLinearMul": np.multiply}
_UNARY = {"QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool"}


def _along(parameter: Array | None, x: Array, axis: int, block: int = 0) -> Array:
    """A scale or a zero point, shaped to broadcast with `x`."""
    values = np.zeros(()) if parameter is None else parameter.astype(np.float64)
    if values.size == 1:
        return values.reshape(())
    if block:
        return values.repeat(block, axis).take(range(x.shape[axis]), axis)
    if values.ndim > 1:
        return values
    return values.reshape([-1 if index == axis % x.ndim else 1 for index in range(x.ndim)])


def _real(
    x: Array, scale: Array | None, zero: Array | None, axis: int = 1, block: int = 0
) -> Array:
    centred = x.astype(np.float64) - _along(zero, x, axis, block)
    return np.asarray(centred if scale is None else centred * _along(scale, x, axis, block))


class QuantisedOperators:
    """With `round_steps` None, integers keep their fractions, and so only saturate."""

    def __init__(
        self, round_steps: Round | None, apply: Callable[[onnx.NodeProto, Operands], list[Any]]
    ) -> None:
        self._round = round_steps
        self._apply = apply

    def evaluate(self, node: onnx.NodeProto, operands: Operands) -> list[Any] | None:
        """None for an operator that is not one of these."""
        op = node.op_type
        if not any(part in op for part in ("uantizeLinear", "QLinear", "Integer", "QGemm")):
            return None
        x: list[Any] = [*operands, *[None] * 9]
        options = attributes_of(node)
        axis, block = options.get("axis", 1), options.get("block_size", 0)
        if op == "DequantizeLinear":
            real = _real(x[0], x[1], x[2], axis, block)
            kind = options.get("output_dtype")
            dtype = helper.tensor_dtype_to_np_dtype(kind) if kind else x[1].dtype
            return [real.astype(dtype) if dtype.itemsize < 4 else real]
        if op == "QuantizeLinear":
            kind = options.get("output_dtype") or onnx.TensorProto.UINT8
            zero = np.zeros((), helper.tensor_dtype_to_np_dtype(kind)) if x[2] is None else x[2]
            if is_float(zero.dtype):
                return None
            return [self._quantise(node, x[0], x[1], zero, axis, block)]
        if op == "DynamicQuantizeLinear":
            return self._quantise_dynamically(x[0])
        if op == "MatMulInteger":
            return [self._sums(_real(x[0], None, x[2], -2) @ _real(x[1], None, x[3], -1))]
        if op == "ConvInteger":
            factors = _real(x[0], None, x[2]), _real(x[1], None, x[3], 0)
            return [self._sums(convolve(*factors, None, options))]
        fused = self._before_rounding(node, x, len(operands), options)
        if fused is None:
            return None
        y, scale, zero = fused
        zero = np.zeros((), x[0].dtype) if zero is None else zero
        return [y if scale is None else self._quantise(node, y, scale, zero)]

    def _before_rounding(
        self, node: onnx.NodeProto, x: list[Any], count: int, options: dict[str, Any]
    ) -> tuple[Array, Array | None, Array | None] | None:
        """A QLinear operator's real result, with the scale and the zero point that it gets."""
        op = node.op_type
        if op == "QLinearConv":
            bias = None if x[8] is None else x[8] * x[1].reshape(()) * x[4]
            return convolve(_real(*x[:3]), _real(x[3], x[4], x[5], 0), bias, options), x[6], x[7]
        if op == "QLinearMatMul":
            return _real(x[0], x[1], x[2], -2) @ _real(x[3], x[4], x[5], -1), x[6], x[7]
        if op == "QGemm":
            a = _real(x[0].T if options.get("transA") else x[0], x[1], x[2])
            b = _real(x[3].T if options.get("transB") else x[3], x[4], x[5])
            bias = 0 if x[6] is None else x[6] * x[1] * x[4]
            return options.get("alpha", 1) * (a @ b + bias), x[7], x[8]
        if op in _BINARY:
            return _BINARY[op](_real(*x[:3]), _real(*x[3:6])), x[6], x[7]
        if op == "QLinearConcat":
            parts = [_real(*x[first : first + 3]) for first in range(2, count, 3)]
            return np.concatenate(parts, options["axis"]), x[0], x[1]
        if op == "QLinearSoftmax":
            y = softmax_family("Softmax", _real(*x[:3]), options.get("axis", -1), options["opset"])
            return y, x[3], x[4]
        if op in _UNARY:
            channels = -1 if options.pop("channels_last", 0) else 1
            plain = helper.make_node(op.removeprefix("QLinear"), ["x"], ["y"], **options)
            real = _real(*x[:3])
            if channels == 1:
                return self._apply(plain, [real])[0], x[3], x[4]
            return np.moveaxis(self._apply(plain, [np.moveaxis(real, -1, 1)])[0], 1, -1), x[3], x[4]
        return None

    def _quantise(
        self,
        node: onnx.NodeProto,
        x: Array,
        scale: Array,
        zero: Array,
        axis: int = 1,
        block: int = 0,
    ) -> Array:
        steps = np.asarray(x.astype(np.float64) / _along(scale, x, axis, block))
        if self._round:
            steps = self._round(steps, node.output[0])
        if is_float(zero.dtype):
            return np.asarray(steps + zero)
        low, high = integer_range(zero.dtype)
        levels = np.asarray(np.clip(steps + _along(zero, x, axis, block), low, high))
        return levels.astype(zero.dtype) if self._round else levels

    def _quantise_dynamically(self, x: Array) -> list[Any]:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = np.asarray((high - low) / 255 or 1.0)
        zero = np.asarray(np.clip(np.rint(-low / scale), 0, 255), np.uint8)
        if not self._round:
            return [np.asarray(x / scale + zero), scale, zero]
        return [np.asarray(np.clip(np.rint(x / scale) + zero, 0, 255), np.uint8), scale, zero]

    def _sums(self, sums: Array) -> Array:
        return np.asarray(sums, np.int32 if self._round else np.float64)
