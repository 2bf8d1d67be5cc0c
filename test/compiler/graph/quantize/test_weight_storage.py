"""Weights keep their size: 8-bit ones stay bytes, and shared ones are stored once."""

import numpy as np
import pytest

from graphs import Graph
from running import assert_close, assert_matches, compile_for, run_artifact

RANDOM = np.random.default_rng(0)


def weights_bytes(artifact):
    return artifact.manifest["memory"]["weights_bytes"]


@pytest.mark.parametrize(
    ("dtype", "value", "zero_point"),
    [(np.uint8, 128, 128), (np.uint8, 255, 0), (np.uint8, 0, 255), (np.int8, -128, 127)],
)
def test_uniform_bytes(dtype, value, zero_point):
    """So few equal bytes are one number in the IR."""
    g = Graph()
    weights = g.DequantizeLinear(np.full((8, 8), value, dtype), np.float32(0.1), dtype(zero_point))
    assert_matches(g.model(g.MatMul(g.input("x", (3, 8)), weights)), cpu="generic")


@pytest.mark.parametrize(
    ("cpu", "options"),
    [
        ("generic", {}),
        ("native", {}),
        ("c7x", {}),
        ("generic", {"reference_after": "keep-weights-quantized"}),
        ("native", {"reference_after": "tile-dispatch"}),
    ],
)
def test_a_zero_point_is_as_accurate_as_dequantising_first(cpu, options):
    """Most weights equal their zero point, so the terms that are zero would swamp the others."""
    depth, columns = 2000, 37
    x = RANDOM.standard_normal((5, depth)).astype(np.float32) + 1000
    x[:, 7] = 1e9
    g = Graph()
    name, outputs, exact = g.input("x", x.shape), [], []
    for dtype, spread in ((np.uint8, 1), (np.uint8, 255), (np.int8, 255)):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        zero_points = RANDOM.choice([low, low + 100, high], columns)
        steps = RANDOM.integers(-spread, spread + 1, (depth, columns))
        steps *= RANDOM.random(steps.shape) < 0.01
        steps[7] = steps[:, 3] = 0
        stored = np.clip(zero_points + steps, low, high).astype(dtype)
        scales = RANDOM.uniform(0.05, 0.1, columns).astype(np.float32)
        weights = g.DequantizeLinear(stored, scales, zero_points.astype(dtype), axis=1)
        outputs.append(g.MatMul(name, weights))
        exact.append(x.astype(np.float64) @ ((stored - zero_points) * scales))
    artifact = compile_for(g.model(*outputs), cpu, **options)
    assert weights_bytes(artifact) < 2 * 3 * depth * columns
    for y, expected in zip(run_artifact(artifact, [x]), exact, strict=True):
        assert_close(y, np.float32(expected), 1e-5)
        assert not y[:, 3].any()


def scaled_matmuls(g):
    x, weights = g.input("x", (4, 128)), g.weights(128, 128)
    for i in range(6):
        x = g.Mul(g.MatMul(x, weights), 1 + i / 8)
    return [x], 128 * 128 * 4


def transposed_gemms(g):
    x, weights = g.input("x", (4, 128)), g.weights(128, 128)
    for i in range(6):
        x = g.Tanh(g.Gemm(x, weights, g.weights(128), transB=1, alpha=1 + i / 8))
    return [x], 128 * 128 * 4


def rows_of_many_lengths(g):
    weights = g.weights(128, 192)
    return [g.MatMul(g.input(f"x{n}", (n, 128)), weights) for n in (1, 7, 14, 56)], 128 * 192 * 4


def convolutions_with_their_own_norms(g):
    x, weights = g.input("x", (1, 96, 3, 3)), g.weights(96, 96, 1, 1)
    for _ in range(6):
        statistics = (g.weights(96) for _ in range(3))
        x = g.BatchNormalization(g.Conv(x, weights), *statistics, np.ones(96, np.float32))
    return [x], 96 * 96 * 4


def shuffled_channels(g):
    x, weights = g.input("x", (1, 96, 3, 3)), g.weights(96, 96, 1, 1)
    for groups in (2, 3, 4, 6):
        split = g.Reshape(g.Conv(x, weights), np.int64([1, groups, -1, 3, 3]))
        x = g.Reshape(g.Transpose(split, perm=[0, 2, 1, 3, 4]), np.int64([1, 96, 3, 3]))
    return [g.Conv(x, weights)], 96 * 96 * 4


def unsigned_bytes(g):
    x, stored = g.input("x", (4, 128)), g.constant(RANDOM.integers(0, 256, (128, 128)), np.uint8)
    for i in range(6):
        x = g.MatMul(x, g.DequantizeLinear(stored, np.float32(1e-3 + i * 1e-4), np.uint8(120)))
    return [x], 128 * 128


def winograd_layers(g):
    x, weights = g.input("x", (1, 32, 24, 24)), g.weights(32, 32, 3, 3)
    for i in range(4):
        x = g.Mul(g.Conv(x, weights, pads=[1] * 4), 1 + i / 8)
    return [x], 32 * 32 * (36 + 9) * 4


@pytest.mark.parametrize(
    "build",
    [
        scaled_matmuls,
        transposed_gemms,
        rows_of_many_lengths,
        convolutions_with_their_own_norms,
        shuffled_channels,
        unsigned_bytes,
        winograd_layers,
    ],
)
def test_shared_weights_are_stored_once(build):
    g = Graph()
    outputs, once = build(g)
    assert weights_bytes(assert_matches(g.model(*outputs), cpu="x86-64-v3")) < 1.4 * once
