"""The meaning of the loop passes: their IR is run, and compared with ONNX Runtime."""

import numpy as np
import pytest

from graphs import Graph
from running import (
    assert_close,
    assert_matches,
    compile_for,
    onnx_runtime,
    random_inputs,
    run_artifact,
)

LOOP_STEPS = [
    "materialize-padding",
    "bufferize",
    "elide-copies",
    "form-layers",
    "fuse-bands",
    "tile-winograd",
    "tile-layers",
    "lower-elementwise",
    "tile-dispatch",
    "lower-to-reference",
    "flatten-tensor",
    "vectorize-loop",
    "storage-rewrite",
    "outline-scopes",
    "remove-no-op",
]


def conv(g, x, channels, depth, size=3, **attributes):
    weights = g.weights(channels, depth // attributes.get("group", 1), size, size)
    return g.Conv(x, weights, g.weights(channels), **{"pads": [size // 2] * 4, **attributes})


def every_kind_of_layer():
    g = Graph()
    x = g.Relu(conv(g, g.input("x", (1, 3, 18, 17)), 40, 3))
    branches = [
        g.Add(conv(g, x, 40, 40), x),
        g.Sigmoid(conv(g, x, 40, 40, 5, group=40)),
        g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
    ]
    y = g.Flatten(g.GlobalAveragePool(g.Concat(*branches, axis=1)))
    wide = conv(g, g.input("image", (1, 2, 96, 90)), 64, 2, 1)
    banded = conv(g, g.Relu(wide), 64, 64, group=64, strides=[2, 2])
    quantised = g.qdq(g.input("q", (1, 5, 6, 9)), 0.05, 7)
    quantised = g.Conv(quantised, g.quantised_weights(19, 5, 3, 3), pads=[1] * 4)
    return g.model(g.Gemm(y, g.weights(120, 10)), banded, g.qdq(quantised, 0.04, -3))


@pytest.mark.parametrize("step", LOOP_STEPS)
def test_the_ir_after_each_step_computes_the_model(step):
    assert_matches(every_kind_of_layer(), cpu="x86-64-v3", reference_after=step)


def random_layer(g, x, channels):
    """Returns the output and its channels. An image of 7 pixels or more keeps at least one."""
    pick = lambda *choices: choices[g.random.integers(len(choices))]  # noqa: E731
    window = [pick(1, 2, 3), pick(1, 2, 3)]
    geometry = {
        "kernel_shape": window,
        "strides": [pick(1, 1, 2), pick(1, 1, 3)],
        "pads": [int(g.random.integers(window[axis % 2])) for axis in range(4)],
    }
    kind = pick("conv", "conv", "depthwise", "grouped", "transposed", "max", "average")
    if kind == "max":
        return g.MaxPool(x, **geometry), channels
    if kind == "average":
        return g.AveragePool(x, count_include_pad=pick(0, 1), **geometry), channels
    if kind == "transposed":
        return g.ConvTranspose(x, g.weights(channels, 6, *window), **geometry), 6
    groups = {"conv": 1, "depthwise": channels, "grouped": 2}[kind]
    outputs = channels if kind == "depthwise" else pick(2, 18, 34, 70)
    weights = g.weights(outputs, channels // groups, *window)
    dilations = [pick(1, 2), pick(1, 3)]
    y = g.Conv(x, weights, g.weights(outputs), group=groups, dilations=dilations, **geometry)
    return y, outputs


@pytest.mark.parametrize("seed", range(4))
def test_random_layers_over_symbolic_shapes(seed):
    g = Graph(seed=seed)
    x = g.input("x", ("n", 6, "h", "w" if seed % 2 else 19))
    outputs = []
    for _ in range(4):
        y, channels = random_layer(g, x, 6)
        joined = g.Concat(g.Relu(y), conv(g, y, 10, channels), axis=1)
        outputs.append(conv(g, joined, channels + 10, channels + 10, group=channels + 10))
    model = g.model(*outputs)
    shapes = {"x": "1..3x6x7..20x" + ("7..33" if seed % 2 else "19")}
    artifact = compile_for(model, "native" if seed < 3 else "generic", shapes=shapes)
    for size in (0.0, 0.3, 0.7, 1.0):
        inputs = random_inputs(artifact, seed, size)
        results = run_artifact(artifact, inputs, threads=2, sanitize=seed == 3 and size == 0.3)
        for actual, expected in zip(results, onnx_runtime(model, inputs), strict=True):
            assert_close(actual, expected)


def test_symbolic_matrices_multiply_on_the_kernels():
    g = Graph()
    product = g.MatMul(g.input("a", (2, "m", "k")), g.input("b", (2, "k", "n")))
    model = g.model(g.Relu(product))
    artifact = compile_for(model, shapes={"a": "2x1..40x1..9", "b": "2x1..9x1..100"})
    assert not any(layer["declined"] for layer in artifact.manifest["layers"])
    for m, k, n in ((1, 1, 1), (5, 9, 17), (40, 3, 100), (13, 4, 64)):
        inputs = [g.random.standard_normal(shape, "f") for shape in ((2, m, k), (2, k, n))]
        assert_close(run_artifact(artifact, inputs)[0], np.maximum(inputs[0] @ inputs[1], 0))


def test_threads_change_no_bit():
    artifact = compile_for(every_kind_of_layer())
    kernels = {layer["kernel"] for layer in artifact.manifest["layers"]}
    assert {"conv+depthwise_conv", "max_pool", "matmul"} <= kernels
    inputs = random_inputs(artifact)
    serial = run_artifact(artifact, inputs)
    for threads in (2, 3):
        for actual, expected in zip(run_artifact(artifact, inputs, threads), serial, strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("seed", range(3))
def test_chains_run_band_by_band_on_any_number_of_threads(seed):
    g = Graph(seed=seed)
    height, size, stride = ((61, 3, 2), (47, 5, 1), (90, 4, 3))[seed]
    x = g.input("x", (1 + seed % 2, 3, height, 70))
    y = g.Relu(conv(g, x, 20, 3, 1))
    y = conv(g, y, 20, 20, size, group=20, pads=[seed, 1, 2, 0])
    y = conv(g, conv(g, y, 24, 20, 1), 24, 24, group=24, strides=[stride] * 2, dilations=[2, 1])
    model = g.model(y)
    artifact = assert_matches(model, cpu="generic", sanitize=seed == 0)
    assert any(layer["kernel"].count("+") for layer in artifact.manifest["layers"])
    inputs = random_inputs(artifact)
    serial = run_artifact(artifact, inputs)[0]
    for threads in (2, 3, 5):
        np.testing.assert_array_equal(run_artifact(artifact, inputs, threads)[0], serial)
