"""OpenVINO's CPU plugin, set for latency."""

import sys

# Importing the package otherwise also imports its model converter, which reports usage statistics.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

from bench.runtimes import Job, Model  # noqa: E402

VERSION = openvino.__version__.partition("-")[0]
CODE = ("libopenvino.so", "intel_cpu_plugin", "onnx_frontend", "libtbb")


def load(job: Job) -> Model:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": job.threads,
    }
    if job.kind == "f32":
        settings["INFERENCE_PRECISION_HINT"] = "f32"  # It would choose bf16 where the CPU has it.
    request = openvino.Core().compile_model(job.file, "CPU", settings).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True, share_outputs=True)[0]
