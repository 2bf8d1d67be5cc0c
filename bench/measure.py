"""Measures one model at one precision on every runtime: build, check, then time in turns."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bench import models
from bench.process import RuntimeFailedError, WorkerProcess
from bench.runtimes import RUNTIMES, Array, Job

_CHECKED_SEEDS = range(4)
_F32_TOLERANCE = 1e-3
_OUR_INT8_RATIO = 1.2
# Peers do not sign our contract, and dropping one would flatter us: they need only be sane.
_PEER_INT8_RATIO = 3.0
_TURN_SECONDS = 0.08
# A contender this many times slower than the fastest sits out the remaining rounds.
_HOPELESS_RATIO = 3.0
_ROUNDS_FOR_ALL = 3


@dataclass(frozen=True)
class Settings:
    cache: Path
    runtimes: dict[str, dict[str, str]]
    """What each runtime that can be imported says of itself."""
    rounds: int
    timeout: float
    mcpu: str


@dataclass
class _Contender:
    runtime: str
    worker: WorkerProcess
    figures: dict[str, Any]
    samples: list[float] = field(default_factory=list)


def measure(model: str, precision: str, threads: int, settings: Settings) -> dict[str, Any]:
    """Each runtime's figures with its faster activation type, or why it has none."""
    files = models.variants(model, settings.cache)
    inputs = np.stack(models.sample_inputs(files["f32"], _CHECKED_SEEDS))
    kinds = ("f32",) if precision == "f32" else tuple(files)
    references = {kind: models.reference_outputs(files[kind], inputs) for kind in kinds}
    results: dict[str, Any] = {}
    contenders = []
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.save(scratch / "inputs.npy", inputs)
        for runtime, job in _jobs(model, precision, threads, settings):
            try:
                contenders.append(_start(runtime, job, settings, scratch, references, stack))
            except RuntimeFailedError as error:
                results.setdefault(runtime, {})["error"] = f"{job.kind}: {error}"
        _time_in_turns(contenders, settings.rounds)
    for contender in sorted(contenders, key=lambda c: -statistics.median(c.samples)):
        low, median, high = np.percentile(contender.samples, [10, 50, 90])
        timing = {"median": median, "p10": low, "p90": high, "runs": len(contender.samples)}
        results.setdefault(contender.runtime, {}).update(contender.figures | timing)
    return results


def build_all(model: str, precision: str, settings: Settings) -> None:
    """Fills the cache with what `measure` would compile."""
    for runtime, job in _jobs(model, precision, 1, settings):
        if RUNTIMES[runtime].compiles:
            try:
                outcome = f"{build(runtime, job, settings)['compile_cpu_seconds']:.0f} s of CPU"
            except RuntimeFailedError as error:
                outcome = str(error)
            print(f"{model}, {job.kind}, {runtime}: {outcome}", flush=True)


def _jobs(
    model: str, precision: str, threads: int, settings: Settings
) -> Iterator[tuple[str, Job]]:
    files = models.variants(model, settings.cache)
    for runtime in settings.runtimes:
        if threads > 1 and not RUNTIMES[runtime].has_threads:
            continue
        builder = f"{runtime}-{settings.mcpu}" if runtime == "ferrule" else runtime
        for kind in ("f32",) if precision == "f32" else RUNTIMES[runtime].int8_kinds:
            folder = settings.cache / "compiled" / builder / f"{models.short_name(model)}_{kind}"
            file = str(files[kind].resolve())
            yield runtime, Job(model, file, kind, threads, str(folder), settings.mcpu)


def build(runtime: str, job: Job, settings: Settings) -> dict[str, Any]:
    """Compiles the model unless the cache has it. A peer's failure is cached too."""
    folder, source = Path(job.folder), Path(job.file).stat()
    record = folder / "build.json"
    key = [settings.runtimes[runtime], job.file, source.st_size, source.st_mtime_ns]
    stored = json.loads(record.read_text()) if record.exists() else {}
    if stored.get("key") != key:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with WorkerProcess(
            runtime, settings.cache, len(os.sched_getaffinity(0)), settings.timeout
        ) as worker:
            try:
                worker.ask("describe")
                stored = {"figures": worker.ask("build", job=dataclasses.asdict(job))}
            except RuntimeFailedError as error:
                stored = {"error": f"did not compile: {error}"}
        if "figures" in stored or runtime != "ferrule":
            record.write_text(json.dumps(stored | {"key": key}))
    if "error" in stored:
        raise RuntimeFailedError(stored["error"])
    return dict(stored["figures"])


def _start(
    runtime: str,
    job: Job,
    settings: Settings,
    scratch: Path,
    references: dict[str, Array],
    stack: contextlib.ExitStack,
) -> _Contender:
    figures = build(runtime, job, settings) if RUNTIMES[runtime].compiles else {}
    worker = stack.enter_context(
        WorkerProcess(runtime, settings.cache, job.threads, settings.timeout)
    )
    worker.ask("describe")
    inputs, outputs = str(scratch / "inputs.npy"), str(scratch / "outputs.npy")
    figures |= worker.ask("load", job=dataclasses.asdict(job), inputs=inputs, outputs=outputs)
    deviation = check_outputs(np.load(outputs), references, job.kind, ours=runtime == "ferrule")
    return _Contender(runtime, worker, figures | {"kind": job.kind, "deviation": deviation})


def check_outputs(outputs: Array, references: dict[str, Array], kind: str, ours: bool) -> float:
    """The measure that the numerical contract bounds. Raises if the outputs are wrong."""
    exact = references["f32"]
    if outputs.shape != exact.shape:
        raise RuntimeFailedError(f"wrong output: shape {outputs.shape[1:]}")
    if kind == "f32":
        deviation = float(np.abs(outputs - exact).max() / np.abs(exact).max())
        limit, what = _F32_TOLERANCE, "of the largest magnitude"
    else:
        deviation = float(
            np.linalg.norm(outputs - exact) / np.linalg.norm(references[kind] - exact)
        )
        limit, what = _OUR_INT8_RATIO if ours else _PEER_INT8_RATIO, "times the Q/DQ graph's"
    if not deviation <= limit:
        raise RuntimeFailedError(f"wrong output: its error is {deviation:.3g} {what}")
    return deviation


def _time_in_turns(contenders: list[_Contender], rounds: int) -> None:
    """Short turns in rotating order, so that a drift in the machine's speed falls on all alike."""
    active = list(contenders)
    for index in range(rounds if active else 0):
        for contender in active:
            contender.samples += contender.worker.ask("time", seconds=_TURN_SECONDS)["samples"]
        active.append(active.pop(0))
        if index + 1 == _ROUNDS_FOR_ALL:
            limit = _HOPELESS_RATIO * _fastest_peer(active)
            active = [c for c in active if c.runtime == "ferrule" or min(c.samples) <= limit]


def _fastest_peer(contenders: list[_Contender]) -> float:
    return min((min(c.samples) for c in contenders if c.runtime != "ferrule"), default=0.0)
