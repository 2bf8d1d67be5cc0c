"""Rounds a matrix to integers of 4 or 8 bits, with a scale for each block of a row."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ..tensors.files import Array

# Weights at a time: few enough for the search to stay in a cache.
_WEIGHTS_AT_A_TIME = 1 << 16
# The codes that the search tries for the largest weight of a block, as distances from the lowest.
_TRIED_MARGINS = {4: (0, -0.8, -0.4, 0.4, 0.8, 1.2), 8: (0,)}
# Below this, f16 has too few bits left for the smaller scales of a matrix.
_LEAST_HALF_SCALE = 2.0**-14


@dataclass(frozen=True)
class Blocks:
    """A weight is `(code - 2 ** (bits - 1)) * scale`."""

    codes: Array
    """`[rows, blocks, bytes]`. Of two codes in a byte, the first is in the low half."""
    scales: Array
    """`[rows, blocks]`. Each is a number that a 16-bit float holds."""


def round_in_blocks(matrix: Array, bits: int, size: int, dtype: Any) -> Blocks:
    """`dtype` is that of the scales. A last block is padded with zeros."""
    rows, length = matrix.shape
    blocks = np.pad(matrix.astype(np.float32, copy=False), ((0, 0), (0, -length % size)))
    blocks = blocks.reshape(-1, size)
    middle = 1 << (bits - 1)
    largest = max(float(blocks.max()), -float(blocks.min())) / middle
    suits_f16 = _LEAST_HALF_SCALE <= largest < float(np.finfo(np.float16).max) / 2
    is_f16 = dtype == np.float16 or (suits_f16 and dtype != ml_dtypes.bfloat16)
    codes, scales = np.empty(blocks.shape, np.uint8), np.empty(len(blocks), np.float32)
    step = max(1, _WEIGHTS_AT_A_TIME // size)
    for start in range(0, len(blocks), step):
        # With a block in each column, every operation runs along a long row.
        part = np.ascontiguousarray(blocks[start : start + step].T)
        scale = _best_scales(part, bits).astype(np.float16 if is_f16 else ml_dtypes.bfloat16)
        scales[start : start + step] = scale
        steps = _steps(part, scales[start : start + step], middle)
        codes[start : start + step] = (steps + middle).astype(np.uint8).T
    packed: Array = codes[:, 0::2] | codes[:, 1::2] << 4 if bits == 4 else codes
    count = len(blocks) // rows
    return Blocks(packed.reshape(rows, count, -1), scales.reshape(rows, count).astype(dtype))


def _steps(blocks: Array, scales: Array, middle: int) -> Array:
    steps = blocks / np.where(scales == 0, np.float32(np.inf), scales)
    return np.clip(np.rint(steps, out=steps), -middle, middle - 1, out=steps)


def _best_scales(blocks: Array, bits: int) -> Array:
    """For each column, the scale with the least squared error among a few.

    There is one more negative code than positive ones, so a scale's sign gives that code to the
    largest weight. Each try rounds the weights, and fits the scale to those codes.
    """
    middle = 1 << (bits - 1)
    low, high = blocks.min(axis=0), blocks.max(axis=0)
    extremes = np.where(-low > high, low, high)
    # Relative to the largest weight, no square overflows or vanishes.
    blocks = blocks / np.where(extremes == 0, np.float32(1), extremes)
    best, best_fit = np.zeros_like(extremes), np.zeros_like(extremes)
    for margin in _TRIED_MARGINS[bits]:
        steps = _steps(blocks, np.asarray(1 / (margin - middle), np.float32), middle)
        along = np.einsum("kb,kb->b", steps, blocks)
        scales = along / np.maximum(np.einsum("kb,kb->b", steps, steps), 1)
        fit = scales * along
        best, best_fit = np.where(fit > best_fit, scales, best), np.maximum(fit, best_fit)
    return np.asarray(best * extremes)
