"""The range of a tensor's values, and the scale that covers it."""

from dataclasses import dataclass

import numpy as np

from ..precision.graph import Precision
from ..tensors.files import Array
from .network import Scale

# A histogram's bin is the leading bits of an f32: its sign, its exponent and five more. So bins are
# 3% wide at every magnitude, and two histograms always have the same bins.
_DROPPED_BITS = 18
_BINS = 1 << (32 - _DROPPED_BITS)
_CLIPPED_SHARES = np.geomspace(1, 1 / 64, 49)
_LARGEST_USABLE = 1e30
_LEAST_STEP = 2.0**-100


@dataclass(frozen=True)
class Range:
    """Always holds 0, which padding needs."""

    low: float = 0.0
    high: float = 0.0
    counts: Array | None = None

    @classmethod
    def of(cls, values: Array, with_histogram: bool) -> "Range":
        counts = None
        if with_histogram:
            bins = np.ascontiguousarray(values).view(np.uint32).ravel() >> _DROPPED_BITS
            counts = np.bincount(bins, minlength=_BINS)
        return cls(float(values.min(initial=0)), float(values.max(initial=0)), counts)

    def __or__(self, other: "Range") -> "Range":
        counts = self.counts if other.counts is None else other.counts
        if self.counts is not None and other.counts is not None:
            counts = self.counts + other.counts
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Range(float(low), float(high), counts)

    def __and__(self, other: "Range") -> "Range":
        return Range(max(self.low, other.low), min(self.high, other.high))

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def is_usable(self) -> bool:
        """False with NaN, infinity, or a mask's stand-in for infinity."""
        return self.width < _LARGEST_USABLE

    def times(self, factor: float) -> "Range":
        return Range(self.low * factor, self.high * factor)

    def clipped(self, precision: Precision) -> "Range":
        """The part of the range that gives the least squared error, by the histogram if any."""
        if self.counts is None:
            return self
        (bins,) = np.nonzero(self.counts)
        middles = ((bins << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).astype(np.uint32)
        values = np.clip(middles.view(np.float32).astype(np.float64), self.low, self.high)
        counts = self.counts[bins]
        lows, highs = self.low * _CLIPPED_SHARES, self.high * _CLIPPED_SHARES
        below = np.square(np.maximum(lows[:, None] - values, 0)) @ counts
        above = np.square(np.maximum(values - highs[:, None], 0)) @ counts
        steps = (highs - lows[:, None]) / 2 ** np.iinfo(precision.value).bits
        # Zeros, of which a ReLU gives many, are exact.
        rounded = counts[bins % (_BINS // 2) != 0].sum()
        errors = below[:, None] + above + rounded * np.square(steps) / 12
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        return Range(float(lows[row]), float(highs[column]))

    def scale(self, precision: Precision, is_symmetric: bool) -> Scale:
        dtype = np.dtype(precision.value)
        limits = np.iinfo(dtype)
        if is_symmetric or not self.width:
            largest = max(self.high, -self.low) or 1.0
            return Scale(_as_step(largest / limits.max), 0, dtype)
        step = _as_step(self.width / (limits.max - limits.min))
        return Scale(step, min(round(limits.min - self.low / step), limits.max), dtype)


def _as_step(value: float) -> float:
    return float(np.float32(max(value, _LEAST_STEP)))
