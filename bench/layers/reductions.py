"""Layers that combine many elements without weights: reductions, norms, pools and scans."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.layers.graph import Graph, Row, quantised, single, spell

_IMAGE = (1, 64, 56, 56)
_TOKENS = (1, 128, 768)
_VOLUME = (1, 32, 16, 32, 32)


def _suppression(g: Graph, boxes: int, classes: int) -> str:
    corners = g.random.uniform(0, 600, (1, boxes, 2))
    sides = g.random.uniform(10, 150, (1, boxes, 2))
    scores = g.random.random((1, classes, boxes)) ** 16
    places = np.concatenate([corners, corners + sides], -1)
    return g.NonMaxSuppression(
        g.feed(places.astype("f4")), g.feed(scores.astype("f4")), [100], [0.5], [0.25]
    )


def _reductions() -> Iterator[Row]:
    for kind in ("ReduceSum", "ReduceMax"):
        for shape, axes in [(_TOKENS, [2]), (_TOKENS, [1]), (_IMAGE, [1]), (_IMAGE, [0, 1, 2, 3])]:
            yield single(kind, shape, axes, note=f"over {axes}")
    yield single("ReduceMax", (1, 8400, 80), [2], note="over [2]")
    yield single("ReduceSum", (50000, 4), [1], note="over [1]")
    yield single("ReduceSum", (4096, 256), [0], note="over [0]")
    yield single("ReduceMean", _IMAGE, [2, 3], note="over [2, 3]")
    for kind in ("ReduceMin", "ReduceL2", "ReduceLogSumExp", "ReduceProd"):
        yield single(kind, _TOKENS, [2], note="over [2]", low=0.9, high=1.1)
    for kind, dtype in [
        ("ReduceSum", "i4"),
        ("ReduceSum", "i8"),
        ("ReduceMax", "u1"),
        ("ReduceMin", "i4"),
    ]:
        yield single(kind, _TOKENS, [2], note="over [2]", dtype=dtype, low=0, high=200)
    for shape, axis in [((1, 21, 128, 128), 1), ((8, 32000), 1), ((1, 8400, 80), 2)]:
        yield single("ArgMax", shape, note=f"over {axis}", axis=axis)
    for shape, axis in [((128, 768), 1), ((1, 256, 512), 1)]:
        yield single("CumSum", shape, axis, note=f"over {axis}")
    for shape, count in [((1, 50257), 50), ((1, 24000), 300), ((1024, 64), 2), ((1, 4096), 4096)]:
        yield single("TopK", shape, [count], note=str(count), outputs=2)
    yield Row("NonMaxSuppression 8400 boxes, 20 classes", lambda g: _suppression(g, 8400, 20))


def _norms() -> Iterator[Row]:
    for shape, axis in [
        ((12, 128, 128), 2),
        ((1, 50257), 1),
        ((1, 21, 128, 128), 1),
        ((1, 16, 4, 8400), 1),
        ((17640, 2), 1),
        ((8732, 21), 1),
    ]:
        yield single("Softmax", shape, note=f"over {axis}", axis=axis)
    yield single("LogSoftmax", (200, 1024))
    yield quantised("Softmax", (12, 128, 128))
    for shape, dtype in [(_TOKENS, "f4"), ((1, 3136, 96), "f4"), (_TOKENS, "f2")]:
        scale = np.linspace(0.5, 1.5, shape[-1], dtype=dtype)
        yield single("LayerNormalization", shape, scale, scale, dtype=dtype)
    scale = np.linspace(0.5, 1.5, 64, dtype="f4")
    for shape in (_IMAGE, (1, 64, 8000)):
        yield single("InstanceNormalization", shape, scale, scale)
    yield single("GroupNormalization", _IMAGE, scale, scale, num_groups=32)
    yield single("BatchNormalization", _IMAGE, scale, scale, scale, scale)
    yield single("LpNormalization", _TOKENS)
    yield single("LRN", _IMAGE, size=5)


def _pools() -> Iterator[Row]:
    for kind in ("MaxPool", "AveragePool"):
        for shape, size, stride, pad in [
            ((1, 64, 112, 112), 3, 2, 1),
            (_IMAGE, 2, 2, 0),
            ((1, 256, 20, 20), 5, 1, 2),
            ((1, 1, 256, 256), 3, 1, 1),
            ((1, 128, 4000), 3, 3, 0),
            (_VOLUME, 2, 2, 0),
            (_VOLUME, 3, 2, 1),
        ]:
            rank = len(shape) - 2
            window: dict[str, Any] = {
                "kernel_shape": [size] * rank,
                "strides": [stride] * rank,
                "pads": [pad] * 2 * rank,
            }
            note = f"{spell([size] * rank)} stride {stride}"
            yield single(kind, shape, note=note, **window)
            if shape == _IMAGE:
                yield quantised(kind, shape, note=note, **window)
    yield single(
        "MaxPool", _IMAGE, note="with indices", kernel_shape=[2, 2], strides=[2, 2], outputs=2
    )
    for shape in (_IMAGE, (1, 1280, 7, 7), _VOLUME):
        yield single("GlobalAveragePool", shape)
    yield single("GlobalMaxPool", _IMAGE)
    yield quantised("GlobalAveragePool", (1, 1280, 7, 7))


def rows() -> Iterator[Row]:
    yield from _reductions()
    yield from _norms()
    yield from _pools()
