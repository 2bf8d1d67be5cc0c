"""The checksum at the end of a lib0.out, which include/ferrule_seal.h defines."""

from pathlib import Path

import numpy as np

from .. import _native


def seal(library: Path) -> None:
    with library.open("ab") as stream:
        stream.write(bytes(-stream.tell() % _native.SEAL_BYTES))
        stream.flush()
        stream.write(_native.seal_of(np.memmap(library, np.uint8, "r")))


def has_broken_seal(library: Path) -> bool:
    is_empty = library.stat().st_size == 0
    return not is_empty and _native.has_broken_seal(np.memmap(library, np.uint8, "r"))
