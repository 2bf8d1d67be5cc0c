"""Sets Ferrule's times against the machine's measured arithmetic peak."""

from __future__ import annotations

import json
import math
import subprocess
import sys
from pathlib import Path
from typing import Any

import onnx

from bench import measure, models
from bench.process import RuntimeFailedError
from bench.runtimes import Job

_AVX2_PROFILE = "x86-64-v3 -winograd=0 -profile-layers=1"


def machine_peak() -> dict[str, float]:
    """MACs a second on one core, by precision."""
    from ferrule.runtime.peak import measure_peak

    peak = measure_peak()
    return {"f32": peak["f32"], "int8": peak["i8"]}


def direct_macs(file: Path) -> int:
    """The multiply-accumulates of a float model's convolutions and products, done directly."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(file), data_prop=True).graph
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes[value.name] = [dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim]
    total = 0
    for node in graph.node:
        if node.op_type == "Conv":
            total += math.prod(shapes[node.output[0]]) * math.prod(shapes[node.input[1]][1:])
        elif node.op_type == "Gemm":
            total += shapes[node.output[0]][0] * math.prod(shapes[node.input[1]])
        elif node.op_type == "MatMul":
            total += math.prod(shapes[node.output[0]]) * shapes[node.input[0]][-1]
    return total


def avx2_share(model: str, settings: measure.Settings) -> dict[str, Any]:
    """How near the f32 convolutions that have one group come to the AVX2 peak, all together."""
    file = models.variants(model, settings.cache)["f32"].resolve()
    folder = settings.cache / "compiled" / "ferrule-avx2-profile" / models.short_name(model)
    job = Job(model, str(file), "f32", 1, str(folder), _AVX2_PROFILE)
    try:
        measure.build("ferrule", job, settings)
    except RuntimeFailedError as error:
        return {"error": str(error)}
    command = [sys.executable, "-m", "ferrule", "bench", str(folder / "out"), "--layers", "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        return {"error": result.stderr.strip()}

    report = json.loads(result.stdout)
    declared = json.loads((folder / "out/manifest.json").read_text())["layers"]
    dense = {
        node.name
        for node in onnx.load(file).graph.node
        if node.op_type == "Conv" and all(a.i == 1 for a in node.attribute if a.name == "group")
    }
    layers = [
        timed
        for timed, layer in zip(report["layers"], declared, strict=True)
        if not dense.isdisjoint(layer["sources"])
    ]
    if not layers:
        return {"error": "the model has no dense convolution"}
    peak = report["peak_macs_per_second"]["f32"]
    rate = sum(layer["macs"] for layer in layers) / sum(layer["seconds"] for layer in layers)
    return {"macs_per_second": rate, "peak": peak, "share": rate / peak}
