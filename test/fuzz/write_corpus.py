"""Writes onnx's node cases into a folder, as the importer fuzzer's first inputs."""

import sys
from pathlib import Path

import numpy as np
import onnx

from bench.operators import data_sets, load_cases

LARGEST_FILE = 4096


def with_parameters_fixed(case):
    """The model with its scalars and lists as constants, so that they may decide shapes."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for declared, value in zip(model.graph.input, next(data_sets(case))[0], strict=True):
        if isinstance(value, np.ndarray | np.generic) and value.ndim <= 1:
            constant = onnx.numpy_helper.from_array(np.asarray(value), declared.name)
            model.graph.initializer.append(constant)
    return model


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for case in load_cases():
        if case.kind == "node" and "expanded" not in case.name:
            for suffix, model in (("", with_parameters_fixed(case)), ("_open", case.model)):
                if len(data := model.SerializeToString()) <= LARGEST_FILE:
                    (folder / f"{case.name}{suffix}").write_bytes(data)
