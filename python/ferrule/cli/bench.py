"""`ferrule bench`: times a compiled model, as a whole and layer by layer."""

import argparse
import json
import math
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from ..driver.compiler import compile
from ..errors import Error, ToolchainError
from ..folder.artifact import Artifact
from ..folder.interface import Interface
from ..runtime.counting import CountingMachine
from ..runtime.peak import measure_peak
from ..runtime.vm import Timing, VirtualMachine
from ..tensors.files import Array
from ..units import format_count, format_seconds, plural
from .options import (
    add_command,
    add_entry_option,
    add_input_option,
    add_model_options,
    add_threads_option,
    model_options,
    positive,
)
from .progress import Progress
from .run import load_inputs
from .table import format_table

_WARM_UP_SHARE = 0.1
_MIN_RUNS = 5
_MAX_RUNS = 100_000
_PROFILE_OPTION = "-profile-layers=1"
_MODEL_SUFFIXES = (".onnx", ".tflite", ".pt2", ".mlir")

_EXAMPLES = """\
  ferrule bench out
  ferrule bench out --threads 2 --runs 500
  ferrule bench model.onnx --layers
"""


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "bench",
        "measure a compiled model's latency",
        "Time a model on this machine, after a warm-up. Given a model file in place of a folder, "
        "compile it first. For a microcontroller, count its instructions under QEMU instead.",
        _EXAMPLES,
        handler=_bench,
    )
    parser.add_argument("folder", metavar="DIR", help="the output of `ferrule compile`, or a model")
    add_entry_option(parser)
    add_input_option(parser, "the inputs (default: random, of the largest shapes)")
    add_threads_option(parser)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--runs", metavar="N", type=positive(int), help="time exactly N runs")
    length.add_argument(
        "--seconds",
        metavar="S",
        type=positive(float),
        default=2.0,
        help="time for about this long (default: 2)",
    )
    parser.add_argument(
        "--layers",
        action="store_true",
        help="show each layer's time, its share, and its fraction of this machine's measured "
        f"peak; a folder must have been compiled with {_PROFILE_OPTION} in its target",
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_model_options(parser, "when DIR is a model")


def _bench(arguments: argparse.Namespace) -> int:
    with Progress() as progress:
        artifact = _open(arguments, progress).entry(arguments.entry)
        if arguments.layers and not artifact.manifest["profile_layers"]:
            raise Error(
                f"{artifact.path}: has no layer counters; compile it with "
                f"--target '{artifact.manifest['target']} {_PROFILE_OPTION}', "
                "or give `ferrule bench` the model file"
            )
        is_emulated = _native.Target(artifact.manifest["target"]).bare_metal
        report = (_count if is_emulated else _time)(artifact, arguments, progress)
    text = _format_counts if is_emulated else _format
    print(json.dumps(report, indent=2) if arguments.json else text(report))
    return 0


def _inputs(interface: Interface, given: list[str]) -> tuple[list[Array], bool]:
    """With whether they have the largest shapes, at which the manifest counts MACs."""
    inputs = load_inputs(given, interface) if given else interface.random_inputs(0)
    return inputs, [a.shape for a in inputs] == [i.max_shape for i in interface.inputs]


def _count(artifact: Artifact, arguments: argparse.Namespace, progress: Progress) -> dict[str, Any]:
    progress("Counting")
    with CountingMachine(artifact.path).like(artifact) as machine:
        inputs, at_largest = _inputs(machine.interface, arguments.input)
        counts = machine.count(inputs)
    layers = artifact.manifest["layers"]
    report: dict[str, Any] = {
        "instructions": counts.total,
        "macs": at_largest * sum(layer["macs"] for layer in layers),
    }
    if arguments.layers:
        report["layers"] = [
            {key: layer[key] for key in ("name", "kernel", "dtype")}
            | {"macs": layer["macs"] * at_largest, "instructions": count}
            | {"share": count / max(sum(counts.layers), 1)}
            for layer, count in zip(layers, counts.layers, strict=True)
        ]
    return report


def _format_counts(report: dict[str, Any]) -> str:
    def per_mac(row: dict[str, Any]) -> str:
        return f"{row['instructions'] / row['macs']:.2f}" if row["macs"] else "-"

    rows: list[tuple[str, ...]] = [
        ("#", "layer", "kernel", "dtype", "MACs", "instructions", "share", "per MAC")
    ]
    rows += [
        (
            str(index),
            *(layer[key] for key in ("name", "kernel", "dtype")),
            format_count(layer["macs"]) if layer["macs"] else "-",
            f"{layer['instructions']:,}",
            f"{layer['share']:.1%}",
            per_mac(layer),
        )
        for index, layer in enumerate(report.get("layers", ()))
    ]
    table = [format_table(rows, right=(0, 4, 5, 6, 7)), ""] if "layers" in report else []
    rate = f", {per_mac(report)} per MAC" if report["macs"] else ""
    total = f"{report['instructions']:,} instructions under QEMU{rate}; they are not cycles"
    return "\n".join([*table, total])


def _time(artifact: Artifact, arguments: argparse.Namespace, progress: Progress) -> dict[str, Any]:
    with VirtualMachine(artifact.path, arguments.threads).like(artifact) as vm:
        inputs, at_largest = _inputs(vm.interface, arguments.input)
        progress("Timing")
        timing = _measure(vm, inputs, arguments.runs, arguments.seconds)
    macs = [layer["macs"] * at_largest for layer in artifact.manifest["layers"]]
    report = _report(timing, sum(macs), arguments.threads)
    if arguments.layers:
        progress("Measuring the machine's peak")
        report["peak_macs_per_second"] = _peak(artifact, arguments.threads)
        report["layers"] = _layers(artifact, timing, macs, report["peak_macs_per_second"])
    return report


def _open(arguments: argparse.Namespace, progress: Progress) -> Artifact:
    path = Path(arguments.folder)
    options = model_options(arguments)
    if path.is_dir() or path.suffix.lower() not in _MODEL_SUFFIXES:
        if options:
            raise Error(f"{path}: is compiled already, so compile options cannot apply to it")
        return Artifact.load(path)
    if arguments.layers:
        options["target"] = f"{options.get('target', 'c_static')} {_PROFILE_OPTION}"
    return compile(path, progress=progress, **options)


def _measure(vm: VirtualMachine, inputs: list[Array], runs: int | None, seconds: float) -> Timing:
    def runs_in(duration: float, timing: Timing) -> int:
        return min(math.ceil(duration / max(min(timing.seconds), 1e-9)), _MAX_RUNS)

    first = vm.measure(inputs, 1)
    warm = vm.measure(inputs, runs_in(seconds * _WARM_UP_SHARE, first))
    return vm.measure(inputs, runs or max(runs_in(seconds, warm), _MIN_RUNS))


def _report(timing: Timing, macs: int, threads: int) -> dict[str, Any]:
    low, median, high = np.percentile(timing.seconds, [10, 50, 90])
    return {
        "runs": len(timing.seconds),
        "threads": threads,
        "macs": macs,
        "seconds": {"min": min(timing.seconds), "p10": low, "median": median, "p90": high},
    }


def _peak(artifact: Artifact, threads: int) -> dict[str, float]:
    try:
        peak = measure_peak(artifact.manifest["target"])
    except ToolchainError:
        return {}
    return {dtype: rate * threads for dtype, rate in peak.items()}


def _layers(
    artifact: Artifact, timing: Timing, macs: list[int], peak: dict[str, float]
) -> list[dict[str, Any]]:
    """The counter's rate is not known, so the layers divide the median run by their ticks."""
    total_ticks = max(sum(timing.layer_ticks), 1)
    layers = []
    for layer, ticks, count in zip(
        artifact.manifest["layers"], timing.layer_ticks, macs, strict=True
    ):
        share = ticks / total_ticks
        seconds = share * statistics.median(timing.seconds)
        possible = peak.get(layer["dtype"], 0) * seconds
        layers.append(
            {key: layer[key] for key in ("name", "kernel", "dtype")}
            | {"macs": count, "seconds": seconds, "share": share}
            | {"fraction_of_peak": count / possible if count and possible else None}
        )
    return layers


def _format(report: dict[str, Any]) -> str:
    seconds = report["seconds"]
    lines = [_format_layers(report), ""] if "layers" in report else []
    rate = f", {format_count(report['macs'] / seconds['median'])}MAC/s" if report["macs"] else ""
    lines += [
        f"median {format_seconds(seconds['median'])}{rate}",
        f"min {format_seconds(seconds['min'])}, 10th to 90th percentile "
        f"{format_seconds(seconds['p10'])} to {format_seconds(seconds['p90'])}, over "
        f"{plural(report['runs'], 'run')} on {plural(report['threads'], 'thread')}",
    ]
    return "\n".join(lines)


def _format_layers(report: dict[str, Any]) -> str:
    rows = [("#", "layer", "kernel", "dtype", "MACs", "time", "share", "of peak")]
    rows += [
        (
            str(index),
            layer["name"],
            layer["kernel"],
            layer["dtype"],
            format_count(layer["macs"]) if layer["macs"] else "-",
            format_seconds(layer["seconds"]),
            f"{layer['share']:.1%}",
            "-" if layer["fraction_of_peak"] is None else f"{layer['fraction_of_peak']:.0%}",
        )
        for index, layer in enumerate(report["layers"])
    ]
    peaks = report["peak_macs_per_second"].items()
    peak = ", ".join(f"{dtype} {format_count(rate)}MAC/s" for dtype, rate in peaks)
    table = format_table(rows, right=(0, 4, 5, 6, 7))
    return f"{table}\n\nmeasured peak: {peak or 'none; measuring it needs GCC or Clang'}"
