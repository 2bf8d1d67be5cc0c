"""The forms that `compile` takes input shapes in, as the text that the importer reads."""

import numbers
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import CompileError

Extent = int | str | tuple[int, int | None] | range | None
"""A size, or its inclusive bounds: `(1, 4)`, `"1..4"` or `range(1, 5)`.

`(1, None)` has no upper bound, and -1 and None mean the same.
"""

Shapes = Mapping[str, Extent | Sequence[Extent]] | Sequence[str] | str
"""`{"x": (1, 3, 224, 224)}`, `{"x": "1..4x3x224x224"}`, or arguments of --shape.

A dimension's name takes one extent: `{"batch": 1}` or `{"batch": (1, 4)}`.
"""


def shape_arguments(shapes: Shapes | None) -> list[str]:
    if shapes is None:
        return []
    if isinstance(shapes, str):
        return [shapes]
    try:
        if isinstance(shapes, Mapping):
            return [f"{name}={_shape_text(shape)}" for name, shape in shapes.items()]
        if all(isinstance(argument, str) for argument in shapes):
            return list(shapes)
    except (TypeError, ValueError, IndexError):
        pass
    raise CompileError(
        f"cannot read shapes={shapes!r}: expected a dict such as {{'x': (1, 3, 224, 224)}}, "
        "with (least, greatest) for an extent that varies"
    )


def _shape_text(shape: Any) -> str:
    if shape is None or isinstance(shape, str | numbers.Integral | range):
        return _extent_text(shape)
    extents = list(shape)
    # Only the importer knows if a pair is an input's shape or a dimension's bounds. Either may
    # have a comma.
    return ("," if len(extents) == 2 else "x").join(map(_extent_text, extents))


def _extent_text(extent: Any) -> str:
    if extent is None:
        return "1.."
    if isinstance(extent, str):
        return extent
    if isinstance(extent, range):
        extent = (extent[0], extent[-1])
    if isinstance(extent, tuple | list):
        least, greatest = extent
        return f"{operator.index(least)}..{'' if greatest is None else operator.index(greatest)}"
    return str(operator.index(extent))
