"""Times a whole model on one thread, beside ONNX Runtime and OpenVINO, after checking all three."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import ferrule
from bench.measure import check_outputs
from bench.process import RuntimeFailedError
from bench.runtimes import Array, onnxruntime, openvino
from bench.turns import Run, time_in_turns

_PEERS = ("ONNX Runtime", "OpenVINO")
HEADER = ("Model", "Ferrule", *_PEERS, "Speed-up")


@dataclass(frozen=True)
class Case:
    title: str
    runs: dict[str, list[Run]]
    """For each runtime, the ways in which it can run the model. The fastest counts."""
    steps: int = 1
    references: dict[str, Array] = field(default_factory=dict)
    """For a quantised model: what its float original gives, and its own graph as it is written."""


@dataclass(frozen=True)
class Result:
    title: str
    seconds: dict[str, float]
    """Of the runtimes that gave a right answer."""

    @property
    def speed_up(self) -> float:
        fastest = min(self.seconds[peer] for peer in _PEERS if peer in self.seconds)
        return fastest / self.seconds["Ferrule"]

    def cells(self) -> list[str]:
        times = (
            f"{self.seconds[name] * 1e3:.1f}" if name in self.seconds else "wrong"
            for name in ("Ferrule", *_PEERS)
        )
        return [self.title, *times, f"{self.speed_up:.2f}"]


def stateless(
    title: str, file: Path, feeds: dict[str, Any], shapes: Any = None, original: Path | None = None
) -> Case:
    """A model whose first output is checked. `original` is the float one, if it is quantised."""
    ours = ferrule.VirtualMachine(ferrule.compile(file, shapes=shapes).path)
    session = onnxruntime.open_session(str(file), 1)
    # OpenVINO would compute what is left in float as bf16, where the CPU has that.
    request = openvino.open_request(str(file), 1, "f32")
    inputs = list(feeds.values())
    runs: dict[str, list[Run]] = {
        "Ferrule": [lambda: ours.run(inputs)[0]],
        "ONNX Runtime": [lambda: session.run(None, feeds)[0]],
        "OpenVINO": [lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]],
    }
    if original is None:
        return Case(title, runs)
    files = {"f32": original, "int8": file}
    references = {k: onnxruntime.open_as_written(f).run(None, feeds)[0] for k, f in files.items()}
    return Case(title, runs, references=references)


def measure(case: Case, seconds: float) -> Result:
    """A float model's outputs are checked against ONNX Runtime's."""
    references = case.references or {"f32": np.array(case.runs["ONNX Runtime"][0]())}
    kind = "int8" if case.references else "f32"
    right: list[tuple[str, Run]] = []
    for name, runs in case.runs.items():
        for number, run in enumerate(runs, 1):
            try:
                check_outputs(np.array(run()), references, kind, ours=name == "Ferrule")
            except RuntimeFailedError as error:
                print(f"{case.title}, {name}, way {number}: {error}", file=sys.stderr)
            else:
                right.append((name, run))
    names = [name for name, _ in right]
    if "Ferrule" not in names or not set(_PEERS) & set(names):
        raise SystemExit(f"{case.title}: there are no right results to compare")
    best: dict[str, float] = {}
    for name, time in zip(names, time_in_turns([run for _, run in right], seconds), strict=True):
        best[name] = min(time / case.steps, best.get(name, np.inf))
    return Result(case.title, best)
