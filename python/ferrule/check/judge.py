"""The judge's entry point: it draws the samples, runs a build, and gives that a hearing."""

from collections.abc import Callable, Iterable

from ..artifact import Artifact, Manifest
from ..interface import Interface
from .hearing import Hearing
from .running import Runner, Samples, Step, run_samples
from .samples import Sampler
from .standard import Standard
from .verdicts import Report

# Up to these sizes, a second compile costs so little that every layer is judged as a rule.
_MOST_LAYERS = 100
_MOST_WEIGHT_BYTES = 32 << 20


class Judge:
    """Holds builds of one model to its standard, on the same samples."""

    def __init__(self, standard: Standard, samples: Samples = (), is_drawn: bool = False) -> None:
        self.standard, self.samples, self.is_drawn = standard, samples, is_drawn
        self.is_thorough = True
        """If False, a float model has its layers judged only when its outputs raise a doubt."""

    def draw_samples(self, manifest: Manifest, count: int | None = None, seed: int = 0) -> None:
        sampler = Sampler(self.standard, Interface(manifest), seed)
        macs = sum(layer["macs"] for layer in manifest["layers"])
        self.samples, self.is_drawn = sampler.draw(count, macs), True

    def judge(
        self, artifact: Artifact, expose: Callable[[], Artifact], run: Runner = run_samples
    ) -> Report:
        """`expose` compiles the same again, with `expose_layers`. It is called only if need be."""

        def exposed() -> tuple[Interface, Iterable[Step]]:
            second = expose()
            return Interface(second.manifest), run(second, self.samples)

        manifest = artifact.manifest
        is_small = len(manifest["layers"]) <= _MOST_LAYERS
        is_small &= manifest["memory"]["weights_bytes"] <= _MOST_WEIGHT_BYTES
        hearing = Hearing(self.standard, Interface(manifest), manifest, self.samples, self.is_drawn)
        return hearing.report(run(artifact, self.samples), exposed, self.is_thorough and is_small)
