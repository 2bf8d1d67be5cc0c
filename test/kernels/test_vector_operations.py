"""The vector operations of each instruction set, on ordinary and extreme values."""

import math
import subprocess

import numpy as np
import pytest

from graphs import Graph
from running import ALL_CPUS, assert_matches, require_tools, run

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 1e-20, 88.7, 89.0, -87.0, -200.0, 3e38, 2.5]
EXACT = {
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Relu": lambda x: np.maximum(x, 0),
}
APPROXIMATE = {"Exp": np.exp, "Tanh": np.tanh, "Erf": np.vectorize(math.erf)}


@pytest.fixture(scope="module")
def samples():
    sweep = np.concatenate([np.arange(-64, 64) / 8, np.linspace(-20, 20, 999), SPECIAL])
    return sweep.astype(np.float32)


def evaluate(samples, cpu, quantised=False):
    g = Graph()
    x, other = g.input("x", samples.shape), g.input("other", samples.shape)
    outputs = [g.node(op, x) for op in (*EXACT, *APPROXIMATE)]
    outputs += [g.Max(x, other), g.Min(x, other), g.Where(g.Less(x, other), x, other)]
    outputs += [g.qdq(x, 0.25)] if quantised else []
    return run(g.model(*outputs), [samples, samples[::-1].copy()], cpu)


@pytest.fixture(scope="module")
def on_generic(samples):
    return evaluate(samples, "generic", quantised=True)


@pytest.mark.parametrize("cpu", ALL_CPUS)
def test_functions(cpu, samples):
    results = evaluate(samples, cpu)
    other = samples[::-1]
    with np.errstate(all="ignore"):
        for actual, function in zip(results, EXACT.values(), strict=False):
            np.testing.assert_array_equal(actual, function(samples))
        for actual, function in zip(results[len(EXACT) :], APPROXIMATE.values(), strict=False):
            expected = function(samples.astype(np.float64)).astype(np.float32)
            np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-44)
    np.testing.assert_array_equal(results[-3], np.maximum(samples, other))
    np.testing.assert_array_equal(results[-2], np.minimum(samples, other))
    np.testing.assert_array_equal(results[-1], np.where(samples < other, samples, other))


@pytest.mark.parametrize("cpu", ALL_CPUS[1:])
def test_functions_give_the_same_bits_in_a_quantised_model(cpu, samples, on_generic):
    for actual, portable in zip(evaluate(samples, cpu, quantised=True), on_generic, strict=True):
        np.testing.assert_array_equal(actual, portable)


@pytest.mark.parametrize("cpu", ALL_CPUS)
def test_strided_access(cpu):
    """Planar to interleaved and back, with every stride that has a path of its own."""
    g = Graph()
    inputs, outputs, expected = [], [], []
    for dtype in (np.float32, np.uint8, np.int8, np.int16):
        for shape in ((2, 37), (3, 16), (4, 21), (5, 19), (37, 2), (33, 3), (18, 4)):
            inputs.append(g.random.integers(-128, 128, shape).astype(dtype))
            transposed = g.Transpose(g.input(f"x{len(inputs)}", shape, dtype))
            outputs += [transposed, g.Cast(transposed, to=1)]
            expected += [inputs[-1].T, inputs[-1].T.astype(np.float32)]
    for actual, wanted in zip(run(g.model(*outputs), inputs, cpu), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("compiler", ["gcc", "clang-22"])
@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64-v4-vnni"])
def test_vector_code_needs_no_flags_and_warns_of_nothing(cpu, compiler, monkeypatch):
    require_tools(compiler)
    monkeypatch.setenv("CC", compiler)
    g = Graph()
    x = g.input("x", (1, 3, 9, 9))
    real = g.Tanh(g.Conv(x, g.weights(20, 3, 3, 3)))
    y = g.qdq(g.Conv(g.qdq(x, 0.05), g.quantised_weights(20, 3, 3, 3)), 0.05)
    y = g.qdq(g.Conv(y, g.quantised_weights(20, 1, 3, 3), group=20), 0.05)
    artifact = assert_matches(g.model(real, g.qdq(g.Sigmoid(y), 0.02)), cpu=cpu)
    command = [compiler, "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-c", "lib0.c"]
    result = subprocess.run(command, cwd=artifact.path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
