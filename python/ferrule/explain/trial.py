"""Compiles one model in several ways, and judges each against its source framework."""

import multiprocessing
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

from ..artifact import Artifact
from ..checking import find_oracle
from ..compiler import compile
from ..contract import Verdict
from ..emulation import open_machine
from ..environment import scratch_folder
from ..errors import InternalError, RunError
from ..interface import Interface
from ..source import Source
from ..tensor_files import Array
from .slicing import Samples


def _run(artifact: Artifact, samples: Samples) -> list[list[Array]]:
    with open_machine(artifact) as machine:
        return [[output.copy() for output in machine.run(sample)] for sample in samples]


@dataclass
class Subject:
    """A model, the options that it is compiled with, and the inputs that it is judged on."""

    source: Source
    options: Mapping[str, Any]
    samples: Samples = ()

    def __post_init__(self) -> None:
        self.oracle = find_oracle(self.source, self.options)

    def compile(self, **extra: Any) -> Artifact:
        return compile(self.source, **{**self.options, **extra})

    def judge(self, artifact: Artifact) -> Verdict:
        """Wrong code may crash, so it runs in a process of its own."""
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                results = pool.submit(_run, artifact, self.samples).result()
        except BrokenExecutor:
            return Verdict(False, "the compiled code crashed")
        except RunError as error:
            return Verdict(False, str(error))
        verdicts = self.oracle.judge(Interface(artifact.manifest), self.samples, results)
        return min(verdicts, key=lambda verdict: verdict.passed, default=Verdict(True, ""))

    def is_wrong(self, **extra: Any) -> bool:
        with scratch_folder() as folder:
            try:
                artifact = self.compile(output_dir=folder / "out", **extra)
            except InternalError:
                # The IR after any step can be run, unless that step or an earlier one broke it.
                if "reference_after" in extra:
                    return True
                raise
            return not self.judge(artifact).passed
