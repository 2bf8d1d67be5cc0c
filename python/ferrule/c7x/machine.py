"""Runs a module on the compute service: a board's DSP, or `ferrule-service`."""

import ctypes
import functools
import importlib
import json
import math
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..errors import Error, InputError, LoadError, RunError, RunTimeoutError
from ..tensors.type_table import BY_ABI_CODE, BY_NAME
from .connection import HIGHEST_RANK, LIBRARY, TENSOR, Connection
from .views import Array, Lease, View, lend, unwrap

_TIMED_OUT = -5
# What a module of Ferrule's returns for a wrong number of inputs, a wrong type and a wrong shape.
_WRONG_INPUT_RETURNS = (-1, 3, 4)
# And for weights of an unknown format, of other code, and damaged.
_WRONG_WEIGHTS_RETURNS = (8, 9, 10)
_MOST_INPUTS = 128
_PADDING = [(0,) * (HIGHEST_RANK - rank) for rank in range(HIGHEST_RANK + 1)]


class C7xVirtualMachine:
    """A lib0.out on the service. `vm["main"](*inputs)` gives one array, or a list of several.

    It connects on first use: to the socket in C7X_COMPUTE_SOCKET if that is set, or else to a
    board's DSP, or else to a service that it starts for itself. Calls from several threads take
    turns.

    Args:
        module_path: A lib0.out, or the output folder that holds it.
        so_path: The client library.
        timeout: The seconds that a run may take. The default is C7X_COMPUTE_TIMEOUT, or else 600.
    """

    def __init__(
        self,
        module_path: str | os.PathLike[str],
        so_path: str | os.PathLike[str] = LIBRARY,
        *,
        timeout: float | None = None,
    ) -> None:
        path = Path(module_path).absolute()
        self.module_path = path / "lib0.out" if path.is_dir() else path
        self.last_cycles = 0
        """The service's count for the last run: DSP cycles on a board, and else a timer's ticks."""
        self.last_bytes_copied = 0
        """How much of the last run's inputs was copied into shared memory."""
        self._library = os.fspath(so_path)
        self._lock = threading.RLock()
        _machines.add(self)
        self._connection: Connection | None = None
        self._is_closed = False
        self._inputs_lease, self._outputs_lease = Lease(), Lease()
        self._timeout: float | None = None
        if timeout is not None:
            self.timeout = timeout

    @property
    def is_loaded(self) -> bool:
        return self._connection is not None

    @property
    def transport(self) -> str:
        """Such as "rpmsg (/dev/rpmsg1)", "socket (/run/c7x.sock, linux)" or "private (linux)"."""
        with self._lock:
            return self._connect().transport

    @property
    def timeout(self) -> float | None:
        return self._timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        if not isinstance(seconds, int | float) or not seconds > 0:
            raise Error(f"the timeout must be a positive number of seconds, not {seconds!r}")
        with self._lock:
            self._timeout = seconds
            if self._connection:
                self._connection.set_timeout(seconds)

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """Every name stands for the one entry point. Its outputs are copies, and yours to keep."""
        return self._run_copying

    def run_nocopy(self, *inputs: object) -> Any:
        """Gives read-only views of the outputs in shared memory.

        After the next run of any kind, or `close`, using one raises ExpiredError.
        """
        with self._lock:
            outputs = self._run(inputs)
            lease = self._outputs_lease = Lease()
            views = [lend(lease, self._results, *output) for output in outputs]
        return views[0] if len(views) == 1 else views

    def create_input(self, shape: int | Sequence[int], dtype: Any = "float32") -> View:
        """An array in shared memory, which a run uses where it lies. So does a leading slice of it.

        It is valid until `close`.
        """
        try:
            kind = np.dtype(dtype)
            extents = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
        except TypeError as error:
            raise InputError(f"cannot create an input: {error}") from None
        if len(extents) > HIGHEST_RANK or min(extents, default=0) < 0 or not _type_code(kind):
            raise InputError(f"the service cannot take {kind} of shape {extents}")
        size = math.prod(extents) * kind.itemsize
        with self._lock:
            address = self._connect().reserve(min(size, sys.maxsize))
            if address is None:
                raise InputError(f"shared memory has no room left for an input of {size} bytes")
            offset = address - self._staging.address
            return lend(self._inputs_lease, self._staging.memory, offset, extents, kind)

    def reset_state(self) -> None:
        """Loads the module again, which starts its state afresh. Every array stays valid."""
        with self._lock:
            self._connect().reload()

    def close(self) -> None:
        """Unloads the module, and frees the service for another client. It may be called again."""
        with self._lock:
            self._is_closed = True
            self._inputs_lease.ended = self._outputs_lease.ended = "its machine has been closed"
            if self._connection:
                self._connection.disconnect()
                self._connection = None
                del self._staging, self._results

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _connect(self) -> Connection:
        if self._connection:
            return self._connection
        if self._is_closed:
            raise Error(f"{self.module_path}: the virtual machine is closed")
        connection = Connection(self._library, self.module_path)
        if self._timeout is not None:
            connection.set_timeout(self._timeout)
        self._staging, results = connection.regions()
        self._results, self._results_address = results.memory.toreadonly(), results.address
        self._connection = connection
        return connection

    def _run_copying(self, *inputs: object) -> Any:
        with self._lock:
            arrays = [
                np.ndarray(shape, dtype, self._results, offset).copy()
                for offset, shape, dtype in self._run(inputs)
            ]
        return arrays[0] if len(arrays) == 1 else arrays

    def _run(self, inputs: Sequence[object]) -> list[tuple[int, Sequence[int], np.dtype[Any]]]:
        """Returns the offset, shape and type of each output."""
        connection = self._connect()
        if len(inputs) > _MOST_INPUTS:
            raise InputError(f"the service takes at most {_MOST_INPUTS} inputs, not {len(inputs)}")
        arrays = [_accept(index, value) for index, value in enumerate(inputs)]
        tensors = b"".join(map(_describe, arrays))
        self._outputs_lease.ended = "a later run has overwritten it; keep a `.copy()` instead"
        status = connection.run(tensors, len(arrays))
        result = connection.result
        self.last_cycles, self.last_bytes_copied = result.cycles, result.bytes_copied
        if status != 0:
            raise self._failure(status, connection, arrays)
        if result.log_size:
            sys.stderr.write(ctypes.string_at(result.log, result.log_size).decode(errors="replace"))
        described = ctypes.string_at(result.outputs, result.num_outputs * TENSOR.size)
        return [
            (address - self._results_address, shape[:rank], _numpy_type(code, bits))
            for address, _, rank, code, bits, *shape in TENSOR.iter_unpack(described)
        ]

    def _failure(self, status: int, connection: Connection, arrays: Sequence[Array]) -> Error:
        message = f"{self.module_path}: {connection.error()}"
        if status == _TIMED_OUT:
            return RunTimeoutError(message)
        if connection.result.returned in _WRONG_WEIGHTS_RETURNS:
            return LoadError(message)
        if connection.result.returned not in _WRONG_INPUT_RETURNS:
            return RunError(message)
        given = ", ".join(f"{array.dtype} {list(array.shape)}" for array in arrays) or "nothing"
        return InputError(f"{message}\nIt was given {given}{_expected_inputs(self.module_path)}.")


