"""Writes the importer fuzzer's first inputs: onnx's node cases, and graphs with control flow."""

import sys
from pathlib import Path

import numpy as np
import onnx

from bench.operators import data_sets, load_cases

LARGEST_FILE = 4096
LARGEST_GRAPH = 8192
FLOW_SEEDS = [seed for seed in range(400) if seed % 10 in (1, 4)]
"""Those at which `RandomGraph` takes a recipe for a branch or a loop."""


def with_parameters_fixed(case):
    """The model with its scalars and lists as constants, so that they may decide shapes."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for declared, value in zip(model.graph.input, next(data_sets(case))[0], strict=True):
        if isinstance(value, np.ndarray | np.generic) and value.ndim <= 1:
            constant = onnx.numpy_helper.from_array(np.asarray(value), declared.name)
            model.graph.initializer.append(constant)
    return model


def graphs_with_control_flow():
    """Few node cases have any, and none nests it or leaves a size open."""
    tests = Path(__file__).parents[1]
    sys.path += [str(tests / "support"), str(tests / "end_to_end/random_graphs")]
    from random_graphs import RandomGraph, joined

    for seed in FLOW_SEEDS:
        yield seed, joined([RandomGraph(seed, (13, 17, 21)[seed % 3])])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for case in load_cases():
        if case.kind == "node" and "expanded" not in case.name:
            for suffix, model in (("", with_parameters_fixed(case)), ("_open", case.model)):
                if len(data := model.SerializeToString()) <= LARGEST_FILE:
                    (folder / f"{case.name}{suffix}").write_bytes(data)
    for seed, model in graphs_with_control_flow():
        if len(data := model.SerializeToString()) <= LARGEST_GRAPH:
            (folder / f"flow{seed}").write_bytes(data)
