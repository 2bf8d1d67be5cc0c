"""Console entry points for the native programs that the package carries."""

import os
import signal
import sys
from pathlib import Path


def _become(name: str) -> None:
    program = Path(__file__).parent / "bin" / name
    # Python ignores it, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execv(program, [name, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{name}: error: cannot run {program}: {error.strerror}")


def ferrule_compile() -> None:
    _become("ferrule-compile")


def ferrule_opt() -> None:
    _become("ferrule-opt")


def ferrule_service() -> None:
    _become("ferrule-service")


def c7x_compute() -> None:
    _become("c7x_compute")
