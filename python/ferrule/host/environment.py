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
from .forks import delaying_forks

log = logging.getLogger("ferrule")

_owners: dict[Path, int] = {}
"""The process that made each temporary folder."""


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
    """A temporary folder that lasts until it is discarded, or else as long as this process."""
    try:
        return make_folder()
    except OSError as error:
        raise FolderError(f"cannot make a temporary folder: {error}") from None


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = folder_until_exit()
    try:
        yield folder
    finally:
        discard(folder)


atexit.register(discard_all)
configure_logging()
