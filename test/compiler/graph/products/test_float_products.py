"""Sums of products in every spelling reach the kernels, with the MACs that their source needs."""

import math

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


def macs_by_node(artifact):
    assert not [layer["name"] for layer in artifact.manifest["layers"] if "plain_loops" in layer]
    macs = {}
    for layer in artifact.manifest["layers"]:
        name = layer["name"].partition("#")[0]
        macs[name] = macs.get(name, 0) + layer["macs"]
    return macs


def assert_matches_at_all_sizes(model, shapes):
    artifact = compile_for(model, shapes=shapes)
    for size in (0, 0.3, 1):
        inputs = random_inputs(artifact, size=size)
        results = run_artifact(artifact, inputs, threads=2)
        for pair in zip(results, onnx_runtime(model, inputs), strict=True):
            assert_close(*pair)
    return artifact


def test_einsum_takes_the_cheapest_order():
    g = Graph()
    sizes = {"b": 2, "h": 3, "i": 5, "j": 9, "k": 4, "l": 17}

    def einsum(equation, constant=None):
        terms = equation.split("->")[0].split(",")
        operands = [
            g.weights(*shape) if n == constant else g.input(f"x{len(g.inputs)}", shape)
            for n, shape in enumerate([sizes[label] for label in term] for term in terms)
        ]
        return g.Einsum(*operands, equation=equation, name=equation)

    outputs = [
        einsum("bhik,bhjk->bhij"),
        einsum("bik,bkhj->jbih"),
        einsum("hkj,bihk->bij", constant=0),
        einsum("lk,kj,j->l"),
        einsum("iij,jkl->ki"),
        einsum("bi,bij->bj"),
    ]
    macs = macs_by_node(assert_matches(g.model(*outputs)))
    assert macs["bhik,bhjk->bhij"] == macs["hkj,bihk->bij"] == 2 * 3 * 5 * 9 * 4
    assert macs["lk,kj,j->l"] == 4 * 9 + 17 * 4
    assert macs["bi,bij->bj"] == 2 * 5 * 9


def test_a_sum_of_a_broadcast_product_is_a_matmul():
    g = Graph()
    a, b = g.input("a", ("n", 1, 12)), g.input("b", (1, "n", 12))
    pairs = g.ReduceSum(g.Mul(a, b), [2], keepdims=0)
    dense = g.ReduceMean(g.Mul(a, g.weights(10, 12)), [2])
    model = g.model(pairs, dense, g.Einsum(a, b, equation="aik,jbk->ba"))
    assert_matches_at_all_sizes(model, {"a": ((1, 21), 1, 12)})
    artifact = compile_for(model, shapes={"a": (21, 1, 12)})
    assert [layer["kernel"] for layer in artifact.manifest["layers"]].count("matmul") == 3


def volumes(g, x, weights):
    return [
        g.Conv(x, weights(9, 4, 3, 2, 3), g.weights(9), pads=[1, 0, 1, 2, 1, 0], name="dense"),
        g.Conv(x, weights(6, 2, 2, 3, 1), group=2, strides=[2, 1, 2], dilations=[2, 1, 1]),
        g.Conv(x, weights(4, 1, 3, 3, 3), g.weights(4), group=4, pads=[1] * 6, name="depthwise"),
        g.Conv(x, weights(9, 4, 3, 1, 1), pads=[1, 0, 0] * 2),
        g.ConvTranspose(x, weights(4, 9, 3, 2, 2, axis=1), g.weights(9), strides=[2, 2, 1]),
    ]


def test_volumes():
    g = Graph()
    x = g.input("x", (2, 4, "depth", 4, 5))
    outputs = [g.Relu(y) for y in volumes(g, x, lambda *shape, axis=0: g.weights(*shape))]
    outputs.append(g.ConvTranspose(x, g.weights(4, 1, 1, 1, 1), group=2, strides=[3, 1, 1]))
    outputs.append(g.Conv(g.Unsqueeze(x, [5]), g.weights(3, 4, 2, 2, 2, 1)))
    assert_matches_at_all_sizes(g.model(*outputs), {"x": (2, 4, (3, 6), 4, 5)})


