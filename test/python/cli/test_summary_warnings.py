"""The summary names layers in plain loops and weights that grew, and nothing else."""

import json
import re

import numpy as np
import pytest

from ferrule.driver import compiler
from graphs import Graph
from running import target


@pytest.fixture
def summarise(cli, save, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "find_toolchain", lambda target: None)

    def compile_model(model, cpu="x86-64-v3"):
        out = tmp_path / "out"
        result = cli("compile", save("m.onnx", model), "-o", out, "--target", target(cpu))
        assert result.status == 0, result.err
        return " ".join(result.out.split()), json.loads((out / "manifest.json").read_text())

    return compile_model


def test_a_layer_in_plain_loops_is_named_with_its_share(summarise):
    g = Graph()
    fast = g.MatMul(g.input("x", (64, 64)), g.weights(64, 64), name="fast")
    slow = g.MatMul(*(g.input(name, (64, 64), np.int64) for name in "ab"), name="slow")
    text, manifest = summarise(g.model(fast, slow))
    ((name, percent),) = re.findall(r"'(\w+)' \S+ runs in plain loops, and is about (\d+)%", text)
    assert name == "slow"
    (share,) = (layer["plain_loops"] for layer in manifest["layers"] if "plain_loops" in layer)
    assert 0.8 < share < 1
    assert int(percent) == pytest.approx(100 * share, abs=1)
    assert [layer["macs"] for layer in manifest["layers"]] == [64**3] * 2


def test_a_share_is_the_same_with_threads_and_without(summarise):
    g = Graph()
    x = g.Conv(g.input("x", (1, 32, 56, 56)), g.weights(32, 32, 3, 3), pads=[1] * 4)
    x = g.Conv(g.Conv(x, g.weights(96, 32, 1, 1)), g.weights(96, 1, 3, 3), group=96)
    model = g.model(g.Softmax(x), g.MatMul(*(g.input(n, (64, 64), np.int64) for n in "ab")))
    threaded, alone = (
        [layer["plain_loops"] for layer in manifest["layers"] if "plain_loops" in layer]
        for _, manifest in (summarise(model, f"x86-64-v3 -parallel={n}") for n in (1, 0))
    )
    assert len(alone) == 1
    assert threaded == pytest.approx(alone, rel=0.3)


def test_weights_that_grew_are_given_with_the_reason(summarise):
    g = Graph()
    model = g.model(g.Conv(g.input("x", (1, 32, 28, 28)), g.weights(32, 32, 3, 3), pads=[1] * 4))
    text, manifest = summarise(model)
    assert re.search(r"the weights grew by .*: Winograd layers .* -winograd=0", text)
    (cause,) = manifest["memory"]["grown_weights"]
    assert cause["bytes"] == pytest.approx(32 * 32 * 36 * 4, rel=0.02)

    text, manifest = summarise(model, "x86-64-v3 -winograd=0")
    assert "warning" not in text
    assert manifest["memory"]["grown_weights"] == []


def test_weights_that_become_floats_are_explained(summarise):
    g = Graph()
    y = g.Conv(g.input("x", (1, 64, 4, 4)), g.quantised_weights(64, 64, 1, 1))
    text, _ = summarise(g.model(y))
    assert re.search(r"the weights grew by .*: weights that the model dequantises", text)


def test_bytes_with_a_zero_point_grow_only_where_kernels_take_16_bits(summarise):
    g = Graph()
    weights = g.random.integers(0, 256, (96, 96), np.uint8)
    model = g.model(g.MatMulInteger(g.input("x", (9, 96), np.uint8), weights, None, np.uint8(99)))
    assert "less their zero point" in summarise(model)[0]
    assert "warning" not in summarise(model, "cortex-a76")[0]
