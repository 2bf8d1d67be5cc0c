"""emx-onnx-cgen: plain C, built by the C compiler at -O3 for this machine."""

import ctypes
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx

from bench.runtimes import Array, Job, Model

VERSION = metadata.version("emx-onnx-cgen")
CODE = ("model.so",)


def build(job: Job) -> None:
    generator = Path(sys.executable).with_name("emx-onnx-cgen")
    subprocess.run([generator, "compile", job.file, "model.c", "--model-name", "model"], check=True)
    flags = ["-O3", "-march=native", "-shared", "-fPIC", "-o", "model.so"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, "model.c", "-lm"], check=True)
    dims = onnx.load(job.file).graph.output[0].type.tensor_type.shape.dim
    np.save("output.npy", np.zeros([dim.dim_value for dim in dims], np.float32))


def load(job: Job) -> Model:
    folder = Path(job.folder)
    library = ctypes.CDLL(str(folder / "model.so"))
    library.model_load.restype = ctypes.c_bool
    if not library.model_load(bytes(folder / "model.bin")):
        raise OSError("it cannot read its weights")
    y: Array = np.load(folder / "output.npy")

    def run(x: Array) -> Array:
        library.model(ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(y.ctypes.data))
        return y

    return run
