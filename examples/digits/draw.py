"""Draws the demo model's data: digits as distorted, noisy pen strokes. Needs only NumPy."""

import numpy as np
import numpy.typing as npt

SIDE = 24

Image = npt.NDArray[np.float32]
Stroke = list[tuple[float, float]]


def _arc(x: float, y: float, width: float, height: float, start: int, end: int) -> Stroke:
    """Part of the ellipse centred on (x, y), between two angles in degrees."""
    angles = np.radians(np.linspace(start, end, 9))
    return list(zip(x + width * np.cos(angles), y + height * np.sin(angles), strict=True))


# One stroke a digit, in the square from -1 to 1 with y upwards.
_STROKES: list[Stroke] = [
    _arc(0, 0, 0.6, 1, 0, 180) + _arc(0, 0, 0.6, 1, 180, 360),
    [(-0.4, 0.6), (0.1, 1), (0.1, -1)],
    [*_arc(0, 0.5, 0.55, 0.5, 170, -40), (-0.6, -1), (0.6, -1)],
    _arc(0, 0.5, 0.5, 0.5, 160, -90) + _arc(0, -0.5, 0.6, 0.5, 90, -160),
    [(0.3, -1), (0.3, 1), (-0.7, -0.3), (0.7, -0.3)],
    [(0.55, 1), (-0.4, 1), *_arc(0, -0.4, 0.6, 0.6, 140, -150)],
    _arc(0.4, -0.4, 1, 1.4, 90, 180) + _arc(0, -0.45, 0.6, 0.55, -180, 180),
    [(-0.6, 1), (0.6, 1), (-0.2, -1)],
    _arc(0, 0.52, 0.48, 0.48, -90, 270) + _arc(0, -0.48, 0.58, 0.52, 90, -270),
    _arc(0, 0.45, 0.6, 0.55, 360, 0) + _arc(-0.4, 0.4, 1, 1.4, 0, -90),
]


def digit(value: int, random: np.random.Generator) -> Image:
    """Returns a 1 x SIDE x SIDE image, from 0 for paper to 1 for ink."""
    points = np.array(_STROKES[value])
    points += 0.1 * np.sin(points @ random.normal(0, 2, (2, 2)) + random.uniform(0, 2 * np.pi, 2))
    points = points @ (np.eye(2) * 0.7 + random.normal(0, 0.1, (2, 2))) + random.normal(0, 0.08, 2)

    axis = np.linspace(-1, 1, SIDE)
    pixels = np.stack(np.meshgrid(axis, -axis), axis=-1)[:, :, None]
    offsets, segments = pixels - points[:-1], np.diff(points, axis=0)
    along = (offsets * segments).sum(-1) / ((segments**2).sum(-1) + 1e-9)
    distance = np.linalg.norm(offsets - along.clip(0, 1)[..., None] * segments, axis=-1).min(-1)

    ink = ((random.uniform(0.1, 0.18) - distance) * SIDE / 2).clip(0, 1)
    noisy = ink + random.normal(0, random.uniform(0, 0.15), ink.shape)
    return np.asarray(noisy.clip(0, 1)[None], np.float32)


def digits(count: int, seed: int) -> tuple[Image, npt.NDArray[np.int64]]:
    """Returns `count` images and their values, which run 0, 1 ... 9, 0 ..."""
    random = np.random.default_rng(seed)
    values = np.arange(count, dtype=np.int64) % 10
    return np.stack([digit(value, random) for value in values]), values


def as_text(image: Image) -> list[str]:
    """Two rows of pixels a line, since a character is twice as high as it is wide."""
    shades = " .:*#"
    levels = image.reshape(SIDE // 2, 2, SIDE).mean(1) * (len(shades) - 1)
    return ["".join(shades[round(level)] for level in row) for row in levels]
