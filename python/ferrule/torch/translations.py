"""ONNX translations of PT2E's quantise and dequantise operators.

PyTorch's own differ by version, lack int16, or put a Clip on the integers between a
QuantizeLinear and its DequantizeLinear, where it would hide the pair from fusion.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
import torch.ao.quantization.fx._decomposed  # Registers the operators; a .pt2 file needs them.
from onnxscript import opset21 as op

OPSET = 21  # The first with int16 QuantizeLinear.

Translations = dict[Callable[..., Any], Callable[..., Any]]


def _operand(value: Any, dtype: ir.DataType) -> Any:
    """A scale or a zero point, which PyTorch gives as a number or as a tensor of any type."""
    if isinstance(value, ir.Value):
        return value if value.dtype == dtype else op.Cast(value, to=dtype)
    return op.Constant(value=ir.tensor(np.array(value, dtype.numpy())))


def _scalar(value: Any, dtype: ir.DataType) -> Any:
    operand = _operand(value, dtype)
    return op.Squeeze(operand) if isinstance(value, ir.Value) and value.shape != () else operand


def _quantize(
    x: Any, scale: Any, zero_point: Any, low: int, high: int, dtype: ir.DataType, axis: int | None
) -> Any:
    """A range narrower than the type's becomes a clamp on the floats, which fuses like a ReLU."""
    limits = np.iinfo(dtype.numpy())
    if (low, high) != (limits.min, limits.max):
        offset = op.Cast(zero_point, to=ir.DataType.FLOAT)
        bounds = [
            op.Mul(op.Sub(_operand(bound, ir.DataType.FLOAT), offset), scale)
            for bound in (low, high)
        ]
        if axis is None:
            x = op.Clip(x, *bounds)
        else:
            shape = op.Constant(value_ints=[-1] + [1] * (len(x.shape) - 1 - axis % len(x.shape)))
            lows, highs = (op.Reshape(bound, shape) for bound in bounds)
            x = op.Min(op.Max(x, lows), highs)
    return op.QuantizeLinear(x, scale, zero_point, axis=1 if axis is None else axis)


def _quantize_per_tensor(
    x: Any, scale: Any, zero_point: Any, low: int, high: int, dtype: int
) -> Any:
    integer = ir.DataType(dtype)
    scale, zero_point = _scalar(scale, ir.DataType.FLOAT), _scalar(zero_point, integer)
    return _quantize(x, scale, zero_point, low, high, integer, None)


def _quantize_per_channel(
    x: Any, scales: Any, zero_points: Any, axis: int, low: int, high: int, dtype: int
) -> Any:
    integer = ir.DataType(dtype)
    scales, zero_points = _operand(scales, ir.DataType.FLOAT), _operand(zero_points, integer)
    return _quantize(x, scales, zero_points, low, high, integer, axis)


def _as_output_type(y: Any, out_dtype: int | None) -> Any:
    return y if out_dtype in (None, -1, ir.DataType.FLOAT) else op.Cast(y, to=out_dtype)


def _dequantize_per_tensor(
    x: Any, scale: Any, zero_point: Any, *_range_and_type: int, out_dtype: int | None = None
) -> Any:
    y = op.DequantizeLinear(x, _scalar(scale, ir.DataType.FLOAT), _scalar(zero_point, x.dtype))
    return _as_output_type(y, out_dtype)


def _dequantize_per_channel(
    x: Any,
    scales: Any,
    zero_points: Any,
    axis: int,
    *_range_and_type: int,
    out_dtype: int | None = None,
) -> Any:
    zero_points = None if zero_points is None else _operand(zero_points, x.dtype)
    y = op.DequantizeLinear(x, _operand(scales, ir.DataType.FLOAT), zero_points, axis=axis)
    return _as_output_type(y, out_dtype)


_ops = torch.ops.quantized_decomposed

TRANSLATIONS: Translations = {
    _ops.quantize_per_tensor.default: _quantize_per_tensor,
    _ops.quantize_per_tensor.tensor: _quantize_per_tensor,
    _ops.quantize_per_channel.default: _quantize_per_channel,
    _ops.dequantize_per_tensor.default: _dequantize_per_tensor,
    _ops.dequantize_per_tensor.tensor: _dequantize_per_tensor,
    _ops.dequantize_per_channel.default: _dequantize_per_channel,
}
