"""The weights that torchao's `quantize_` leaves as integers, so that they stay integers."""

from typing import Any

import numpy as np
import torch

from ..onnx_graph import Graph, Value, numpy_type
from .table import translates

_BYTES = (torch.int8, torch.uint8)


@translates("torchao::dequantize_affine", "input_dtype quant_min quant_max output_dtype")
def _dequantize_affine(
    g: Graph, x: Value, block_size: Any, scale: Value, zero_point: Value | None
) -> Any:
    counts = [size // block for size, block in zip(x.sizes(), block_size, strict=True)]
    is_fixed = not any(isinstance(size, Value) for size in (*counts, *block_size))
    axes = [axis for axis, block in enumerate(block_size) if is_fixed and block > 1]
    zeros = None if zero_point is None else _in_type_of(g, zero_point, x)
    if len(axes) == 1 and x.dtype in _BYTES and (zeros is None) == (zero_point is None):
        scales = g.reshape(scale, counts).to(torch.float32)
        zeros = None if zeros is None else g.reshape(zeros, counts)
        options = {"axis": axes[0], "block_size": block_size[axes[0]], "dtype": torch.float32}
        return g.DequantizeLinear(x, scales, zeros, **options)

    def per_block(parameter: Value) -> Any:
        return g.reshape(parameter.to(torch.float32), [n for count in counts for n in (count, 1)])

    split = [n for pair in zip(counts, block_size, strict=True) for n in pair]
    steps = g.reshape(x.to(torch.float32), split)
    steps = steps if zero_point is None else steps - per_block(zero_point)
    return g.reshape(steps * per_block(scale), x.sizes())


def _in_type_of(g: Graph, zero_point: Value, x: Value) -> Value | None:
    if zero_point.dtype == x.dtype:
        return zero_point
    known = g.constants.get(zero_point.name)
    if known is None or not np.array_equal(known.astype(numpy_type(x.dtype)), known):
        return None
    return g.constant(known, x.dtype)


def as_weights(g: Graph, factor: Value) -> Value:
    """A second factor that is constant bytes cast to floats, as their dequantisation instead.

    torchao multiplies so where each column has one scale. The cast would be folded.
    """
    producers = {node.outputs[0]: node for node in g.body.nodes[-4:]}
    name, is_transposed = factor.name, False
    while (node := producers.get(name)) and node.operator in ("Cast", "Transpose"):
        is_cast_of_floats = node.operator == "Cast" and name != factor.name
        if is_cast_of_floats:
            return factor
        name, is_transposed = node.inputs[0], is_transposed ^ (node.operator == "Transpose")
    stored = g.constants.get(name)
    is_bytes = stored is not None and stored.ndim == 2 and stored.dtype == np.int8
    if not is_bytes or not factor.dtype.is_floating_point or factor.dtype == torch.float64:
        return factor
    one = g.constant(1, factor.dtype)
    real = g.DequantizeLinear(Value(g, name, torch.int8), one, dtype=factor.dtype)
    result: Value = g.permute(real, [1, 0] if is_transposed else [0, 1])
    return result
