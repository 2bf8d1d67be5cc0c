"""Replaces an output folder in one step, and only if it is ours."""

import contextlib
import ctypes
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .artifact import MANIFEST
from .environment import discard
from .errors import FolderError

_PREFIX = ".ferrule-staging-"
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
        holder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=real if in_place else real.parent))
    except (OSError, RuntimeError) as error:
        raise _cannot_write(destination, error) from None
    try:
        # mkdtemp's folder is private; this one gets the permissions that the umask gives.
        staging = holder / "output"
        staging.mkdir()
        yield staging
        _publish(staging, real, destination, in_place)
    except OSError as error:
        raise _cannot_write(destination, error) from None
    finally:
        discard(holder)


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
    except (OSError, ValueError, KeyError, TypeError):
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
