"""Holds YOLO26n to the numerical contract against PyTorch: in f32, and in int8 on CPU and C7x."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch.export import ExportedProgram

import ferrule
import yolo_boxes
import yolo_network
from ferrule.check import frameworks
from ferrule.check.tolerances import Verdict, compare_float, compare_quantised
from ferrule.torch import from_exported_program
from yolo_boxes import Tensor

C7X = "c_static -mcpu=c7x -mmalib=1"
CANDIDATES = {1: "every anchor's box", 2: "every anchor's scores"}

Results = list[tuple[Tensor, ...]]
"""For each output, its value on each photograph."""


def in_pytorch(program: ExportedProgram, inputs: Sequence[Tensor]) -> Results:
    run = frameworks.pytorch(program, "YOLO26n")
    return list(zip(*(run([x]) for x in inputs), strict=True))


def in_ferrule(model: object, target: str, inputs: Sequence[Tensor]) -> Results:
    artifact = ferrule.compile(model, target)
    layers = artifact.manifest["layers"]
    macs = sum(layer["macs"] for layer in layers)
    integer = sum(layer["macs"] for layer in layers if layer["dtype"] == "i8") / macs
    offloaded = sum(layer["macs"] for layer in layers if layer["offloaded"]) / macs
    print(
        f"{artifact.manifest['target']}: {integer:.1%} of MACs in int8, {offloaded:.1%} offloaded"
    )
    with ferrule.VirtualMachine(artifact.path) as vm:
        return list(zip(*vm.stream([x] for x in inputs), strict=True))


def same_detections(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> list[Verdict]:
    """Rows whose scores all but tie may swap, or straddle the end of the list."""
    scores = compare_float([a[..., 4] for a in actual], [e[..., 4] for e in expected])
    gaps = []
    for ours, theirs in zip(actual, expected, strict=True):
        safe = theirs[0][theirs[0, :, 4] > theirs[0, -1, 4] * 1.001]
        gaps += list(np.abs(safe[:, None] - ours[0]).max(2).min(1))
    detail = f"each of {len(gaps)} rows has its match, to {max(gaps):.1e} pixels"
    return [scores, Verdict(bool(max(gaps) < 0.1), detail)]


def is_top_k_of(detections: Sequence[Tensor], logits: Sequence[Tensor]) -> Verdict:
    """Quantised scores tie, so the head is judged by the candidates that it was given."""
    best = [np.sort(x.ravel())[::-1][: detections[0].shape[1]] for x in logits]
    return compare_float(
        [rows[0, :, 4] for rows in detections], [1 / (1 + np.exp(-x)) for x in best]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, help="a yolo26n.pt (default: random weights)")
    parser.add_argument("--side", type=int, default=yolo_network.SIDE, help="a multiple of 32")
    arguments = parser.parse_args()
    side = arguments.side
    passed = []

    def report(what: str, verdict: Verdict) -> None:
        print(f"  {'ok  ' if verdict.passed else 'FAIL'} {what}: {verdict.detail}", flush=True)
        passed.append(verdict.passed)

    inputs = [yolo_boxes.letterbox(photo, side) for photo in yolo_network.photographs().values()]
    model, _ = yolo_network.load(arguments.weights, side)
    program = yolo_network.export(yolo_network.Detector(model, candidates=True), side)
    exact, actual = in_pytorch(program, inputs), in_ferrule(program, "c_static", inputs)
    for verdict in same_detections(actual[0], exact[0]):
        report("f32, detections", verdict)
    for number, what in CANDIDATES.items():
        report(f"f32, {what}", compare_float(actual[number], exact[number]))

    quantised = yolo_network.quantise(program, side)
    rounded, imported = in_pytorch(quantised, inputs), from_exported_program(quantised)
    for target in ("c_static", C7X):
        actual = in_ferrule(imported, target, inputs)
        report("int8, detections", is_top_k_of(actual[0], actual[2]))
        for number, what in CANDIDATES.items():
            verdict = compare_quantised(actual[number], rounded[number], exact[number], None)
            report(f"int8, {what}", verdict)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
