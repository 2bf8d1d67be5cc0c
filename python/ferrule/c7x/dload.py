"""Builds the module for TI's firmware, with the script in the output folder."""

import os
from pathlib import Path
from typing import Any

from .. import _native
from ..errors import ToolchainError
from ..host.environment import log
from ..host.processes import run_program
from . import pipelining

HOST, DLOAD = DSP_MODES = _native.DSP_MODES
ARCHITECTURE = "c7x"
VARIABLE = "TI_CGT_C7000_PATH"
SCRIPT = "build_dload.sh"

_PROGRAMS = ("cl7x", "lnk7x", "strip7x")
_SHOWN_LINES = 20
_WEIGHTS_ALIGNMENT = 64


def choose_mode(dsp_mode: str | None, cpu: str) -> str | None:
    """The mode for a C7x target, and None for any other."""
    wanted = None if dsp_mode is None else str(dsp_mode).encode(errors="backslashreplace").decode()
    return _native.choose_dsp_mode(wanted, cpu) or None


def find_compiler() -> Path | None:
    """The folder of TI's C7000 compiler, or None if the environment names none."""
    if not (named := os.environ.get(VARIABLE)):
        return None
    folder = Path(named).absolute()
    for program in _PROGRAMS:
        if not os.access(folder / "bin" / program, os.X_OK):
            raise ToolchainError(f"{VARIABLE} is '{named}', which has no bin/{program}")
    return folder


def build_module(folder: Path, manifest: dict[str, Any], compiler: Path) -> None:
    """Also notes in `manifest` what the compiler made of each loop."""
    log.debug("sh %s", folder / SCRIPT)
    result = run_program(["sh", SCRIPT], folder, {**os.environ, VARIABLE: str(compiler)})
    if result.returncode != 0:
        lines = (result.stdout + result.stderr).splitlines()[-_SHOWN_LINES:]
        heading = f"TI's toolchain failed with status {result.returncode} in {SCRIPT}"
        raise ToolchainError("\n  ".join([heading, *lines]))
    _check_weights_offset(folder)
    if (comments := folder / pipelining.FILE).exists():
        code = (folder / "lib0.c").read_text(errors="replace")
        pipelining.record_loops(manifest, comments.read_text(errors="replace"), code)
        comments.unlink()


def _check_weights_offset(folder: Path) -> None:
    """The firmware runs read-only data where it lies in the file, whatever its address."""
    offset = (folder / "lib0.out").read_bytes().find((folder / "weights.bin").read_bytes())
    if offset % _WEIGHTS_ALIGNMENT:
        place = "nowhere" if offset < 0 else f"at byte {offset}"
        raise ToolchainError(
            f"TI's linker put the weights {place} in lib0.out, and the MMA needs them at a "
            f"multiple of {_WEIGHTS_ALIGNMENT}"
        )
