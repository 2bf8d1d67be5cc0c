"""Openings for the few random graphs that are large enough for the passes that save time."""

import numpy as np

from weight_recipes import weights

_BAND_ELEMENTS = 170_000
"""As floats, over half of the largest L2 of any target, which is where `fuse-bands` starts."""


def _conv(r, x, filters, size, **options):
    shape = filters, x.shape[1] // options.get("group", 1), size, size
    bias = r.pick([None, weights(r, x, filters)])
    return r.node("Conv", x, weights(r, x, *shape), bias, **options)


def _activation(r, x):
    op = r.pick(["Relu", "Relu", "Tanh", None])
    return r.node(op, x) if op else x


def dense_convolutions(r, _):
    """3x3, with enough channels for Winograd, and then an operator that can tell its rounding."""
    batch, height, width = r.pick([(1, 14, 14), (2, 9, 23), (None, 12, 13), (1, None, 28)])
    x = r.input((batch, r.pick([24, 32, 35]), height, width), np.float32)
    for _ in range(r.between(1, 2)):
        pads = [r.pick([1, 1, 1, 0 if height else 1]) for _ in range(4)]
        x = _activation(r, _conv(r, x, r.pick([32, 32, 41]), 3, pads=pads))
    if op := r.pick([None, None, "Sign", "Sigmoid"]):
        r.node(op, x)


def separable_chain(r, _):
    """Pointwise and depthwise layers whose results overflow L2."""
    channels, width = r.pick([32, 44, 48]), r.between(45, 70)
    height = _BAND_ELEMENTS // (channels * width) + r.between(1, 9)
    x = r.input((1, r.pick([3, 8]), height, width), np.float32)
    x = _activation(r, _conv(r, x, channels, 1))
    pads, stride = [r.pick([1, 1, 0]) for _ in range(4)], r.between(1, 2)
    x = _activation(r, _conv(r, x, channels, 3, group=channels, pads=pads, strides=[stride] * 2))
    _conv(r, x, r.pick([4, 9]), 1)


def open_depthwise(r, _):
    """An image of any size, run at a tiny one."""
    channels = r.pick([8, 19, 32])
    x = r.input((1, channels, None, r.pick([None, 30])), np.float32)
    _activation(r, _conv(r, x, channels, 3, group=channels, pads=[1] * 4))


def long_sum(r, _):
    x = r.input((1, r.between(1, 2), r.between(500, 600), r.between(500, 600)), np.float32)
    op = r.pick(["GlobalAveragePool", "ReduceMean", "ReduceL2"])
    r.node(op, r.private_node("Abs", x)[0])


RECIPES = [dense_convolutions, separable_chain, dense_convolutions, open_depthwise]
RECIPES += [dense_convolutions, separable_chain, long_sum, dense_convolutions, separable_chain]
"""The large graphs take these in turn."""
