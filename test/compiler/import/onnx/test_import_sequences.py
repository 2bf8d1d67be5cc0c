"""Sequences, optionals, sparse constants, loops that are written out, and random numbers."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule
from ferrule.cli import main
from ferrule.errors import CompileError
from graphs import Graph
from running import assert_matches, compile_for

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
LOOP_INPUTS = {
    "i": helper.make_tensor_type_proto(TensorProto.INT64, []),
    "goes_on": helper.make_tensor_type_proto(TensorProto.BOOL, []),
}


def test_sequences():
    g = Graph()
    x, k = g.input("x", ("n", 7)), g.input("k", (), np.int64)
    parts, columns = g.SplitToSequence(x, 3, axis=1), g.SplitToSequence(x, axis=-1, keepdims=0)
    edited = g.SequenceErase(g.SequenceInsert(parts, g.Neg(x), -1), 0)
    pair = g.SequenceInsert(g.SequenceInsert(g.SequenceEmpty(), x), g.Abs(x), 0)
    doubled = g.subgraph(lambda: [g.Add("item", "item")], item=FLOATS)
    doubled.output[0].type.CopyFrom(FLOATS)
    outputs = [
        g.ConcatFromSequence(edited, axis=1),
        g.SequenceLength(edited),
        g.SequenceAt(g.SplitToSequence(x, [2, 0, 5], axis=1), -1),
        g.SequenceAt(columns, k),
        g.ConcatFromSequence(pair, axis=-1, new_axis=1),
        g.ConcatFromSequence(g.SequenceMap(parts, body=doubled), axis=1),
        g.SequenceAt(g.OptionalGetElement(g.Optional(g.SequenceConstruct(x, x))), 1),
        g.OptionalHasElement(g.Optional(type=FLOATS)),
    ]
    assert_matches(g.model(*outputs), [np.float32(np.arange(14).reshape(2, 7)), np.array(-2)])


@pytest.mark.parametrize("side", [False, True])
def test_a_branch_that_gives_a_sequence(side):
    g = Graph()
    x = g.input("x", (4,))
    parts = g.branch(
        g.input("c", (), bool),
        lambda: [g.SplitToSequence(x, [1, 3])],
        lambda: [g.SequenceConstruct(x, g.Neg(x))],
    )
    assert_matches(g.model(g.SequenceAt(parts, 1)), [np.float32([1, 2, 3, 4]), np.array(side)])


def test_a_loop_that_gathers_a_sequence():
    g = Graph()
    x = g.input("x", (3, 2))
    body = g.subgraph(
        lambda: ["goes_on", g.SequenceInsert("rows", g.Exp(g.Gather(x, "i")))],
        **LOOP_INPUTS,
        rows=helper.make_sequence_type_proto(FLOATS),
    )
    rows = g.Loop(3, True, g.SequenceEmpty(), body=body)
    assert_matches(g.model(g.ConcatFromSequence(rows, axis=0, new_axis=1)))


def test_a_tensor_that_grows_in_a_loop():
    g = Graph()
    body = g.subgraph(
        lambda: ["goes_on", g.Concat("so_far", g.Tanh("so_far"), axis=0), g.ReduceSum("so_far")],
        **LOOP_INPUTS,
        so_far=FLOATS,
    )
    assert_matches(g.model(*g.Loop(3, True, g.input("x", ("n",)), body=body, outputs=2)))


def test_what_cannot_be_a_sequence_is_refused():
    g = Graph()
    parts = g.SplitToSequence(g.input("x", (4,)))
    with pytest.raises(CompileError, match="input 0 must be a tensor, not a sequence"):
        ferrule.compile(g.model(g.Relu(parts)))


def sparse(indices):
    values = numpy_helper.from_array(np.float32([5, -2]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), (2, 3))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_constants(indices):
    g = Graph()
    model = g.model(
        g.Add(g.Add(g.input("x", (2, 3)), "w"), g.Constant(sparse_value=sparse(indices)))
    )
    model.graph.sparse_initializer.append(sparse(indices))
    with ferrule.VirtualMachine(compile_for(model).path) as vm:
        assert vm["main"](np.ones((2, 3), np.float32)).tolist() == [[1, 11, 1], [1, 1, -3]]
    model.graph.sparse_initializer[0].CopyFrom(sparse([1, 6]))
    with pytest.raises(CompileError, match=r"index 6 is outside shape \[2, 3\]"):
        ferrule.compile(model)


def test_check_judges_a_model_around_its_random_operators(tmp_path, capsys):
    g = Graph()
    x = g.input("x", (3, 4))
    noisy = g.Add(g.Mul(x, g.RandomNormalLike(x)), g.RandomUniform(shape=[4]))
    onnx.save(g.model(g.MatMul(noisy, g.weights(4, 2))), tmp_path / "model.onnx")
    assert main(["check", str(tmp_path / "model.onnx"), "--target", "c_static -mcpu=generic"]) == 0
    assert "The random operators are not tested" in capsys.readouterr().out


def test_random_numbers_follow_from_the_seed_and_have_their_distributions():
    count = 40000
    g = Graph()
    x = g.input("x", (2, count // 2))
    model = g.model(
        g.RandomUniform(shape=[count], low=2.0, high=4.0),
        g.RandomNormalLike(x, mean=1.0, scale=3.0),
        g.RandomNormalLike(x, mean=1.0, scale=3.0),
        g.Bernoulli(x),
        g.Multinomial(np.float32([[0, -np.inf, np.log(3)]]), sample_size=count),
    )
    chances = np.full((2, count // 2), 0.2, np.float32)
    artifact = compile_for(model)
    with ferrule.VirtualMachine(artifact.path) as vm:
        first, other = vm.run([chances, np.array(7)]), vm.run([chances, np.array(8)])
    with ferrule.VirtualMachine(compile_for(model, "generic", constants={"seed": 7}).path, 2) as vm:
        for again, drawn, different in zip(vm.run([chances]), first, other, strict=True):
            np.testing.assert_allclose(again, drawn, atol=1e-4)
            assert not np.array_equal(drawn, different)

    uniform, normal, second, coins, classes = (array.ravel() for array in first)
    error = 4 / np.sqrt(count)
    assert 2 <= uniform.min() < uniform.max() < 4
    np.testing.assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.9]), [2.2, 3, 3.8], atol=error)
    shares = [np.mean(normal < 1 + 3 * z) for z in (-2, -1, 0, 1)]
    np.testing.assert_allclose(shares, [0.0228, 0.1587, 0.5, 0.8413], atol=error / 2)
    for a, b in ((normal, second), (normal[1:], normal[:-1]), (normal, other[1].ravel())):
        assert abs(np.corrcoef(a, b)[0, 1]) < error
    assert abs(coins.mean() - 0.2) < error / 2
    np.testing.assert_allclose(np.bincount(classes) / count, [0.25, 0, 0.75], atol=error / 2)
