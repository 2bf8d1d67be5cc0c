"""The whole PT2E flow in one call: prepare, calibrate, convert and export again."""

import copy
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from ..tensors.files import Array
from . import export
from .quantizer import C7xMMAQuantizer


def user_inputs(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """The program's tensor inputs by name, as tensors that have a shape and a type but no data."""
    return {
        node.name: node.meta["val"]
        for node in program.graph.nodes
        if node.name in program.graph_signature.user_inputs
        and isinstance(node.meta.get("val"), torch.Tensor)
    }


def export_module(module: torch.nn.Module, example: Sequence[Array]) -> ExportedProgram:
    """Exports a copy of the module in evaluation mode."""
    return export.export_module(copy.deepcopy(module).eval(), tuple(example))


def quantize_program(
    program: ExportedProgram, samples: Iterable[Sequence[Array]], quantizer: C7xMMAQuantizer
) -> ExportedProgram:
    """The quantised program. `program` is left as it was; there must be at least one sample."""
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # torchao warns of its own use of torch.fx.
        observed = prepare_pt2e(program.module(), quantizer)
        for sample in samples:
            args, kwargs = _arguments(program, sample)
            observed(*args, **kwargs)
        converted = convert_pt2e(observed)
        args, kwargs = program.example_inputs or (args, kwargs)
        shapes = _dynamic_shapes(program, (args, kwargs))
        return torch.export.export(converted, args, kwargs, dynamic_shapes=shapes)


def _arguments(program: ExportedProgram, sample: Sequence[Array]) -> Any:
    """Puts the tensors into the structure that the program takes, among its constant arguments."""
    tensors = dict(zip(user_inputs(program), map(torch.tensor, sample), strict=True))
    leaves = [
        tensors[spec.arg.name] if spec.arg.name in tensors else getattr(spec.arg, "value", None)
        for spec in program.graph_signature.input_specs
        if spec.kind == torch.export.graph_signature.InputKind.USER_INPUT
    ]
    return pytree.tree_unflatten(leaves, program.call_spec.in_spec)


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
