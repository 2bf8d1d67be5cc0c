"""The vector operations of each instruction set, on ordinary and extreme values."""

import math
import subprocess

import numpy as np
import pytest

from graphs import Graph
from running import ALL_CPUS, X86_CPUS, assert_matches, require_tools, run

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


ELEMENTARY = {
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Softplus": lambda x: np.logaddexp(x, 0),
}
VECTOR_CPUS = (*X86_CPUS, "cortex-a53", "c7x")


def every_magnitude():
    """Every binade, the neighbours of 1 and of multiples of pi / 2, and the special values."""
    random = np.random.default_rng(0)
    sizes = [
        2 ** random.uniform(-149, 128, 3000),
        random.uniform(0, 12, 3000),
        1 + np.arange(-40, 40) * 2.0**-24,
        np.pi / 2 * random.integers(1, 2 ** random.integers(2, 22, 1500)),
        np.abs(SPECIAL),
    ]
    return np.concatenate([*sizes, -np.concatenate(sizes)]).astype(np.float32)


@pytest.mark.parametrize("cpu", VECTOR_CPUS)
def test_elementary_functions(cpu):
    values = every_magnitude()
    g = Graph()
    x = g.input("x", values.shape)
    results = run(g.model(*(g.node(op, x) for op in ELEMENTARY)), [values], cpu)
    for actual, (op, function) in zip(results, ELEMENTARY.items(), strict=True):
        with np.errstate(all="ignore"):
            expected = function(values.astype(np.float64)).astype(np.float32)
        # Beside a multiple of pi / 2, the error is that of the reduced angle.
        checked = ~((op == "Tan") & (np.abs(expected) > 1e5))
        floor = 1e-12 if op in ("Sin", "Cos", "Tan") else 1e-44
        np.testing.assert_allclose(actual[checked], expected[checked], 2e-6, floor, err_msg=op)
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), op)


@pytest.mark.parametrize("cpu", ["generic", "native", "cortex-a53"])
def test_tanh_of_a_small_number_keeps_its_distance_from_that_number(cpu):
    values = np.geomspace(1e-6, 0.124, 4000, dtype=np.float32) * np.tile(np.float32([1, -1]), 2000)
    g = Graph()
    x = g.input("x", values.shape)
    (shrunk,) = run(g.model(g.Sub(x, g.Tanh(x))), [values], cpu)
    exact = values.astype(np.float64)
    assert np.all(np.abs(shrunk - (exact - np.tanh(exact))) <= 0.53 * np.spacing(np.abs(values)))


@pytest.mark.parametrize("divisor", [2**0.5, -7e-3, 1e-40, 3e38])
def test_a_divided_argument(divisor):
    values, divisor = every_magnitude(), np.float32(divisor)
    g = Graph()
    x = g.input("x", values.shape)
    (actual,) = run(g.model(g.Erf(g.Div(x, divisor))), [values], "native")
    expected = ELEMENTARY["Erf"](values.astype(np.float64) / divisor)
    np.testing.assert_allclose(actual, expected, 1e-6, 1e-44)


@pytest.mark.parametrize("cpu", VECTOR_CPUS)
def test_powers_and_remainders(cpu):
    edges = [*SPECIAL, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 10, 7, 1.0000001, 16777215, -3e9, 0.1]
    grid = np.array(np.meshgrid(edges, edges)).reshape(2, -1)
    random = np.random.default_rng(0)
    noise = [2 ** random.uniform(-20, 20, 4000), random.uniform(-6, 6, 4000)]
    a, b = np.concatenate([grid, noise], 1).astype(np.float32)
    g = Graph()
    x, y = g.input("x", a.shape), g.input("y", b.shape)
    model = g.model(g.Pow(x, y), g.Pow(x, np.float32(0.5)), g.Mod(x, y, fmod=1))
    power, root, rest = run(model, [a, b], cpu)
    with np.errstate(all="ignore"):
        exact = np.power(a.astype(np.float64), b)
        np.testing.assert_allclose(power, exact.astype(np.float32), rtol=1.2e-7, atol=2e-45)
        is_held = exact.astype(np.float32) == exact
        np.testing.assert_array_equal(power[is_held], exact[is_held])
        np.testing.assert_array_equal(np.signbit(power[is_held]), np.signbit(exact[is_held]))
        np.testing.assert_array_equal(
            root, np.float32([math.nan if -np.inf < v < 0 else math.pow(v, 0.5) for v in a])
        )
        np.testing.assert_array_equal(rest, np.fmod(a, b))


@pytest.mark.parametrize("cpu", VECTOR_CPUS[:-1])
def test_transpositions(cpu):
    """Below, at and above a square and a block, alone and before other work."""
    g = Graph()
    inputs, outputs, expected = [], [], []
    for dtype, shapes in {
        np.float32: [(4, 4), (5, 7), (131, 37), (401, 3), (3, 401)],
        np.int16: [(9, 8), (100, 50), (30, 5)],
        np.uint8: [(17, 33), (130, 99), (300, 3), (3, 300), (9, 11)],
    }.items():
        for shape in shapes:
            inputs.append(g.random.integers(0, 200, (2, *shape)).astype(dtype))
            x = g.input(f"x{len(inputs)}", (2, *shape), dtype)
            outputs += [g.Transpose(y, perm=[0, 2, 1]) for y in (x, g.Add(x, x))]
            expected += [y.swapaxes(1, 2) for y in (inputs[-1], inputs[-1] + inputs[-1])]
    for actual, wanted in zip(run(g.model(*outputs), inputs, cpu), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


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
