"""Draws the values of one input, inside its domain and in several textures."""

import enum
import math
from dataclasses import dataclass

import numpy as np

from ..folder.interface import Shape
from ..tensors.element_types import DType, integer_range, is_float
from ..tensors.files import Array
from .domains import Domain

_SPARSE_SHARE = 0.1
_OUTLIER_SHARE = 0.01
_OUTLIER_SIZE = 100
_LEAST_DIVISOR = 0.1
_INTEGER_DEVIATION = 30


class Texture(enum.Enum):
    NOISE = enum.auto()
    UNIFORM = enum.auto()
    SMOOTH = enum.auto()
    """Waves along each axis. Noise looks the same everywhere to a layer that averages."""
    SPARSE = enum.auto()
    OUTLIERS = enum.auto()
    FLAT = enum.auto()


@dataclass(frozen=True)
class Style:
    texture: Texture
    gain: float = 1.0
    """Multiplies the values. Within a calibrated range it can only weaken them."""
    follows_model: bool = False
    """Whether to aim at the model's own preprocessing and thresholds, and not at 0 and 1."""
    interval: tuple[float, float] | None = None
    """Replaces what the domain suggests, where that did not suit the model."""


class Drawer:
    """Draws one input of successive samples, so that indices go on where the last ones stopped."""

    def __init__(self, dtype: DType, random: np.random.Generator) -> None:
        self._dtype = dtype
        self._random = random
        self._drawn = 0
        self._start = int(random.integers(1 << 30))
        self.indices_drawn = 0

    def draw(self, shape: Shape, domain: Domain, style: Style) -> Array:
        self._drawn += 1
        if self._dtype == np.bool_ or (domain.is_mask and not domain.is_index):
            values = self._mask(shape, style.texture)
        elif domain.is_index and not style.interval:
            values = self._indices(shape, domain, style.texture)
        elif is_float(self._dtype):
            values = self._reals(shape, domain, style)
        else:
            values = self._integers(shape, domain, style)
        with np.errstate(all="ignore"):
            return np.asarray(values).astype(self._dtype)

    def _mask(self, shape: Shape, texture: Texture) -> Array:
        """All ones, padded at the end, or scattered. Each row keeps an element."""
        if math.prod(shape) <= 1:
            return np.full(shape, (self._drawn + self._start) % 2)
        if texture == Texture.FLAT:
            return np.ones(shape)
        if texture in (Texture.UNIFORM, Texture.SMOOTH):
            lengths = self._random.integers(1, shape[-1], (*shape[:-1], 1), endpoint=True)
            return np.asarray(np.arange(shape[-1]) < lengths)
        mask = self._random.random(shape) < (0.3 if texture == Texture.SPARSE else 0.7)
        if shape[-1] > 1 and texture != Texture.OUTLIERS:
            mask[..., 0] = True
        return mask

    def _indices(self, shape: Shape, domain: Domain, texture: Texture) -> Array:
        """Steps of the golden ratio visit every row once, and are evenly spread at any time."""
        low, rows = math.ceil(domain.low), math.floor(domain.high) - math.ceil(domain.low) + 1
        size = math.prod(shape)
        if domain.components and shape[-1:] == (len(domain.components),):
            return self._random.integers(0, domain.components, shape)
        if domain.components:
            return self._random.integers(0, min(domain.components), shape)
        if rows < 2 or (texture == Texture.FLAT and size > 1):
            return np.full(shape, low + self._random.integers(max(rows, 1)))
        stride = next(s for s in range(round(rows * 0.618), 2 * rows) if math.gcd(s, rows) == 1)
        turns = (np.arange(size) + self.indices_drawn) % rows
        self.indices_drawn += size
        # The last row comes first, and is followed by the first row if the two are exchanged.
        values = (rows - 1 + turns * stride) % rows
        second = (rows - 1 + stride) % rows
        values = np.where(values == second, 0, np.where(values == 0, second, values))
        if texture == Texture.OUTLIERS and domain.may_count_from_end and self._dtype.kind == "i":
            values -= rows * self._random.integers(0, 2, size)
        return np.asarray(low + self._random.permutation(values).reshape(shape))

    def _texture(self, shape: Shape, texture: Texture) -> Array:
        """With a mean of about 0 and a deviation of about 1."""
        random = self._random
        if texture == Texture.UNIFORM:
            return np.asarray(random.uniform(-3, 3, shape))
        if texture == Texture.FLAT:
            return np.full(shape, random.uniform(0.3, 2) * random.choice([-1, 1]))
        values = np.asarray(random.standard_normal(shape))
        if texture == Texture.SMOOTH:
            values = values * 0.3
            for axis, extent in enumerate(shape):
                wave = np.sin(np.linspace(0, random.uniform(2, 12), extent) + random.uniform(0, 7))
                values = values + wave.reshape(-1, *[1] * (len(shape) - axis - 1))
        return values

    def _some(self, shape: Shape, share: float) -> Array:
        """True for about that share of the elements, and for at least one."""
        ranks = np.asarray(self._random.random(shape))
        return np.asarray(ranks <= max(share, ranks.min(initial=1)))

    def _reals(self, shape: Shape, domain: Domain, style: Style, deviation: float = 1) -> Array:
        values = self._texture(shape, style.texture)
        interval = style.interval or domain.calibrated
        marks = [abs(mark) for mark in domain.marks if 2 * deviation < abs(mark) < 1e6]
        mean, deviation = 0.0, deviation * style.gain
        if interval:
            # Data that fills a range evenly is stronger than what the range was calibrated on.
            widths = 6 if style.interval or style.texture == Texture.UNIFORM else 9
            mean, deviation = sum(interval) / 2, (interval[1] - interval[0]) / widths
            deviation *= min(style.gain, 1) ** 0.5
        elif style.follows_model and domain.normal:
            mean, deviation = domain.normal
        elif style.follows_model and marks:
            deviation = float(self._random.choice(marks))
        values = mean + deviation * values
        if style.texture == Texture.SPARSE:
            values = np.where(self._some(shape, _SPARSE_SHARE), values, 0)
        elif style.texture == Texture.OUTLIERS:
            far = mean + np.sign(values - mean) * deviation * (7 if interval else _OUTLIER_SIZE)
            values = np.where(self._some(shape, _OUTLIER_SHARE), far, values)
        if style.interval:
            values = _fold(values, *style.interval)
        if domain.is_divisor:
            values = values + np.copysign(_LEAST_DIVISOR * min(deviation, 1), values)
        return _fold(values, domain.low, domain.high)

    def _integers(self, shape: Shape, domain: Domain, style: Style) -> Array:
        least, most = integer_range(self._dtype)
        low, high = max(domain.low, least), min(domain.high, most)
        bounded = Domain(low, high, domain.calibrated, domain.normal, domain.marks)
        if high - low < 2**16:
            first, last = domain.calibrated or (low, high)
            bounded.calibrated = max(first, low) - 0.5, min(last, high) + 0.5
        deviation = _INTEGER_DEVIATION if style.texture == Texture.NOISE else 3
        values = np.rint(self._reals(shape, bounded, style, deviation))
        marks = np.rint([mark for mark in domain.marks if abs(mark) < 2**53])
        if marks.size and not style.interval:
            chosen = self._random.choice(marks, shape)
            share = 0.25 if values.size > 1 else self._drawn % 4 > 0
            values = np.where(self._random.random(shape) < share, chosen, values)
        if domain.is_divisor:
            values = np.where(values == 0, 1, values)
        return np.asarray(np.clip(values, math.ceil(low), math.floor(high)))


def _fold(values: Array, low: float, high: float) -> Array:
    """Reflects values into an interval. Clipping would make most of them equal."""
    if np.all((values >= low) & (values <= high)):
        return values
    if math.isfinite(high - low) and high > low:
        folded = high - np.abs((values - low) % (2 * (high - low)) - (high - low))
    elif math.isfinite(low):
        folded = np.minimum(low + np.abs(values - min(low, 0)), high)
    else:
        folded = high - np.abs(values - max(high, 0))
    return np.where((values >= low) & (values <= high), values, folded)
