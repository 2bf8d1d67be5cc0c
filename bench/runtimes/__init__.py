"""The runtimes that the benchmark compares, one module each.

A module runs in a worker process, possibly in another virtual environment, and defines:

- ``VERSION``;
- ``CODE``, parts of the names of the shared libraries that it needs to run a model;
- ``build(job)``, if it compiles ahead of time, which writes into ``job.folder``;
- ``load(job)``, which returns a function from the input array to the output array.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Model = Callable[[Array], Array]


@dataclass(frozen=True)
class Job:
    """What a worker is to build or to load."""

    model: str
    """As the user named it: an architecture or a file."""
    file: str
    kind: str
    """The activation type: ``f32``, ``u8`` or ``s8``."""
    threads: int
    folder: str
    """For compiled files; the working directory of ``build``."""
    mcpu: str


@dataclass(frozen=True)
class Runtime:
    """What the benchmark must know of a runtime without importing it."""

    title: str
    packages: tuple[str, ...] = ()
    """What to install in a virtual environment of its own; empty if it shares the benchmark's."""
    compiles: bool = True
    int8_kinds: tuple[str, ...] = ("u8", "s8")
    has_threads: bool = True


RUNTIMES = {
    "ferrule": Runtime("Ferrule"),
    "onnxruntime": Runtime("ONNX Runtime", compiles=False),
    "openvino": Runtime("OpenVINO", compiles=False),
    "executorch": Runtime("ExecuTorch", ("executorch", "torchvision", "timm"), int8_kinds=("s8",)),
    "tvm": Runtime("Untuned TVM", ("apache-tvm", "onnx"), int8_kinds=("s8",)),
    "emx": Runtime("emx-onnx-cgen", ("emx-onnx-cgen",), int8_kinds=("s8",), has_threads=False),
}
