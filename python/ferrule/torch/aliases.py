"""Gives one name to a buffer that a program knows by several.

A module may keep a tensor both as a buffer and inside another object, as the static cache of
`transformers` does. PyTorch cannot decompose a program that writes to such a tensor.
"""

import copy
from typing import Any

import torch
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import InputKind


def stored_value(program: ExportedProgram, target: Any) -> Any:
    return program.state_dict.get(target, program.constants.get(target))


def identity(tensor: torch.Tensor) -> Any:
    """Equal for two tensors that are the same elements of memory."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj()


def merge_aliases(program: ExportedProgram) -> ExportedProgram:
    """`program` is left as it was."""
    buffers: dict[Any, str] = {}
    originals: dict[str, str] = {}
    specs = program.graph_signature.input_specs
    for kind in (InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
        for spec in specs:
            tensor = stored_value(program, spec.target) if spec.kind == kind else None
            if tensor is None or tensor.layout != torch.strided or not tensor.data_ptr():
                continue
            if identity(tensor) in buffers:
                originals[spec.arg.name] = buffers[identity(tensor)]
            elif kind == InputKind.BUFFER:
                buffers[identity(tensor)] = spec.arg.name
    if not originals:
        return program

    module = copy.deepcopy(program.graph_module)
    inputs = {node.name: node for node in module.graph.find_nodes(op="placeholder")}
    kept = copy.deepcopy([spec for spec in specs if spec.arg.name not in originals])
    signature = ExportGraphSignature(kept, copy.deepcopy(program.graph_signature.output_specs))
    for alias, original in originals.items():
        inputs[alias].replace_all_uses_with(inputs[original])
        module.graph.erase_node(inputs[alias])
        signature.replace_all_uses(alias, original)
    module.recompile()
    dropped = {spec.target for spec in specs} - {spec.target for spec in kept}
    return ExportedProgram(
        module,
        module.graph,
        signature,
        {name: value for name, value in program.state_dict.items() if name not in dropped},
        program.range_constraints,
        copy.deepcopy(program.module_call_graph),
        program.example_inputs,
        {name: value for name, value in program.constants.items() if name not in dropped},
        verifiers=program.verifiers,
    )
