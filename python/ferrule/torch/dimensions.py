"""Carries a program's dynamic dimensions, with their ranges, into its ONNX form."""

from collections.abc import Sequence
from typing import Any

from torch.export import ExportedProgram

from .onnx_graph import Value

RANGE_KEY = "ferrule.dim."


class Dimensions:
    """Each size of an input that varies, named after the first input that has it."""

    def __init__(self, program: ExportedProgram, inputs: Sequence[tuple[str, Value]]) -> None:
        self.names: dict[Any, str] = {}
        self.metadata: dict[str, str] = {}
        for name, value in inputs:
            for axis, size in enumerate(value.shape):
                if isinstance(size, int) or size in self.names:
                    continue
                self.names[size] = f"{name}_dim{axis}"
                self.metadata[RANGE_KEY + self.names[size]] = _range(program, size)


def _range(program: ExportedProgram, size: Any) -> str:
    bounds = program.range_constraints.get(size)
    if bounds is None:
        return "1.."
    # Export records 2 for any least size up to that, and its programs then accept 1 too.
    least = 1 if bounds.lower <= 2 and size.is_Symbol else max(int(bounds.lower), 1)
    return f"{least}..{bounds.upper if bounds.upper.is_Integer else ''}"
