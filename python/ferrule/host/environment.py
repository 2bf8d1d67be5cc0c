"""The environment variables that Ferrule reads, and the temporary folders that they govern."""

import atexit
import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .. import _native
from ..errors import FolderError
from .abandoned import make_locked_folder, remove_abandoned
from .forks import delaying_forks

log = logging.getLogger("ferrule")

_owners: dict[Path, int] = {}
"""The process that made each temporary folder."""

_holders: dict[tuple[int, str], Path] = {}
"""For a process and a temporary directory, where the folders that last until its exit are."""


def keep_temp() -> bool:
    return _native.keeps_temporaries()


def configure_logging() -> None:
    """Sends the `ferrule` logger to standard error if the environment asks for it."""
    if _native.logs_driver() and not log.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("ferrule: [%(relativeCreated)6d ms] %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)


def log_categories() -> list[str]:
    """Those that the environment lists. `TVM.pass.some_pass` is read as `some-pass`."""
    return _native.log_categories()


def make_folder(prefix: str = "ferrule-", parent: Path | None = None) -> Path:
    """A new temporary folder, for this process to `discard`."""
    # The first call holds a lock while it tries the places for temporary files.
    with delaying_forks():
        return adopt(Path(tempfile.mkdtemp(prefix=prefix, dir=parent)))


def adopt(folder: Path) -> Path:
    """Makes `folder` one for this process to `discard`."""
    _owners[folder] = os.getpid()
    return folder


def discard(folder: Path) -> None:
    """Removes a folder from `make_folder` or `adopt`, unless the user asked to keep them.

    In a forked child it does nothing, since the parent may still need the folder.
    """
    if _owners.get(folder) != os.getpid():
        return
    if not keep_temp():
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.exists():
        log.warning("kept %s", folder)
    _owners.pop(folder, None)


def discard_all() -> None:
    for folder in list(_owners):
        discard(folder)


def folder_until_exit() -> Path:
    """A temporary folder that lasts until it is discarded, or else as long as this process.

    That of a forked worker lasts as long as its parent.
    """
    with _making_a_folder():
        return make_folder(parent=None if keep_temp() else _holder())


def _holder() -> Path:
    with delaying_forks():
        key = os.getpid(), tempfile.gettempdir()
        if key not in _holders or not _holders[key].exists():
            remove_abandoned()
            _holders[key] = adopt(make_locked_folder())
        return _holders[key]


@contextlib.contextmanager
def _making_a_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FolderError(f"cannot make a temporary folder: {error}") from None


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with _making_a_folder():
        folder = make_folder()
    try:
        yield folder
    finally:
        discard(folder)


atexit.register(discard_all)
configure_logging()
