"""Temporary folders that another process removes if their maker could not.

A forked worker, or any process that is killed, runs nothing at its exit. But the system releases
its locks. A worker may have handed its results on, so a folder is named for the process at the
root of the workers, and is abandoned once it can be locked and that process is over.
"""

import contextlib
import fcntl
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from .forks import IMPORTING_PROCESS

_PREFIX = "ferrule-process-"


def make_locked_folder() -> Path:
    """It stays locked for as long as this process, or a fork of it, lives."""
    parent = "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process()
    root = parent.pid if parent and os.getpid() == IMPORTING_PROCESS else IMPORTING_PROCESS
    folder = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{root}-"))
    # Where the file system has no locks, nothing counts as abandoned either.
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    return folder


def remove_abandoned(is_exiting: bool = False) -> None:
    with contextlib.suppress(OSError):
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            named = re.match(rf"{_PREFIX}(\d{{1,9}})-", folder.name)
            if named and (
                not _is_alive(int(named[1])) or (is_exiting and int(named[1]) == os.getpid())
            ):
                _remove_unless_locked(folder)


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _remove_unless_locked(folder: Path) -> None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, lock)
        if os.fstat(lock).st_uid == os.getuid():
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
