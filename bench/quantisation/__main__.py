"""Quantises pretrained models, compiles them, and judges them on inputs that calibration never saw.

`defaults` gives transformers no options, and times them beside ONNX Runtime's dynamic int8.
`max-loss` holds a ResNet-50, and a streaming model if one is given, to a bound.
"""

from __future__ import annotations

import argparse
import logging
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import ferrule
from bench import models
from bench.markdown import table
from bench.quantisation import inputs
from bench.quantisation.exports import RESNET, TRANSFORMERS
from bench.runtimes import onnxruntime
from bench.turns import time_in_turns
from ferrule.quantization import Report

_DEFAULT_BOUND = 0.1
_DEFAULT_TRANSFORMERS = ("distilbert", "minilm", "vit")
_GTCRN_STATE = {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")}


def _losses(actual: Sequence[Any], expected: Sequence[Any]) -> tuple[float, float]:
    """The relative L2 distance over all inputs, and that of the worst."""
    errors = np.array([np.linalg.norm(a - e) for a, e in zip(actual, expected, strict=True)])
    norms = np.array([np.linalg.norm(e) for e in expected])
    return float(np.linalg.norm(errors) / np.linalg.norm(norms)), float((errors / norms).max())


def _compiled(model: Any, **options: Any) -> ferrule.VirtualMachine:
    return ferrule.VirtualMachine(ferrule.compile(model, **options).path)


def _dynamic_int8(file: Path) -> Path:
    """The products alone, as by default: ONNX Runtime's integer convolution is slower than f32."""
    from onnxruntime import quantization

    result = file.with_stem(f"{file.stem}_dynamic")
    if not result.exists():
        logging.disable(logging.WARNING)
        quantization.quantize_dynamic(file, result, op_types_to_quantize=["MatMul", "Gemm"])
        logging.disable(logging.NOTSET)
    return result


def judge_defaults(name: str, cache: Path, seconds: float) -> tuple[list[str], bool]:
    calibration, judging = TRANSFORMERS[name].samples()
    file = TRANSFORMERS[name].export(cache, calibration[0])
    floats = onnxruntime.open_session(str(file), 1)
    expected = [floats.run(None, feeds)[0] for feeds in judging]
    start = time.process_time()
    quantised = ferrule.quantize(file, calibration)
    spent = time.process_time() - start
    ours = _compiled(quantised)["main"]
    peer = onnxruntime.open_session(str(_dynamic_int8(file)), 1)
    loss, worst = _losses([ours(*feeds.values()) for feeds in judging], expected)
    peers_loss, _ = _losses([peer.run(None, feeds)[0] for feeds in judging], expected)
    row = [name, f"{spent:.0f}", f"{loss:.3f}", f"{worst:.3f}", f"{peers_loss:.3f}"]
    if loss > _DEFAULT_BOUND:
        return [*row, "", "", "too far to time"], False
    feeds = judging[-1]
    times = time_in_turns([lambda: ours(*feeds.values()), lambda: peer.run(None, feeds)], seconds)
    return [*row, *(f"{x * 1e3:.1f}" for x in times), f"{times[1] / times[0]:.2f}"], True


def judge_bound(
    file: Path, sets: inputs.Sets, bound: float, require_integer: bool, state: dict[str, str]
) -> tuple[list[str], bool]:
    """With `state`, each item of the sets is a stream."""
    calibration, judging = sets
    reports: list[Report] = []
    start = time.process_time()
    quantised = ferrule.quantize(
        file,
        calibration,
        max_loss=bound,
        require_integer=require_integer,
        state=state,
        report=reports.append,
    )
    spent = time.process_time() - start
    print(reports[0], file=sys.stderr)
    machine = _compiled(quantised, state=state, require_integer=require_integer and not state)
    floats = onnxruntime.open_session(str(file), 1)
    names = [value.name for value in onnx.load(file).graph.output]
    actual, expected = [], []
    for ((name, frames),) in (item.items() for item in judging):
        machine.reset_state()
        kept = {x.name: np.zeros(x.shape, "f") for x in floats.get_inputs() if x.name in state}
        ours, theirs = [], []
        for frame in frames if state else [frames]:
            results = dict(zip(names, floats.run(None, {name: frame} | kept), strict=True))
            kept = {old: results[new] for old, new in state.items()}
            ours.append(np.array(machine["main"](frame)))
            theirs.append(results[names[0]])
        actual.append(np.stack(ours))
        expected.append(np.stack(theirs))
    loss, worst = _losses(actual, expected)
    mix = ", ".join(f"{count} {name}" for name, count in reports[0].precisions.items())
    return [
        file.stem,
        f"{bound:g}",
        f"{spent:.0f}",
        mix,
        f"{loss:.3f}",
        f"{worst:.3f}",
    ], loss <= bound


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.quantisation", description=__doc__)
    parser.add_argument("--cache", type=Path, default=models.DEFAULT_CACHE, metavar="DIR")
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("defaults").add_argument
    add("models", nargs="*", metavar="MODEL", help=f"of {', '.join(TRANSFORMERS)}; default: three")
    add("--seconds", type=float, default=5, help="to time each model for (default: 5)")
    add = commands.add_parser("max-loss").add_argument
    add("--bound", type=float, default=0.05, help="default: 0.05")
    add("--require-integer", action="store_true")
    add("--gtcrn", type=Path, metavar="FILE", help="gtcrn_simple.onnx of Xiaobin-Rong/gtcrn")
    add("--no-resnet", action="store_true")
    arguments = parser.parse_args()
    cache = arguments.cache
    cache.mkdir(parents=True, exist_ok=True)
    if arguments.command == "defaults":
        if unknown := set(arguments.models) - set(TRANSFORMERS):
            parser.error(f"no such model: {', '.join(sorted(unknown))}")
        header = [
            "Model",
            "CPU s",
            "Loss",
            "At worst",
            "Peer's loss",
            "ms",
            "Peer's ms",
            "Speed-up",
        ]
        names = arguments.models or _DEFAULT_TRANSFORMERS
        results = [judge_defaults(name, cache, arguments.seconds) for name in names]
    else:
        header = ["Model", "Bound", "CPU s", "Convolutions and products", "Loss", "At worst"]
        options, results = (arguments.bound, arguments.require_integer), []
        if not arguments.no_resnet:
            sets = RESNET.samples()
            results.append(judge_bound(RESNET.export(cache, sets[0][0]), sets, *options, {}))
        if arguments.gtcrn:
            sets = inputs.noisy_speech(cache)
            results.append(judge_bound(arguments.gtcrn, sets, *options, _GTCRN_STATE))
    print(table(header, [row for row, _ in results]))
    return int(not all(is_met for _, is_met in results))


if __name__ == "__main__":
    sys.exit(main())
