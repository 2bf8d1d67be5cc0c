"""Fixtures for the tests of every folder. pyproject.toml loads this as a pytest plugin."""

import logging
import math
import shutil
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from ferrule import Artifact
from ferrule.cli import main, progress
from graphs import Graph
from running import compile_for


def _cnn(shape, seed=0):
    g = Graph(seed=seed)
    x = g.input("x", shape)
    stem = g.Conv(x, g.weights(16, 3, 3, 3), g.weights(16), pads=[1] * 4, name="stem")
    stem = g.MaxPool(g.Relu(stem), kernel_shape=[2, 2], strides=[2, 2], name="pool")
    body = g.Conv(stem, g.weights(16, 1, 3, 3), pads=[1] * 4, group=16, name="depthwise")
    body = g.Conv(g.Relu(body), g.weights(16, 16, 1, 1), name="pointwise")
    features = g.Flatten(g.GlobalAveragePool(g.Relu(g.Add(stem, body))))
    logits = g.Gemm(features, g.weights(10, 16), g.weights(10), transB=1, name="head")
    return g.model(g.Softmax(logits, outputs=["y"]))


@pytest.fixture(scope="session")
def cnn():
    return _cnn((1, 3, 16, 16))


@pytest.fixture(scope="session")
def retrained_cnn():
    """The same layers as `cnn`, with other weights."""
    return _cnn((1, 3, 16, 16), seed=1)


@pytest.fixture(scope="session")
def open_cnn():
    return _cnn(("batch", 3, "height", "width"))


@pytest.fixture(scope="session")
def quantised_cnn():
    g = Graph()
    x = g.qdq(g.input("x", (1, 3, 12, 12)), 0.03, 128, np.uint8)
    x = g.Conv(x, g.quantised_weights(16, 3, 3, 3), pads=[1] * 4, name="first")
    x = g.qdq(g.Relu(x), 0.02, 0, np.uint8)
    x = g.Conv(x, g.quantised_weights(8, 16, 3, 3), strides=[2, 2], name="second")
    return g.model(g.qdq(x, 0.03, 120, np.uint8))


@pytest.fixture(scope="session")
def tiny():
    """For tests of the tools around the compiler: it compiles at once."""
    g = Graph()
    return g.model(g.Add(g.input("x", (2, 3)), g.weights(2, 3), outputs=["y"]))


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    g = Graph()
    x = g.input("x", (1, 3, 8, 8))
    for name, inputs in (("first", 3), ("second", 8), ("third", 8)):
        x = g.Conv(x, g.weights(8, inputs, 3, 3), g.weights(8), pads=[1] * 4, name=name)
        x = g.Relu(x, name=f"{name}.relu")
    file = tmp_path_factory.mktemp("small") / "model.onnx"
    onnx.save(g.model(x), file)
    return file


@pytest.fixture(scope="session")
def cnn_artifact(cnn):
    return compile_for(cnn)


@pytest.fixture(scope="session")
def generic_artifact(cnn):
    return compile_for(cnn, "generic")


@pytest.fixture
def cnn_copy(cnn_artifact, tmp_path):
    """A compiled folder that the test may damage."""
    return Artifact.load(shutil.copytree(cnn_artifact.path, tmp_path / "compiled"))


@pytest.fixture
def save(tmp_path):
    """Writes a model or an array into the test's folder, and returns the path."""

    def write(name, value):
        path = tmp_path / name
        if isinstance(value, onnx.ModelProto):
            onnx.save(value, path)
        else:
            np.save(path, value)
        return path

    return write


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs the `ferrule` command in this process. No step counts as long enough to report."""
    monkeypatch.setattr(progress, "_LONG_STEP_SECONDS", math.inf)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    """PyTorch serialises a trace of every export if this logger has a handler, as pytest's has."""
    logging.getLogger("torch.__trace").handlers.clear()
