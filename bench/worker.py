"""Runs one runtime in a process of its own: a JSON request a line in, a JSON reply a line out.

It needs only NumPy and that runtime, so that it works in a peer's virtual environment.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import resource
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from bench.runtimes import Job

_WARM_UP_SHARE = 0.25


class Worker:
    """Each public method serves the request of its name."""

    def __init__(self, runtime: str) -> None:
        self._name = runtime

    def describe(self) -> dict[str, Any]:
        self._runtime = importlib.import_module(f"bench.runtimes.{self._name}")
        fingerprint = getattr(self._runtime, "fingerprint", lambda: "")()
        return {"version": self._runtime.VERSION, "fingerprint": fingerprint}

    def build(self, job: dict[str, Any]) -> dict[str, Any]:
        os.chdir(job["folder"])
        start, cpu_start = time.perf_counter(), sum(os.times()[:4])
        self._runtime.build(Job(**job))
        seconds, cpu = time.perf_counter() - start, sum(os.times()[:4]) - cpu_start
        largest_child = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        peak = max(_memory("VmHWM"), largest_child)
        return {"compile_seconds": seconds, "compile_cpu_seconds": cpu, "compile_peak_bytes": peak}

    def load(self, job: dict[str, Any], inputs: str, outputs: str) -> dict[str, Any]:
        """Loads the model, and saves its outputs for the benchmark to check."""
        images = np.load(inputs)
        self._x = images[0]
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak, to leave imports out.
        before = _memory("VmRSS")
        start = time.perf_counter()
        self._run = self._runtime.load(Job(**job))
        results = [np.array(self._run(self._x))]
        seconds = time.perf_counter() - start
        results += [np.array(self._run(x)) for x in images[1:]]
        np.save(outputs, np.stack(results))
        return {
            "first_result_seconds": seconds,
            "peak_bytes": _memory("VmHWM") - before,
            "code_bytes": _mapped_code(self._runtime.CODE),
        }

    def time(self, seconds: float) -> dict[str, Any]:
        """Times runs for about that long, leaving out the first, while the caches fill again."""
        start = time.perf_counter()
        samples: list[float] = []
        while not samples or time.perf_counter() - start < seconds:
            before = time.perf_counter()
            self._run(self._x)
            took = time.perf_counter() - before
            if before - start > _WARM_UP_SHARE * seconds or took > 4 * seconds:
                samples.append(took)
        return {"samples": samples}


def _memory(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert match is not None
    return int(match[1]) * 1024


def _mapped_code(libraries: tuple[str, ...]) -> int:
    """The size of the executable pages of those libraries, as this process has them mapped."""
    total = 0
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, *_, file = line.split(maxsplit=5)
        file = file.rpartition("site-packages/")[2]
        if "x" in permissions and any(library in file for library in libraries):
            start, end = (int(address, 16) for address in span.split("-"))
            total += end - start
    return total


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Runtimes print what they like.
    worker = Worker(sys.argv[1])
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = getattr(worker, request.pop("do"))(**request)
        except Exception as error:  # Any failure of a runtime is a result.
            traceback.print_exc()
            summary = str(error).strip().partition("\n")[0][:200]
            reply = {"error": f"{type(error).__name__}: {summary}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
