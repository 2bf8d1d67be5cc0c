"""Layers whose vectors run along the rows of channels-first planes, against ONNX Runtime."""

import numpy as np
import pytest

from graphs import Graph
from running import assert_matches, compile_for, onnx_runtime, run_artifact


def random_pool(g, x, rank):
    kernel = g.random.integers(1, 5, rank)
    window = {
        "kernel_shape": kernel.tolist(),
        "strides": g.random.integers(1, 4, rank).tolist(),
        "pads": g.random.integers(0, np.tile(kernel, 2) // 2 + 1).tolist(),
    }
    if g.random.random() < 0.5:
        return g.MaxPool(x, dilations=g.random.integers(1, 3, rank).tolist(), **window)
    return g.AveragePool(x, count_include_pad=int(g.random.integers(2)), **window)


@pytest.mark.parametrize("cpu", ["native", "cortex-a53"])
def test_pools(cpu):
    g = Graph()
    outputs = []
    for shape in [(2, 3, 1100), (1, 2, 9, 41), (2, 3, 8, 9, 30), (1, 2, 7, 8, 33)]:
        x = g.input(f"x{len(outputs)}", shape)
        outputs += [g.Relu(random_pool(g, x, len(shape) - 2)) for _ in range(3)]
        outputs += [g.GlobalAveragePool(x), g.GlobalMaxPool(x)]
    assert_matches(g.model(*outputs), cpu=cpu, sanitize=cpu == "native")


def test_quantised_pools():
    g = Graph()
    x = g.qdq(g.input("x", (1, 35, 9, 41)), 0.03, np.uint8(100))
    pools = [*(random_pool(g, x, 2) for _ in range(4)), g.GlobalAveragePool(x)]
    assert_matches(g.model(*(g.qdq(y, 0.03, np.uint8(100)) for y in pools)))


def test_open_sizes():
    g = Graph()
    x = g.input("x", (1, "channels", "height", "width"))
    pads = np.array([0, 0, 1, 2, 0, 0, 2, 1])
    model = g.model(
        g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        g.GlobalMaxPool(x),
        g.Transpose(x, perm=[0, 2, 3, 1]),
        g.Neg(g.Transpose(x, perm=[0, 1, 3, 2])),
        g.ArgMax(x, axis=3, select_last_index=1),
        g.CumSum(x, np.int64(2)),
        *(g.Pad(x, pads, mode=mode) for mode in ("edge", "reflect", "wrap")),
    )
    artifact = compile_for(model, shapes={"x": (1, (1, 80), (3, 80), (3, 700))})
    for shape in [(1, 1, 3, 3), (1, 3, 17, 600), (1, 70, 5, 33)]:
        values = g.random.integers(-9, 9, shape).astype(np.float32)
        expected = onnx_runtime(model, [values])
        for actual, wanted in zip(run_artifact(artifact, [values], 2), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_an_enlarged_output_of_grouped_convolutions(mode):
    g = Graph()
    x = g.Conv(g.input("x", (2, 24, 9, 17)), g.weights(18, 4, 3, 3), group=6, pads=[1] * 4)
    scales = g.constant([1, 1, 3, 4], np.float32)
    assert_matches(g.model(g.Sigmoid(g.Resize(x, None, scales, mode=mode))), threads=2)
