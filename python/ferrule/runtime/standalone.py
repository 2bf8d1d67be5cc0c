"""Runs a compiled model as a separate program: under QEMU, where the target is not this machine."""

import io
import math
import os
import shutil
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from .. import _native
from ..c7x.dload import DLOAD
from ..c_build.boards import BOARDS, PROGRAMS
from ..c_build.linking import emulation_flags, link_with_model, model_sources
from ..c_build.toolchain import Toolchain, find_toolchain
from ..errors import Error, LoadError, RunError, ToolchainError
from ..folder.artifact import LIBRARY, WEIGHTS, Artifact
from ..folder.declaration import check_declaration, check_header
from ..folder.entries import own_name
from ..folder.interface import Inputs, TensorInfo
from ..host.environment import discard, folder_until_exit, log, scratch_folder
from ..host.processes import run_program
from ..tensors.element_types import abi_code
from ..tensors.files import Array
from .board import BoardMachine
from .vm import Machine, VirtualMachine, runs_in_process

_MAX_RANK = 8
_RECORD = struct.Struct(f"<{3 + _MAX_RANK}q")
_COUNT = struct.Struct("<q")
# Each `ferrule_status` for weights: of an unknown format, of other code, and damaged.
_WRONG_WEIGHTS = (8, 9, 10)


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
        for entry in self._entries:
            check_header(entry)
            sources = model_sources(entry.manifest)
            for name in sources if sources[1:] else (*sources, WEIGHTS):
                if not (self.artifact.path / name).is_file():
                    raise LoadError(f"{self.artifact.path / name}: is missing")
        target = _native.Target(manifest["target"])
        toolchain = find_toolchain(target)
        if toolchain is None:
            raise ToolchainError(
                f"running a model for {target.cpu} needs {target.cross_compiler}, "
                "which was not found"
            )
        emulator = self._emulator(toolchain, target)
        self._launcher = list(emulator if launcher is None else launcher)
        if self._launcher and not shutil.which(self._launcher[0]):
            raise ToolchainError(
                f"running a model for {target.cpu} needs the emulator {self._launcher[0]}, "
                "which was not found"
            )
        self._folder = folder_until_exit()
        # The entry points share this list, which is empty once they are closed.
        self._programs = [self._folder / own_name(x.manifest, "harness") for x in self._entries]
        for name, entry, program in zip(
            self.entry_points, self._entries, self._programs, strict=True
        ):
            harness = [f"-DMODEL={entry.manifest['name']}_model", str(PROGRAMS / "harness.c")]
            link_with_model(
                toolchain, entry, [*flags, *harness, *emulation_flags(manifest)], program
            )
            self.entry(name)._check_program()
        self._state = np.zeros(self.interface.state_bytes, np.uint8)

    def _check_program(self) -> None:
        """Starts the program with nothing to run, for it to describe itself and check its weights.

        Any other failure, such as an unsuitable processor, is left for a run to report.
        """
        with scratch_folder() as folder:
            declaration = folder / "declaration.json"
            try:
                self._start(folder, b"")
            except RunError:
                if not declaration.exists():
                    raise
            # The harness takes the arena's size from lib0.h, where a user may try another.
            check_declaration(
                self.artifact,
                self.artifact.file("lib0.c").name,
                declaration.read_text(),
                {"memory.arena_bytes"},
            )

    def _emulator(self, toolchain: Toolchain, target: _native.Target) -> Sequence[str]:
        """What to start the program with."""
        if runs_in_process(self.artifact):
            return ()
        if toolchain.is_bare_metal:
            return (*BOARDS[target.cpu].emulator, "-kernel")
        # QEMU knows a core by the name that the C compiler does. An instruction set has no core.
        cores = (flag.partition("=")[2] for flag in target.c_flags if flag.startswith("-mcpu="))
        return (f"qemu-{toolchain.architecture}", "-cpu", next(cores, "max"))

    def run(self, inputs: Inputs) -> list[Array]:
        return self.stream([inputs])[0]

    def _state_block(self) -> Array:
        return self._state

    def stream(self, frames: Iterable[Inputs]) -> list[list[Array]]:
        if not self._programs:
            raise Error(f"{self.artifact.path}: the machine is closed")
        packed = [b"".join(map(_pack, self.interface.accept(frame))) for frame in frames]
        with scratch_folder() as folder:
            head = _COUNT.pack(len(packed)) + self._state.tobytes()
            self._start(folder, head + b"".join(packed))
            returned = io.BytesIO((folder / "outputs.bin").read_bytes())
            self._collect(folder)
        results = []
        for given in packed:
            if returned.read(len(given)) != given:
                raise RunError(f"{self.artifact.path}: the model wrote to its inputs")
            results.append([_unpack(returned, info) for info in self.interface.outputs])
        self._state[:] = np.frombuffer(returned.read(), np.uint8)
        return results

    def _collect(self, folder: Path) -> None:
        """For a subclass, to read what else the program wrote."""

    def _start(self, folder: Path, inputs: bytes) -> None:
        (folder / WEIGHTS).symlink_to((self.artifact.path / WEIGHTS).resolve())
        (folder / "inputs.bin").write_bytes(inputs)
        command = [*self._launcher, str(self._programs[self._number])]
        log.debug("%s", command)
        result = run_program(command, folder)
        if result.returncode != 0:
            reason = (result.stderr + result.stdout).strip() or f"status {result.returncode}"
            if result.returncode in _WRONG_WEIGHTS:
                file = "lib1.c" if "lib1.c" in self.artifact.manifest["files"] else WEIGHTS
                raise LoadError(f"{self.artifact.path / file}: {reason}; compile the model again")
            raise RunError(f"{self.artifact.path}: {reason}")

    def close(self) -> None:
        self._programs.clear()
        discard(self._folder)


def open_machine(artifact: Artifact, threads: int = 1, *, poison: bool = False) -> Machine:
    """A machine for any target: in this process if it can be, and else as a separate program.

    `poison` is as for `VirtualMachine`. A separate program always poisons its memory.
    """
    machine: Machine
    if runs_in_process(artifact) and LIBRARY in artifact.manifest["files"]:
        machine = VirtualMachine(artifact.path, threads, poison=poison)
    elif artifact.manifest.get("dsp_mode") == DLOAD:
        machine = BoardMachine(artifact.path)
    else:
        machine = StandaloneMachine(artifact.path)
    return machine.like(artifact)


def _pack(array: Array) -> bytes:
    shape = array.shape + (0,) * (_MAX_RANK - array.ndim)
    return _RECORD.pack(abi_code(array.dtype), array.ndim, array.nbytes, *shape) + array.tobytes()


def _unpack(stream: io.BytesIO, info: TensorInfo) -> Array:
    _, rank, size, *shape = _RECORD.unpack(stream.read(_RECORD.size))
    content = bytearray(stream.read(size))
    return np.frombuffer(content, info.dtype, math.prod(shape[:rank])).reshape(shape[:rank])
