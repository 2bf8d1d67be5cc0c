"""Replaces an output folder in one step, and only if it is ours."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from .. import _native
from ..errors import FolderError
from ..host.environment import adopt, discard


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields an empty folder whose files become those of `destination` if the block succeeds.

    If the block raises, `destination` is untouched. Files that the user has added to an earlier
    output stay where they are.
    """
    staging = _native.StagedFolder.create(bytes(destination))
    holder = adopt(Path(os.fsdecode(staging.holder)))
    try:
        yield Path(os.fsdecode(staging.path))
        staging.publish()
    except OSError as error:
        raise FolderError(staging.cannot_write(os.fsencode(error.strerror or str(error)))) from None
    finally:
        discard(holder)
        staging.unlock()
