"""OpenVINO's CPU plugin, set for latency."""

import sys
from typing import Any

# Importing the package otherwise also imports its model converter, which reports usage statistics.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import openvino  # noqa: E402
import openvino.passes  # noqa: E402

from bench.runtimes import Job, Model  # noqa: E402

VERSION = openvino.__version__.partition("-")[0]
CODE = ("libopenvino.so", "intel_cpu_plugin", "onnx_frontend", "libtbb")


def open_request(file: str, threads: int, kind: str, state: dict[str, str] | None = None) -> Any:
    """With `state`, OpenVINO itself passes those outputs back to those inputs."""
    settings = {"PERFORMANCE_HINT": "LATENCY", "NUM_STREAMS": 1, "INFERENCE_NUM_THREADS": threads}
    if kind == "f32":
        settings["INFERENCE_PRECISION_HINT"] = "f32"  # It would choose bf16 where the CPU has it.
    core = openvino.Core()
    if not state:
        return core.compile_model(file, "CPU", settings).create_infer_request()
    model = core.read_model(file)
    passes = openvino.passes.Manager()
    passes.register_pass(openvino.passes.MakeStateful(state))
    passes.run_passes(model)
    settings["KV_CACHE_PRECISION"] = kind
    return core.compile_model(model, "CPU", settings).create_infer_request()


def load(job: Job) -> Model:
    request = open_request(job.file, job.threads, job.kind)
    return lambda x: request.infer([x], share_inputs=True, share_outputs=True)[0]
