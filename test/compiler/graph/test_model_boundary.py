"""The options that change a model's inputs and outputs."""

import numpy as np
import onnx
import pytest

import ferrule
from graphs import Graph
from running import assert_close, assert_within_units, compile_for, onnx_runtime, run_artifact

MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
OUTPUT_SCALE = 0.04


def small_network(quantised, shape=(1, 3, 6, 7)):
    g = Graph()
    weights = g.quantised_weights if quantised else g.weights

    def rounded(x, scale=OUTPUT_SCALE):
        return g.qdq(x, scale, -5) if quantised else x

    x = rounded(g.input("x", shape), 0.021)
    y = rounded(g.Relu(g.Conv(x, weights(8, 3, 3, 3), g.weights(8), pads=[1] * 4)))
    return g, y, weights, rounded


def one_layer(quantised):
    g, y, _, _ = small_network(quantised)
    return g.model(y)


@pytest.mark.parametrize("quantised", [False, True])
def test_a_camera_frame_is_normalised_before_it_is_padded(quantised):
    model = one_layer(quantised)
    artifact = compile_for(
        model,
        input_type="uint8",
        input_layout="nhwc",
        mean=MEAN,
        std=STD,
        require_integer=quantised,
    )
    [described] = artifact.manifest["inputs"]
    assert (described["dtype"], described["shape"]) == ("uint8", [1, 6, 7, 3])
    frame = np.random.default_rng(0).integers(0, 256, (1, 6, 7, 3), np.uint8)
    normalised = ((frame - MEAN) / STD).astype(np.float32).transpose(0, 3, 1, 2)
    [actual], [expected] = run_artifact(artifact, [frame]), onnx_runtime(model, [normalised])
    if quantised:
        assert_within_units(actual, expected, OUTPUT_SCALE)
    else:
        assert_close(actual, expected)


def test_preprocessing_keeps_symbolic_sizes():
    g, y, _, _ = small_network(False, ("n", 3, "h", 7))
    model = g.model(y)
    shapes = {"x": ((1, 2), 3, (4, 9), 7)}
    artifact = compile_for(model, shapes=shapes, input_layout="nhwc", std=2)
    x = np.random.default_rng(0).standard_normal((2, 5, 7, 3), np.float32)
    [expected] = onnx_runtime(model, [x.transpose(0, 3, 1, 2) / 2])
    assert_close(run_artifact(artifact, [x])[0], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": (1, 2)}, "mean has 2 values, but input 'x' has 3 channels"),
        ({"std": (1, 0, 1)}, "std"),
        ({"integer_io": True}, "input 'x' cannot be integer"),
        ({"require_integer": True}, "the model is not quantised"),
    ],
)
def test_an_option_that_does_not_fit_the_model_is_an_error(options, message):
    with pytest.raises(ferrule.Error, match=message):
        compile_for(one_layer(False), **options)


def test_a_model_that_takes_channels_last_itself_is_normalised_along_them():
    g = Graph()
    artifact = compile_for(g.model(g.Abs(g.input("x", (1, "height", 4, 3)))), mean=MEAN, std=STD)
    x = g.random.uniform(0, 255, (1, 3, 4, 3)).astype("f")
    assert_close(run_artifact(artifact, [x])[0], abs((x - MEAN) / STD).astype("f"))


def test_integer_io_gives_the_integers_and_their_meaning():
    model = one_layer(True)
    artifact = compile_for(model, integer_io=True, require_integer=True)
    [source], [result] = artifact.manifest["inputs"], artifact.manifest["outputs"]
    assert (source["dtype"], source["zero_point"]) == (result["dtype"], -5) == ("int8", -5)
    x = np.random.default_rng(0).integers(-128, 128, source["shape"], np.int8)
    [y] = run_artifact(artifact, [x])

    def real(integers, tensor):
        return (integers.astype(np.float32) - tensor["zero_point"]) * np.float32(tensor["scale"])

    assert_within_units(real(y, result), onnx_runtime(model, [real(x, source)])[0], OUTPUT_SCALE)


@pytest.mark.parametrize("quantised", [False, True])
def test_each_exposed_layer_equals_the_node_that_it_is_named_after(quantised):
    g, y, weights, rounded = small_network(quantised, ("n", 3, 6, 7))
    y = rounded(g.MaxPool(y, kernel_shape=[2, 2]))
    branches = [rounded(g.Conv(y, weights(4, 8, 1, 1))) for _ in range(2)]
    y = rounded(g.Add(y, rounded(g.Concat(*branches, axis=1))))
    y = rounded(g.Flatten(rounded(g.GlobalAveragePool(y))))
    model = g.model(rounded(g.Gemm(y, weights(5, 8), transB=1)))
    artifact = compile_for(model, shapes={"x": ((1, 3), 3, 6, 7)}, expose_layers=True)
    exposed = artifact.manifest["outputs"][1:]
    assert len(exposed) >= 8

    nodes = {node.name: node for node in model.graph.node}
    readers = {node.input[0]: node for node in model.graph.node}
    for tensor in exposed:
        node = nodes[tensor["name"]]
        node = readers[node.output[0]] if node.op_type == "QuantizeLinear" else node
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info(node.output[0]))
    x = np.random.default_rng(0).standard_normal((2, 3, 6, 7), np.float32)
    for tensor, actual, expected in zip(
        exposed, run_artifact(artifact, [x])[1:], onnx_runtime(model, [x])[1:], strict=True
    ):
        real = (actual.astype(np.float32) - tensor.get("zero_point", 0)) * tensor.get("scale", 1)
        if quantised:
            assert_within_units(real, expected, OUTPUT_SCALE, name=tensor["name"])
        else:
            assert_close(real, expected, name=tensor["name"])