def test_quantised_volumes_are_all_integer():
    g = Graph()
    x = g.DequantizeLinear(g.input("x", (1, 4, 5, 4, 5), np.uint8), np.float32(0.02), np.uint8(99))
    outputs = [g.qdq(g.Relu(y), 0.04, -20) for y in volumes(g, x, g.quantised_weights)]
    macs = macs_by_node(assert_matches(g.model(*outputs), require_integer=True))
    assert macs["dense"] == (6 * 4 * 4) * math.prod((9, 4, 3, 2, 3))
    assert macs["depthwise"] == (5 * 4 * 5) * 4 * 27


def transposed(g, x, weights):
    def layer(filters, *window, **attributes):
        sizes = (4, filters // attributes.get("group", 1), *window)
        return g.ConvTranspose(x, weights(*sizes), g.weights(filters), **attributes)

    return [
        layer(9, 4, 4, strides=[2, 2], pads=[1] * 4, name="even"),
        layer(4, 3, 5, strides=[2, 3], pads=[0, 2, 1, 0], group=4, output_padding=[1, 0]),
        layer(6, 1, 3, strides=[2, 4], dilations=[1, 2], group=2),
    ]


def test_transposed_convolutions_skip_their_zeros():
    g = Graph()
    x = g.input("x", (2, 4, "h", "w"))
    outputs = transposed(g, x, g.weights)
    outputs[0] = g.Add(outputs[0], g.Resize(g.Slice(x, [0], [1], [1]), None, [1.0, 1.0, 2.0, 2.0]))
    assert_matches_at_all_sizes(g.model(*outputs), {"x": (2, 4, (1, 5), (1, 14))})


@pytest.mark.parametrize("cpu", ["native", "cortex-m4"])
def test_each_phase_of_a_quantised_one_has_its_own_bias(cpu):
    g = Graph()
    x = g.DequantizeLinear(g.input("x", (1, 4, 3, 5), np.int8), np.float32(0.02), np.int8(-70))
    outputs = transposed(g, x, lambda *shape: g.quantised_weights(*shape, axis=1))
    artifact = assert_matches(g.model(*(g.qdq(y, 0.05) for y in outputs)), cpu=cpu)
    assert macs_by_node(artifact)["even"] == (3 * 5) * (4 * 9 * 16)


def test_taps_in_padding_are_dropped():
    g = Graph()
    x = g.input("x", (1, 3, 4, 7))
    y = g.Conv(x, g.weights(9, 3, 3, 5), dilations=[4, 4], pads=[4, 8, 4, 8], name="wide")
    assert macs_by_node(assert_matches(g.model(y)))["wide"] == (4 * 7 * 9) * 3 * (1 * 3)


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_each_region_skips_its_own_taps_in_padding(optimize):
    g = Graph()
    x = g.input("x", (2, 6, 9, 13))
    halves = g.Conv(x, g.weights(6, 6, 3, 3), g.weights(6), dilations=[5, 5], pads=[5] * 4)
    causal = g.Conv(
        x, g.weights(18, 3, 3, 2), group=2, dilations=[4, 1], strides=[2, 1], pads=[8, 1, 1, 0]
    )
    model = g.model(g.Relu(g.Add(halves, x)), causal)
    artifact = assert_matches(model, cpu="x86-64-v3", threads=2, optimize=optimize)
    if optimize == "speed":
        assert ".taps = {2, 2}" in (artifact.path / "lib0.c").read_text()


@pytest.mark.parametrize("cpu", ["native", pytest.param("cortex-a76", marks=pytest.mark.slow)])
def test_few_output_channels(cpu):
    g = Graph()
    x, rows = g.input("x", (1, 45, 3, 11)), g.input("rows", (13, 203))
    rounded = g.DequantizeLinear(
        g.input("q", (1, 45, 3, 11), np.uint8), np.float32(0.02), np.uint8(9)
    )
    outputs = [
        g.Tanh(g.Conv(x, g.weights(2, 45, 3, 3), g.weights(2), pads=[1] * 4)),
        g.ConvTranspose(x, g.weights(45, 1, 4, 4), strides=[2, 2]),
        g.qdq(g.Conv(rounded, g.quantised_weights(1, 45, 3, 3), pads=[1] * 4), 0.05),
        g.MatMul(rows, g.weights(203, 3)),
        g.MatMul(rows, g.input("vector", (203,))),
    ]
    artifact = assert_matches(g.model(*outputs), cpu=cpu)
    assert "fr_tile_depthwise_i8" in (artifact.path / "lib0.c").read_text()


@pytest.mark.parametrize(
    "length", [30, 106, 400, *(pytest.param(n, marks=pytest.mark.slow) for n in (53, 2048))]
)
def test_fourier_transforms_are_products(length):
    g = Graph()
    real, both = g.input("real", (3, length, 1)), g.input("both", (2, length, 2))
    artifact = compile_for(g.model(g.DFT(real, onesided=1), g.DFT(both, inverse=1)))
    x, z = random_inputs(artifact)
    expected = np.fft.rfft(x[..., 0].astype("f8")), np.fft.ifft(z.astype("f8") @ [1, 1j])
    for actual, spectrum in zip(run_artifact(artifact, [x, z]), expected, strict=True):
        assert_close(actual, np.stack([spectrum.real, spectrum.imag], -1).astype("f4"))
    assert sum(macs_by_node(artifact).values()) > 0


def test_a_recurrent_layer_counts_all_its_steps():
    g = Graph()
    x = g.input("x", (7, 2, 5))
    y = g.RNN(x, g.weights(1, 9, 5), g.weights(1, 9, 9), hidden_size=9, name="rnn")
    assert macs_by_node(assert_matches(g.model(y)))["rnn"] == 7 * 2 * 9 * (5 + 9)


def kernels_of(artifact):
    return [layer["kernel"] for layer in artifact.manifest["layers"]]


def test_light_convolutions_on_planes_need_no_transposition():
    g = Graph()
    x, signal = g.input("x", (2, 6, 5, 27)), g.input("signal", (1, 1, 140))
    blurred = g.Conv(x, g.weights(6, 1, 3, 5), g.weights(6), group=6, pads=[1, 2, 1, 2])
    outputs = [
        g.Add(g.Mul(blurred, g.weights(6, 1, 1)), x),
        g.Conv(x, g.weights(4, 3, 2, 2), group=2, strides=[2, 1], dilations=[1, 3]),
        g.Relu(g.Conv(signal, g.weights(29, 1, 7), g.weights(29), strides=[5], pads=[3, 1])),
    ]
    artifact = assert_matches(g.model(*outputs), cpu="x86-64-v3", sanitize=True)
    assert sorted(kernels_of(artifact)) == ["conv", "conv", "depthwise_conv"]
    assert not any(layer["declined"] for layer in artifact.manifest["layers"])


def test_image_filters_of_any_size_stay_in_planes():
    g = Graph()
    x = g.input("x", (1, 3, "h", "w"))
    for window in ((1, 5), (5, 1)):
        x = g.Conv(x, g.weights(3, 1, *window), group=3, pads=[n // 2 for n in window] * 2)
    y = g.Sigmoid(g.Conv(x, g.weights(1, 3, 3, 3), g.weights(1), pads=[1] * 4))
    artifact = assert_matches_at_all_sizes(g.model(y), {"x": (1, 3, (1, 6), (1, 75))})
    assert "copy" not in kernels_of(artifact)


def test_a_loop_reads_large_weights_to_and_fro():
    g = Graph()
    hidden = 500
    r = g.constant(g.random.uniform(-0.05, 0.05, (1, hidden, hidden)), np.float32)
    y = g.RNN(g.input("x", (5, 1, 3)), g.weights(1, hidden, 3), r, hidden_size=hidden)
    artifact = assert_matches(g.model(y), cpu="x86-64-v3", threads=2)
    assert "turn" in (artifact.path / "lib0.c").read_text()
