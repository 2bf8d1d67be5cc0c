"""--state on a cache that each run appends to."""

import numpy as np
import pytest
from onnx.helper import make_tensor_value_info, set_metadata_props

import ferrule
from graphs import Graph
from running import assert_close, compile_for, onnx_reference

HEADS, SIZE, MOST = 2, 24, 40
STATE = {"past_k": "present_k", "past_v": "present_v"}
SHAPES = {"x": f"1x{HEADS}x1..3x{SIZE}"} | dict.fromkeys(STATE, f"1x{HEADS}x0..{MOST}x{SIZE}")


def decoder(with_positions=False):
    g = Graph(opset=23)
    x = g.input("x", (1, HEADS, "new", SIZE))
    past = [g.input(name, (1, HEADS, "length", SIZE)) for name in STATE]
    keys, values = (g.MatMul(x, g.weights(SIZE, SIZE)) for _ in STATE)
    results = g.Attention(x, keys, values, None, *past, is_causal=1, outputs=["y", *STATE.values()])
    if with_positions:
        results[0] = g.Add(results[0], g.ReduceSum(g.input("positions", ("length",))))
    return g.model(*results)


def assert_decodes(model, vm, counts, extra=lambda length: []):
    random = np.random.default_rng(0)
    past = [np.zeros((1, HEADS, 0, SIZE), "f")] * 2
    for count in counts:
        x, more = random.standard_normal((1, HEADS, count, SIZE), "f"), extra(past[0].shape[2])
        expected, *past = onnx_reference(model, [x, *past, *more])
        assert_close(vm["main"](x, *more), expected)
    for name, rows in zip(STATE, past, strict=True):
        assert_close(vm.state[name][:, :, : sum(counts)], rows)


@pytest.mark.parametrize("after", ["import", None], ids=["reference", "optimised"])
def test_the_state_counts_its_rows_and_says_when_it_is_full(after):
    model = decoder()
    artifact = compile_for(model, shapes=SHAPES, state=STATE, reference_after=after)
    with ferrule.VirtualMachine(artifact.path) as vm:
        assert_decodes(model, vm, [3, 1, 2] * 6 + [3, 1, 3])
        assert vm.state["length"] == MOST + 3
        with pytest.raises(ferrule.Error, match="the state is full"):
            vm["main"](np.zeros((1, HEADS, 1, SIZE), "f"))
        vm.reset_state()
        assert_decodes(model, vm, [2, 1])


@pytest.mark.parametrize("after", ["import", None], ids=["reference", "optimised"])
def test_a_run_that_would_pass_the_stated_length_changes_nothing(after):
    model = decoder()
    for output in model.graph.output[1:]:
        output.CopyFrom(make_tensor_value_info(output.name, 1, (1, HEADS, "total", SIZE)))
    set_metadata_props(model, {"ferrule.dim.total": "1..7"})
    artifact = compile_for(model, shapes=SHAPES, state=STATE, reference_after=after)
    with ferrule.VirtualMachine(artifact.path) as vm:
        assert_decodes(model, vm, [3, 2])
        before = {name: rows.copy() for name, rows in vm.state.items()}
        with pytest.raises(ferrule.RunError, match="the state is full"):
            vm["main"](np.ones((1, HEADS, 3, SIZE), "f"))
        np.testing.assert_equal(dict(vm.state), before)
        vm["main"](np.ones((1, HEADS, 2, SIZE), "f"))
        assert vm.state["length"] == 7


def test_one_new_token_copies_none_of_the_cache():
    shapes = SHAPES | {"x": f"1x{HEADS}x1x{SIZE}"}
    model = decoder()
    artifact = compile_for(model, shapes=shapes, state=STATE)
    assert artifact.manifest["memory"]["arena_bytes"] < MOST * SIZE * 4
    with ferrule.VirtualMachine(artifact.path) as vm:
        assert_decodes(model, vm, [1] * 20)
        # Timing goes on past the bound, from an empty cache.
        assert len(vm.measure([np.zeros((1, HEADS, 1, SIZE), "f")], MOST).seconds) == MOST
        assert vm.state["length"] == 19


def test_a_length_that_another_input_gives_is_the_callers_to_keep():
    model = decoder(with_positions=True)
    with ferrule.VirtualMachine(compile_for(model, shapes=SHAPES, state=STATE).path) as vm:
        assert set(vm.state) == set(STATE)
        assert_decodes(model, vm, [2, 3, 1], lambda length: [np.ones(length, "f")])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shapes": SHAPES | dict.fromkeys(STATE, f"1x{HEADS}x1..9x{SIZE}")}, "starts empty"),
        ({"state": {"past_k": "present_v"}}, "Concat that starts with it"),
        ({"outputs": ["y", "present_k"]}, "'present_k' depends on 'length'"),
    ],
)
def test_what_cannot_grow_in_place_is_refused(change, message):
    with pytest.raises(ferrule.CompileError, match=message):
        ferrule.compile(decoder(), **{"shapes": SHAPES, "state": STATE} | change)
