"""Judges results that the caller has computed. judge.py also runs the model and its layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from ..driver.source import Source
from ..folder.interface import Interface
from ..tensors.files import Array
from . import qdq
from .conversion import source_inputs
from .frameworks import Reference
from .hearing import Hearing
from .running import Step
from .samples import Sampler
from .standard import Standard, find_standard
from .tolerances import Verdict
from .verdicts import Outcome

__all__ = ["Oracle", "find_oracle", "source_inputs"]


@dataclass(frozen=True)
class Oracle:
    """What a compiled model is compared with."""

    name: str
    run: Reference
    model: onnx.ModelProto | None = None
    """None where `run` takes the same inputs as the compiled model."""
    run_float: Reference | None = None
    """For a quantised model, the float model that both are measured from."""
    units: Sequence[float | None] = ()
    """For a quantised model, the quantisation step of each output."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The compile options that make the compiled inputs and outputs differ from the source's."""
    standard: Standard | None = None

    def _standard(self) -> Standard:
        return self.standard or Standard(
            self.name, self.run, self.model, self.options, self.run_float
        )

    def random_samples(
        self, interface: Interface, count: int | None, seed: int
    ) -> list[list[Array]]:
        return Sampler(self._standard(), interface, seed).draw(count)

    def judge(
        self,
        interface: Interface,
        samples: Sequence[Sequence[Array]],
        results: Sequence[Sequence[Array]],
    ) -> list[Verdict]:
        """A verdict on each output. `results` are the compiled model's outputs for `samples`.

        No layer is judged, and an output passes unless it is shown to be wrong.
        """
        steps = [Step(outputs, {}) for outputs in results]
        hearing = Hearing(self._standard(), interface, {"layers": []}, [list(s) for s in samples])
        findings = [finding for _, finding in hearing.report(steps).outputs]
        return [
            Verdict(finding.outcome != Outcome.FAIL, finding.detail)
            for finding in findings[: len(interface.outputs)]
        ]


def find_oracle(
    source: Source, options: Mapping[str, Any], float_model: Source | None = None
) -> Oracle:
    """`options` are those that `source` is compiled with."""
    standard = find_standard(source, options, float_model)
    model, run, run_float = standard.model, standard.run, standard.run_float
    units = qdq.output_units(model) if model and run_float else ()
    if standard.zero_states:
        model, run = standard.signature, _keeping_state(standard, run)
        run_float = run_float and _keeping_state(standard, run_float)
    return Oracle(standard.name, run, model, run_float, units, options, standard)


def _keeping_state(standard: Standard, run: Reference) -> Reference:
    """Each call of the result continues the last."""
    states = dict(standard.zero_states)

    def step(inputs: Sequence[Array]) -> list[Array]:
        results = run(standard.with_states(inputs, states))
        states.update(standard.next_states(results))
        return results[: -len(states)]

    return step
