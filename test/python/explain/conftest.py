import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from build_tree import built
from graphs import Graph

FAULTS = Path(__file__).parent / "faults"


def _locate(model):
    """Gives the nodes the positions that the PyTorch front end would: line 10 for the first."""
    for line, node in enumerate(model.graph.node, 10):
        position = {"ferrule.file": "/models/net.py", "ferrule.line": str(line)}
        onnx.helper.set_metadata_props(node, position)
    for value, line in ((model.graph.input[0], "9"), (model.graph.output[0], "99")):
        onnx.helper.set_metadata_props(
            value, {"ferrule.file": "/models/net.py", "ferrule.line": line}
        )
    return model


@pytest.fixture(scope="session")
def float_model(tmp_path_factory):
    g = Graph()

    def conv(x, name, inputs):
        return g.Conv(x, g.weights(8, inputs, 3, 3), g.weights(8), pads=[1] * 4, name=name)

    x = g.Relu(conv(g.input("x", (1, 3, 8, 8)), "stem", 3), name="stem.relu")
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], name="pool")
    y = g.Relu(conv(x, "body", 8), name="body.relu")
    g.Neg(y, name="unused")
    y = g.Identity(g.Add(y, x, name="residual"), name="identity")
    file = tmp_path_factory.mktemp("float") / "model.onnx"
    onnx.save(_locate(g.model(g.GlobalAveragePool(y, name="average"))), file)
    return file


@pytest.fixture(scope="session")
def quantised_model(tmp_path_factory):
    """Its last convolution has float weights, so it cannot become an integer layer."""
    g = Graph()
    x = g.qdq(g.input("x", (1, 3, 8, 8)), 0.03, 128, np.uint8)
    x = g.Conv(x, g.quantised_weights(8, 3, 3, 3), pads=[1] * 4, name="first")
    x = g.qdq(x, 0.03, 128, np.uint8)
    x = g.qdq(g.Conv(x, g.weights(8, 8, 1, 1), name="second"), 0.03, 128, np.uint8)
    file = tmp_path_factory.mktemp("quantised") / "model_int8.onnx"
    onnx.save(g.model(x), file)
    return file


@pytest.fixture(scope="session")
def streamed_model():
    """With 64 KiB of L2, the weights of its convolution take several tiles."""
    g = Graph()
    x = g.qdq(g.input("x", (1, 16, 8, 8)), 0.03)
    x = g.Conv(x, g.quantised_weights(256, 16, 3, 3), g.weights(256), pads=[1] * 4, name="wide")
    return _locate(g.model(g.qdq(x, 0.03)))


@pytest.fixture(scope="session")
def compiled(float_model):
    return ferrule.compile(float_model)


@pytest.fixture
def command(tmp_path):
    """Runs `ferrule` in the test's folder. A `fault` in capitals is a kernel's, else a pass's."""

    def run(*arguments, fault=None, cwd=tmp_path, **variables):
        program = ["-m", "ferrule"]
        if fault and fault.isupper():
            variables["CC"] = str(FAULTS / "faulty_cc")
        elif fault:
            program = [FAULTS / "faulty_ferrule.py", built("lib/faulty_native.so")]
        variables |= {"FERRULE_FAULT": fault or "", "TMPDIR": str(tmp_path)}
        variables["PYTHONPATH"] = str(Path(ferrule.__file__).parents[1])
        return subprocess.run(
            [sys.executable, *program, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )

    return run
