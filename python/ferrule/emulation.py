"""Runs a compiled model as a separate program: under QEMU, where the target is not this machine."""

import io
import math
import os
import shutil
import struct
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from . import _native
from .artifact import WEIGHTS, Artifact
from .c7x.board import BoardMachine
from .c7x.dload import DLOAD
from .element_types import abi_code
from .environment import discard, folder_until_exit, log, scratch_folder
from .errors import Error, RunError, ToolchainError
from .interface import TensorInfo
from .library import code_flags
from .tensor_files import Array
from .toolchain import Toolchain, find_toolchain
from .vm import Machine, VirtualMachine, runs_in_process

PROGRAMS = Path(__file__).parent / "programs"

_MAX_RANK = 8
_RECORD = struct.Struct(f"<{3 + _MAX_RANK}q")
_COUNT = struct.Struct("<q")

# The board's largest memory, 16 MiB at 0x60000000, holds the program, the weights and the arena.
_CORTEX_M_LINK = (
    str(PROGRAMS / "cortex_m_startup.c"),
    "--specs=rdimon.specs",
    "-Wl,--section-start=.vectors=0",
    "-Wl,-Ttext-segment=0x60000000",
)
_CORTEX_M_BOARD = "-M mps2-an500 -display none -monitor none -serial none -semihosting -kernel"


class StandaloneMachine(Machine):
    """Builds the folder's C with programs/harness.c, and starts that for each run or stream.

    `flags` go to the C compiler, and `launcher` replaces the emulator's command line.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        flags: Sequence[str] = (),
        launcher: Sequence[str] | None = None,
    ) -> None:
        super().__init__(path)
        manifest = self.artifact.manifest
        target = _native.Target(manifest["target"])
        toolchain = find_toolchain(target)
        if toolchain is None:
            raise ToolchainError(
                f"running a model for {target.cpu} needs {target.cross_compiler}, "
                "which was not found"
            )
        link_flags, emulator = self._platform(toolchain, target.cpu)
        self._launcher = list(emulator if launcher is None else launcher)
        if self._launcher and not shutil.which(self._launcher[0]):
            raise ToolchainError(
                f"running a model for {target.cpu} needs the emulator {self._launcher[0]}, "
                "which was not found"
            )
        self._state = np.zeros(self.interface.state_bytes, np.uint8)
        self._folder = folder_until_exit()
        self._program = self._folder / "harness"
        toolchain.run(
            [
                *code_flags(toolchain, manifest),
                *flags,
                *link_flags,
                "-I.",
                f"-DMODEL={manifest['name']}_model",
                *(name for name in ("lib0.c", "lib1.c") if name in manifest["files"]),
                PROGRAMS / "harness.c",
                "-lm",
                "-o",
                self._program,
            ],
            self.artifact.path,
        )

    def _platform(self, toolchain: Toolchain, cpu: str) -> tuple[Sequence[str], Sequence[str]]:
        """How to link the program, and what to start it with."""
        if runs_in_process(self.artifact):
            return (), ()
        if toolchain.is_bare_metal:
            return _CORTEX_M_LINK, ("qemu-system-arm", *_CORTEX_M_BOARD.split())
        emulated = cpu if cpu.startswith("cortex-") else "max"
        return ("-static",), (f"qemu-{toolchain.architecture}", "-cpu", emulated)

    def run(self, inputs: Sequence[object]) -> list[Array]:
        return self.stream([inputs])[0]

    def _state_block(self) -> Array:
        return self._state

    def stream(self, frames: Iterable[Sequence[object]]) -> list[list[Array]]:
        if not self._program.exists():
            raise Error(f"{self.artifact.path}: the machine is closed")
        packed = [b"".join(map(_pack, self.interface.accept(frame))) for frame in frames]
        with scratch_folder() as folder:
            (folder / WEIGHTS).symlink_to((self.artifact.path / WEIGHTS).resolve())
            head = _COUNT.pack(len(packed)) + self._state.tobytes()
            (folder / "inputs.bin").write_bytes(head + b"".join(packed))
            self._start(folder)
            returned = io.BytesIO((folder / "outputs.bin").read_bytes())
        results = []
        for given in packed:
            if returned.read(len(given)) != given:
                raise RunError(f"{self.artifact.path}: the model wrote to its inputs")
            results.append([_unpack(returned, info) for info in self.interface.outputs])
        self._state[:] = np.frombuffer(returned.read(), np.uint8)
        return results

    def _start(self, folder: Path) -> None:
        command = [*self._launcher, str(self._program)]
        log.debug("%s", command)
        result = subprocess.run(
            command, cwd=folder, input="", capture_output=True, text=True, errors="replace"
        )
        if result.returncode != 0:
            reason = (result.stderr + result.stdout).strip() or f"status {result.returncode}"
            raise RunError(f"{self.artifact.path}: {reason}")

    def close(self) -> None:
        discard(self._folder)


def open_machine(artifact: Artifact, threads: int = 1) -> Machine:
    """A machine for any target: in this process if it can be, and emulated if not."""
    if runs_in_process(artifact):
        return VirtualMachine(artifact.path, threads)
    if artifact.manifest.get("dsp_mode") == DLOAD:
        return BoardMachine(artifact.path)
    return StandaloneMachine(artifact.path)


def _pack(array: Array) -> bytes:
    shape = array.shape + (0,) * (_MAX_RANK - array.ndim)
    return _RECORD.pack(abi_code(array.dtype), array.ndim, array.nbytes, *shape) + array.tobytes()


def _unpack(stream: io.BytesIO, info: TensorInfo) -> Array:
    _, rank, size, *shape = _RECORD.unpack(stream.read(_RECORD.size))
    content = bytearray(stream.read(size))
    return np.frombuffer(content, info.dtype, math.prod(shape[:rank])).reshape(shape[:rank])
