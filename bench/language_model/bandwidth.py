"""Measures how fast threads can read memory, which bounds the speed of decoding."""

from __future__ import annotations

import ctypes
import os
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


def reader(folder: Path, size: int, threads: int) -> Callable[[], object]:
    """A function that reads `size` bytes, with a share for each thread."""
    library = folder / f"read_memory_{threads}.so"
    source = Path(__file__).with_name("read_memory.c")
    flags = ["-O2", "-march=native", "-shared", "-fPIC"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
    read = ctypes.CDLL(str(library)).read_memory
    read.argtypes = ctypes.c_void_p, ctypes.c_size_t
    shares = np.array_split(np.ones(size, np.uint8), threads)
    pool = ThreadPoolExecutor(threads)

    def read_share(number: int) -> None:
        read(shares[number].ctypes.data, shares[number].size)

    return lambda: read_share(0) if threads == 1 else list(pool.map(read_share, range(threads)))
