"""`check` on models with sequences and optionals among their inputs and outputs."""

import pytest
from onnx import TensorProto, helper

from damage import scaled
from graphs import Graph

slow = pytest.mark.slow
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
ROW = helper.make_tensor_type_proto(TensorProto.FLOAT, ["width"])
ROWS = helper.make_sequence_type_proto(ROW)
LOOP = {
    "i": helper.make_tensor_type_proto(TensorProto.INT64, []),
    "goes_on": helper.make_tensor_type_proto(TensorProto.BOOL, []),
}


def given(g, name, kind):
    g.inputs.append(helper.make_value_info(name, kind))
    return name


def gain(g, x):
    return g.Mul(x, 3.0, name="gain")


def mapped():
    g = Graph()
    body = g.subgraph(lambda: [g.Log("item")], item=FLOATS)
    body.output[0].type.CopyFrom(FLOATS)
    logs = g.SequenceMap(given(g, "s", ROWS), body=body, outputs=["logs"])
    return g.model(logs, gain(g, g.ConcatFromSequence("s", axis=0)), "s")


def pieces():
    g = Graph()
    y = gain(g, g.MatMul(g.input("x", ("n", 4)), g.weights(4, 6)))
    return g.model(g.SplitToSequence(y, 2, axis=1, name="split", outputs=["parts"]), g.Tanh(y))


def ragged():
    g = Graph()
    x = gain(g, g.input("x", ("n", 4)))

    def step():
        row = g.Gather(x, "i")
        return ["goes_on", g.SequenceInsert("kept", g.Compress(row, g.Greater(row, 0.0)))]

    body = g.subgraph(step, **LOOP, kept=helper.make_sequence_type_proto(FLOATS))
    model = g.model(g.Loop(g.Gather(g.Shape(x), 0), True, g.SequenceEmpty(), body=body))
    model.graph.output[0].type.CopyFrom(ROWS)
    return model


def optional_bias():
    g = Graph()
    x = gain(g, g.input("x", ("width",)))
    bias = given(g, "bias", helper.make_optional_type_proto(ROW))
    y = g.branch(
        g.OptionalHasElement(bias), lambda: [g.Add(x, g.OptionalGetElement(bias))], lambda: [x]
    )
    pair = g.Optional(g.SequenceConstruct(y, g.Neg(y)))
    return g.model(g.Optional(y), pair, g.Optional(type=ROW), g.Optional(type=ROWS))


CASES = [
    (mapped, []),
    pytest.param(mapped, ["--shape", "s.0=2", "--shape", "s.1=5"], marks=slow),
    pytest.param(pieces, ["--per-layer"], marks=slow),
    pytest.param(pieces, ["--outputs", "parts"], marks=slow),
    pytest.param(ragged, [], marks=slow),
    pytest.param(optional_bias, [], marks=slow),
    (optional_bias, ["--const", "bias=none"]),
]


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_it_passes_unless_it_is_damaged(check, kind, options):
    result = check(kind(), *options)
    assert result.status == 0, result.out
    assert "not judged" not in result.out
    result = check(kind(), *options, compiled=scaled("gain", 1.01)(kind()))
    assert result.status == 1, result.out


def test_an_item_that_is_lost_or_added_is_found(check):
    def cut(*sizes):
        g = Graph()
        x = g.Slice(g.input("x", (6,)), [0], [sum(sizes)])
        return g.model(g.SplitToSequence(x, list(sizes), outputs=["parts"]))

    assert "holds 2 tensors, not 3" in check(cut(2, 2, 2), compiled=cut(2, 2)).out
    result = check(cut(2, 2), compiled=cut(2, 2, 2))
    assert result.status == 1
    assert "holds 3 tensors, not 2" in result.out


def test_the_table_of_layers_follows_states_and_constants(check):
    g = Graph()
    total = g.Add(
        g.MatMul(g.input("x", (1, 4)), g.weights(4, 4), name="dense"), g.input("h", (1, 4))
    )
    y = g.Mul(g.MatMul(g.Tanh(total, outputs=["next"]), g.weights(4, 4)), g.input("k", ()))
    result = check(g.model(y, "next"), "--state", "h=next", "--const", "k=2", "--per-layer")
    assert result.status == 0, result.out
    assert "own error" in result.out
    assert "ABOVE" not in result.out.upper()
