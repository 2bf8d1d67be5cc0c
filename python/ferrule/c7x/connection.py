"""A connection to the compute service, through the C interface of libc7x_arm_runtime.so."""

import ctypes
import functools
import os
import struct
import weakref
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

from ..errors import LoadError

LIBRARY = "libc7x_arm_runtime.so"
HIGHEST_RANK = 6
TENSOR = struct.Struct(f"<QQiii4x{HIGHEST_RANK}q")
"""`c7x_tensor_desc_t`: the address, the bytes, the rank, the type's code and bits, the shape."""

_INTERRUPTED = 1


class Result(ctypes.Structure):
    """`c7x_result_t`."""

    _fields_ = (
        ("outputs", c_void_p),
        ("log", c_void_p),
        ("log_size", ctypes.c_uint64),
        ("cycles", ctypes.c_uint64),
        ("bytes_copied", ctypes.c_uint64),
        ("num_outputs", ctypes.c_int32),
        ("returned", ctypes.c_int32),
    )


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "c7x_last_error": (c_char_p,),
    "c7x_client_open": (c_void_p,),
    "c7x_client_close": (None, c_void_p),
    "c7x_client_disconnect": (None, c_void_p),
    "c7x_client_transport": (c_char_p, c_void_p),
    "c7x_client_set_timeout": (c_int, c_void_p, c_double),
    "c7x_client_get_input_buffer": (c_void_p, c_void_p, POINTER(c_size_t)),
    "c7x_client_get_output_buffer": (c_void_p, c_void_p, POINTER(c_size_t)),
    "c7x_client_reserve": (c_void_p, c_void_p, c_size_t),
    "c7x_client_dyn_load": (c_int, c_void_p, c_char_p, POINTER(c_uint32)),
    "c7x_client_reload": (c_int, c_void_p, POINTER(c_uint32)),
    "c7x_client_run": (c_int, c_void_p, c_uint32, c_char_p, c_int, c_void_p),
    "c7x_client_resume": (c_int, c_void_p, c_void_p),
}


@functools.cache
def _open_library(name: str) -> ctypes.CDLL:
    """The default name means the package's own copy, if it has one."""
    own = Path(__file__).parents[1] / "lib" / LIBRARY
    try:
        library = ctypes.CDLL(str(own) if name == LIBRARY and own.exists() else name)
        for function, (result, *arguments) in _SIGNATURES.items():
            getattr(library, function).restype = result
            getattr(library, function).argtypes = arguments
    except OSError as error:
        raise LoadError(f"cannot load the client library: {error}") from None
    except AttributeError:
        raise LoadError(f"{name}: is not the {LIBRARY} of this version of Ferrule") from None
    return library


def _release(library: ctypes.CDLL, client: int, owner: "weakref.ref[Connection]") -> None:
    """At exit, arrays may still point into the client's memory, so it stays mapped."""
    (library.c7x_client_disconnect if owner() else library.c7x_client_close)(client)


class Region:
    """A part of the shared buffer. An array over `memory` keeps it mapped."""

    def __init__(self, owner: "Connection", address: int, size: int) -> None:
        self.address = address
        block = (ctypes.c_ubyte * size).from_address(address)
        block.owner = owner  # type: ignore[attr-defined]
        self.memory = memoryview(block)


class Connection:
    """One loaded module. Its shared buffer stays mapped for as long as this object lives."""

    def __init__(self, library: str, module: Path) -> None:
        self._library = _open_library(library)
        self._client = self._library.c7x_client_open()
        if not self._client:
            raise LoadError(f"{module}: {self.error()}")
        weakref.finalize(self, _release, self._library, self._client, weakref.ref(self))
        self.transport = os.fsdecode(self._library.c7x_client_transport(self._client))
        self.result = Result()
        self._result_address = ctypes.addressof(self.result)
        self._handle = c_uint32()
        if self._library.c7x_client_dyn_load(self._client, bytes(module), byref(self._handle)):
            self.disconnect()
            raise LoadError(self.error())

    def error(self) -> str:
        """The cause of this thread's last failure."""
        return str(self._library.c7x_last_error().decode(errors="replace"))

    def regions(self) -> tuple[Region, Region]:
        """Staging, and the results."""

        def region(function: Any) -> Region:
            size = c_size_t()
            return Region(self, function(self._client, byref(size)), size.value)

        library = self._library
        return (
            region(library.c7x_client_get_input_buffer),
            region(library.c7x_client_get_output_buffer),
        )

    def set_timeout(self, seconds: float) -> None:
        self._library.c7x_client_set_timeout(self._client, seconds)

    def reserve(self, size: int) -> int | None:
        address: int | None = self._library.c7x_client_reserve(self._client, size)
        return address

    def reload(self) -> None:
        if self._library.c7x_client_reload(self._client, byref(self._handle)):
            raise LoadError(self.error())

    def run(self, tensors: bytes, count: int) -> int:
        """Returns the status. Python's signal handlers get their turn while it waits."""
        library, result = self._library, self._result_address
        status: int = library.c7x_client_run(self._client, self._handle, tensors, count, result)
        while status == _INTERRUPTED:
            status = library.c7x_client_resume(self._client, result)
        return status

    def disconnect(self) -> None:
        self._library.c7x_client_disconnect(self._client)
