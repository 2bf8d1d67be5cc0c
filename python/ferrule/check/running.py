"""Runs a compiled model on samples, in turn, and notes its state after each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..artifact import Artifact
from ..c7x.board import BoardMachine
from ..emulation import open_machine
from ..tensor_files import Array

Samples = Sequence[Sequence[Array]]


@dataclass(frozen=True)
class Step:
    outputs: Sequence[Array]
    states: Mapping[str, Array]
    """Empty where the state cannot be read, as on a board."""


Runner = Callable[[Artifact, Samples], list[Step]]


def run_samples(artifact: Artifact, samples: Samples, threads: int = 1) -> list[Step]:
    with open_machine(artifact, threads) as machine:
        if not machine.interface.states or isinstance(machine, BoardMachine):
            return [Step(outputs, {}) for outputs in machine.stream(samples)]
        return [
            Step(machine.run(sample), {name: x.copy() for name, x in machine.state.items()})
            for sample in samples
        ]
