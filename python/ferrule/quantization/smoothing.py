"""Moves the size of an input's outlying channels into the weights that read them.

`x @ w` is `(x / s) @ (s * w)` for any positive `s` per channel. Shrinking a large channel makes
the input's step finer, and the weights' steps coarser. The family of `s` is that of SmoothQuant
(Xiao et al., 2023), and the member is the one with the least expected error.
"""

import numpy as np

from ..tensors.files import Array

_STRENGTHS = (0.35, 0.5, 0.65, 0.8)
_LEAST_GAIN = 0.85
"""The share of the squared error that must at most remain, to pay for the multiplication."""


def smoothing_divisors(
    ends: Array, layers: list[tuple[Array, Array]], is_per_token: bool
) -> Array | None:
    """The divisor of each channel, or None if smoothing does not help.

    Args:
        ends: each input channel's least value, and its greatest.
        layers: for each layer that reads the input, rows of that input, and its weights with a row
            for each output channel. In both, a row has each input channel's values in turn.
    """
    largest = np.abs(ends).max(0)
    channels = len(largest)
    summaries = [_Summary(rows, matrix, channels) for rows, matrix in layers]
    weights = np.max([summary.largest.max(0) for summary in summaries], 0)
    if not (np.median(largest) > 0 and np.median(weights) > 0):
        return None
    # A channel that calibration saw almost silent may speak later, so it is not amplified.
    inputs, weights = (np.maximum(x, np.median(x) / 2) for x in (largest, weights))

    def error(divisors: Array) -> float:
        return sum(x.error(divisors, None if is_per_token else ends) for x in summaries)

    candidates = [inputs**strength / weights ** (1 - strength) for strength in _STRENGTHS]
    best: Array = min(candidates, key=error)
    if not error(best) < _LEAST_GAIN * error(np.ones(channels, np.float32)):
        return None
    return np.asarray(best / np.median(best), np.float32)


class _Summary:
    def __init__(self, rows: Array, matrix: Array, channels: int) -> None:
        by_channel = matrix.reshape(len(matrix), channels, -1)
        self.largest = np.abs(by_channel).max(2)
        self._weight_energy = np.einsum("nck,nck->c", by_channel, by_channel)
        rows = rows.reshape(len(rows), channels, -1)
        self._ends = rows.min(2), rows.max(2)
        self._input_energy = np.einsum("nck,nck->c", rows, rows) / len(rows)

    def error(self, divisors: Array, ends: Array | None) -> float:
        """The expected squared error of a row of results, up to a constant factor."""
        lows, highs = self._ends if ends is None else ends[:, None]
        widths = (highs / divisors).max(1, initial=0) - (lows / divisors).min(1, initial=0)
        input_steps = np.square(widths / 2).mean()
        weight_steps = np.square((self.largest * divisors).max(1)).sum()
        squares = np.square(divisors)
        from_inputs = float(input_steps) * float(self._weight_energy @ squares)
        return from_inputs + float(weight_steps) * float(self._input_energy @ (1 / squares))
