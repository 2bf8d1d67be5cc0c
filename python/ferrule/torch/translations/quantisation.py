"""PT2E's operators, as pairs of QuantizeLinear and DequantizeLinear that the passes can fuse."""

from typing import Any

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # Registers the operators; a .pt2 file needs them.

from ..onnx_graph import Graph, Value
from .table import translates


def _names(*operators: str) -> str:
    return " ".join(f"quantized_decomposed::{name}" for name in operators)


def _scalar(g: Graph, value: Any, dtype: torch.dtype) -> Any:
    """A scale or a zero point, which PyTorch gives as a number or as a tensor of any type."""
    operand = g.operand(value, dtype)
    if operand.name in g.constants:
        return g.constant(g.constants[operand.name].reshape(()), dtype)
    return g.reshape(operand, [])


def _quantize(g: Graph, x: Value, scale: Value, zero: Value, low: int, high: int, axis: Any) -> Any:
    """A range narrower than the type's becomes a clamp on the floats, which fuses like a ReLU."""
    limits, rank, x = torch.iinfo(zero.dtype), x.rank, x.to(torch.float32)
    if (low, high) != (limits.min, limits.max):
        shape = [] if axis is None else [-1] + [1] * (rank - 1 - axis % rank)
        if scale.name in g.constants and zero.name in g.constants:
            step, offset = g.constants[scale.name], g.constants[zero.name].astype(np.float32)
            ends = [g.constant(((n - offset) * step).reshape(shape), x.dtype) for n in (low, high)]
        else:
            ends = [g.reshape((n - zero.to(x.dtype)) * scale, shape) for n in (low, high)]
        x = g.Clip(x, *ends) if axis is None else g.Min(g.Max(x, ends[0]), ends[1])
    return g.QuantizeLinear(x, scale, zero, axis=1 if axis is None else axis, dtype=zero.dtype)


@translates(_names("quantize_per_tensor", "quantize_per_tensor.tensor"))
def _quantize_per_tensor(
    g: Graph, x: Value, scale: Any, zero_point: Any, quant_min: int, quant_max: int, dtype: Any
) -> Any:
    scale, zero_point = _scalar(g, scale, torch.float32), _scalar(g, zero_point, dtype)
    return _quantize(g, x, scale, zero_point, quant_min, quant_max, None)


@translates(_names("quantize_per_channel"))
def _quantize_per_channel(
    g: Graph,
    x: Value,
    scales: Value,
    zero_points: Value,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: Any,
) -> Any:
    scales, zero_points = scales.to(torch.float32), zero_points.to(dtype)
    return _quantize(g, x, scales, zero_points, quant_min, quant_max, axis)


_DESCRIBE_THE_INPUT = "quant_min quant_max dtype out_dtype"


@translates(_names("dequantize_per_tensor", "dequantize_per_tensor.tensor"), _DESCRIBE_THE_INPUT)
def _dequantize_per_tensor(g: Graph, x: Value, scale: Any, zero_point: Any) -> Any:
    scale, zero_point = _scalar(g, scale, torch.float32), _scalar(g, zero_point, x.dtype)
    return g.DequantizeLinear(x, scale, zero_point, dtype=torch.float32)


@translates(_names("dequantize_per_channel"), _DESCRIBE_THE_INPUT)
def _dequantize_per_channel(g: Graph, x: Value, scales: Value, zero_points: Any, axis: int) -> Any:
    zeros = None if zero_points is None else zero_points.to(x.dtype)
    return g.DequantizeLinear(x, scales.to(torch.float32), zeros, axis=axis, dtype=torch.float32)


@translates(_names("choose_qparams.tensor"), "dtype")
def _choose_parameters(g: Graph, x: Value, quant_min: int, quant_max: int, eps: float) -> Any:
    """The scale and the zero point with which the integers span 0 and every element."""
    data = x.to(torch.float32)
    low, high = g.Min(g.ReduceMin(data, keepdims=0), 0), g.Max(g.ReduceMax(data, keepdims=0), 0)
    scale = g.Max((high - low) / (quant_max - quant_min), eps)
    zero_point = g.Clip(quant_min - g.Round(low / scale), quant_min, quant_max)
    return g.Unsqueeze(scale, [0]), g.Unsqueeze(zero_point, [0])


@translates("_int_mm")
def _integer_product(g: Graph, x: Value, mat2: Value) -> Any:
    return g.MatMulInteger(x, mat2, dtype=torch.int32)
