"""Measures how a compile's time and memory grow with ten times the nodes, or the weights."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.markdown import table

_NODES_PER_BLOCK = 5
_MEGABYTE = 1e6


def residual_stack(blocks: int, width: int) -> onnx.ModelProto:
    """Blocks of a norm, a dense layer with its own weights, and a residual sum."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(blocks):
        x, n, w, b = f"x{i}", f"n{i}", f"w{i}", f"b{i}"
        weights.append(numpy_helper.from_array(random.random((width, width), np.float32), w))
        weights.append(numpy_helper.from_array(random.random(width, np.float32), b))
        nodes += [
            helper.make_node("LayerNormalization", [x, b], [n]),
            helper.make_node("MatMul", [n, w], [f"p{i}"]),
            helper.make_node("Add", [f"p{i}", b], [f"s{i}"]),
            helper.make_node("Relu", [f"s{i}"], [f"r{i}"]),
            helper.make_node("Add", [f"r{i}", x], [f"x{i + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, (16, width))
        for i in (0, blocks)
    )
    graph = helper.make_graph(nodes, "stack", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def compile_cost(file: Path) -> tuple[float, float]:
    """CPU seconds and peak bytes of `ferrule compile`, the C compiler included."""
    command = [sys.executable, "-m", "ferrule", "compile", str(file), "-o", f"{file}.out"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{file} did not compile")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def measure(blocks: int, width: int) -> list[float]:
    with tempfile.TemporaryDirectory(prefix="ferrule-") as folder:
        file = Path(folder, "model.onnx")
        # In a process of its own, since a child's peak memory starts at its parent's.
        write = f"onnx.save(residual_stack({blocks}, {width}), sys.argv[1])"
        code = f"import sys, onnx; from bench.scaling import residual_stack; {write}"
        subprocess.run([sys.executable, "-c", code, file], check=True)
        seconds, peak = compile_cost(file)
    weights = blocks * (width + 1) * width * 4
    return [blocks * _NODES_PER_BLOCK, weights / _MEGABYTE, seconds, peak / _MEGABYTE]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("--nodes", type=int, default=300, help="in the smaller graph")
    parser.add_argument("--megabytes", type=int, default=50, help="of the smaller weights")
    arguments = parser.parse_args()
    blocks = arguments.nodes // _NODES_PER_BLOCK
    width = (arguments.megabytes * _MEGABYTE / 4 / 10) ** 0.5
    rows = []
    for small, large in (
        ((blocks, 32), (10 * blocks, 32)),
        ((10, round(width)), (10, round(width * 10**0.5))),
    ):
        before, after = measure(*small), measure(*large)
        growth = f"{after[2] / before[2]:.1f}x time, {after[3] / before[3]:.1f}x memory"
        for (nodes, weights, seconds, peak), note in ((before, ""), (after, growth)):
            rows.append([f"{nodes}", f"{weights:.0f}", f"{seconds:.1f}", f"{peak:.0f}", note])
    print(table(["Nodes", "Weights, MB", "CPU seconds", "Peak, MB", "Growth"], rows))


if __name__ == "__main__":
    main()
