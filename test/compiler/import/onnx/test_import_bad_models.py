"""Malformed models are refused with their cause, and never crash the compiler."""

import numpy as np
import onnx
import pytest

import ferrule
from graphs import Graph
from mutation import mutate, survives_import
from running import run

HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'


def refusal(model, **options):
    with pytest.raises(ferrule.CompileError) as error:
        ferrule.compile(model, **options)
    return str(error.value)


def parse(body):
    return onnx.parser.parse_model(
        f"{HEADER} main (float[1,2,4,4] x) => (float[] y) <int64 n = {{0}}> {{ {body} }}"
    )


def with_list(values, node):
    return f"list = Constant <value_ints = {values}> () y = {node}"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Conv (x)", "input 1 is missing"),
        ("y = Relu (x, x)", "input 1 is not supported"),
        ("y = Add (x, n)", "different types, f32 and i64"),
        ("y = Relu (x) y = Relu (x)", "'y' is defined twice"),
        ("z = Relu (x)", "defines 'y'"),
        ("y = Identity (n)", "declared as f32, but computed as i64"),
        ("y = Softmax <axis = 4> (x)", "axis 4 is outside rank 4"),
        ("y = Softmax <axis = 1.0> (x)", "attribute 'axis' must be of type INT, not FLOAT"),
        ("y = Transpose <perm = [0, 1, 1, 2]> (x)", "axis 1 is given twice"),
        ("y = MaxPool <kernel_shape = [2]> (x)", "has 1 values, but the input needs 2"),
        ("y = MaxPool <kernel_shape = [2, 2], strides = [0, 1]> (x)", "strides holds 0"),
        ("y = MaxPool <kernel_shape = [5, 2]> (x)", "leaves no output for a window of 5"),
        (with_list([5, -1], "Reshape (x, list)"), "cannot reshape [1, 2, 4, 4] to [5, -1]"),
        (with_list([0, 1], "Gather (x, list)"), "index 1 is outside a dimension of size 1"),
        (with_list([2**20, 2**20], "ConstantOfShape (list)"), "above the limit"),
        (with_list([2**62] * 4, "Tile (x, list)"), "overflows"),
        (with_list([1] * 17, "Expand (x, list)"), "rank 17 is above the limit"),
    ],
)
def test_a_bad_node_is_named_with_its_cause(body, message):
    assert message in refusal(parse(body))


@pytest.mark.parametrize("version", [0, 1000])
def test_an_opset_out_of_range(version):
    model = parse("y = Relu (x)")
    model.opset_import[0].version = version
    assert f"opset {version} is not supported" in refusal(model)


def test_a_function_that_calls_itself():
    model = parse("y = local.Twice (x)")
    text = '<domain: "local", opset_import: ["local" : 1]> Twice (a) => (c) {{ {} }}'
    model.functions.append(
        onnx.parser.parse_function(text.format("b = local.Twice (a) c = local.Twice (a)"))
    )
    assert refusal(model).count("nested above the limit") == 1


def scaled_by_weights():
    g = Graph()
    return g.model(g.Mul(g.input("x", (2,)), g.constant([0.0, 0.0], name="w")))


def test_a_tensor_that_claims_more_than_it_holds():
    model = scaled_by_weights()
    model.graph.initializer[0].dims[0] = 2**35
    assert "initializer 'w': shape [34359738368] of f32 needs" in refusal(model)


def save_with_external_weights(folder, **entries):
    model = scaled_by_weights()
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=value)
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_at_an_offset_in_a_subfolder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w").write_bytes(b"abc" + np.float32([2, 3]).tobytes())
    path = save_with_external_weights(tmp_path, location="data/w", offset="3")
    assert run(path, [np.float32([1, 2])])[0].tolist() == [2, 6]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "."}, "not a regular file"),
        ({"location": "w", "offset": str(2**64 - 4)}, "too short"),
        ({"location": "w", "offset": "-1"}, "is not a size"),
        ({"location": "w", "length": "4"}, "needs 8 bytes, but its length is 4"),
        ({}, "names no valid data file"),
    ],
)
def test_bad_external_data(tmp_path, entries, message):
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (tmp_path / "outside", folder / "w"):
        path.write_bytes(bytes(8))
    (folder / "link").symlink_to(tmp_path / "outside")
    assert message in refusal(save_with_external_weights(folder, **entries))


def small_network():
    g = Graph()
    x = g.qdq(g.input("x", (1, 2, 6, 6)), 0.1)
    x = g.Conv(x, g.quantised_weights(4, 2, 3, 3), g.weights(4), pads=[1] * 4, strides=[1, 1])
    x = g.Resize(g.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]), None, [1.0, 1.0, 2.0, 2.0])
    x = g.Concat(*g.Split(g.Pad(x, [0, 0, 1, 1] * 2), [1, 3], axis=1, outputs=2), axis=1)
    x = g.Reshape(g.Slice(x, [1], [5], [2], [2]), g.Concat(g.Shape(x, end=1), [-1], axis=0))
    return g.model(g.Softmax(g.Gemm(x, g.weights(3, 64), g.weights(3), transB=1), axis=1))


def test_damaged_files_are_refused_or_give_valid_ir():
    random = np.random.default_rng(0)
    model = small_network()
    data = model.SerializeToString()
    assert survives_import(data) == "accepted"
    outcomes = {survives_import(mutate(model, random)) for _ in range(300)}
    assert outcomes == {"accepted", "refused"}
    for _ in range(100):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.integers(256)
        survives_import(bytes(damaged))
        assert survives_import(data[: random.integers(len(data))]) == "refused"
