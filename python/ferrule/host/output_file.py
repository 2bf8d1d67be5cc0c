"""Writes a command's output file whole or not at all, and in the format that its name says."""

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from ..errors import FolderError

# Any other suffix, such as .tmp or .out, promises nothing about a file's content.
_FORMATS = """.bin .c .csv .dat .h .h5 .hdf5 .htm .html .jpeg .jpg .json .mat .md .npy .npz .onnx
    .pb .pdf .pkl .png .pt .pt2 .pth .raw .safetensors .svg .tsv .txt .xml .yaml .yml"""


def choose_format(path: Path, suffixes: Sequence[str]) -> str:
    """The one of `suffixes` that `path` has, or the first if its name says nothing."""
    suffix = path.suffix.lower()
    if suffix in suffixes:
        return suffix
    if suffix in _FORMATS.split():
        raise FolderError(f"{path}: cannot be written as {suffix}; choose {' or '.join(suffixes)}")
    return suffixes[0]


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Yields a stream whose content replaces the file if the block succeeds.

    A link is followed, and a device or a pipe is written as it is.
    """
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as stream:
                yield stream
            return
        target = path.resolve()
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        partial = target.with_name(f".ferrule-{uuid.uuid4().hex}")
        try:
            with partial.open("xb") as stream:
                yield stream
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, RuntimeError) as error:  # A loop of links is a RuntimeError.
        reason = getattr(error, "strerror", None) or error
        raise FolderError(f"{path}: cannot be written: {reason}") from None
