"""Lays text out in columns for the terminal."""

from collections.abc import Collection, Sequence


def printable(text: str) -> str:
    """Escapes what could break a line or drive the terminal: a model's names can hold anything."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def format_table(
    rows: Sequence[Sequence[str]], right: Collection[int] = (), indent: int = 0
) -> str:
    """Aligns the columns, those whose index is in `right` to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in cells
    )
    return "\n".join(" " * indent + line.rstrip() for line in lines)
