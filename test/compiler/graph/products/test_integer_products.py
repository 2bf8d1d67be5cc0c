"""Products of bytes whose scales, zero points or weights are known only at run time."""

import numpy as np
import pytest

from graphs import Graph
from running import (
    assert_close,
    assert_matches,
    assert_within_units,
    compile_for,
    onnx_reference,
    onnx_runtime,
    random_inputs,
    run_artifact,
)

CPUS = ("native", "generic")
"""One multiplies by 16-bit weights and unsigned inputs on x86-64, and one by signed bytes."""


def slow(*cpus):
    return [pytest.param(cpu, marks=pytest.mark.slow) for cpu in cpus]


def assert_on_kernels(artifact, products):
    layers = artifact.manifest["layers"]
    assert not [layer["name"] for layer in layers if "plain_loops" in layer]
    assert [layer["dtype"] for layer in layers if layer["macs"]] == ["i8"] * products


def assert_matches_exact_sums(model, cpu="native", **options):
    """Without VNNI, ONNX Runtime's sums of unsigned times signed bytes saturate."""
    artifact = compile_for(model, cpu, **options)
    inputs = random_inputs(artifact)
    for pair in zip(run_artifact(artifact, inputs), onnx_reference(model, inputs), strict=True):
        assert_close(*pair)
    return artifact


def random_bytes(g, shape, dtype):
    return g.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def dynamic_layers(g):
    """What ONNX Runtime's quantiser writes, with every kind of weights."""
    image, scale, zero = g.DynamicQuantizeLinear(g.input("image", (2, 6, 7, 9)), outputs=3)
    outputs = []
    for groups, dtype in ((1, np.uint8), (6, np.uint8), (2, np.int8)):
        weights = random_bytes(g, (6, 6 // groups, 3, 3), dtype)
        sums = g.ConvInteger(image, weights, zero, dtype(117), pads=[1, 2, 0, 1], group=groups)
        outputs.append(g.Relu(g.Mul(g.Cast(sums, to=1), scale)))
    for dtype in (np.uint8, np.int8):
        weights, zeros = random_bytes(g, (9, 19), dtype), random_bytes(g, 19, dtype)
        outputs.append(g.MatMulInteger(image, weights, zero, zeros))
    return outputs


@pytest.mark.parametrize("cpu", [*CPUS, *slow("cortex-a76")])
def test_zero_points_from_a_run(cpu):
    g = Graph()
    assert_on_kernels(assert_matches_exact_sums(g.model(*dynamic_layers(g)), cpu), 5)


@pytest.mark.parametrize("cpu", CPUS)
def test_integer_convolutions_of_other_ranks(cpu):
    g = Graph()
    zero = g.input("zero", (), np.uint8)
    outputs = [
        g.ConvInteger(
            g.input(f"x{rank}", (1, 3, *[5] * rank), np.uint8),
            random_bytes(g, (9, 3, *[3] * rank), np.uint8),
            zero,
            np.uint8(130),
            pads=[1] * 2 * rank,
        )
        for rank in (1, 3)
    ]
    assert_on_kernels(assert_matches(g.model(*outputs), cpu=cpu), 2)


def test_a_scale_for_each_token_is_applied_in_the_epilogue():
    g = Graph()
    x = g.input("x", (2, "tokens", 40))
    scale = g.Div(g.Max(g.ReduceMax(g.Abs(x), [-1]), 1e-6), 127.0)
    steps = g.Cast(g.Clip(g.Round(g.Div(x, scale)), -127.0, 127.0), to=3)
    outputs = []
    for _ in range(2):
        sums = g.Cast(g.MatMulInteger(steps, random_bytes(g, (40, 24), np.int8)), to=1)
        outputs.append(g.Add(g.Mul(g.Mul(sums, scale), g.weights(24)), g.weights(24)))
    artifact = assert_matches(g.model(*outputs), shapes={"x": (2, (1, 9), 40)})
    assert_on_kernels(artifact, 2)
    assert len(artifact.manifest["layers"]) == 3


@pytest.mark.parametrize("cpu", CPUS)
def test_dequantised_operands_as_pytorch_writes_them(cpu):
    g = Graph()

    def rounded(name, shape):
        parts = g.DynamicQuantizeLinear(g.input(name, shape), outputs=3)
        return g.DequantizeLinear(*parts)

    image, tokens = rounded("image", (1, 4, 6, 6)), rounded("tokens", (2, 5, 12))
    row_scales = g.Add(g.Abs(g.input("scales", (5,))), 0.1)
    rows = g.DequantizeLinear(
        g.input("rows", (5, 12), np.int8), row_scales, g.input("zeros", (5,), np.int8), axis=0
    )
    outputs = [
        g.Conv(image, g.quantised_weights(9, 4, 3, 3), g.weights(9), pads=[1] * 4),
        g.MatMul(g.Reshape(tokens, [10, 12]), g.quantised_weights(12, 9, axis=1)),
        g.MatMul(tokens, g.Transpose(rounded("keys", (2, 7, 12)), perm=[0, 2, 1])),
        g.Gemm(rows, g.quantised_weights(9, 12), g.weights(9), transB=1),
    ]
    assert_on_kernels(assert_matches(g.model(*outputs), cpu=cpu), 4)


@pytest.mark.parametrize("cpu", [*CPUS, *slow("cortex-a76", "cortex-m4")])
def test_two_activations(cpu):
    g = Graph()
    outputs = []
    for i, (left, right) in enumerate([(np.uint8, np.uint8), (np.int8, np.int8)]):
        a = g.input(f"a{i}", (2, 5, 11 - 8 * i), left)
        b = g.input(f"b{i}", (2 - i, 11 - 8 * i, 27), right)
        outputs.append(g.MatMulInteger(a, b, left(9), g.input(f"zero{i}", (), right)))
    assert_on_kernels(assert_matches(g.model(*outputs), cpu=cpu), 2)


def test_quantised_attention_of_any_length():
    g = Graph()
    q, k, v = (g.qdq(g.input(name, (2, "n", 10)), 0.03, 120, np.uint8) for name in "qkv")
    scores = g.qdq(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), 0.1, 7)
    mixed = g.qdq(g.MatMul(g.qdq(g.input("p", (2, "n", "n")), 0.02, -3), v), 0.2)
    model = g.model(scores, mixed)
    shapes = dict.fromkeys("qkv", (2, (1, 37), 10))
    artifact = compile_for(model, shapes=shapes)
    assert_on_kernels(artifact, 2)
    for size in (0, 0.05, 0.5, 1):
        inputs = random_inputs(artifact, size=size)
        results = run_artifact(artifact, inputs, threads=2)
        for *pair, unit in zip(results, onnx_runtime(model, inputs), (0.1, 0.2), strict=True):
            assert_within_units(*pair, unit)
