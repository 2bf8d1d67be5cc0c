"""Rounds a layer's weights so that its results, and not the weights, change least.

Two methods are tried. Each is fitted on some rows of the layer's input, and kept only if it lowers
the error on other rows. Bias correction takes the mean error out of the bias. Error feedback, as in
GPTQ (Frantar et al., 2023), rounds one column at a time, and moves the columns that are still to
come so that they make up for it.
"""

import numpy as np

from ..tensors.files import Array
from .network import IntegerWeights, Weights

_LEAST_ROWS = 64
_JUDGING_SHARE = 1 / 8
_LEAST_GAIN = 0.9
"""The share of the squared error that must at most remain for a method to be kept."""
# Feedback stays within a block of columns, so its cost is linear in the weights.
_BLOCK = 256
_PANEL = 16
_DAMPING = 0.05
_LEAST_SCALE = 2.0**-64
_LARGEST_BIAS_STEPS = 2.0**30
_MULTIPLIER_BITS = 7
_LARGEST_SUM_OF_FOUR = 128
"""Times 255, it fits the 16 bits in which a processor with no 8-bit dot product sums."""


def as_matrix(values: Array, axis: int) -> Array:
    """With a row for each output channel."""
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def round_weights(
    weights: Weights,
    dtype: str,
    rows: Array | None = None,
    input_step: float | None = None,
    keeps_small: bool = False,
    step_ratio: float | None = None,
) -> IntegerWeights:
    """Symmetric, with a scale for each output channel. `rows` are a sample of the layer's input.

    `keeps_small` gives up less than a bit, for what the compiler calls small weights.
    `step_ratio` is the step of the layer's input over that of its result.
    """
    values, axis, bias = weights.values, weights.axis, None
    limit = np.iinfo(dtype).max
    matrix = values.reshape(1, -1) if axis is None else as_matrix(values, axis)
    scales = np.abs(matrix).max(1, initial=0) / np.float32(limit)
    if keeps_small := keeps_small and matrix.shape[1] % 8 == 0:
        # Rounding may add two steps to a sum.
        scales = _sums_of_four(matrix).max((1, 2, 3, 4)) / np.float32(_LARGEST_SUM_OF_FOUR - 2)
    if input_step and weights.bias is not None and weights.bias.shape == scales.shape:
        # A channel with almost no weights would leave its bias no room in 32 bits.
        scales = np.maximum(scales, np.abs(weights.bias) / (input_step * _LARGEST_BIAS_STEPS))
    scales = np.where(scales > _LEAST_SCALE, scales, scales.max(initial=0) or 1).astype(np.float32)
    if step_ratio:
        scales = _for_short_multipliers(scales, step_ratio)
    steps = matrix / scales[:, None]
    integers = np.rint(steps)
    if rows is not None and len(rows) >= _LEAST_ROWS:
        groups = weights.window.groups if weights.window else 1
        layer = _Layer(steps, scales, rows, groups, weights.bias is not None)
        integers, shift = layer.best(integers, limit)
        bias = None if shift is None or weights.bias is None else weights.bias + shift
    if keeps_small:
        sums = _sums_of_four(integers).clip(min=_LARGEST_SUM_OF_FOUR)
        integers = np.trunc(_in_fours(integers) * (_LARGEST_SUM_OF_FOUR / sums))
    if axis is None:
        return IntegerWeights(integers.reshape(values.shape).astype(dtype), scales[0], None, bias)
    shape = np.moveaxis(values, axis, 0).shape
    restored = np.moveaxis(integers.astype(dtype).reshape(shape), 0, axis)
    return IntegerWeights(np.ascontiguousarray(restored), scales, axis, bias)


def _for_short_multipliers(scales: Array, step_ratio: float) -> Array:
    """Up to 1.6% larger, so that an accelerator's few bits hold each channel's multiplier exactly.

    An inexact multiplier errs the same way at every pixel, which no pooling averages out.
    """
    fractions, exponents = np.frexp(scales.astype(np.float64) * step_ratio)
    multipliers = np.ldexp(np.ceil(fractions * 2**_MULTIPLIER_BITS), exponents - _MULTIPLIER_BITS)
    return np.asarray(multipliers / step_ratio, np.float32)


