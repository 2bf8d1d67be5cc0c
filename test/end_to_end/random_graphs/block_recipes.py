"""Layers and tables whose weights are in blocks, of any length and with any zero points."""

import ml_dtypes
import numpy as np

from node_evaluation import require
from weight_recipes import weights

FIRST_OPSET = 21


def _in_blocks(r, shape, axis):
    dtype = r.pick([ml_dtypes.int4, ml_dtypes.uint4] * 2 + [np.int8, np.uint8])
    low, high = int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
    size = r.pick([8, 12, 16, 32, 32, 64, 128, 300])
    blocks = [-(-length // size) if i == axis else length for i, length in enumerate(shape)]
    codes = r.random.integers(low, high + 1, shape).astype(dtype)
    centred = np.full(blocks, (low + high + 1) // 2)
    zeros = r.pick([centred, r.random.integers(low, high + 1, blocks)]).astype(dtype)
    scales = r.random.uniform(-1, 1, blocks) * 6 / (high - low) / np.sqrt(shape[axis])
    scales = np.float32(scales.astype(r.pick([np.float32, np.float16, ml_dtypes.bfloat16])))
    return r.private_node("DequantizeLinear", codes, scales, zeros, axis=axis, block_size=size)[0]


def layers_in_blocks(r, x):
    """A first layer widens `x`, since few values are as long as a block."""
    require(x.rank >= 1 and x.dtype == np.float32)
    depth, columns = r.pick([16, 33, 64, 100, 320]), r.pick([7, 16, 17, 40])
    x = r.private_node("MatMul", x, weights(r, x, x.shape[-1], depth))[0]
    if r.between(0, 1):
        r.node("MatMul", x, _in_blocks(r, (depth, columns), 0))
        return
    table = _in_blocks(r, (columns, depth), 1)
    if x.rank == 2:
        y = r.node("Gemm", x, table, weights(r, x, columns), transB=1)
    else:
        y = r.node("MatMul", x, r.private_node("Transpose", table)[0])
    if r.between(0, 1):
        r.node("Gather", table, r.private_node("ArgMax", y, axis=-1)[0])
