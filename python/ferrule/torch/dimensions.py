"""Carries a program's dynamic dimensions, with their ranges and relations, into its ONNX form."""

from collections.abc import Sequence
from typing import Any

from torch.export import ExportedProgram

from ..folder.interface import RANGE_KEY
from .onnx_graph import Graph, Value


class Dimensions:
    """Each size of an input that varies, named after the first input that has it."""

    def __init__(self, program: ExportedProgram, inputs: Sequence[tuple[str, Value]]) -> None:
        self.names: dict[Any, str] = {}
        self.metadata: dict[str, str] = {}
        self._first: dict[Any, tuple[Value, int]] = {}
        for name, value in inputs:
            for axis, size in enumerate(value.shape):
                if isinstance(size, int) or size in self.names:
                    continue
                self.names[size] = f"{name}_dim{axis}"
                self.metadata[RANGE_KEY + self.names[size]] = _range(program, size)
                if len(size.free_symbols) == 1:
                    (symbol,) = size.free_symbols
                    if size == symbol or symbol not in self._first:
                        self._first[symbol] = (value, axis)

    def held_to_relations(self, g: Graph, value: Value) -> Value:
        """The input, reshaped to sizes such as `4 * n` or `n + 1`, which the importer enforces."""
        for axis, size in enumerate(value.shape):
            if isinstance(size, int) or size.is_Symbol or len(size.free_symbols) != 1:
                continue
            (symbol,) = size.free_symbols
            source, source_axis = self._first[symbol]
            (times, plus), (by, minus) = _linear(size), _linear(source.shape[source_axis])
            sizes = value.sizes()
            sizes[axis] = (source.size(source_axis) - minus) // by * times + plus
            value = g.reshape(value, sizes).like(value.example)
        return value


def _linear(size: Any) -> tuple[int, int]:
    """The factor and the term of a derived dimension; export allows no other form."""
    (symbol,) = size.free_symbols
    return int(size.coeff(symbol)), int(size.subs(symbol, 0))


def _range(program: ExportedProgram, size: Any) -> str:
    bounds = program.range_constraints.get(size)
    if bounds is None:
        return "1.."
    # Export records 2 for any least size up to that, and its programs then accept 1 too.
    least = 1 if bounds.lower <= 2 and size.is_Symbol else max(int(bounds.lower), 1)
    return f"{least}..{bounds.upper if bounds.upper.is_Integer else ''}"