def _in_fours(matrix: Array) -> Array:
    """The four weights that share a 16-bit sum lie along axes 2 and 4."""
    return matrix.reshape(len(matrix), -1, 2, 2, 2)


def _sums_of_four(matrix: Array) -> Array:
    """The larger of what the positive weights and the negative ones add up to."""

    def summed(fours: Array) -> Array:
        pairs = fours[:, :, :1] + fours[:, :, 1:]
        return np.asarray(pairs[..., :1] + pairs[..., 1:])

    fours = _in_fours(matrix)
    return np.asarray((summed(np.abs(fours)) + np.abs(summed(fours))) / 2)


class _Layer:
    """Its arrays have a first axis for the groups of a convolution."""

    def __init__(self, steps: Array, scales: Array, rows: Array, groups: int, has_bias: bool):
        self._steps = steps.reshape(groups, -1, steps.shape[1])
        self._scales = scales.reshape(groups, -1, 1)
        grouped = rows.reshape(len(rows), groups, -1).transpose(1, 2, 0)
        judging = int(len(rows) * _JUDGING_SHARE)
        self._judging, self._fitting = grouped[..., :judging], grouped[..., judging:]
        self._mean = self._fitting.mean(2, keepdims=True)
        self._has_bias = has_bias

    def best(self, nearest: Array, limit: int) -> tuple[Array, Array | None]:
        """The integers, and what to add to the bias."""
        error, shift = self._judge(nearest)
        centred = self._fitting - self._mean if self._has_bias else self._fitting
        fed_back = _with_feedback(self._steps, centred, limit).reshape(nearest.shape)
        other_error, other_shift = self._judge(fed_back)
        return (fed_back, other_shift) if other_error < _LEAST_GAIN * error else (nearest, shift)

    def _judge(self, integers: Array) -> tuple[float, Array | None]:
        lost = self._steps - integers.reshape(self._steps.shape)
        errors = (lost @ self._judging) * self._scales
        shift = (lost @ self._mean) * self._scales
        plain, corrected = (
            float(np.square(x, dtype=float).sum()) for x in (errors, errors - shift)
        )
        if self._has_bias and corrected < _LEAST_GAIN * plain:
            return corrected, shift.ravel()
        return plain, None


def _with_feedback(steps: Array, columns: Array, limit: int) -> Array:
    """`steps` is groups x outputs x inputs, and `columns` is groups x inputs x samples."""
    groups, outputs, inputs = steps.shape
    blocks = -(-inputs // _BLOCK)
    size = -(-inputs // blocks)

    def in_blocks(array: Array) -> Array:
        padded = np.zeros((groups, blocks * size, array.shape[2]), np.float32)
        padded[:, :inputs] = array
        return padded.reshape(groups * blocks, size, -1)

    pending, samples = in_blocks(steps.transpose(0, 2, 1)), in_blocks(columns)
    samples /= np.abs(samples).max((1, 2), keepdims=True).clip(min=_LEAST_SCALE)
    moments = (samples @ samples.transpose(0, 2, 1)).astype(np.float64)
    energy = np.einsum("bii->b", moments)[:, None, None] / size
    moments += np.eye(size) * np.where(energy > 0, _DAMPING * energy, 1)
    # With moments = U D U', where U is a unit upper triangle, U says how much of each earlier
    # column's error a column takes on.
    upper = np.linalg.cholesky(moments[:, ::-1, ::-1])[:, ::-1, ::-1]
    shares = (upper / np.einsum("bii->bi", upper)[:, None]).transpose(0, 2, 1)
    shares = np.ascontiguousarray(shares, np.float32)

    errors = np.empty_like(pending)
    for start in range(0, size, _PANEL):
        end = min(start + _PANEL, size)
        moved = pending[:, start:end] + shares[:, start:end, :start] @ errors[:, :start]
        for index in range(start, end):
            recent = shares[:, index, None, start:index] @ errors[:, start:index]
            integers = np.rint(moved[:, index - start] + recent[:, 0]).clip(-limit, limit)
            errors[:, index] = pending[:, index] - integers
            pending[:, index] = integers
    return pending.reshape(groups, -1, outputs)[:, :inputs].transpose(0, 2, 1)
