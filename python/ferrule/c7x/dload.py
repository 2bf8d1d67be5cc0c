"""Builds the module for TI's firmware, with the script in the output folder."""

import os
from pathlib import Path

from ..errors import CompileError, ToolchainError
from ..host.environment import log
from ..host.processes import run_program

HOST, DLOAD = DSP_MODES = ("c7x_host", "c7x_dload")
ARCHITECTURE = "c7x"
VARIABLE = "TI_CGT_C7000_PATH"
SCRIPT = "build_dload.sh"

_PROGRAMS = ("cl7x", "lnk7x", "strip7x")
_SHOWN_LINES = 20


def choose_mode(dsp_mode: str | None, cpu: str) -> str | None:
    """The mode for a C7x target, and None for any other."""
    if dsp_mode is not None and dsp_mode not in DSP_MODES:
        raise CompileError(f"unknown DSP mode {dsp_mode!r}; the choices are {HOST}, {DLOAD}")
    if cpu == ARCHITECTURE:
        return dsp_mode or HOST
    if dsp_mode is not None:
        raise CompileError(f"the DSP mode {dsp_mode} needs -mcpu=c7x, not -mcpu={cpu}")
    return None


def find_compiler() -> Path | None:
    """The folder of TI's C7000 compiler, or None if the environment names none."""
    if not (named := os.environ.get(VARIABLE)):
        return None
    folder = Path(named).absolute()
    for program in _PROGRAMS:
        if not os.access(folder / "bin" / program, os.X_OK):
            raise ToolchainError(f"{VARIABLE} is '{named}', which has no bin/{program}")
    return folder


def build_module(folder: Path, compiler: Path) -> None:
    log.debug("sh %s", folder / SCRIPT)
    result = run_program(["sh", SCRIPT], folder, {**os.environ, VARIABLE: str(compiler)})
    if result.returncode != 0:
        lines = (result.stdout + result.stderr).splitlines()[-_SHOWN_LINES:]
        heading = f"TI's toolchain failed with status {result.returncode} in {SCRIPT}"
        raise ToolchainError("\n  ".join([heading, *lines]))
