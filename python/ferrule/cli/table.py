"""Lays text out in columns for the terminal."""

from collections.abc import Collection, Sequence

from .. import _native


def printable(text: str) -> str:
    """Escapes what could break a line or drive the terminal: a model's names can hold anything."""
    return _native.printable(text.encode(errors="backslashreplace"))


def format_table(
    rows: Sequence[Sequence[str]], right: Collection[int] = (), indent: int = 0
) -> str:
    """Aligns the columns, those whose index is in `right` to the right."""
    return _native.format_table([list(map(printable, row)) for row in rows], list(right), indent)
