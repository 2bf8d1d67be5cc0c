"""A model that drops a store must not pass on what an earlier result left in that memory."""

import onnx
import pytest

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
