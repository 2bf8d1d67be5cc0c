"""Finds the C compiler for a target, and runs it."""

import functools
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import _native
from ..errors import ToolchainError
from ..host.environment import log
from ..host.processes import run_program

_HOST_COMPILERS = ("cc", "gcc", "clang")
_SHOWN_LINES = 20


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    macros: frozenset[str]
    """The names of the macros that the compiler predefines."""
    version: str

    @property
    def is_gnu(self) -> bool:
        """Whether it takes GCC's options and inline assembly, as Clang does too."""
        return "__GNUC__" in self.macros and "__TINYC__" not in self.macros

    @property
    def architecture(self) -> str:
        marks = ("__x86_64__", "__aarch64__", "__arm__", "__riscv")
        known = (mark.strip("_") for mark in marks if mark in self.macros)
        return next(known, platform.machine())

    @property
    def is_bare_metal(self) -> bool:
        return not self.macros & {"__linux__", "__unix__", "__APPLE__"}

    def run(self, arguments: Sequence[str | Path], folder: Path) -> None:
        command = [*self.command, *map(str, arguments)]
        result = _execute(command, folder)
        if result.returncode != 0:
            raise ToolchainError(_describe_failure(command, result))
        if result.stderr:
            log.debug("%s", result.stderr.rstrip())


def find_toolchain(target: _native.Target) -> Toolchain | None:
    """The compiler in CC, or else the usual one for the target.

    CC is passed over if it builds for another architecture than the target's. Only a cross target
    may have no compiler, and then the result is None.
    """
    architecture = target_architecture(target)
    is_host = architecture == platform.machine()
    if chosen := os.environ.get("CC", "").strip():
        toolchain = _probe_variable(chosen)
        if not target.architecture or toolchain.architecture == architecture:
            return toolchain
    for name in _HOST_COMPILERS if is_host else (target.cross_compiler,):
        if program := shutil.which(name):
            return _probe((str(Path(program).absolute()),))
    if is_host:
        raise ToolchainError(
            f"no C compiler found (looked for {', '.join(_HOST_COMPILERS)}); "
            "install one, or name it in the environment variable CC"
        )
    return None


def target_architecture(target: _native.Target) -> str:
    return target.architecture or platform.machine()


def _probe_variable(variable: str) -> Toolchain:
    try:
        name, *arguments = [variable] if shutil.which(variable) else shlex.split(variable)
    except ValueError as error:
        raise ToolchainError(f"the C compiler in CC cannot be parsed: {error}") from None
    program = shutil.which(name)
    if program is None:
        raise ToolchainError(f"the C compiler '{name}', named by CC, was not found")
    return _probe((str(Path(program).absolute()), *arguments))


@functools.cache
def _probe(command: tuple[str, ...]) -> Toolchain:
    result = _execute([*command, "-dM", "-E", "-"], None)
    definitions = (line.split(maxsplit=2) for line in result.stdout.splitlines())
    macros = {words[1]: words[-1] for words in definitions if len(words) > 1}
    if result.returncode != 0 or "__STDC__" not in macros:
        detail = result.stderr.strip().partition("\n")[0]
        raise ToolchainError(
            f"'{shlex.join(command)}' is not a working C compiler{detail and ': '}{detail}"
        )
    if "__TINYC__" in macros:
        version = f"tcc {macros['__TINYC__']}"
    elif "__clang__" in macros:
        version = f"clang {macros['__clang_major__']}.{macros['__clang_minor__']}"
    else:
        version = "gcc " + macros["__VERSION__"].strip('"') if "__GNUC__" in macros else "unknown"
    return Toolchain(command, frozenset(macros), version)


def _execute(command: list[str], folder: Path | None) -> subprocess.CompletedProcess[str]:
    log.debug("%s", shlex.join(command))
    try:
        return run_program(command, folder)
    except OSError as error:
        raise ToolchainError(f"cannot run the C compiler {command[0]}: {error.strerror}") from None


def _describe_failure(command: list[str], result: subprocess.CompletedProcess[str]) -> str:
    lines = (result.stderr + result.stdout).splitlines()
    if len(lines) > _SHOWN_LINES:
        lines[_SHOWN_LINES:] = [f"... and {len(lines) - _SHOWN_LINES} more lines"]
    return "\n".join(
        [
            f"the C compiler failed with status {result.returncode} "
            "(FERRULE_KEEP_TEMP=1 keeps its input)",
            f"  {shlex.join(command)}",
            *(f"  {line}" for line in lines),
        ]
    )
