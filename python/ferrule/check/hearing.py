"""Decides whether one build of a model is right, wrong, or untested by its inputs."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from ..errors import Error
from ..folder.artifact import Manifest
from ..folder.interface import Interface
from ..tensors.element_types import is_float
from ..tensors.files import Array
from .arbiter import Arbiter, exact_arbiter
from .comparison import LAYER_LIMIT, MODEL_LIMIT, Limit, compare
from .conversion import dequantise
from .domains import Domain
from .layers import Layers, latitude_of
from .loss import distance, weigh
from .rounding import Rounding
from .running import Row, Samples, Step
from .silence import barely_varies, silent_outputs
from .standard import Standard
from .tflite_hearing import judge_stream
from .verdicts import Finding, Outcome, Report, over_samples

SUSPICIOUS_ERROR = 3e-5
"""A float model that is further off than this, though within its limit, has its layers judged."""

# How many times as far as noise moves an output two builds of one model may be from each other.
_DRIFT_MARGIN = 1.5
_DRIFT_SAMPLES = 8

Exposed = Callable[[], tuple[Interface, Iterable[Step]]]


class Hearing:
    """The judging of one build.

    The source is given the state that the build had before each sample, and the state after it is
    judged as an output, so that rounding does not pile up from sample to sample.
    """

    def __init__(
        self,
        standard: Standard,
        interface: Interface,
        manifest: Manifest,
        samples: Samples,
        is_drawn: bool = False,
    ) -> None:
        self._standard, self._interface, self._manifest = standard, interface, manifest
        self._samples, self._is_drawn = samples, is_drawn
        self._latitude = latitude_of(standard, manifest)
        self._names = [info.name for info in interface.outputs]
        self._names += [f"state {name}" for name in standard.zero_states]
        self._rows: list[Row] = []

    def _line_up(self, steps: Iterable[Step]) -> Iterator[tuple[Row, Step]]:
        standard = self._standard
        states: Mapping[str, Array] = standard.zero_states
        for sample, step in zip(self._samples, steps, strict=True):
            feed = standard.feed(self._interface, sample, states)
            theirs = standard.results_for(sample, feed)
            states = {
                name: step.states.get(name, value)
                for name, value in standard.next_states(theirs).items()
            }
            if standard.name == "onnx.reference":
                theirs = _in_types_of(theirs, step.outputs)
            outputs = [
                dequantise(info, array) if like.dtype.kind == "f" else array
                for info, array, like in zip(
                    self._interface.outputs, step.outputs, theirs, strict=False
                )
            ]
            ours = standard.sets([*outputs, *states.values()])
            yield Row(feed, standard.sets(theirs), ours), step

    def report(
        self, steps: Iterable[Step], exposed: Exposed | None = None, is_thorough: bool = False
    ) -> Report:
        """With `is_thorough`, a float model has its layers judged even if nothing seems amiss."""
        standard = self._standard
        if standard.interpreter is not None:
            results = [step.outputs for step in steps]
            return judge_stream(standard, self._interface, self._manifest, self._samples, results)
        self._rows = [row for row, _ in self._line_up(steps)]
        if (count := len(self._rows[0].expected)) != len(self._names):
            detail = f"{standard.name} gives {count} outputs, not {len(self._names)}"
            return Report([(name, Finding(Outcome.FAIL, detail)) for name in self._names])
        inner: _Inside | None = None
        if standard.rounds_activations and exposed:
            inner = self._look_inside(exposed, and_shipped=True)
            findings, layers = self._judge_quantised(inner)
        else:
            findings, layers = self._judge_whole(), None
            if exposed and self._needs_layers(findings, is_thorough):
                inner = self._look_inside(exposed, and_shipped=False)
                layers = self._judge_float_layers(inner)
        losses = weigh(
            standard, self._interface, self._manifest, self._rows, findings, self._is_drawn
        )
        for index, why in self._silent().items():
            is_backed = inner and inner.layers and inner.layers.decide(standard.output_names[index])
            if findings[index].outcome == Outcome.PASS and not is_backed:
                findings[index] = Finding(Outcome.INCONCLUSIVE, why)
        tensors = inner.layers.tensors if inner and inner.layers else []
        return Report(list(zip(self._names, findings, strict=True)), layers, losses, tensors)

    def _silent(self) -> dict[int, str]:
        given = [array for sample in self._samples for array in sample]
        if not self._is_drawn and given and not any(map(np.any, given)):
            return dict.fromkeys(range(len(self._names)), "inputs of all zeros test no weight")
        reasons = silent_outputs(self._standard, [row.expected for row in self._rows])
        return {index: f"it is {why} on every input" for index, why in reasons.items()}

    def _arbiter(self, feed: Sequence[Array], known: Mapping[str, Array] | None = None) -> Arbiter:
        """From the model's inputs, or from all that is `known`."""
        standard = self._standard
        if standard.model is None:

            def evaluate(rounding: Rounding | None) -> list[Array]:
                return standard.run(_shaken(feed, standard.domains, rounding) if rounding else feed)

            return Arbiter(evaluate, self._latitude)
        run = None if known else standard.run_precisely
        return exact_arbiter(
            standard.exact,
            known or dict(zip(standard.input_names, feed, strict=True)),
            standard.output_names,
            self._latitude,
            self._is_drawn,
            standard.sets,
            (lambda: standard.sets(run(feed))) if run else None,
        )

    def _judge_whole(self) -> list[Finding]:
        columns = _Columns(len(self._names))
        for row in self._rows:
            columns.add(row.ours, row.expected, [MODEL_LIMIT], self._arbiter(row.feed))
        return columns.verdicts()

    def _needs_layers(self, findings: Sequence[Finding], is_thorough: bool) -> bool:
        """A small fault in one layer may fade on its way, or seldom change a decision."""
        if self._standard.model is None or any(f.outcome == Outcome.FAIL for f in findings):
            return False
        outputs = list(zip(*(row.expected for row in self._rows), strict=True))
        return (
            is_thorough
            or any(finding.error > SUSPICIOUS_ERROR for finding in findings)
            or any(not is_float(values[0].dtype) or barely_varies(values) for values in outputs)
        )

    def _look_inside(self, exposed: Exposed, and_shipped: bool) -> "_Inside":
        second, first = _Columns(len(self._names)), _Columns(len(self._names))
        limits, outputs = [MODEL_LIMIT, LAYER_LIMIT], []
        try:
            interface, steps = exposed()
            own = len(self._interface.outputs)
            layers = Layers(self._standard, interface, own, self._latitude, self._is_drawn)
            for (row, step), shipped in zip(self._line_up(steps), self._rows, strict=True):
                known, expected = layers.judge(row.feed, step.outputs)
                if layers.has_failed:
                    break
                expected = self._standard.sets(_in_types_of(expected, row.expected))
                arbiter = self._arbiter(row.feed, known)
                second.add(row.ours, expected, limits, arbiter)
                if and_shipped:
                    first.add(shipped.ours, expected, limits, arbiter)
                outputs.append(row.ours)
        # The second build needs more memory than a board may have. A tensor of another size than
        # the source's gives a ValueError.
        except (Error, ValueError) as error:
            return _Inside(None, obstacle=f"not judged: {error}")
        return _Inside(layers, outputs, second.verdicts(), first.verdicts())

    def _judge_float_layers(self, inner: "_Inside") -> Finding | None:
        if inner.layers is None:
            return Finding(Outcome.PASS, inner.obstacle)
        for name, finding in zip(self._names, inner.own, strict=True):
            if finding.outcome == Outcome.FAIL and not inner.layers.has_failed:
                detail = f"the layer that ends in '{name}': {finding.detail}"
                return dataclasses.replace(finding, detail=detail)
        verdict = inner.layers.verdict()
        if verdict.outcome == Outcome.INCONCLUSIVE:
            # The outputs have been judged already, and speak for themselves.
            return dataclasses.replace(verdict, outcome=Outcome.PASS)
        return verdict if inner.layers.count else None

    def _judge_quantised(self, inner: "_Inside") -> tuple[list[Finding], Finding]:
        """The outputs of the build that would be shipped must follow from the layers judged."""
        if inner.layers is None:
            findings = self._judge_whole()
            is_same = all(finding.error <= SUSPICIOUS_ERROR for finding in findings)
            outcome = Outcome.PASS if is_same else Outcome.INCONCLUSIVE
            return findings, Finding(outcome, inner.obstacle)
        verdict, findings = inner.layers.verdict(), list(inner.shipped)
        if verdict.outcome == Outcome.FAIL:
            return [Finding(Outcome.INCONCLUSIVE, "follows a wrong layer")] * len(findings), verdict
        arbiters = [self._arbiter(row.feed) for row in self._rows[:_DRIFT_SAMPLES]]
        for index, finding in enumerate(findings):
            if finding.outcome == Outcome.PASS:
                findings[index] = Finding(Outcome.PASS, "follows from the layers")
            elif inner.own[index].outcome == Outcome.PASS and inner.layers.floats_get_rounded:
                findings[index] = self._judge_drift(index, inner.outputs, arbiters) or finding
        return findings, verdict

    def _judge_drift(
        self, index: int, outputs: Sequence[Sequence[Array]], arbiters: Sequence[Arbiter]
    ) -> Finding | None:
        """Two builds may fuse float layers differently. A last bit then grows into whole units."""
        apart = noise = 0.0
        findings = []
        for arbiter, row, other in zip(arbiters, self._rows, outputs, strict=False):
            ours, its = row.ours[index], other[index]
            findings.append(compare(ours, row.expected[index], MODEL_LIMIT, arbiter, index))
            runs = next(arbiter.noisy_pairs(index))
            if runs and len({array.shape for array in (*runs, ours, its)}) == 1:
                apart += distance(ours, its) ** 2
                noise += distance(runs[0], runs[-1]) ** 2
        if apart > _DRIFT_MARGIN**2 * noise or over_samples(findings).outcome != Outcome.PASS:
            return None
        return Finding(Outcome.PASS, "follows from the layers, as far as rounding lets it")


