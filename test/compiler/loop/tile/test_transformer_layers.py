"""Attention, norms and 8-bit weights: what is fused, and that it still computes the model."""

import numpy as np
import pytest

from graphs import Graph
from running import (
    ALL_CPUS,
    assert_close,
    assert_matches,
    compile_for,
    onnx_reference,
    onnx_runtime,
    random_inputs,
    run_artifact,
)

HEADS, SIZE = 3, 20
WIDTH = HEADS * SIZE


def kernels(artifact):
    return [layer["kernel"] for layer in artifact.manifest["layers"]]


def spelled_out_norm(g, x):
    centred = g.Sub(x, g.ReduceMean(x, [-1]))
    variance = g.ReduceMean(g.Pow(centred, 2.0), [-1])
    return g.Mul(g.Div(centred, g.Sqrt(g.Add(variance, 1e-5))), g.weights(WIDTH))


def encoder_block():
    g = Graph()
    x = g.input("x", ("batch", "tokens", WIDTH))
    seen = g.Unsqueeze(g.input("seen", ("batch", "tokens"), np.bool_), [1, 2])
    normed = g.LayerNormalization(x, g.weights(WIDTH), g.weights(WIDTH))

    def heads(order):
        projected = g.MatMul(normed, g.weights(WIDTH, WIDTH))
        return g.Transpose(g.Reshape(projected, [0, 0, HEADS, SIZE]), perm=order)

    scores = g.Div(g.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), SIZE**0.5)
    mixed = g.MatMul(g.Softmax(g.Where(seen, scores, -1e9)), heads([0, 2, 1, 3]))
    mixed = g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    y = spelled_out_norm(g, g.Add(x, g.MatMul(mixed, g.weights(WIDTH, WIDTH))))
    return g.model(g.Gelu(g.MatMul(y, g.weights(WIDTH, 37)), approximate="tanh"))


def test_a_norm_over_all_heads_leaves_the_scores_in_blocks():
    g, tokens = Graph(), 397
    q, v = (g.input(name, (HEADS, tokens, SIZE)) for name in "qv")
    shares = g.Softmax(g.MatMul(q, g.input("k", (HEADS, SIZE, tokens))))
    mixed = g.Reshape(g.Transpose(g.MatMul(shares, v), perm=[1, 0, 2]), [tokens, WIDTH])
    artifact = assert_matches(g.model(g.LayerNormalization(mixed, g.weights(WIDTH))))
    assert artifact.manifest["memory"]["arena_bytes"] < HEADS * tokens * tokens * 4


def test_an_encoder_never_holds_all_its_scores():
    model = encoder_block()
    tokens = 1500
    shapes = {"x": f"1..2x1..{tokens}x{WIDTH}", "seen": f"1..2x1..{tokens}"}
    artifact = compile_for(model, shapes=shapes)
    assert (kernels(artifact).count("attention"), kernels(artifact).count("norm")) == (1, 2)
    assert artifact.manifest["memory"]["arena_bytes"] < tokens * tokens * 4
    random = np.random.default_rng(0)
    for batch, length in ((1, 1), (2, 7), (1, 16), (2, 131)):
        inputs = [
            random.standard_normal((batch, length, WIDTH), "f"),
            random.random((batch, length)) < 0.8,
        ]
        (serial,) = run_artifact(artifact, inputs, sanitize=length == 131)
        assert_close(serial, onnx_runtime(model, inputs)[0])
        threaded = [run_artifact(artifact, inputs, threads)[0] for threads in (1, 3)]
        np.testing.assert_array_equal(*threaded)


def test_the_ir_after_fusing_rows_computes_the_model():
    shapes = {"x": f"2x200x{WIDTH}", "seen": "2x200"}
    assert_matches(encoder_block(), cpu="generic", shapes=shapes, reference_after="fuse-rows")


@pytest.mark.parametrize("queries", [1, 300])
def test_causal_attention_with_shared_heads_and_rotary_embedding(queries):
    g = Graph(opset=23)
    angles = g.random.uniform(0, 6, (1, queries, SIZE // 2)).astype("f")
    q = g.RMSNormalization(g.input("q", (1, 4, queries, SIZE)), g.weights(SIZE))
    q = g.RotaryEmbedding(q, np.cos(angles), np.sin(angles))
    keys, values = (g.input(name, (1, 2, 300, SIZE)) for name in "kv")
    model = g.model(g.Attention(q, keys, values, is_causal=int(queries > 1)))
    artifact = compile_for(model, "x86-64-v3")
    # A few queries read the keys where they lie.
    assert kernels(artifact)[-1] == "attention"
    assert "matmul" not in kernels(artifact)
    if queries == 1:
        assert artifact.manifest["memory"]["arena_bytes"] < 2 * 300 * SIZE * 4
    inputs = random_inputs(artifact)
    assert_close(run_artifact(artifact, inputs)[0], onnx_reference(model, inputs)[0])


@pytest.mark.parametrize("cpu", ALL_CPUS)
def test_row_reductions_and_byte_weights_on_every_instruction_set(cpu):
    g = Graph()
    x, special = g.input("x", (5, 37)), g.input("special", (6, 21))
    signed = g.MatMul(x, g.quantised_weights(37, 19, axis=1))
    bytes_ = g.random.integers(0, 256, (37, 19), dtype=np.uint8)
    unsigned = g.MatMul(x, g.DequantizeLinear(bytes_, np.float32(0.01), np.uint8(90)))
    reductions = ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin")
    model = g.model(signed, unsigned, *(g.node(op, special, [1]) for op in reductions))
    values = g.random.uniform(0.5, 1.5, (6, 21)).astype("f") * np.float32([[1], [-1]] * 3)
    values[2, 20], values[3, 0], values[4, 9], values[5, 18] = np.nan, np.nan, np.inf, -np.inf
    inputs = [g.random.standard_normal((5, 37), "f"), values]
    artifact = compile_for(model, cpu)
    for actual, expected in zip(
        run_artifact(artifact, inputs), onnx_reference(model, inputs), strict=True
    ):
        assert_close(actual, expected)


def test_weights_of_a_float_matmul_stay_one_byte_each():
    g = Graph()
    y = g.Gemm(g.input("x", (3, 256)), g.quantised_weights(384, 256), g.weights(384), transB=1)
    artifact = assert_matches(g.model(g.Relu(y)))
    assert kernels(artifact) == ["matmul"]
    assert artifact.manifest["memory"]["weights_bytes"] < 1.1 * 256 * 384


@pytest.mark.parametrize("cpu", ["native", "generic"])
def test_a_dynamically_quantised_matmul_runs_on_the_integer_kernels(cpu):
    g = Graph()
    x, _, zero = g.DynamicQuantizeLinear(g.input("x", (2, 9, 70)), outputs=3)
    signed = g.random.integers(-128, 128, (70, 21), dtype=np.int8)
    unsigned = g.random.integers(0, 256, (70, 21), dtype=np.uint8)
    rows = g.input("rows", (9, 70), np.int8)
    model = g.model(
        g.MatMulInteger(x, signed, zero),
        g.MatMulInteger(x, unsigned, zero, unsigned[0]),
        g.MatMulInteger(rows, signed, np.int8(-7), np.int8(3)),
    )
    artifact = compile_for(model, cpu)
    products = [layer for layer in artifact.manifest["layers"] if layer["macs"]]
    assert [(layer["dtype"], layer["declined"]) for layer in products] == [("i8", [])] * 3
    inputs = random_inputs(artifact)
    for actual, expected in zip(
        run_artifact(artifact, inputs), onnx_reference(model, inputs), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
