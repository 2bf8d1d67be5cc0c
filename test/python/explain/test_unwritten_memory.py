"""A model that drops a store must not pass on what an earlier result left in that memory."""

import numpy as np
import onnx
import pytest

import ferrule
from graphs import Graph


@pytest.mark.parametrize("is_output", [True, False], ids=["output", "arena"])
def test_check_finds_poison_where_a_store_was_dropped(command, tmp_path, is_output):
    g = Graph()
    y = g.Neg(g.input("x", (1, 16)), name="lost")
    if not is_output:
        y = g.MatMul(g.Sin(y), g.weights(16, 16))
    onnx.save(g.model(y), tmp_path / "model.onnx")
    result = command("check", "model.onnx", fault="drop-vector-store:lost")
    assert result.returncode == 1, result.stderr
    assert "is nan" in result.stdout


@pytest.mark.parametrize("rows", [1, "n"], ids=["fixed", "open"])
def test_each_run_starts_from_poison(command, tmp_path, rows):
    """The branch that drops its store runs where the other has just left a result."""
    g = Graph()
    x = g.input("x", (rows, 16))
    y = g.branch(
        g.input("c", (), np.bool_),
        lambda: [g.MatMul(g.Sin(x), g.weights(16, 16))],
        lambda: [g.MatMul(g.Neg(x, name="lost"), g.weights(16, 16))],
    )
    onnx.save(g.model(y), tmp_path / "model.onnx")
    result = command("compile", "model.onnx", "-o", "out", fault="drop-vector-store:lost")
    assert result.returncode == 0, result.stderr
    machine = ferrule.VirtualMachine(tmp_path / "out", poison=True)
    ones = np.ones((1, 16), np.float32)
    assert np.isfinite(machine.run([ones, np.array(True)])[0]).all()
    assert np.isnan(machine.run([ones, np.array(False)])[0]).all()
