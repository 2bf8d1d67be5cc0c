"""Finds every operator that PyTorch cannot translate to ONNX, not only the first."""

from collections.abc import Callable, Iterator
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnxscript import opset21 as op
from torch.export import ExportedProgram

from ..errors import CompileError
from ..units import plural
from .locations import FILE, LINE
from .translations import OPSET, Translations

DOMAIN = "pytorch"

_NO_TRANSLATION = "PyTorch has no ONNX translation for this operator"


def with_placeholders(program: ExportedProgram, translations: Translations) -> Translations:
    """Translations for all of the program's operators, which give a placeholder where they fail."""
    # No public interface says which operators the exporter knows.
    from torch.onnx._internal.exporter import _fx_passes, _registration

    registry = _registration.ONNXRegistry.from_torchlib(OPSET)
    try:
        decomposed = _fx_passes.decompose_with_registry(program, registry)
    except Exception as error:
        raise CompileError(f"PyTorch cannot decompose the program: {root_cause(error)}") from error

    result = dict(translations)
    for node in _operator_nodes(decomposed):
        known = [entry for entry in registry.get_decomps(node.target) if not entry.is_complex]
        translation = translations.get(node.target) or (known[0].onnx_function if known else None)
        result[node.target] = _or_placeholder(node, translation)
    return result


def raise_if_any(model: onnx.ModelProto) -> None:
    """Lists the model's placeholders in a CompileError."""
    lines = []
    for node in _all_nodes(model.graph):
        if node.domain == DOMAIN:
            metadata = {entry.key: entry.value for entry in node.metadata_props}
            place = f" ({metadata[FILE]}:{metadata[LINE]})" if FILE in metadata else ""
            lines.append(f"  {node.op_type} '{node.name}'{place}: {node.attribute[0].s.decode()}")
    if lines:
        raise CompileError("\n".join([f"{plural(len(lines), 'unsupported operation')}:", *lines]))


def root_cause(error: BaseException) -> str:
    """The first line of the innermost error: PyTorch wraps each in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _operator_nodes(program: ExportedProgram) -> Iterator[Any]:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from (
                n for n in module.graph.nodes if isinstance(n.target, torch._ops.OpOverload)
            )


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)


def _or_placeholder(node: Any, translation: Callable[..., Any] | None) -> Callable[..., Any]:
    def translate(*args: Any, **kwargs: Any) -> Any:
        reason = _NO_TRANSLATION
        if translation is not None:
            try:
                return translation(*args, **kwargs)
            except Exception as error:  # A translation may refuse its arguments in any way.
                reason = f"PyTorch cannot translate it to ONNX: {root_cause(error)}"
        return _placeholder(node, list(_tensors([*args, *kwargs.values()])), reason)

    return translate


def _tensors(arguments: Any) -> Iterator[ir.Value]:
    for argument in arguments:
        if isinstance(argument, ir.Value):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from _tensors(argument)


def _placeholder(node: Any, inputs: list[ir.Value], reason: str) -> Any:
    """The exporter records only operators that have a schema, so one of those is relabelled."""
    placeholder = op.Constant(value_int=0).producer()
    placeholder.domain, placeholder.op_type = DOMAIN, node.target.name().partition(".")[0]
    placeholder.version = 1
    placeholder.attributes.clear()
    placeholder.attributes["reason"] = ir.AttrString("reason", reason)
    placeholder.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        placeholder.replace_input_with(index, value)
    example = node.meta.get("val")
    if not isinstance(example, list | tuple):
        return placeholder.outputs[0]
    placeholder.resize_outputs(len(example))
    return placeholder.outputs
