"""Runs a compiled model on samples, in turn, and notes its state after each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..folder.artifact import Artifact
from ..runtime.board import BoardMachine
from ..runtime.standalone import open_machine
from ..runtime.vm import VirtualMachine
from ..tensors.files import Array

Samples = Sequence[Sequence[Array]]


@dataclass(frozen=True)
class Step:
    outputs: Sequence[Array]
    states: Mapping[str, Array]
    """Empty where the state cannot be read, as on a board."""


@dataclass(frozen=True)
class Row:
    """One sample, in the source's terms."""

    feed: Sequence[Array]
    expected: Sequence[Array]
    ours: Sequence[Array]


Runner = Callable[[Artifact, Samples], Iterable[Step]]


def run_samples(
    artifact: Artifact, samples: Samples, threads: int = 1, start: Mapping[str, Array] | None = None
) -> Iterator[Step]:
    """One at a time where that costs nothing, since all the layers of a model may be outputs.

    `start` has the states that do not start as zeros.
    """
    with open_machine(artifact, threads, poison=True) as machine:
        for name, value in (start or {}).items():
            machine.state[name][...] = value
        is_here = isinstance(machine, VirtualMachine)
        if isinstance(machine, BoardMachine) or not (is_here or machine.interface.states):
            yield from (Step(outputs, {}) for outputs in machine.stream(samples))
            return
        for sample in samples:
            yield Step(machine.run(sample), {name: x.copy() for name, x in machine.state.items()})
