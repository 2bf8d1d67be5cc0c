"""Weights whose damage the first samples would not show, though no branch hides them."""

import numpy as np
import pytest

from graphs import Graph
from test_check_reach import body, damaged, rare


def late_relu(g, x):
    """It fires only on inputs near 300, beside a path that always does."""
    weights = np.abs(g.random.standard_normal((16, 32))).astype(np.float32)
    hidden = g.Relu(g.Add(g.MatMul(x, weights), -280 * weights.sum(0)))
    return g.Add(g.MatMul(hidden, rare(g, 32, 4)), g.MatMul(x, g.weights(16, 4)))


def masked_sum(g, x):
    is_large = g.Cast(g.Greater(g.ReduceMean(x), 100.0), to=1)
    return g.Add(g.Mul(g.MatMul(x, rare(g, 16, 4)), is_large), g.Slice(x, [0], [4], [1]))


def large_bias(g, x):
    return g.Add(g.Mul(g.MatMul(x, rare(g, 16, 4)), 1e-4), np.full(4, 1013, np.float32))


def saturated(g, x):
    return g.Sigmoid(g.Add(g.Mul(g.MatMul(x, rare(g, 16, 4)), 0.02), np.full(4, 12, np.float32)))


def late_loop(g, x):
    def step(_, __, value):
        value = g.Mul(g.MatMul(value, rare(g, 16, 16)), 0.1)
        return g.Greater(g.ReduceMax(value, keepdims=0), 100.0), value

    inputs = ("i", (), np.int64), ("c", (), bool), ("value", (1, 16), np.float32)
    starts = g.Greater(g.ReduceMax(x, keepdims=0), 100.0)
    return g.Reshape(g.Loop(10, starts, x, body=body(g, step, *inputs)), [16])


def model_of(function):
    g = Graph()
    return g.model(function(g, g.input("x", (1, 16))))


@pytest.mark.parametrize("function", [late_relu, masked_sum, large_bias, saturated, late_loop])
def test_an_input_is_found_that_shows_them(check, function):
    model = model_of(function)
    right = check(model)
    assert (right.status, "(reach)" in right.out) == (0, False), right.out
    assert check(model, compiled=damaged(model, ...)).status == 1


def test_a_gate_that_no_input_opens_is_inconclusive(check):
    def never(g, x):
        hidden = g.Relu(g.Sub(g.Tanh(g.MatMul(x, g.weights(16, 8))), 2.0))
        return g.Add(g.MatMul(hidden, rare(g, 8, 4)), g.MatMul(x, g.weights(16, 4)))

    result = check(model_of(never))
    assert result.status == 3
    assert "'rare'" in result.out
    assert "would change nothing" in result.out


def test_a_given_input_that_shows_no_matrix_is_inconclusive(check):
    def only_bias(g, x):
        hidden = g.Relu(g.Sub(g.MatMul(x, rare(g, 16, 8)), 50.0))
        return g.Add(g.MatMul(hidden, g.weights(8, 4)), g.weights(4))

    x = np.linspace(-1, 1, 16, dtype=np.float32)[None]
    assert check(model_of(only_bias), "--input", x).status == 3
    assert check(model_of(only_bias), "--input", 500 * x).status == 0


def test_the_upper_bound_of_a_clip_is_reached(check):
    def network(bound):
        return model_of(lambda g, x: g.Clip(g.Mul(g.MatMul(x, g.weights(16, 8)), 0.02), 0.0, bound))

    assert check(network(6.0), compiled=network(1e30)).status == 1


def test_each_row_that_a_slice_may_take_is_visited(check):
    g = Graph()
    start = g.input("start", (1,), np.int64)
    row = g.Slice(rare(g, 300, 8), start, g.Add(start, [1]), [0])
    model = g.model(g.Add(g.ReduceSum(row, [0]), g.input("x", (1, 8))))
    assert check(model).status == 0
    assert check(model, compiled=damaged(model, 217)).status == 1
