"""Sizes that are computed from values, and what grows in a loop, with a bound and with none."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule
from ferrule import onnx_backend
from ferrule.check import frameworks
from graphs import Graph
from running import assert_close, compile_for, onnx_runtime, run_artifact, target
from streams import assert_agrees

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
LIST = helper.make_sequence_type_proto(FLOATS)
LOOP = {
    "i": helper.make_tensor_type_proto(TensorProto.INT64, []),
    "goes_on": helper.make_tensor_type_proto(TensorProto.BOOL, []),
}


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def rooms(artifact):
    return [dim["name"] for dim in artifact.manifest["dims"] if dim.get("room")]


def assert_sanitized_run_agrees(model, artifact, inputs):
    """The program starts from the least rooms, and gives each run no more memory than it asks."""
    results = run_artifact(artifact, inputs, sanitize=True)
    for ours, theirs in zip(results, onnx_runtime(model, inputs), strict=True):
        assert_close(ours, theirs)


def test_each_operator_takes_sizes_from_values():
    g = Graph()
    x, k = g.input("x", (1, 2, 6)), g.input("k", (1,), np.int64)
    scale, target = g.input("scale", (1,)), g.input("target", (2,), np.int64)
    shape = g.Concat([1, -1], k, axis=0)
    model = g.model(
        # As PyTorch writes `expand`. The channels must stay fixed for the convolution.
        g.Conv(
            g.Expand(g.ReduceMax(x, [2]), g.Where(g.Equal(shape, -1), [1, 1, 1], shape)),
            g.weights(3, 2, 1),
        ),
        g.Resize(x, None, g.Concat([1.0, 1.0], scale, axis=0), mode="linear"),
        g.Pad(x, g.Concat([0, 0], g.Sub(k, 3), [0, 0], g.Sub(3, k), axis=0)),
        g.Pad(x, g.Concat([0, 0, 1, 0, 0], g.Mod(k, 4), axis=0), mode="reflect"),
        g.Reshape(x, target),
        g.Reshape(x, g.Concat([2], g.Div(g.Mul(k, 6), k), axis=0)),
        *g.Split(x, g.Concat(g.Mod(k, 6), g.Sub(6, g.Mod(k, 6)), axis=0), axis=2, outputs=2),
    )
    artifact = compile_for(model, "generic")
    cases = [(2, 0.5, [3, -1]), (7, 2.6, [0, 12]), (1, 1, [6, 2])]
    frames = [[noise(1, 2, 6), np.int64([k]), np.float32([s]), np.int64(t)] for k, s, t in cases]
    assert_agrees(model, artifact, frames)
    with ferrule.VirtualMachine(artifact.path) as vm:
        for place, value, message in (
            (1, [-1], "must not be negative"),
            (1, [2**40], "_room must be from 1 to"),
            (3, [5, 2**61], "the shape must hold 12 elements"),
        ):
            with pytest.raises(ferrule.InputError, match=message):
                vm.run([*frames[0][:place], np.int64(value), *frames[0][place + 1 :]])
        assert vm.run(frames[0])[0].shape == (1, 3, 2)


def decoder():
    """Appends a row for as long as the data says, and reads all the rows so far."""
    g = Graph()
    x, limit = g.input("x", ("n", 3)), g.input("limit", ())

    def step():
        row = g.Tanh(g.MatMul(g.ReduceMean("rows", [0]), g.weights(3, 3)))
        total = g.Add("total", 1.0)
        return [g.Less(total, limit), g.Concat("rows", row, axis=0), total, g.ReduceSum(row)]

    body = g.subgraph(step, **LOOP, rows=FLOATS, total=FLOATS)
    return g.model(*g.Loop(None, True, x, 0.0, body=body, outputs=3, name="decode"))


def test_a_tensor_grows_for_as_long_as_the_data_says():
    model = decoder()
    artifact = compile_for(model, "generic")
    assert rooms(artifact) == ["decode_room", "decode_room2"]
    frames = [[noise(n, 3), np.array(k, np.float32)] for n, k in ((2, 1), (1, 37), (50, 3))]
    assert_agrees(model, artifact, frames)
    assert_sanitized_run_agrees(model, artifact, frames[1])


def test_a_static_arena_needs_a_bound_on_what_grows():
    model = decoder()
    with pytest.raises(ferrule.CompileError, match="--shape 'decode_size=0"):
        ferrule.compile(model, "c_static -mcpu=cortex-m7", shapes={"n": 2})
    artifact = compile_for(model, "generic", shapes={"n": 2, "decode_room": range(10)})
    assert not artifact.manifest["dims"]
    assert_agrees(model, artifact, [[noise(2, 3), np.array(7, np.float32)]])
    with pytest.raises(ferrule.InputError, match="decode_size must be from 0 to 9"):
        run_artifact(artifact, [noise(2, 3), np.array(8, np.float32)])


def test_sequences_whose_length_a_run_decides():
    g = Graph()
    x, k = g.input("x", ("n", 4)), g.input("k", (), np.int64)
    rows = g.SplitToSequence(x, keepdims=0)

    def step():
        row = g.SequenceAt(rows, "i")
        kept = g.Compress(row, g.Greater(row, 0.0))
        return ["goes_on", g.SequenceInsert("even", g.Exp(row)), g.SequenceInsert("ragged", kept)]

    body = g.subgraph(step, **LOOP, even=LIST, ragged=LIST)
    empty = g.SequenceEmpty()
    even, ragged = g.Loop(g.SequenceLength(rows), True, empty, empty, body=body, outputs=2)
    either = g.branch(g.Less(k, 0), lambda: [g.SequenceConstruct(x, x)], lambda: [empty])
    edited = g.SequenceErase(g.SequenceInsert(even, np.ones(4, np.float32), k), 0)
    model = g.model(
        g.ConcatFromSequence(even, axis=1, new_axis=1),
        g.ConcatFromSequence(ragged, axis=0),
        g.SequenceAt(ragged, k),
        g.ConcatFromSequence(edited, axis=0),
        g.SequenceAt(g.SplitToSequence(x, 2), -1),
        g.SequenceLength(either),
    )
    artifact = compile_for(model, "generic")
    frames = [[noise(n, 4), np.array(k)] for n, k in ((1, 0), (9, -2), (4, 3))]
    assert_agrees(model, artifact, frames)


def test_sequences_and_optionals_cross_the_interface_as_tensors():
    g = Graph()
    item = helper.make_tensor_type_proto(TensorProto.FLOAT, ["width"])
    g.inputs.append(helper.make_value_info("s", helper.make_sequence_type_proto(item)))
    g.inputs.append(helper.make_value_info("o", helper.make_optional_type_proto(item)))
    body = g.subgraph(lambda: [g.Neg("item")], item=FLOATS)
    body.output[0].type.CopyFrom(FLOATS)
    model = g.model(g.SequenceMap("s", body=body, outputs=["y"]), g.OptionalHasElement("o"))

    with ferrule.VirtualMachine(
        compile_for(model, "generic", shapes={"s_length": "0..5"}).path
    ) as vm:
        for length in (0, 5):
            negated, has_element = vm.run([noise(length, 3), noise(3)])
            assert np.array_equal(negated, -noise(length, 3))
            assert has_element
    ragged = [noise(2), noise(5)]
    expected = frameworks.runtime_session(model).run(None, {"s": ragged, "o": None})
    np.testing.assert_equal(
        list(onnx_backend.run_model(model, [ragged, None], target=target("generic"))), expected
    )
