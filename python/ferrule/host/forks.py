"""Keeps `os.fork` on one thread out of the moments that another's work could not survive.

A child that is forked during an import inherits that module's lock, and hangs when it imports the
module. One that is forked while a program starts inherits the pipes, and the parent waits on them.
"""

import contextlib

# Its own handler takes a lock that an import may need, so it must be registered first, to run last.
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator

IMPORTING_PROCESS = os.getpid()
"""The process that imported the package. Any other is a fork of it."""

# The delayed thread may itself hold a lock that the block waits for.
_LONGEST_DELAY_SECONDS = 30

_changed = threading.Condition()
_threads_inside: list[int] = []


@contextlib.contextmanager
def delaying_forks() -> Iterator[None]:
    """A fork on another thread waits for the end of the block."""
    with _changed:
        _threads_inside.append(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _threads_inside.remove(threading.get_ident())
            _changed.notify_all()


def _before_fork() -> None:
    _changed.acquire()
    forking = {threading.get_ident()}
    _changed.wait_for(lambda: forking.issuperset(_threads_inside), _LONGEST_DELAY_SECONDS)


os.register_at_fork(
    before=_before_fork, after_in_parent=_changed.release, after_in_child=_changed.release
)
