"""ONNX Runtime with every graph optimisation."""

from pathlib import Path

import onnxruntime

from bench.runtimes import Job, Model

VERSION = onnxruntime.__version__
CODE = ("onnxruntime_pybind11_state",)


def open_session(file: str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def open_as_written(file: Path) -> onnxruntime.InferenceSession:
    """With the optimiser off, to give the reference outputs of a graph."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def load(job: Job) -> Model:
    session = open_session(job.file, job.threads)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]
