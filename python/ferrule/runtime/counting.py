"""Counts the instructions of a bare-metal model under QEMU."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import _native
from ..c_build.boards import BOARDS
from ..folder.artifact import Artifact
from .standalone import StandaloneMachine

# Each instruction then takes 16 ns of the board's time, so a tick of its timer is two or three.
_STEADY_CLOCK = ("-icount", "shift=4")
# What `board_spin` runs.
_SPUN_INSTRUCTIONS = 2_000_000


@dataclass(frozen=True)
class Counts:
    total: int
    layers: Sequence[int]
    """Empty unless the model was compiled with -profile-layers=1."""


class CountingMachine(StandaloneMachine):
    def __init__(self, path: str | os.PathLike[str], flags: Sequence[str] = ()) -> None:
        board = BOARDS[_native.Target(Artifact.load(path).manifest["target"]).cpu]
        launcher = (*board.emulator, *_STEADY_CLOCK, "-kernel")
        super().__init__(path, [*flags, "-DFERRULE_TICKS=board_ticks"], launcher)

    def count(self, inputs: Sequence[object]) -> Counts:
        self.run(inputs)
        return self._counts

    def _collect(self, folder: Path) -> None:
        spun, *ticks = np.fromfile(folder / "ticks.bin", "<u8").tolist()
        total, *layers = (round(count * _SPUN_INSTRUCTIONS / spun) for count in ticks)
        self._counts = Counts(total, layers)
