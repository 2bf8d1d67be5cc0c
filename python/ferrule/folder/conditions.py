"""What a model needs of its dimensions, as the manifest states it."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

Formula = Any
"""A number, the name of a dimension, or `[operator, formula, formula]`."""

Sizes = Mapping[str, int]

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "%": operator.mod,
    "//": operator.floordiv,
    "ceildiv": lambda a, b: -(-a // b),
}

# How far from a wanted size, and through how many changes, to look for valid ones.
_FARTHEST_STEP = 1024
_MOST_CHANGES = 32


def is_formula(formula: Formula, names: Sequence[str]) -> bool:
    match formula:
        case ["+" | "*", left, right]:
            return is_formula(left, names) and is_formula(right, names)
        case [str(name), left, int(divisor)]:
            return name in _OPERATORS and divisor > 0 and is_formula(left, names)
    return type(formula) is int or formula in names


def _value(formula: Formula, sizes: Sizes) -> int:
    if isinstance(formula, list):
        name, left, right = formula
        return _OPERATORS[name](_value(left, sizes), _value(right, sizes))
    return sizes[formula] if isinstance(formula, str) else int(formula)


def _names(formula: Formula) -> Iterator[str]:
    if isinstance(formula, list):
        yield from _names(formula[1])
        yield from _names(formula[2])
    elif isinstance(formula, str):
        yield formula


@dataclass(frozen=True)
class Condition:
    text: str
    branch: str | None
    """The side of a branch that needs it. Without one, every run does."""
    zero: list[Formula]
    not_negative: list[Formula]

    @classmethod
    def parse(cls, entry: dict[str, Any]) -> Self:
        return cls(entry["text"], entry.get("branch"), entry["zero"], entry["not_negative"])

    @property
    def dims(self) -> list[str]:
        return list(dict.fromkeys(n for f in self.zero + self.not_negative for n in _names(f)))

    def shortfall(self, sizes: Sizes) -> int:
        """0 if it holds."""
        gaps = [abs(_value(formula, sizes)) for formula in self.zero]
        return max(0, *gaps, *(-_value(formula, sizes) for formula in self.not_negative))

    def complaint(self, sizes: Sizes) -> str:
        dims = self.dims
        is_subject = len(dims) == 1 and self.text.startswith(f"{dims[0]} must ")
        values = ", ".join(f"{'it' if is_subject else dim} is {sizes[dim]}" for dim in dims)
        place = f"in {self.branch}, " if self.branch else ""
        return f"{place}{self.text}{'; ' if dims else ''}{values}"


def nearest_valid(
    wanted: Sizes, ranges: Mapping[str, tuple[int, int]], conditions: Sequence[Condition]
) -> dict[str, int]:
    """Sizes near `wanted` that meet `conditions`, if changing one at a time finds any."""
    sizes = dict(wanted)
    for _ in range(_MOST_CHANGES):
        unmet = next((condition for condition in conditions if condition.shortfall(sizes)), None)
        if unmet is None:
            break
        met = [condition for condition in conditions if not condition.shortfall(sizes)]
        cures = [trial for trial in _changes(sizes, unmet, ranges) if not unmet.shortfall(trial)]
        harmless = (trial for trial in cures if not any(other.shortfall(trial) for other in met))
        halved = {dim: (sizes[dim] + ranges[dim][0]) // 2 for dim in unmet.dims}
        sizes = next(harmless, cures[0] if cures else sizes | halved)
    return sizes


def _changes(
    sizes: dict[str, int], condition: Condition, ranges: Mapping[str, tuple[int, int]]
) -> Iterator[dict[str, int]]:
    dims = condition.dims[::-1]
    for step in (*range(1, _FARTHEST_STEP + 1), condition.shortfall(sizes)):
        for dim in dims:
            for size in (sizes[dim] + step, sizes[dim] - step):
                if ranges[dim][0] <= size <= ranges[dim][1]:
                    yield sizes | {dim: size}
