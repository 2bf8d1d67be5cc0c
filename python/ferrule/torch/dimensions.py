"""Carries the ranges of a program's dynamic dimensions into its ONNX form."""

import onnx_ir as ir
from torch.export import ExportedProgram

RANGE_KEY = "ferrule.dim."


def record_ranges(program: ExportedProgram, model: ir.Model) -> None:
    """Names each dimension after its first input, and puts its range in the metadata."""
    ranges = {str(symbol): bounds for symbol, bounds in program.range_constraints.items()}
    names: dict[str, str] = {}
    for value in model.graph.inputs:
        if value.shape is None:
            continue
        dims = list(value.shape)
        for axis, dim in enumerate(dims):
            if isinstance(dim, int) or str(dim) not in ranges:
                continue
            name = names.setdefault(str(dim), f"{value.name}_dim{axis}")
            dims[axis] = ir.SymbolicDim(name)
            bounds = ranges[str(dim)]
            # Export records 2 for any least size up to that, and its programs then accept 1 too.
            least = 1 if bounds.lower <= 2 else int(bounds.lower)
            greatest = bounds.upper if bounds.upper.is_Integer else ""
            model.metadata_props[RANGE_KEY + name] = f"{least}..{greatest}"
        value.shape = ir.Shape(dims)
