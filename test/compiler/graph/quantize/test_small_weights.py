"""Weights in blocks and in 16-bit floats keep their size, however the model spells them."""

import ml_dtypes
import numpy as np
import pytest

from graphs import Graph
from running import assert_close, assert_matches, compile_for, onnx_runtime, run_artifact

DEPTH, COLUMNS = 200, 96
WEIGHTS = DEPTH * COLUMNS
MICROSOFT = "com.microsoft"


def weights_bytes(artifact):
    return artifact.manifest["memory"]["weights_bytes"]


def blocked(g, shape, axis, block=40, dtype=ml_dtypes.int4, scale_type=np.float32):
    low, high = int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max) + 1
    blocks = [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
    codes, zeros = (g.random.integers(low, high, x).astype(dtype) for x in (shape, blocks))
    scales = (g.random.uniform(0.5, 1, blocks) / high).astype(scale_type)
    return g.DequantizeLinear(codes, scales, zeros, axis=axis, block_size=block)


def rows_of(g, table, length=COLUMNS):
    return g.Gather(table, g.Mod(g.input("ids", (5,), np.int64), length))


def plain(g, x):
    return [g.MatMul(x, blocked(g, (DEPTH, COLUMNS), 0, 64))], 0.75


def gemm_of_bytes(g, x):
    weights = blocked(g, (COLUMNS, DEPTH), 1, dtype=np.uint8)
    return [g.Relu(g.Gemm(x, weights, g.weights(COLUMNS), transB=1, alpha=2.0))], 1.2


def rounded_in_the_graph(g, x):
    parameters = (
        g.constant(np.full((5, COLUMNS), 0.03, "f")),
        np.zeros((5, COLUMNS), ml_dtypes.int4),
    )
    blocks = {"axis": 0, "block_size": 40}
    codes = g.QuantizeLinear(g.weights(DEPTH, COLUMNS), *parameters, **blocks)
    return [g.MatMul(x, g.DequantizeLinear(codes, *parameters, **blocks))], 0.65


def a_row_for_each_block(g, x):
    codes = g.random.integers(-8, 8, (WEIGHTS // 40, 40), np.int8)
    runs = g.DequantizeLinear(codes, np.float32(g.random.random(len(codes))), axis=0)
    return [g.MatMul(x, g.Transpose(g.Reshape(runs, [COLUMNS, DEPTH])))], 0.65


def four_bits_per_column(g, x):
    codes = g.random.integers(-8, 8, (DEPTH, COLUMNS)).astype(ml_dtypes.int4)
    return [g.MatMul(x, g.DequantizeLinear(codes, np.float32(g.random.random(COLUMNS))))], 0.55


def slices_of_one_matrix(g, x):
    parts = g.Split(blocked(g, (DEPTH, COLUMNS), 0), axis=1, num_outputs=3, outputs=3)
    return [g.MatMul(x, part) for part in parts], 0.7


def rows_in_another_order(g, x):
    codes, scales = g.random.integers(0, 256, (COLUMNS, 7, 16), np.uint8), g.weights(COLUMNS, 7)
    groups = np.int32(g.random.permutation(DEPTH) // 32)
    sizes = {"K": DEPTH, "N": COLUMNS, "block_size": 32, "domain": MICROSOFT}
    return [g.MatMulNBits(x, codes, scales, None, groups, **sizes)], 0.85


def tied_blocks(g, x):
    table = blocked(g, (COLUMNS, DEPTH), 1)
    return [rows_of(g, table), g.MatMul(x, g.Transpose(table))], 0.7


def tied_bytes(g, x):
    table = g.quantised_weights(COLUMNS, DEPTH)
    return [rows_of(g, table), g.Gemm(x, table, transB=1)], 1.1


def tied_floats(g, x):
    table = g.weights(COLUMNS, DEPTH)
    return [rows_of(g, table), g.MatMul(x, g.Transpose(table))], 4.05


def halves(g, *shape, dtype=np.float16):
    return g.Cast((g.random.standard_normal(shape) / 10).astype(dtype), to=1)


def tied_halves(g, x):
    table = halves(g, COLUMNS, DEPTH)
    return [rows_of(g, table), g.Mul(g.Gemm(x, table, transB=1), 0.3)], 2.05


def tied_bfloats(g, x):
    table = g.constant(g.random.standard_normal((COLUMNS, DEPTH)).astype(ml_dtypes.bfloat16))
    return [g.Cast(rows_of(g, table), to=1), g.Gemm(x, g.Cast(table, to=1), transB=1)], 2.05


def a_convolution_of_halves(g, x):
    image, statistics = g.input("image", (1, 40, 20, 20)), (g.weights(53) for _ in range(3))
    y = g.Conv(image, halves(g, 53, 40, 3, 3), pads=[1] * 4)
    return [g.BatchNormalization(y, *statistics, np.ones(53, "f")), g.Relu(x)], 2.6


FORMS = [
    plain,
    gemm_of_bytes,
    rounded_in_the_graph,
    a_row_for_each_block,
    four_bits_per_column,
    slices_of_one_matrix,
    rows_in_another_order,
    tied_blocks,
    tied_bytes,
    tied_floats,
    tied_halves,
    tied_bfloats,
    a_convolution_of_halves,
]


@pytest.mark.parametrize("build", FORMS)
def test_weights_keep_their_size(build):
    g = Graph()
    outputs, bytes_per_weight = build(g, g.input("x", (1, DEPTH)))
    assert weights_bytes(assert_matches(g.model(*outputs))) < bytes_per_weight * WEIGHTS


def test_a_model_in_f16_keeps_its_blocks():
    g = Graph()
    table = blocked(g, (COLUMNS, DEPTH), 1, scale_type=np.float16)
    model = g.model(g.MatMul(rows_of(g, table), g.Transpose(table)))
    assert weights_bytes(assert_matches(model, tolerance=2e-3)) < 0.65 * WEIGHTS


@pytest.mark.parametrize(
    ("dtype", "scales", "bytes_per_weight"),
    [(np.int8, (COLUMNS,), 1.15), (np.int8, (), 1.15), (ml_dtypes.int4, (COLUMNS,), 0.65)],
)
def test_a_model_in_f16_keeps_its_bytes(dtype, scales, bytes_per_weight):
    g, limits = Graph(), ml_dtypes.iinfo(dtype)
    codes, zeros = (
        np.asarray(g.random.integers(limits.min, limits.max, shape)).astype(dtype)
        for shape in ((COLUMNS, DEPTH), scales)
    )
    steps = np.asarray(g.random.uniform(0.5, 1, scales) / limits.max, np.float16)
    table = g.DequantizeLinear(codes, steps, zeros, axis=0)
    model = g.model(g.MatMul(rows_of(g, table), g.Transpose(table)))
    assert weights_bytes(assert_matches(model, tolerance=2e-3)) < bytes_per_weight * WEIGHTS


def test_blocks_as_a_first_factor_are_said_to_grow():
    g = Graph()
    model = g.model(g.MatMul(blocked(g, (COLUMNS, DEPTH), 1), g.input("x", (DEPTH, 3))))
    (layer,) = assert_matches(model).manifest["layers"]
    assert layer["declined"] == ["its weights become floats: they are its first factor"]


def test_a_target_with_no_kernel_says_that_the_weights_grow():
    g = Graph()
    outputs, _ = tied_blocks(g, g.input("x", (2, DEPTH)))
    layers = assert_matches(g.model(*outputs), cpu="c7x").manifest["layers"]
    assert any("weights become floats" in text for x in layers for text in x["declined"])


@pytest.mark.parametrize("quantizes", [0, 1])
def test_a_long_flat_sum_stays_accurate(quantizes):
    g, depth = Graph(), 40000
    blocks = np.full((depth // 32, 4), 0.1, "f")
    weights = g.DequantizeLinear(np.full((depth, 4), 7, np.int8), blocks, axis=0, block_size=32)
    model = g.model(g.MatMul(g.input("x", (2, depth)), weights))
    artifact = compile_for(model, f"native -quantize-activations={quantizes}")
    assert [layer["kernel"] for layer in artifact.manifest["layers"]] == ["block_matmul"]
    (y,) = run_artifact(artifact, [np.full((2, depth), 0.3, "f")])
    assert_close(y, np.full((2, 4), depth * 0.21, "f"), 3e-5)


def test_inputs_are_quantised_as_onnx_runtime_does_and_only_where_allowed():
    """Rows of zeros and of outliers too, on two threads, and for a count of rows with no bound."""
    g = Graph()
    x = g.input("x", ("batch", 3, 192))
    weights = g.random.integers(0, 256, (40, 6, 16), np.uint8), g.weights(40, 6)
    sizes = {"K": 192, "N": 40, "block_size": 32, "domain": MICROSOFT}
    model = g.model(*(g.MatMulNBits(x, *weights, accuracy_level=n, **sizes) for n in (1, 4)))
    inputs = np.float32(g.random.standard_normal((7, 3, 192)))
    inputs[0], inputs[1, :, 5] = 0, 30
    artifact = compile_for(model)
    assert [layer["dtype"] for layer in artifact.manifest["layers"]] == ["f32", "i8"]
    results = run_artifact(artifact, [inputs], threads=2)
    for actual, expected in zip(results, onnx_runtime(model, [inputs]), strict=True):
        assert_close(actual, expected)
    inputs[2, 1, 7] = np.nan
    poisoned = np.isnan(run_artifact(artifact, [inputs], sanitize=True)[1])
    assert poisoned[2, 1].all()
    assert poisoned.sum() == 40
