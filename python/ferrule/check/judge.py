"""The judge's entry point: it draws the samples, runs a build, and gives that a hearing."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

from ..errors import CompileError, InputError, RunError
from ..folder.artifact import Artifact, Manifest
from ..folder.interface import Interface
from ..host.environment import log
from ..tensors.files import Array
from . import frameworks
from .hearing import Hearing
from .layers import decision_operands
from .reach import Reach
from .running import Runner, Samples, Step, run_samples
from .samples import Sampler
from .sensitivity import Sensitivity
from .standard import Standard
from .verdicts import Finding, Outcome, Report

# Up to these sizes, a second compile costs so little that every layer is judged as a rule.
_MOST_LAYERS = 100
_MOST_WEIGHT_BYTES = 32 << 20


def _macs_of(manifest: Manifest) -> int:
    return sum(layer["macs"] for layer in manifest["layers"])


class Judge:
    """Holds builds of one model to its standard, on the same samples."""

    def __init__(self, standard: Standard, samples: Samples = (), is_drawn: bool = False) -> None:
        self.standard, self.samples, self.is_drawn = standard, samples, is_drawn
        self.is_thorough = True
        """If False, a float model has its layers judged only when its outputs raise a doubt."""
        self._unreached: list[Finding] = []
        self._sensitivity: Sensitivity | None = None

    def take_sample(self, sample: Sequence[Array], manifest: Manifest) -> None:
        """Judges on this one, which is the user's."""
        standard, reach = self.standard, Reach(self.standard)
        reach.add(feed := standard.feed(Interface(manifest), sample, standard.zero_states))
        if not reach.has_open_loops:
            self._sensitivity = Sensitivity(standard, _macs_of(manifest))
            self._sensitivity.add([feed])
        self.samples, self.is_drawn = [sample], False
        self._unreached = reach.findings(is_drawn=False)

    def draw_samples(self, manifest: Manifest, count: int | None = None, seed: int = 0) -> None:
        macs = _macs_of(manifest)
        standard, self.is_drawn = self.standard, True
        try:
            sampler = Sampler(standard, Interface(manifest), seed)
            self.samples = sampler.draw(count, macs)
        except RunError as refusal:
            if standard.model is None or standard.name != "ONNX Runtime":
                raise
            # It loads some valid models that it then cannot run on any input.
            log.warning("%s", refusal)
            standard.name, standard.run = (
                "onnx.reference",
                frameworks.onnx_evaluator(standard.model),
            )
            sampler = Sampler(standard, Interface(manifest), seed)
            self.samples = sampler.draw(count, macs)
        self._unreached = sampler.reach.findings(is_drawn=True)
        self._sensitivity = sampler.sensitivity

    def judge(
        self, artifact: Artifact, expose: Callable[..., Artifact], run: Runner = run_samples
    ) -> Report:
        """`expose` compiles again, with `expose_layers` and any options that it is given."""

        if "-quantize-activations=1" in artifact.manifest["target"].split():
            raise InputError(
                "no reference rounds activations as -quantize-activations=1 does; check without "
                "it, or put the choice in the model with `ferrule quantize --quantize-activations`"
            )
        interface = Interface(artifact.manifest)

        def exposed() -> tuple[Interface, Iterable[Step]]:
            second = self._second_build(interface, expose)
            return Interface(second.manifest), run(second, self.samples)

        manifest = artifact.manifest
        is_small = len(manifest["layers"]) <= _MOST_LAYERS
        is_small &= manifest["memory"]["weights_bytes"] <= _MOST_WEIGHT_BYTES
        hearing = Hearing(self.standard, interface, manifest, self.samples, self.is_drawn)
        # Weights that no output shows may show in their own layer.
        sensitivity = self._sensitivity if self.is_thorough else None
        wants_layers = self.is_thorough and (is_small or bool(sensitivity and sensitivity.unseen))
        report = hearing.report(run(artifact, self.samples), exposed, wants_layers)
        if counts := self.standard.counts:
            feed = self.standard.feed(interface, self.samples[0], self.standard.zero_states)
            report.outputs += counts.findings(feed)
        report.unreached = list(self._unreached)
        if sensitivity and report.worst.outcome == Outcome.PASS:
            report.unreached += sensitivity.findings(report.judged_tensors, self.is_drawn)
        return report

    def _second_build(self, interface: Interface, expose: Callable[..., Artifact]) -> Artifact:
        """It also returns what decisions are taken on, which fusion would keep out of sight."""
        if operands := decision_operands(self.standard):
            own = self.standard.output_names[: len(interface.outputs)]
            with contextlib.suppress(CompileError):
                second = expose(outputs=(*own, *operands))
                # Choosing the outputs drops the inputs that nothing reads.
                if len(second.manifest["inputs"]) == len(interface.inputs):
                    return second
        return expose()
