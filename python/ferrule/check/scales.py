"""The scale at which each element of a tensor is judged, so that large parts hide nothing."""

import numpy as np

from ..tensors.files import Array

# Magnitudes with this many empty octaves between them belong to different parts.
_GAP_OCTAVES = 6
_LEAST_SHARE_FOR_ZEROS = 0.1


def own_scale(values: Array, quantile: float) -> Array:
    """For each element, its own magnitude, or that of its part if that is larger.

    A part is a group of magnitudes far from all others, such as the logits beside a mask, and its
    magnitude is that `quantile` of the group. No part is larger than the largest value in a row,
    column or channel that holds the element, which tells scores from the boxes beside them.
    """
    sizes = np.asarray(np.abs(np.where(np.isfinite(values), values, 0)))
    present = sizes > 0
    if not present.any():
        return sizes
    octaves = np.asarray(np.frexp(sizes)[1])
    first = int(octaves[present].min())
    counts = np.bincount(octaves[present] - first)
    levels = np.zeros(len(counts))
    occupied = np.flatnonzero(counts)
    of_zeros = 0.0
    for group in np.split(occupied, np.flatnonzero(np.diff(occupied) > _GAP_OCTAVES) + 1):
        running = np.cumsum(counts[group])
        octave = group[np.searchsorted(running, quantile * running[-1])]
        levels[group] = np.ldexp(1.0, min(int(octave) + first, 1023))
        if not of_zeros and running[-1] >= _LEAST_SHARE_FOR_ZEROS * counts.sum():
            of_zeros = levels[octave]
    part = np.where(present, levels[np.where(present, octaves - first, 0)], of_zeros)
    part = np.minimum(part, sizes.max())
    for axis in range(sizes.ndim):
        if 1 < sizes.shape[axis] < sizes.size:
            largest = sizes.max(tuple(a for a in range(sizes.ndim) if a != axis), keepdims=True)
            part = np.minimum(part, np.where(largest > 0, largest, np.inf))
    return np.asarray(np.maximum(sizes, part))
