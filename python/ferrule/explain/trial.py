"""Compiles one model in several ways, and judges each against its source framework."""

import functools
import multiprocessing
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

from ..check.judge import Judge
from ..check.oracle import find_oracle
from ..check.running import Step, run_samples
from ..check.tolerances import Verdict
from ..check.verdicts import Finding, Outcome
from ..driver.compiler import compile
from ..driver.source import Source
from ..errors import InternalError, RunError
from ..folder.artifact import Artifact
from ..host.environment import scratch_folder
from .slicing import Samples


class _CrashError(Exception):
    """The compiled code crashed. Not an `Error`, which the judge catches as a failed build."""


def _run(artifact: Artifact, samples: Samples) -> list[Step]:
    return list(run_samples(artifact, samples))


def _run_in_child(artifact: Artifact, samples: Samples) -> list[Step]:
    """Wrong code may crash, so it runs in a process of its own."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(_run, artifact, samples).result()
    except BrokenExecutor:
        raise _CrashError("the compiled code crashed") from None
    except RunError as error:
        raise _CrashError(str(error)) from None


@dataclass
class Subject:
    """A model, the options that it is compiled with, and the inputs that it is judged on."""

    source: Source
    options: Mapping[str, Any]
    samples: Samples = ()
    is_drawn: bool = False
    """Whether the samples are made up, and so may lie outside the model's domain."""
    is_thorough: bool = True
    """Passed to `Judge`. Turned off once an output is wrong, to save a compile in each trial."""

    def __post_init__(self) -> None:
        self.oracle = find_oracle(self.source, self.options)
        assert self.oracle.standard is not None
        self._judge = Judge(self.oracle.standard)

    def compile(self, **extra: Any) -> Artifact:
        return compile(self.source, **{**self.options, **extra})

    def draw_samples(self, artifact: Artifact) -> None:
        self._judge.draw_samples(artifact.manifest)
        self.samples, self.is_drawn = self._judge.samples, True

    def examine(self, artifact: Artifact, **extra: Any) -> Finding:
        """The worst finding of `ferrule check` for `artifact`, which was compiled with `extra`."""
        self._judge.samples, self._judge.is_drawn = self.samples, self.is_drawn
        self._judge.is_thorough = self.is_thorough
        with scratch_folder() as folder:
            expose = functools.partial(
                self.compile, **extra, output_dir=folder / "out", expose_layers=True
            )
            try:
                report = self._judge.judge(artifact, expose, _run_in_child)
            except _CrashError as crash:
                self.is_thorough = False
                return Finding(Outcome.FAIL, str(crash))
        self.is_thorough &= all(finding.outcome != Outcome.FAIL for _, finding in report.outputs)
        return report.worst

    def judge(self, artifact: Artifact, **extra: Any) -> Verdict:
        """As `examine`, but an inconclusive result counts as a pass."""
        finding = self.examine(artifact, **extra)
        return Verdict(finding.outcome != Outcome.FAIL, finding.detail)

    def is_wrong(self, **extra: Any) -> bool:
        with scratch_folder() as folder:
            try:
                artifact = self.compile(output_dir=folder / "out", **extra)
            except InternalError:
                # The IR after any step can be run, unless that step or an earlier one broke it.
                if "reference_after" in extra:
                    return True
                raise
            return not self.judge(artifact, **extra).passed
