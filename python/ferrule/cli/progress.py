"""Tells the user what a long step is doing, on standard error."""

import sys
import threading
import time
from typing import Self

_TICK_SECONDS = 0.1
_LONG_STEP_SECONDS = 2.0


class Progress:
    """Call it with each step's description, inside a `with` block.

    A terminal gets one line with a running clock, which is erased at the end. A log gets a line
    for each step that turns out to be long.
    """

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._terminal = sys.stderr.isatty()
        self._step: tuple[str, float] | None = None
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __call__(self, description: str) -> None:
        self._step = (description, time.monotonic())

    def __enter__(self) -> Self:
        if not self._quiet:
            self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._quiet:
            self._finished.set()
            self._thread.join()

    def _show(self) -> None:
        logged = None
        while not self._finished.wait(_TICK_SECONDS):
            if (step := self._step) is None:
                continue
            description, start = step
            elapsed = time.monotonic() - start
            if self._terminal:
                _write(f"\r\x1b[K{description}... {elapsed:.0f} s")
            elif elapsed >= _LONG_STEP_SECONDS and step is not logged:
                _write(f"{description}...\n")
                logged = step
        if self._terminal:
            _write("\r\x1b[K")


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
