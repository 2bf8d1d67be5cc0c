"""Proposes ways to draw a sample that may reach what the samples so far have not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from .inputs import Style, Texture
from .probe import MOST_TRIPS

T = TypeVar("T")

_MOST_DECADES = 6
_MISSES_PER_DECADE = 8
_TRIPS = (0, 1, 2, 3, 8, 16, 32, 64, 128, 256, 1024)
_SIZES = (1.0, 1.0, 1.0, 0.0, 0.25, 0.5)
_DENSER = dict.fromkeys((Texture.SPARSE, Texture.FLAT, Texture.OUTLIERS), Texture.NOISE)
# Each new set of sizes is traced anew, so only the first tries let the dimensions differ.
_MISSES_WITH_FREE_SIZES = 128


@dataclass(frozen=True)
class Recipe:
    styles: Sequence[Style]
    """One for each input."""
    size: float | None = 1.0
    trips: int | None = None
    """For an input that is a loop's trip count."""
    borrowed: Sequence[int] = ()
    """The inputs to take from an earlier sample, which may have met another condition."""


class Search:
    """Repeats a recipe while it works. The longer nothing works, the wilder the values get."""

    def __init__(
        self, inputs: int, table_sizes: Sequence[int], random: np.random.Generator
    ) -> None:
        self._random, self._table_sizes = random, table_sizes
        self._proven: list[Recipe] = []
        self.recipe = Recipe([Style(Texture.NOISE)] * inputs)
        self.misses = 0
        """How many tries have failed since the last that worked."""

    def note(self, has_worked: bool) -> None:
        if has_worked:
            self._proven.append(self.recipe)
            self.misses = 0
            # Sparse or flat values may open a branch, but they test few of its weights.
            styles = [
                replace(x, texture=_DENSER.get(x.texture, x.texture)) for x in self.recipe.styles
            ]
            self.recipe = replace(self.recipe, styles=styles)
            return
        self.misses += 1
        is_repeat = self._proven and self._random.random() < 0.4
        self.recipe = self._pick(self._proven) if is_repeat else self._invent()

    def _pick(self, choices: Sequence[T]) -> T:
        return choices[int(self._random.integers(len(choices)))]

    def _invent(self) -> Recipe:
        random, count = self._random, len(self.recipe.styles)
        is_free = self.misses < _MISSES_WITH_FREE_SIZES and random.random() < 0.3
        whole_tables = [size for size in self._table_sizes if size < MOST_TRIPS]
        some_trips = _TRIPS[: 5 + self.misses // _MISSES_PER_DECADE]
        return Recipe(
            [self._style() for _ in range(count)],
            None if is_free else self._pick(_SIZES),
            self._pick([None, self._pick(some_trips), self._pick(whole_tables or [None])]),
            [index for index in range(count) if count > 1 and random.random() < 0.3],
        )

    def _style(self) -> Style:
        decades = min(1 + self.misses / _MISSES_PER_DECADE, _MOST_DECADES)
        size = float(10 ** self._random.uniform(-decades, decades))
        texture = self._pick([*Texture, Texture.NOISE, Texture.NOISE])
        rows = self._pick(self._table_sizes or [0])
        intervals = [(0, size), (-size, 0), (size, 2 * size), (-2 * size, -size), (0, rows), (0, 0)]
        return self._pick(
            [
                Style(texture, follows_model=True),
                Style(texture, size, follows_model=True),
                Style(texture, size),
                Style(texture, interval=self._pick(intervals)),
                Style(Texture.UNIFORM, interval=self._pick(intervals)),
            ]
        )
