"""Quantising an ONNX model keeps every user of a tensor that it folds or stops rounding."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule
from graphs import Graph
from running import onnx_runtime


def norm(g, x):
    return g.BatchNormalization(x, *g.random.uniform(0.2, 1, (4, 4)).astype(np.float32))


def in_a_branch(g, x):
    result = helper.make_tensor_value_info("negated", TensorProto.FLOAT, None)
    body = helper.make_graph([helper.make_node("Neg", [x], ["negated"])], "body", [], [result])
    is_true = g.Less(g.ReduceMin("x", keepdims=0), 0.0)
    return g.If(is_true, then_branch=body, else_branch=body)


WIRINGS = {
    "residual": lambda g, y, again: [g.Add(y, g.Relu(norm(g, y)))],
    "norm_of_an_output": lambda g, y, again: [y, norm(g, y)],
    "relu_of_an_output": lambda g, y, again: [y, g.Relu(y)],
    "clip_of_an_output": lambda g, y, again: [y, g.Clip(y, 0.0, 1.0)],
    "relu_beside_a_branch": lambda g, y, again: [g.Relu(y), in_a_branch(g, y)],
    "relu_beside_a_sum": lambda g, y, again: [g.Add(g.Relu(y), y)],
    "shared_gate": lambda g, y, again: [gate := g.Sigmoid(y), g.Mul(y, gate)],
    "shared_weights": lambda g, y, again: [norm(g, y), again("Conv")],
    "weights_on_both_axes": lambda g, y, again: [y, again("ConvTranspose")],
}


@pytest.mark.parametrize("wiring", WIRINGS)
def test_the_quantised_model_follows_the_float_one(wiring):
    g = Graph()
    x, weights = g.input("x", (2, 4, 6, 6)), (g.weights(4, 4, 3, 3), g.weights(4))
    outputs = WIRINGS[wiring](g, g.Conv(x, *weights), lambda op: g.node(op, g.Neg(x), *weights))
    model, data = g.model(*outputs), g.random.standard_normal((2, 4, 6, 6), np.float32)
    quantised = ferrule.quantize(model, data)
    pairs = zip(onnx_runtime(quantised, [data]), onnx_runtime(model, [data]), strict=True)
    for actual, expected in pairs:
        assert 0 < np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)
