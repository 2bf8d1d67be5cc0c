"""Apache TVM's default CPU pipeline. Its tuner, which takes hours a model, is not run."""

from pathlib import Path

import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from bench.runtimes import Job, Model

VERSION = tvm.__version__
CODE = ("libtvm_runtime.so", "libtvm_ffi.so", "model.so")


def build(job: Job) -> None:
    module = relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load(job.file)))
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu})
    pipeline = relax.get_default_pipeline(target)
    tvm.compile(module, target, relax_pipeline=pipeline).export_library("model.so")


def load(job: Job) -> Model:
    library = tvm.runtime.load_module(str(Path(job.folder, "model.so")))
    main = relax.VirtualMachine(library, tvm.cpu())["main"]
    return lambda x: main(tvm.runtime.tensor(x)).numpy()