@dataclasses.dataclass(frozen=True)
class _Inside:
    """What the second build, with its layers exposed, has shown."""

    layers: Layers | None
    outputs: Sequence[Sequence[Array]] = ()
    own: Sequence[Finding] = ()
    """Whether each of its outputs follows from its layers."""
    shipped: Sequence[Finding] = ()
    """Whether each output of the first build does."""
    obstacle: str = ""


def _in_types_of(results: Sequence[Array], models: Sequence[Array]) -> list[Array]:
    """onnx.reference lets NumPy widen some results to 64 bits."""
    narrowed = [
        x.astype(like.dtype) if x.itemsize == 8 and x.dtype.kind == like.dtype.kind else x
        for x, like in zip(results, models, strict=False)
    ]
    return [*narrowed, *results[len(narrowed) :]]


def _shaken(feed: Sequence[Array], domains: Sequence[Domain], rounding: Rounding) -> list[Array]:
    """Where the nodes are out of reach, all the noise goes on the inputs."""
    shaken = [rounding.shake(x) for x in feed]
    for index, (x, domain) in enumerate(zip(feed, domains, strict=False)):
        if domain.calibrated and is_float(x.dtype):
            step = (domain.calibrated[1] - domain.calibrated[0]) / 255
            shaken[index] = np.asarray(rounding.shift_steps(x / step, "") * step, x.dtype)
    return shaken


class _Columns:
    """The findings on each output, sample by sample. An output that has failed is left alone."""

    def __init__(self, count: int) -> None:
        self._columns: list[list[Finding]] = [[] for _ in range(count)]

    def add(
        self,
        ours: Sequence[Array],
        expected: Sequence[Array],
        limits: Sequence[Limit],
        arbiter: Arbiter,
    ) -> None:
        for index, column in enumerate(self._columns):
            if not column or column[-1].outcome != Outcome.FAIL:
                findings = (
                    compare(ours[index], expected[index], x, arbiter, index) for x in limits
                )
                column.append(max(findings, key=lambda finding: finding.outcome))

    def verdicts(self) -> list[Finding]:
        return [over_samples(column) for column in self._columns]
