"""Console entry points for the native programs that the package carries."""

import os
import sys
from pathlib import Path


def ferrule_opt() -> None:
    program = Path(__file__).parent / "bin" / "ferrule-opt"
    try:
        os.execv(program, ["ferrule-opt", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"ferrule-opt: error: cannot run {program}: {error.strerror}")
