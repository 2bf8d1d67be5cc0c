"""Decides whether a compiled model is right, wrong, or untested by its inputs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .. import unrounded
from ..artifact import Artifact, Manifest
from ..element_types import is_float
from ..environment import log
from ..errors import Error, InputError
from ..interface import Interface
from ..tensor_files import Array
from .arbiter import Arbiter, exact_arbiter
from .comparison import LAYER_LIMIT, MODEL_LIMIT, Limit, compare
from .conversion import dequantise
from .domains import Domain
from .layers import Layers, latitude_of
from .loss import distance, judge_ratio, measure_loss
from .rounding import SELECTING, STEPPING, Rounding
from .running import Runner, Samples, Step, run_samples
from .samples import Sampler
from .silence import silent_outputs
from .standard import Standard
from .verdicts import Finding, Loss, Outcome, Report, over_samples
from .wiring import nodes_in

SUSPICIOUS_ERROR = 3e-5
"""A float model that is further off than this, though within its limit, has its layers judged."""

# How many times as far as noise moves an output two builds of one model may be from each other.
_DRIFT_MARGIN = 1.5
_DRIFT_SAMPLES = 8

Results = list[list[Array]]
Exposed = Callable[[], tuple[Interface, list[Step]]]


class Judge:
    """Holds builds of one model to its standard, on the same samples."""

    def __init__(self, standard: Standard, samples: Samples = (), is_drawn: bool = False) -> None:
        self.standard, self.samples, self.is_drawn = standard, samples, is_drawn
        self._results: dict[int, tuple[Sequence[Array], list[Array]]] = {}

    def draw_samples(self, manifest: Manifest, count: int | None = None, seed: int = 0) -> None:
        sampler = Sampler(self.standard, Interface(manifest), seed)
        macs = sum(layer["macs"] for layer in manifest["layers"])
        self.samples, self.is_drawn = sampler.draw(count, macs), True
        pairs = zip(sampler.samples, sampler.results, strict=True)
        self._results = {id(sample): (sample, results) for sample, results in pairs}

    def expected(self, sample: Sequence[Array], feed: Sequence[Array]) -> list[Array]:
        if self.standard.zero_states or id(sample) not in self._results:
            self._results[id(sample)] = sample, self.standard.run(feed)
        return self._results[id(sample)][1]

    def judge(
        self, artifact: Artifact, expose: Callable[[], Artifact], run: Runner = run_samples
    ) -> Report:
        """`expose` compiles the same again, with `expose_layers`. It is called only if need be."""

        def exposed() -> tuple[Interface, list[Step]]:
            second = expose()
            return Interface(second.manifest), run(second, self.samples)

        steps = run(artifact, self.samples)
        return Hearing(self, Interface(artifact.manifest), artifact.manifest, steps).report(exposed)


class Hearing:
    """The judging of one build.

    The source is given the state that the build had before each sample, and the state after it is
    judged as an output, so that rounding does not pile up from sample to sample.
    """

    def __init__(
        self, judge: Judge, interface: Interface, manifest: Manifest, steps: Sequence[Step]
    ) -> None:
        self._judge, self._standard = judge, judge.standard
        self._interface, self._manifest = interface, manifest
        self._latitude = latitude_of(self._standard, manifest)
        self._names = [info.name for info in interface.outputs]
        self._names += [f"state {name}" for name in self._standard.zero_states]
        self._feeds, self._expected, self._ours = self._line_up(steps)

    def _line_up(self, steps: Sequence[Step]) -> tuple[Results, Results, Results]:
        """For each sample: the source's inputs, its outputs, and ours in the same form."""
        standard = self._standard
        feeds, expected, ours = [], [], []
        states: Mapping[str, Array] = standard.zero_states
        for sample, step in zip(self._judge.samples, steps, strict=True):
            feeds.append(standard.feed(self._interface, sample, states))
            theirs = self._judge.expected(sample, feeds[-1])
            states = {
                name: step.states.get(name, value)
                for name, value in standard.next_states(theirs).items()
            }
            outputs = [
                dequantise(info, array) if like.dtype.kind == "f" else array
                for info, array, like in zip(
                    self._interface.outputs, step.outputs, theirs, strict=False
                )
            ]
            expected.append(standard.sets(theirs))
            ours.append(standard.sets([*outputs, *states.values()]))
        return feeds, expected, ours

    def report(self, exposed: Exposed | None) -> Report:
        standard = self._standard
        if (count := len(self._expected[0])) != len(self._names):
            detail = f"{standard.name} gives {count} outputs, not {len(self._names)}"
            return Report([(name, Finding(Outcome.FAIL, detail)) for name in self._names])
        if standard.rounds_activations and exposed:
            findings, layers = self._judge_quantised(exposed)
        else:
            findings, layers = self._judge_whole(), None
            if exposed and self._needs_layers(findings):
                layers = self._judge_float_layers(exposed)
        losses = self._weigh_against_float_model(findings)
        for index, why in self._silent().items():
            if findings[index].outcome == Outcome.PASS:
                findings[index] = Finding(Outcome.INCONCLUSIVE, why)
        return Report(list(zip(self._names, findings, strict=True)), layers, losses)

    def _silent(self) -> dict[int, str]:
        given = [array for sample in self._judge.samples for array in sample]
        if not self._judge.is_drawn and given and not any(map(np.any, given)):
            return dict.fromkeys(range(len(self._names)), "inputs of all zeros test no weight")
        reasons = silent_outputs(self._standard, self._expected)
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
            self._judge.is_drawn,
            standard.sets,
            (lambda: standard.sets(run(feed))) if run else None,
        )

    def _judge_whole(self) -> list[Finding]:
        columns = _Columns(len(self._names))
        for feed, expected, ours in zip(self._feeds, self._expected, self._ours, strict=True):
            columns.add(ours, expected, [MODEL_LIMIT], self._arbiter(feed))
        return columns.verdicts()

    def _needs_layers(self, findings: Sequence[Finding]) -> bool:
        """A small fault in one layer may fade on its way, or seldom change a decision."""
        model = self._standard.model
        if model is None or any(finding.outcome == Outcome.FAIL for finding in findings):
            return False
        deciding = (SELECTING | STEPPING) - {"MaxPool", "Equal"}
        return (
            any(finding.error > SUSPICIOUS_ERROR for finding in findings)
            or any(not is_float(array.dtype) for array in self._expected[0])
            or any(node.op_type in deciding for node in nodes_in(model.graph))
        )

    def _judge_layers(
        self, exposed: Exposed, and_shipped: bool
    ) -> tuple[Layers, Results, list[Finding], list[Finding]]:
        """With the second build's outputs, and how those and the first's follow from its layers."""
        interface, steps = exposed()
        own = len(self._interface.outputs)
        layers = Layers(self._standard, interface, own, self._latitude, self._judge.is_drawn)
        feeds, _, outputs = self._line_up(steps)
        second, first = _Columns(len(self._names)), _Columns(len(self._names))
        limits = [MODEL_LIMIT, LAYER_LIMIT]
        for feed, step, its, shipped in zip(feeds, steps, outputs, self._ours, strict=True):
            known, expected = layers.judge(feed, step.outputs)
            if layers.has_failed:
                break
            expected, arbiter = self._standard.sets(expected), self._arbiter(feed, known)
            second.add(its, expected, limits, arbiter)
            if and_shipped:
                first.add(shipped, expected, limits, arbiter)
        return layers, outputs, second.verdicts(), first.verdicts()

    def _judge_float_layers(self, exposed: Exposed) -> Finding | None:
        try:
            layers, _, findings, _ = self._judge_layers(exposed, and_shipped=False)
        except (Error, ValueError) as error:
            return Finding(Outcome.PASS, f"not judged: {error}")
        for name, finding in zip(self._names, findings, strict=True):
            if finding.outcome == Outcome.FAIL:
                detail = f"the layer that ends in '{name}': {finding.detail}"
                return dataclasses.replace(finding, detail=detail)
        return layers.verdict() if layers.count else None

    def _judge_quantised(self, exposed: Exposed) -> tuple[list[Finding], Finding]:
        """The outputs of the build that would be shipped must follow from the layers judged."""
        try:
            layers, outputs, second, first = self._judge_layers(exposed, and_shipped=True)
        except (Error, ValueError) as error:
            findings = self._judge_whole()
            is_same = all(finding.error <= SUSPICIOUS_ERROR for finding in findings)
            outcome = Outcome.PASS if is_same else Outcome.INCONCLUSIVE
            return findings, Finding(outcome, f"not judged: {error}")
        verdict = layers.verdict()
        if verdict.outcome == Outcome.FAIL:
            return [Finding(Outcome.INCONCLUSIVE, "follows a wrong layer")] * len(first), verdict
        arbiters = [self._arbiter(feed) for feed in self._feeds[:_DRIFT_SAMPLES]]
        for index, finding in enumerate(first):
            if finding.outcome == Outcome.PASS:
                first[index] = Finding(Outcome.PASS, "follows from the layers")
            elif second[index].outcome == Outcome.PASS and layers.floats_get_rounded:
                first[index] = self._judge_drift(index, outputs, arbiters) or finding
        return first, verdict

    def _judge_drift(
        self, index: int, outputs: Results, arbiters: Sequence[Arbiter]
    ) -> Finding | None:
        """Two builds may fuse float layers differently. A last bit then grows into whole units."""
        apart = noise = 0.0
        findings = []
        for arbiter, ours, its, expected in zip(
            arbiters, self._ours, outputs, self._expected, strict=False
        ):
            findings.append(compare(ours[index], expected[index], MODEL_LIMIT, arbiter, index))
            runs = next(arbiter.noisy_pairs(index))
            if len({array.shape for array in (*runs, ours[index], its[index])}) == 1 and runs:
                apart += distance(ours[index], its[index]) ** 2
                noise += distance(runs[0], runs[-1]) ** 2
        if apart > _DRIFT_MARGIN**2 * noise or over_samples(findings).outcome != Outcome.PASS:
            return None
        return Finding(Outcome.PASS, "follows from the layers, as far as rounding lets it")

    def _weigh_against_float_model(self, findings: list[Finding]) -> list[Loss]:
        """Adds the contract's ratio to `findings`, and gives each output's loss."""
        standard, names = self._standard, self._names[: len(self._interface.outputs)]
        if standard.model is None or not unrounded.is_quantised(standard.model):
            return []
        if standard.run_float is None:
            detail = "not measured: only the weights are rounded, so it needs --float-model"
            return [Loss(name, detail) for name in names]
        try:
            floats = [standard.sets(standard.run_float(feed)) for feed in self._feeds]
        except Error as error:
            if standard.has_float_model:
                raise
            log.debug("%s", error)
            return [Loss(name, "not measured: it needs --float-model") for name in names]
        against = "the float model" if standard.has_float_model else "itself, activations unrounded"
        units, losses = unrounded.output_units(standard.model), []
        for index, name in enumerate(names):
            ours, expected, exact = (
                [results[index] for results in table]
                for table in (self._ours, self._expected, floats)
            )
            if exact[0].ndim != expected[0].ndim or self._has_other_size(index, exact[0]):
                raise InputError(f"the float model's output '{name}' has another shape")
            # An output that stays quantised is compared with the stand-in's unrounded steps.
            if units[index] and not is_float(ours[0].dtype):
                ours, exact = self._as_real(index, ours, exact)
            losses.append(measure_loss(name, ours, exact, against))
            if findings[index].outcome == Outcome.PASS and self._ratio_applies:
                ratio = judge_ratio(ours, expected, exact, units[index])
                if ratio and expected[0].dtype.kind == "f":
                    findings[index] = Finding(
                        ratio.outcome, f"{findings[index].detail}; {ratio.detail}"
                    )
        return losses

    def _has_other_size(self, index: int, floats: Array) -> bool:
        is_fixed = all(isinstance(dim, int) for dim in self._interface.outputs[index].shape)
        return is_fixed and floats.shape != self._expected[0][index].shape

    def _as_real(
        self, index: int, ours: list[Array], floats: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        info = self._interface.outputs[index]
        if not (self._standard.has_float_model and is_float(floats[0].dtype)):
            floats = [dequantise(info, array.astype(np.float32)) for array in floats]
        return [dequantise(info, array.astype(np.float32)) for array in ours], floats

    @functools.cached_property
    def _ratio_applies(self) -> bool:
        """The MMA's coarse scales add an error of their own.

        That is small beside the rounding of 8-bit weights, but a stand-in does not have that.
        """
        offloaded = [layer for layer in self._manifest["layers"] if layer.get("offloaded")]
        is_8_bit = all(layer["dtype"] == "i8" for layer in offloaded)
        return not offloaded or (is_8_bit and self._standard.has_float_model)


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
