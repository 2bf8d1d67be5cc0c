"""Starts workers, and keeps each one frozen except while it serves a request."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, Self

from bench.runtimes import RUNTIMES

_ROOT = Path(__file__).resolve().parent.parent


class RuntimeFailedError(Exception):
    """A runtime is not installed, or cannot compile or run a model. That is a result to report."""


class WorkerProcess:
    """One runtime, pinned to `threads` CPUs.

    Thread pools spin for a while after a run. Turning that off would slow their owner down, and
    leaving it on would slow down whoever runs next, so an idle worker is stopped instead.
    """

    def __init__(self, runtime: str, cache: Path, threads: int, timeout: float) -> None:
        python = _environment(runtime, cache) / "bin/python" if RUNTIMES[runtime].packages else None
        if python is not None and not python.exists():
            raise RuntimeFailedError("not installed; --install-peers installs it")
        search = [str(_ROOT)] if python else [str(_ROOT), *_absolute_python_path()]
        cpus = sorted(os.sched_getaffinity(0))[-threads:]
        limits = {"OMP_NUM_THREADS": str(threads), "TVM_NUM_THREADS": str(threads)}
        self._timeout = timeout
        with (cache / "workers.log").open("a") as log:
            self._process = subprocess.Popen(
                [python or sys.executable, "-m", "bench.worker", runtime],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ
                | limits
                | {"PYTHONPATH": os.pathsep.join(search), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,
                preexec_fn=lambda: os.sched_setaffinity(0, cpus),
            )

    def ask(self, do: str, **arguments: Any) -> dict[str, Any]:
        """The worker's reply; see `bench.worker.Worker` for the requests."""
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        process.send_signal(signal.SIGCONT)
        print(json.dumps({"do": do, **arguments}), file=process.stdin, flush=True)
        if not select.select([process.stdout], [], [], self._timeout)[0]:
            raise RuntimeFailedError(f"'{do}' took over {self._timeout:.0f} s")
        line = process.stdout.readline()
        if not line:
            raise RuntimeFailedError(f"its process died in '{do}', with status {process.wait()}")
        process.send_signal(signal.SIGSTOP)
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise RuntimeFailedError(reply["error"])
        return reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # With any C compiler that it started.
        self._process.communicate()


def install(runtime: str, cache: Path) -> None:
    """Gives a peer its virtual environment, unless it has one: their requirements conflict."""
    folder = _environment(runtime, cache)
    packages = RUNTIMES[runtime].packages
    if not packages or folder.exists():
        return
    print(f"installing {' '.join(packages)} into {folder}", flush=True)
    for command in (
        [sys.executable, "-m", "venv", str(folder)],
        [str(folder / "bin/python"), "-m", "pip", "install", "--quiet", *packages],
    ):
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            shutil.rmtree(folder, ignore_errors=True)
            last_line = result.stderr.strip().rpartition("\n")[2]
            raise RuntimeFailedError(f"did not install: {last_line}")


def _environment(runtime: str, cache: Path) -> Path:
    return cache / "peers" / runtime


def _absolute_python_path() -> list[str]:
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [str(Path(entry).resolve()) for entry in entries if entry]
