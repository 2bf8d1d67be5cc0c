"""Decides which buffers become state, and under which names, for programs that share a folder."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from .aliases import identity, stored_value

STATE_KINDS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def written_by(program: ExportedProgram) -> list[str]:
    """The targets that a decomposed program writes."""
    return [str(s.target) for s in program.graph_signature.output_specs if s.kind in STATE_KINDS]


def shared_states(
    programs: Mapping[str, ExportedProgram], live: Container[str]
) -> dict[str, dict[str, str]]:
    """For each decomposed program, the state's name for each target that any program writes.

    Two targets are one state if they are one tensor. A saved program has lost that, so unless a
    program is `live`, which is to say just exported, it is enough that they have one path.
    """
    keys: dict[str, dict[str, Any]] = {}
    paths: dict[str, Any] = {}
    for entry, program in programs.items():
        own = keys[entry] = dict(_tensors(program))
        for target, key in own.items():
            if entry not in live:
                own[target] = paths.setdefault(target, key)

    taken = {str(name) for p in programs.values() for name in p.graph_signature.user_inputs}
    names: dict[Any, str] = {}
    for entry, program in programs.items():
        for target in written_by(program):
            if keys[entry][target] not in names:
                name = target
                while name in taken:
                    name = f"{entry}.{name}"
                taken.add(name)
                names[keys[entry][target]] = name
    return {
        entry: {target: names[key] for target, key in own.items() if key in names}
        for entry, own in keys.items()
    }


def _tensors(program: ExportedProgram) -> Iterator[tuple[str, Any]]:
    for spec in program.graph_signature.input_specs:
        tensor = None if spec.kind == InputKind.USER_INPUT else stored_value(program, spec.target)
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided:
            yield str(spec.target), identity(tensor)
