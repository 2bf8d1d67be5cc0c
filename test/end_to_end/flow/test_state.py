"""--state and --outputs."""

import re

import numpy as np
import onnx
import pytest

import ferrule
from ferrule import cli
from ferrule.check import frameworks
from graphs import Graph
from running import compile_for
from streams import assert_streams, sanitized_machine


def tangled_states():
    """States that a careless update in place would overwrite before it has read them."""
    g = Graph()
    x = g.input("x", (1, 4))
    h, a, b = (g.input(name, (1, 4)) for name in "hab")
    window, square = g.input("window", (3, 4)), g.input("square", (4, 4))
    halves, calls = g.input("halves", (2, 4)), g.input("calls", (), np.int64)
    state = {
        h: g.Tanh(g.Add(g.MatMul(h, g.weights(4, 4)), x)),
        a: g.Identity(b),
        b: g.Identity(a),
        window: g.Concat(g.Slice(window, [1], [3]), x, axis=0),
        square: g.Transpose(g.Add(square, x)),
        halves: g.Concat(g.Neg(x), g.ReduceSum(halves, [0]), axis=0),
        calls: g.Add(calls, 1),
    }
    late = g.Sub(g.Mul(h, state[h]), a)
    return g.model(late, g.Identity(window), *state.values()), state


@pytest.mark.parametrize("after", ["import", None], ids=["reference", "optimised"])
def test_states_change_together_at_the_end_of_a_run(after):
    model, state = tangled_states()
    artifact = compile_for(model, state=state, reference_after=after)
    assert [entry["name"] for entry in artifact.manifest["inputs"]] == ["x"]
    with ferrule.VirtualMachine(artifact.path) as vm:
        frames = [vm.interface.random_inputs(seed) for seed in range(5)]
        vm.state["a"][...] = 3
        assert_streams(model, state, frames, vm)
        assert vm.state["calls"] == 5
        vm.reset_state()
        assert not any(array.any() for array in vm.state.values())


def caches():
    g = Graph(opset=24)
    rows, position = g.input("rows", (1, 2, "n", 8)), g.input("position", (1,), np.int64)
    row = g.input("row", (1, 8))
    keys, ring = g.input("keys", (1, 2, 64, 8)), g.input("ring", (1, 2, 5, 8))
    table = g.input("table", (64, 8))
    state = {
        keys: g.TensorScatter(keys, rows, position),
        ring: g.TensorScatter(ring, rows, position, mode="circular"),
        table: g.ScatterND(table, g.Reshape(position, [1, 1]), row),
    }
    reads = [g.MatMul(state[name], g.weights(8, 2)) for name in state]
    return g.model(*reads, *state.values()), state


def test_a_cache_update_writes_its_rows_and_copies_nothing():
    model, state = caches()
    artifact = compile_for(model, state=state, shapes={"rows": (1, 2, (1, 4), 8)})
    assert artifact.manifest["memory"]["arena_bytes"] == 0
    with sanitized_machine(artifact) as machine:

        def frame(position, size):
            rows, _, row = machine.interface.random_inputs(abs(position), size)
            return [rows, np.array([position]), row]

        frames = [frame(0, 1), frame(4, 0), frame(5, 0.5), frame(8, 1), frame(60, 1)]
        assert_streams(model, state, frames, machine, frameworks.onnx_evaluator)
        before = machine.state["keys"].copy()
        machine.stream([frame(64, 1), frame(-4, 1), frame(2**63 - 1, 1)])
        np.testing.assert_array_equal(machine.state["keys"], before)


def with_unsupported_tail():
    g = Graph()
    x, h = g.input("x", (1, 4)), g.input("h", (1, 4))
    total = g.Add(x, h, outputs=["total"])
    features = g.Relu(total, name="activation", outputs=["features"])
    g.Concat(x, x, axis=0, outputs=["twice"])
    return g.model(g.Decode(features, g.input("threshold", ()), domain="vendor"))


def test_outputs_cuts_off_an_unsupported_tail_and_its_inputs():
    artifact = compile_for(
        with_unsupported_tail(), outputs=["activation", "total"], state="h=total"
    )
    assert [entry["name"] for entry in artifact.manifest["outputs"]] == ["features", "total"]
    x = np.array([[1, -2, 3, -4]], np.float32)
    with ferrule.VirtualMachine(artifact.path) as vm:
        vm["main"](x)
        features, total = vm["main"](x)
    np.testing.assert_array_equal(total, 2 * x)
    np.testing.assert_array_equal(features, np.maximum(2 * x, 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "featrues"}, "no tensor or node 'featrues'; the nearest name is 'features'"),
        ({"state": "h"}, "write it as INPUT=OUTPUT"),
        ({"state": "g=total"}, "no input 'g'; its inputs are: x, h, threshold"),
        ({"state": ["h=total", "h=features"]}, "given twice for input 'h'"),
        ({"state": "h=twice", "outputs": "total"}, "is f32 [1, 4], but 'twice' is f32 [2, 4]"),
        ({"state": {"h": 1}}, "state must be a string"),
    ],
)
def test_a_wrong_name_or_pair_is_refused(options, message):
    with pytest.raises(ferrule.CompileError, match=re.escape(message)):
        compile_for(with_unsupported_tail(), **options)


def test_check_compares_with_the_same_part_of_the_source(tmp_path, capsys):
    onnx.save(with_unsupported_tail(), tmp_path / "model.onnx")
    options = ["--outputs", "activation", "--state", "h=total"]
    assert cli.main(["check", str(tmp_path / "model.onnx"), *options]) == 0
    assert "PASS" in capsys.readouterr().out
