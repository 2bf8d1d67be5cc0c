"""Runs a compiled model in this process."""

import abc
import copy
import mmap
import os
import platform
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from .. import _native
from ..c7x.dload import HOST
from ..c7x.emulator import Emulator
from ..errors import Error, InputError, LoadError, RunError
from ..folder.artifact import LIBRARY, WEIGHTS, Artifact
from ..folder.declaration import check_declaration
from ..folder.entries import own_name
from ..folder.interface import Inputs, Interface
from ..folder.seal import has_broken_seal
from ..host.environment import scratch_folder
from ..tensors.element_types import as_bits
from ..tensors.files import Array

_MODULE_SYMBOL = "ferrule_module"


class Machine(abc.ABC):
    """A loaded model. `machine["main"](*inputs)` gives one array, or a tuple of several.

    Where a folder has several entry points, `machine[name]` calls one, and all else is about the
    first; `entry` gives the same for another.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        folder = Artifact.load(path.parent if path.name == LIBRARY else path)
        self.entry_points = folder.entry_points
        self._entries = [folder.entry(name) for name in self.entry_points]
        self._interfaces = [Interface(entry.manifest) for entry in self._entries]
        self._number = 0

    @property
    def artifact(self) -> Artifact:
        return self._entries[self._number]

    @property
    def interface(self) -> Interface:
        return self._interfaces[self._number]

    def entry(self, name: str) -> Self:
        """The machine of that entry point. It has this one's state, and closes with it."""
        if name not in self.entry_points:
            self.artifact.entry(name or repr(name))  # It says which there are.
        if (number := self.entry_points.index(name)) == self._number:
            return self
        other = copy.copy(self)
        other._number = number
        return other

    def like(self, artifact: Artifact) -> Self:
        """The machine of the entry point that `artifact` has been narrowed to, if any."""
        return self.entry(artifact.manifest.get("entry", self.entry_points[0]))

    @abc.abstractmethod
    def run(self, inputs: Inputs) -> list[Array]:
        """Takes the inputs in graph order or by name, and returns new arrays in graph order."""

    @abc.abstractmethod
    def close(self) -> None:
        """Unloads the model. Outputs stay valid, and closing again does nothing."""

    def stream(self, frames: Iterable[Inputs]) -> list[list[Array]]:
        """Runs on each set of inputs in turn, and returns the outputs of each."""
        return [self.run(frame) for frame in frames]

    @property
    def state(self) -> dict[str, Array]:
        """Each state by its input's name. The arrays are the state itself, and may be written."""
        return self.interface.state_views(self._state_block()) if self.interface.states else {}

    def reset_state(self) -> None:
        """Gives the state the value that it had before the first run."""
        for array in self.state.values():
            array.fill(0)

    def _state_block(self) -> Array:
        raise Error(f"{self.artifact.path}: the state is on the device; load the model to reset it")

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return self.entry(name)._main

    def _main(self, /, *inputs: object, **named: object) -> Array | tuple[Array, ...]:
        outputs = self._call(inputs, named)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run_named(self, /, *inputs: object, **named: object) -> dict[str, Array]:
        """Takes what `machine["main"]` takes, and returns the outputs by name."""
        outputs = zip(self.interface.outputs, self._call(inputs, named), strict=True)
        return {info.name: array for info, array in outputs}

    def _call(self, inputs: Sequence[object], named: Mapping[str, object]) -> list[Array]:
        if len(inputs) == 1 and isinstance(inputs[0], Mapping) and not named:
            return self.run(inputs[0])
        return self.run(self.interface.in_order(inputs, named) if named else inputs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    """How long each run took."""
    layer_ticks: list[int]
    """Each layer's counter ticks over all the runs. Empty without -profile-layers=1."""


class VirtualMachine(Machine):
    """Loads the lib0.out of an output folder and runs it on `threads` threads.

    Calls from several Python threads take turns; give each its own machine to run them at once.
    With `poison`, the arena and outputs start each run as NaNs, so an unwritten element shows.
    """

    def __init__(
        self, path: str | os.PathLike[str], threads: int = 1, *, poison: bool = False
    ) -> None:
        super().__init__(path)
        if not isinstance(threads, int) or not 1 <= threads <= _native.MAX_THREADS:
            raise Error(f"threads must be from 1 to {_native.MAX_THREADS}, not {threads!r}")
        if not runs_in_process(self.artifact):
            raise LoadError(
                f"{self.artifact.path}: was compiled for '{self.artifact.manifest['target']}' "
                f"(architecture {self.artifact.manifest.get('architecture')!r}), "
                f"which this {platform.machine()} machine cannot load"
            )
        if LIBRARY not in self.artifact.manifest["files"]:
            raise LoadError(
                f"{self.artifact.path}: has no {LIBRARY}, which ferrule-compile does not build; "
                "compile the model with `ferrule compile`, or run this folder with `ferrule run`"
            )
        symbols = [own_name(entry.manifest, _MODULE_SYMBOL) for entry in self._entries]
        session = _load(self.artifact.path / LIBRARY, threads, symbols, poison)
        _check_weights(session, self.artifact.path / WEIGHTS)
        for number, entry in enumerate(self._entries):
            check_declaration(entry, LIBRARY, session.declaration(number))
        # The entry points share this list, which is empty once they are closed.
        self._loaded = [session]
        self._emulator: Emulator | None = None
        if self.artifact.manifest.get("dsp_mode") == HOST:
            library, prefix = self.artifact.path / LIBRARY, self.artifact.manifest["name"]
            try:
                self._emulator = Emulator(library, prefix, session)
            except (OSError, AttributeError):
                raise LoadError(f"{library}: is not the {HOST} build of its manifest") from None

    @property
    def emulator(self) -> Emulator:
        """The emulated firmware of a model that was compiled for -mcpu=c7x."""
        self._open_session()
        if self._emulator is None:
            raise Error(f"{self.artifact.path}: has no emulator, since it is not for -mcpu=c7x")
        return self._emulator

    def _with_cause(self, error: Error, arrays: Sequence[Array]) -> Error:
        if isinstance(error, InputError):
            return InputError(self.interface.with_sizes(str(error), arrays))
        if self._emulator is None:
            return error
        return RunError(f"{self.artifact.path}: {self._emulator.failure()}")

    def run(self, inputs: Inputs) -> list[Array]:
        session, given = self._open_session(), self._accept(inputs)
        try:
            arrays = session.run(self._number, given)
        except (InputError, RunError) as error:
            raise self._with_cause(error, given) from None
        return [
            array if array.dtype == info.dtype else array.view(info.dtype)
            for array, info in zip(arrays, self.interface.outputs, strict=True)
        ]

    def _accept(self, inputs: Inputs) -> list[Array]:
        return [as_bits(array) for array in self.interface.accept(inputs)]

    def measure(self, inputs: Inputs, runs: int) -> Timing:
        """Times `runs` runs back to back, with no Python between them. A full state is reset."""
        session, given = self._open_session(), self._accept(inputs)
        try:
            return Timing(*session.measure(self._number, given, runs))
        except (InputError, RunError) as error:
            raise self._with_cause(error, given) from None

    def reset_state(self) -> None:
        self._open_session().reset_state()

    def _state_block(self) -> Array:
        return self._open_session().state()

    def close(self) -> None:
        # A run in flight on another thread holds its own reference to the session.
        self._loaded.clear()
        self._emulator = None

    def _open_session(self) -> _native.Session:
        try:
            return self._loaded[0]
        except IndexError:
            raise Error(f"{self.artifact.path}: the virtual machine is closed") from None


def runs_in_process(artifact: Artifact) -> bool:
    return bool(artifact.manifest.get("architecture") == platform.machine())


def _load(library: Path, threads: int, symbols: Sequence[str], poison: bool) -> _native.Session:
    try:
        _check_whole(library)
        # The dynamic loader knows a library by its path, and would hand back the old code of a
        # folder that was compiled again. A link gives each load a path of its own.
        with scratch_folder() as folder:
            link = folder / LIBRARY
            link.symlink_to(library.resolve())
            try:
                return _native.Session(bytes(link), threads, symbols, poison)
            except LoadError as error:
                reason = str(error).removeprefix(f"{link}: ")
                raise LoadError(f"{library}: cannot be loaded: {reason}") from None
    except OSError as error:
        raise LoadError(f"{library}: {error.strerror}") from None
    except MemoryError:
        raise LoadError(f"{library}: not enough memory for the arena") from None


def _check_whole(library: Path) -> None:
    """The dynamic loader maps a truncated or damaged library as it is, and then crashes."""
    elf64_header = struct.Struct("<5s35xQ10xHH2x")
    with library.open("rb") as stream:
        header = stream.read(elf64_header.size).ljust(elf64_header.size, b"\xff")
    magic, sections_offset, section_bytes, sections = elf64_header.unpack(header)
    if magic == b"\x7fELF\x02" and (
        sections_offset + section_bytes * sections > library.stat().st_size
    ):
        raise LoadError(f"{library}: cannot be loaded: the file is truncated")
    if has_broken_seal(library):
        raise LoadError(f"{library}: cannot be loaded: its code or its weights are damaged")


def _check_weights(session: _native.Session, file: Path) -> None:
    """lib0.out runs on its own copy, but whoever swapped weights.bin expects that to matter."""
    try:
        if file.stat().st_size == 0:
            raise LoadError("the file is empty")
        with file.open("rb") as stream:
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        session.check_weights(np.frombuffer(mapped, np.uint8))
    except FileNotFoundError:
        return
    except OSError as error:
        raise LoadError(f"{file}: {error.strerror}") from None
    except LoadError as error:
        raise LoadError(f"{file}: {error}; compile the model again") from None
