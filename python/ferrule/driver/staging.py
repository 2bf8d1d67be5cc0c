"""Replaces an output folder in one step, and only if it is ours."""

import contextlib
import ctypes
import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from ..errors import FolderError
from ..folder.artifact import MANIFEST
from ..host.environment import discard, keep_temp, make_folder

_PREFIX = ".ferrule-staging-"
# The first release locks nothing, so only its age tells that a folder of its own is abandoned.
_LOCKED_PREFIX = f"{_PREFIX}locked-"
_ABANDONED_SECONDS = 24 * 3600
_KEPT = "kept"
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields an empty folder whose files become those of `destination` if the block succeeds.

    If the block raises, `destination` is untouched. Files that the user has added to an earlier
    output stay where they are.
    """
    try:
        real = destination.resolve()
        _our_files(real, destination)
        real.parent.mkdir(parents=True, exist_ok=True)
        in_place = real.exists() and not _can_be_renamed(real)
        for place in (real.parent, real):
            _remove_abandoned(place)
        holder, lock = _locked_folder(real if in_place else real.parent)
    except (OSError, RuntimeError) as error:
        raise _cannot_write(destination, error) from None
    try:
        # mkdtemp's folder is private; this one gets the permissions that the umask gives.
        staging = holder / "output"
        staging.mkdir()
        if keep_temp():
            (holder / _KEPT).touch()
        yield staging
        _publish(staging, real, destination, in_place)
    except OSError as error:
        raise _cannot_write(destination, error) from None
    finally:
        discard(holder)
        os.close(lock)


def _locked_folder(parent: Path) -> tuple[Path, int]:
    """A new staging folder, and a descriptor that marks it as in use until it is closed.

    The system releases the lock however the process ends.
    """
    while True:
        folder = make_folder(_LOCKED_PREFIX, parent)
        # Until it is locked, another compile may take the folder for abandoned and remove it.
        with contextlib.suppress(FileNotFoundError):
            lock = os.open(folder, os.O_RDONLY)
            # Where the file system has no locks, nothing counts as abandoned either.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            if folder.exists():
                return folder, lock
            os.close(lock)


def _remove_abandoned(parent: Path) -> None:
    """Removes the staging folders of compiles that were killed."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_old = time.time() - os.fstat(lock).st_mtime > _ABANDONED_SECONDS
                is_unused = is_old or folder.name.startswith(_LOCKED_PREFIX)
                if is_unused and not (folder / _KEPT).exists():
                    shutil.rmtree(folder)
            finally:
                os.close(lock)


def _cannot_write(destination: Path, error: Exception) -> FolderError:
    reason = getattr(error, "strerror", None) or error
    return FolderError(f"{destination}: cannot write the output folder: {reason}")


def _entries(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir() if not entry.name.startswith(_PREFIX)}


def _our_files(folder: Path, shown: Path) -> set[str]:
    """The files in `folder` that an earlier compile wrote. Raises if the folder is not ours."""
    if not folder.exists():
        return set()
    if not folder.is_dir():
        raise FolderError(f"{shown}: exists and is not a folder")
    entries = _entries(folder)
    if not entries:
        return set()
    try:
        # Only these two keys are read, so that the output of any version can be replaced.
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["generator"] == "ferrule":
            return entries & set(manifest["files"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        pass
    raise FolderError(
        f"{shown}: refusing to overwrite a folder that Ferrule did not write; "
        "choose a new or an empty one"
    )


def _can_be_renamed(folder: Path) -> bool:
    """False also for the working directory: renaming it would strand the user's shell."""
    return (
        os.access(folder.parent, os.W_OK)
        and not os.path.ismount(folder)
        and not Path.cwd().is_relative_to(folder)
    )


def _publish(staging: Path, folder: Path, shown: Path, in_place: bool) -> None:
    if not folder.exists():
        staging.rename(folder)
        return
    old, new = _our_files(folder, shown), _entries(staging)
    theirs = _entries(folder) - old
    if clashes := sorted(theirs & new):
        raise FolderError(f"{shown / clashes[0]}: refusing to overwrite a file that is not ours")

    staging.chmod(folder.stat().st_mode)
    if not in_place and not theirs and _exchange(staging, folder):
        return
    # The folder itself must stay, so each file is replaced whole. Should this be cut short, the
    # fingerprint in the weights still keeps new code from running on old weights.
    for name in sorted(new, key=lambda name: name == MANIFEST):
        (staging / name).replace(folder / name)
    for name in old - new:
        (folder / name).unlink()


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders atomically. Returns False where the system cannot."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    return bool(renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)
