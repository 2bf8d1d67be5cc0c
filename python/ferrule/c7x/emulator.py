"""The emulated firmware inside a `c7x_host` module: its settings, its counts and its log."""

import _ctypes
import ctypes
import os
from dataclasses import dataclass, fields
from pathlib import Path

_LOG_BYTES = 2048
_SETTINGS = ("l2_bytes", "pool_bytes", "failing_call")


@dataclass(frozen=True)
class Counts:
    """What the emulator saw in one run. None of it is a time."""

    dma_transfers: int
    dma_bytes: int
    later_transfers: int
    """Transfers that were not the first of their layer."""
    overlapped_transfers: int
    """Transfers that were in flight during an MMA call."""
    mma_calls: int
    mma_macs: int
    """With the products of padding."""
    mma_macs_from_l2: int
    """Of the calls whose input and weights were both in L2."""
    l2_peak: int
    pool_peak: int


class _Report(ctypes.Structure):
    """`fr_emulator_report` in ferrule_emulator.h."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in _SETTINGS),
        *((field.name, ctypes.c_int64) for field in fields(Counts)),
        ("log", ctypes.c_char * _LOG_BYTES),
    )


class Emulator:
    """Each thread has an emulator of its own, and these methods reach the calling thread's."""

    def __init__(self, library: Path, prefix: str, owner: object) -> None:
        """`owner` keeps `library` loaded."""
        self._owner = owner
        loaded = ctypes.CDLL(str(library.resolve()), mode=os.RTLD_NOLOAD)
        try:
            self._report = loaded[f"{prefix}_emulator"]
        finally:
            _ctypes.dlclose(loaded._handle)
        self._report.restype = ctypes.POINTER(_Report)

    def configure(self, *, l2_bytes: int = 0, pool_bytes: int = 0, failing_call: int = 0) -> None:
        """Shrinks L2 or the DDR pool, or makes the n-th MMA call of each run fail.

        Zero, the default, restores the board's own behaviour.
        """
        report = self._report().contents
        report.l2_bytes, report.pool_bytes, report.failing_call = l2_bytes, pool_bytes, failing_call

    def counts(self) -> Counts:
        """Those of the last run."""
        report = self._report().contents
        return Counts(*(getattr(report, field.name) for field in fields(Counts)))

    def failure(self) -> str:
        """Why the last run failed: the layer first, and the first cause last."""
        lines = self._report().contents.log.decode(errors="replace").splitlines()
        return ": ".join(reversed(lines))
