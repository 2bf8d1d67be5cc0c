"""Seeded input images: synthetic ones for random weights, and crops of real photos."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

IMAGE_SIZE = 224
CALIBRATION_SEEDS = range(100, 108)
_NOISE_CELLS = (1, 4, 16)


def noise_images(shape: Sequence[int], seed: int) -> NDArray[np.float32]:
    """A batch in NCHW order: noise at several scales, with a colour cast per image.

    White noise would not do: after global pooling, every such image looks the same.
    """
    generator = np.random.default_rng(seed)
    count, channels, height, width = shape
    result = 0.5 * generator.standard_normal(shape)
    for cells in _NOISE_CELLS:
        noise = generator.standard_normal((count, channels, cells, cells))
        noise *= generator.uniform(0.3, 0.7, (count, 1, 1, 1))
        rows, columns = np.arange(height) * cells // height, np.arange(width) * cells // width
        result += noise[:, :, rows][:, :, :, columns]
    return np.ascontiguousarray(result, np.float32)
