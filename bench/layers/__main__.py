"""Times single layers beside ONNX Runtime on one thread, and lists them worst first."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import ferrule
from bench.layers import contractions, elementwise, movement, reductions
from bench.layers.graph import Graph, Row
from bench.markdown import DOCS, replace_section, table
from bench.runtimes import onnxruntime
from bench.turns import time_in_turns

_FAMILIES = {
    module.__name__.rpartition(".")[2]: module
    for module in (contractions, elementwise, reductions, movement)
}
_SLOW_RATIO = 1.5
_F32_TOLERANCE = 1e-4
_F16_TOLERANCE = 4e-3


class WrongOutputError(Exception):
    pass


@dataclass(frozen=True)
class Result:
    title: str
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    def cells(self) -> list[str]:
        times = (f"{seconds * 1e6:.0f}" for seconds in (self.ours, self.theirs))
        return [self.title, *times, f"{self.ratio:.2f}"]


def _check(ours: NDArray[Any], theirs: NDArray[Any], is_quantised: bool) -> None:
    if ours.shape != theirs.shape:
        raise WrongOutputError(f"shape {ours.shape}, not {theirs.shape}")
    error = np.abs(ours.astype("f8") - theirs).max(initial=0)
    if theirs.dtype.kind == "f":
        share = _F16_TOLERANCE if theirs.dtype == np.float16 else _F32_TOLERANCE
        limit = share * float(np.abs(theirs).max(initial=0))
    else:
        limit = int(is_quantised)
    if not error <= limit:
        raise WrongOutputError(f"an error of {error:.3g}, where {limit:.3g} is allowed")


def measure(row: Row, folder: Path, target: str, seconds: float) -> Result:
    graph = Graph()
    model = graph.model(row.build(graph))
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "layer.onnx"
    onnx.save(model, file)
    session = onnxruntime.open_session(str(file), 1)
    inputs = list(graph.feeds.values())
    is_quantised = "QuantizeLinear" in model.graph.node[-1].op_type
    with ferrule.VirtualMachine(ferrule.compile(file, target, folder / "out").path) as machine:
        runs = [lambda: machine.run(inputs), lambda: session.run(None, graph.feeds)]
        # Its optimiser may quantise what the graph computes in float.
        expected = onnxruntime.open_as_written(file).run(None, graph.feeds)
        for ours, theirs in zip(machine.run(inputs), expected, strict=True):
            _check(ours, theirs, is_quantised)
        return Result(row.title, *time_in_turns(runs, seconds))


def _report(results: list[Result]) -> str:
    mean = statistics.geometric_mean(result.ratio for result in results)
    slow = sum(result.ratio > _SLOW_RATIO for result in results)
    worst_first = sorted(results, key=lambda result: -result.ratio)
    header = ["Layer", "Ferrule, µs", "ONNX Runtime, µs", "Ratio"]
    return (
        f"Over {len(results)} layers, Ferrule takes **{mean:.2f}** of ONNX Runtime's time "
        f"(geometric mean). Layers above {_SLOW_RATIO}: {slow}.\n\n"
        + table(header, [result.cells() for result in worst_first])
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.layers", description=__doc__)
    add = parser.add_argument
    add(
        "words",
        nargs="*",
        metavar="WORD",
        help=f"part of a title, or one of {', '.join(_FAMILIES)}",
    )
    add("--mcpu", default="native")
    add("--seconds", type=float, default=0.1, help="to time each layer for (default: 0.1)")
    add("--keep", type=Path, metavar="DIR", help="keep each layer's model and output folder there")
    add("--publish", action="store_true", help="write the table into docs/layers.md")
    arguments = parser.parse_args()
    rows = [
        row
        for family, module in _FAMILIES.items()
        for row in module.rows()
        if not arguments.words or any(w == family or w in row.title for w in arguments.words)
    ]
    if not rows:
        parser.error("no layer has such a title")
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for row in rows:
            name = "_".join("".join(c if c.isalnum() else " " for c in row.title).split())
            folder = arguments.keep / name if arguments.keep else Path(scratch)
            try:
                target = f"c_static -mcpu={arguments.mcpu}"
                results.append(measure(row, folder, target, arguments.seconds))
                print(*results[-1].cells(), sep="\t", file=sys.stderr)
            except (ferrule.Error, WrongOutputError) as error:
                print(f"{row.title}: FAILED: {error}", file=sys.stderr)
    if results:
        print(_report(results))
    if len(results) < len(rows):
        raise SystemExit(f"{len(rows) - len(results)} layers failed")
    if arguments.publish:
        replace_section(DOCS / "layers.md", "layers", _report(results))


if __name__ == "__main__":
    main()
