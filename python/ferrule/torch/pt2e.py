"""The steps of the PT2E flow around a quantizer's work: fold before it, and export after it."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from ..tensors.files import Array
from . import export
from .stand_ins import stand_ins


def user_inputs(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """The program's tensor inputs by name, as tensors that have a shape and a type but no data."""
    return {
        node.name: node.meta["val"]
        for node in program.graph.nodes
        if node.name in program.graph_signature.user_inputs
        and isinstance(node.meta.get("val"), torch.Tensor)
    }


def export_module(module: torch.nn.Module, example: Any) -> ExportedProgram:
    """Exports a copy of the module in evaluation mode."""
    return export.export_module(copy.deepcopy(module).eval(), example)


def folded(program: ExportedProgram) -> GraphModule:
    """The program's module, with its batch norms folded. `program` is left as it was."""
    with export.quiet(), torch.no_grad():
        from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e

        from .quantizer import C7xMMAQuantizer

        module: GraphModule = prepare_pt2e(
            program.module(check_guards=False), C7xMMAQuantizer(overrides={"": "float"})
        )
    return module


def flat_arguments(program: ExportedProgram, sample: Sequence[Array]) -> list[Any]:
    """Copies of the sample's arrays, among the program's constant arguments."""
    tensors = dict(zip(user_inputs(program), map(torch.tensor, sample), strict=True))
    return [
        tensors[spec.arg.name] if spec.arg.name in tensors else getattr(spec.arg, "value", None)
        for spec in program.graph_signature.input_specs
        if spec.kind == torch.export.graph_signature.InputKind.USER_INPUT
    ]


def export_like(
    program: ExportedProgram, module: GraphModule, sample: Sequence[Array]
) -> ExportedProgram:
    """Exports a rewritten module of `program`, with the same arguments and open dimensions."""
    args, kwargs = program.example_inputs or pytree.tree_unflatten(
        flat_arguments(program, sample), program.call_spec.in_spec
    )
    with export.quiet(), torch.no_grad(), stand_ins():
        shapes = _dynamic_shapes(program, (args, kwargs))
        result = torch.export.export(module, args, kwargs, dynamic_shapes=shapes)
    result._guards_code = [*program._guards_code, *result._guards_code]
    return result


def _dynamic_shapes(program: ExportedProgram, example: Any) -> Any:
    """The program's symbolic dimensions and their bounds, in the form that an export takes."""
    if not program.range_constraints:
        return None
    shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    tensors = [leaf for leaf in pytree.tree_leaves(example) if isinstance(leaf, torch.Tensor)]
    for tensor, declared in zip(tensors, user_inputs(program).values(), strict=True):
        shapes[tensor] = {
            axis: _dimension(program, size)
            for axis, size in enumerate(declared.shape)
            if isinstance(size, torch.SymInt)
        }
    return shapes


def _dimension(program: ExportedProgram, size: Any) -> Any:
    bounds = program.range_constraints.get(size.node.expr)
    if bounds is None or not bounds.upper.is_Integer:
        return torch.export.Dim.DYNAMIC
    return torch.export.Dim.DYNAMIC(min=int(bounds.lower), max=int(bounds.upper))
