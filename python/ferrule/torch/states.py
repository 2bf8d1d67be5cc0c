"""Decides which buffers become state, and under which names, for programs that share a folder."""

import itertools
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from ..errors import CompileError
from .aliases import identity, stored_value

STATE_KINDS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_KEEP_ONE = "keep one buffer, and take the view where it is used"


class State(NamedTuple):
    name: str
    initial: torch.Tensor
    """Its value in the first program that writes it."""


def written_by(program: ExportedProgram) -> list[str]:
    """The targets that a decomposed program writes."""
    return [str(s.target) for s in program.graph_signature.output_specs if s.kind in STATE_KINDS]


def shared_states(
    programs: Mapping[str, ExportedProgram], live: Container[str]
) -> dict[str, dict[str, State]]:
    """For each decomposed program, the state for each target that any program writes.

    Two targets are one state if they are one tensor. A saved program has lost that, so unless a
    program is `live`, which is to say just exported, it is enough that they have one path.
    """
    keys: dict[str, dict[str, Any]] = {}
    paths: dict[str, Any] = {}
    for entry, program in programs.items():
        own = keys[entry] = {target: identity(tensor) for target, tensor in _tensors(program)}
        for target, key in own.items():
            if entry not in live:
                own[target] = paths.setdefault(target, key)

    taken = {str(name) for p in programs.values() for name in p.graph_signature.user_inputs}
    states: dict[Any, State] = {}
    for entry, program in programs.items():
        for target in written_by(program):
            if keys[entry][target] not in states:
                name = target
                while name in taken:
                    name = f"{entry}.{name}"
                taken.add(name)
                states[keys[entry][target]] = State(name, stored_value(program, target))

    shared: dict[str, dict[str, State]] = {entry: {} for entry in programs}
    for entry, program in programs.items():
        for target, tensor in _tensors(program):
            if state := states.get(keys[entry][target]):
                _require_alike(entry, tensor, state)
                shared[entry][target] = state
            elif other := next((x for x in states.values() if overlap(tensor, x.initial)), None):
                raise CompileError(
                    f"entry point '{entry}': '{target}' shares memory with '{other.name}', which "
                    f"is written; {_KEEP_ONE}"
                )
    return shared


def refuse_overlaps(program: ExportedProgram) -> None:
    for (first, a), (second, b) in itertools.combinations(_tensors(program), 2):
        if overlap(a, b) and identity(a) != identity(b):
            raise CompileError(f"'{second}' shares memory with '{first}'; {_KEEP_ONE}")


def _require_alike(entry: str, tensor: torch.Tensor, state: State) -> None:
    own, first = (f"{x.dtype} {list(x.shape)}" for x in (tensor, state.initial))
    if own != first:
        raise CompileError(
            f"entry point '{entry}': the state '{state.name}' is {own}, but another writes it as "
            f"{first}; states of one name are shared, and so must be alike"
        )


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    def end(x: torch.Tensor) -> int:
        last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
        return x.data_ptr() + (last + 1) * x.itemsize if x.numel() else 0

    return a.data_ptr() < end(b) and b.data_ptr() < end(a)


def _tensors(program: ExportedProgram) -> Iterator[tuple[str, torch.Tensor]]:
    for spec in program.graph_signature.input_specs:
        tensor = None if spec.kind == InputKind.USER_INPUT else stored_value(program, spec.target)
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided:
            yield str(spec.target), tensor
