"""Ends a command quietly, and with its temporary folders removed, when it is told to stop."""

import os
import signal
import threading
import time
from collections.abc import Callable

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 2.0


class StopSignals:
    """Inside its `with` block, each of the signals raises KeyboardInterrupt and sets `status`.

    Python runs a handler only between its own instructions. If native code keeps it from that for
    long, another thread cleans up and ends the process.
    """

    def __init__(self) -> None:
        self.status: int | None = None
        """The exit status for the signal that came, if one did."""
        self.clean_up: Callable[[], None] | None = None
        """Until it is set there is nothing to undo, and a signal ends the process at once."""
        self._previous: dict[int, object] = {}

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is not threading.main_thread():
            return self
        # A signal that the caller ignores, as nohup does, or handles, stays as it is.
        for number in _SIGNALS:
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                self._previous[number] = signal.signal(number, self._stop)
        if self._previous:
            reader, self._writer = os.pipe()
            os.set_blocking(self._writer, False)
            self._previous_wakeup = signal.set_wakeup_fd(self._writer)
            threading.Thread(target=self._watch, args=(reader,), daemon=True).start()
            os.register_at_fork(after_in_child=self._restore)
        return self

    def __exit__(self, *exception: object) -> None:
        self._restore()

    def _restore(self) -> None:
        if not self._previous:
            return
        signal.set_wakeup_fd(self._previous_wakeup)
        os.close(self._writer)
        while self._previous:
            signal.signal(*self._previous.popitem())  # type: ignore[arg-type]

    def _stop(self, number: int, frame: object) -> None:
        if self.clean_up is None:
            os._exit(128 + number)
        # A second signal must not cut short the cleaning that the first began.
        if self.status is None:
            self.status = 128 + number
            raise KeyboardInterrupt

    def _watch(self, reader: int) -> None:
        """Python writes each signal's number to the pipe as soon as the signal comes."""
        with os.fdopen(reader, "rb", buffering=0) as numbers:
            while number := numbers.read(1):
                if number[0] not in self._previous:
                    continue
                time.sleep(_GRACE_SECONDS)
                if self._previous:
                    if self.clean_up:
                        self.clean_up()
                    os._exit(128 + number[0])
