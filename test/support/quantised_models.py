"""Small float models with the structures that a quantizer must know, and what one loses."""

import numpy as np

from graphs import Graph
from running import onnx_runtime

TOKENS, WIDTH = 12, 32


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def distance(actual, expected):
    return np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected)


def loss(quantised, model, samples):
    """Of the first output, under ONNX Runtime."""
    return distance(*([onnx_runtime(m, [x])[0] for x in samples] for m in (quantised, model)))


def dense(g, x, inputs, outputs, name):
    weights = g.random.standard_normal((inputs, outputs), np.float32) / inputs**0.5
    return g.Add(g.MatMul(x, weights, name=name), g.weights(outputs))


def encoder(tokens=TOKENS, spells_norms=False):
    """One channel of each norm is a hundred times the others, as in a trained transformer."""
    g = Graph()
    gain = np.where(np.arange(WIDTH) == 5, 100, 1).astype(np.float32)

    def norm(x):
        if not spells_norms:
            return g.LayerNormalization(x, gain)
        centred = g.Sub(x, g.ReduceMean(x, [-1]))
        deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), [-1]), 1e-5))
        return g.Mul(g.Div(centred, deviation), gain)

    def projection(x, outputs, name):
        weights = g.random.standard_normal((WIDTH, outputs), np.float32) / WIDTH**0.5
        return g.MatMul(x, weights / gain[:, None], name=name)

    x = g.input("x", (1, tokens, WIDTH))
    normalised = norm(x)
    q, k, v = (projection(normalised, WIDTH, f"attention.{name}") for name in "qkv")
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), WIDTH**-0.5)
    x = g.Add(x, dense(g, g.MatMul(g.Softmax(scores), v), WIDTH, WIDTH, "attention.out"))
    hidden = g.Gelu(projection(norm(x), 64, "mlp.up"))
    return g.model(g.Add(x, dense(g, hidden, 64, WIDTH, "mlp.down"), outputs=["y"]))


def with_a_fragile_layer():
    """The layer `fragile` takes small differences of large values."""
    g = Graph()
    x = g.Relu(dense(g, g.input("x", (4, 16)), 16, 16, "first"))
    common = g.random.standard_normal((16, 16), np.float32) * 5
    spread = np.hstack([common + np.eye(16, dtype=np.float32), common])
    x = g.MatMul(x, spread, name="spread")
    x = g.MatMul(x, np.vstack([np.eye(16), -np.eye(16)]).astype(np.float32), name="fragile")
    x = g.Relu(dense(g, x, 16, 16, "fourth"))
    return g.model(g.Identity(dense(g, x, 16, 16, "last"), outputs=["y"]))