_machines: weakref.WeakSet[C7xVirtualMachine] = weakref.WeakSet()


def _renew_locks() -> None:
    """A forked child lacks the thread that was in the middle of a call, and would wait for it."""
    for machine in _machines:
        machine._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


def _expected_inputs(module: Path) -> str:
    """A module is deployed alone, so its manifest is only a help when it happens to be there."""
    try:
        entries = json.loads(module.with_name("manifest.json").read_text())["inputs"]
        return ", and takes " + ", ".join(f"{e['dtype']} {e['shape']}" for e in entries)
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return ""


@functools.cache
def _type_code(dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """DLPack's code and bits. A boolean goes as a byte, since TI's modules have no such type."""
    row = BY_NAME.get("uint8" if dtype.kind == "b" else dtype.name)
    if row is None or row.bits != dtype.itemsize * 8 or not dtype.isnative:
        return None
    return row.code, row.bits


@functools.cache
def _numpy_type(code: int, bits: int) -> np.dtype[Any]:
    row = BY_ABI_CODE.get(code * 256 + bits)
    if row is None or bits % 8:
        raise RunError(f"an output has the unknown type {code}, of {bits} bits")
    if row.in_numpy:
        return np.dtype(row.name)
    try:
        scalar: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), row.name)
    except ImportError:
        raise RunError("an output's type needs the package ml_dtypes") from None
    return np.dtype(scalar)


def _accept(index: int, value: Any) -> Array:
    """A dense array of the same values and type. Nothing is ever cast."""
    if isinstance(value, View):
        array = unwrap(value)
    elif isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    else:
        array = _from_dlpack(index, value)
    if not (array.flags.c_contiguous and array.dtype.isnative):
        array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    if array.ndim > HIGHEST_RANK or not _type_code(array.dtype):
        raise InputError(
            f"input {index} is {array.dtype} of shape {array.shape}; the service takes numbers, "
            f"in up to {HIGHEST_RANK} dimensions"
        )
    return array


def _from_dlpack(index: int, value: Any) -> Array:
    if not hasattr(value, "__dlpack__"):
        raise InputError(
            f"input {index} is a {type(value).__name__}; expected a NumPy array or a DLPack tensor"
        )
    try:
        return np.from_dlpack(value.detach() if getattr(value, "requires_grad", False) else value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(f"input {index} cannot be read as a CPU tensor: {error}") from None


def _describe(array: Array) -> bytes:
    code, rank = _type_code(array.dtype) or (), array.ndim
    return TENSOR.pack(array.ctypes.data, array.nbytes, rank, *code, *array.shape, *_PADDING[rank])
