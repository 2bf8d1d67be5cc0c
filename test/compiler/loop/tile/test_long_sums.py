"""The error of a float sum does not grow with its length, wherever the sum is. NumPy's f64 judges.

Flat data is the hard case: every addition rounds the same way.
"""

import numpy as np
import pytest

import ferrule
from graphs import Graph
from running import assert_close, compile_for, run

ACCURATE = 1e-5
CPUS = ("generic", "native")


def flat(*shape, value=0.7):
    """All one value, but for a ramp at the start that shows a term in the wrong place."""
    x = np.full(shape, value, np.float32)
    x.reshape(-1)[:997] += np.linspace(0, 9, 997, dtype=np.float32)[: x.size]
    return x


def run_cases(cases, cpu, tolerance=ACCURATE, **options):
    """Each case is an input, what to build on it, and NumPy's form of that. They share a module."""
    g = Graph()
    outputs = [build(g, g.input(name, x.shape)) for name, (x, build, _) in cases.items()]
    results = run(g.model(*outputs), [x for x, _, _ in cases.values()], cpu, **options)
    for (name, (x, _, exact)), y in zip(cases.items(), results, strict=True):
        assert_close(y, np.float32(exact(x.astype(np.float64))), tolerance, name)


def reducing(op, *axes):
    return lambda g, x: g.node(op, x, np.int64(axes), keepdims=0)


REDUCTIONS = {
    "row": (flat(2, 300_001), reducing("ReduceSum", 1), lambda x: x.sum(1)),
    "column": (flat(70_001, 19), reducing("ReduceMean", 0), lambda x: x.mean(0)),
    "wide_columns": (flat(5001, 300), reducing("ReduceL1", 0), lambda x: x.sum(0)),
    "around": (flat(9001, 3, 7), reducing("ReduceSumSquare", 0, 2), lambda x: (x * x).sum((0, 2))),
    "all": (flat(3, 700, 701), reducing("ReduceL2", 0, 1, 2), np.linalg.norm),
    "global_pool": (
        flat(1, 3, 700, 901),
        lambda g, x: g.GlobalAveragePool(x),
        lambda x: x.mean((2, 3), keepdims=True),
    ),
    "window": (
        flat(1, 2, 300, 600),
        lambda g, x: g.AveragePool(x, kernel_shape=[300, 300], strides=[300, 300]),
        lambda x: x.reshape(1, 2, 1, 300, 2, 300).mean((3, 5)),
    ),
    "volume": (
        flat(1, 1, 50, 50, 100),
        lambda g, x: g.AveragePool(x, kernel_shape=[50] * 3, strides=[50] * 3, pads=[0] * 6),
        lambda x: x.reshape(1, 1, 1, 50, 1, 50, 2, 50).mean((3, 5, 7)),
    ),
    "softmax": (
        flat(2, 200_000),
        lambda g, x: g.Softmax(x),
        lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
    ),
    "einsum": (
        flat(3, 100_000),
        lambda g, x: g.Einsum(x, x, x, equation="ik,ik,jk->ij"),
        lambda x: (x * x) @ x.T,
    ),
    "cumsum": (flat(200_000), lambda g, x: g.CumSum(x, np.int64(0)), np.cumsum),
    "product": (
        np.full(200_000, 1.00001, np.float32),
        reducing("ReduceProd", 0),
        np.prod,
    ),
    "scatter": (
        flat(200_000),
        lambda g, x: g.ScatterElements(
            np.zeros(2, np.float32), np.arange(200_000) % 2, x, reduction="add"
        ),
        lambda x: x.reshape(-1, 2).sum(0),
    ),
    "region": (
        np.full((1, 2, 500, 500), 0.7, np.float32),
        lambda g, x: g.RoiAlign(x, np.float32([[1, 1, 499, 499]]), np.int64([0])),
        lambda x: x[..., :1, :1],
    ),
    "folded": (
        flat(1),
        lambda g, x: g.Add(x, g.ReduceSum(flat(200_000))),
        lambda x: x + flat(200_000).sum(dtype=np.float64),
    ),
}


@pytest.mark.parametrize("cpu", [*CPUS, "c7x"])
def test_reductions_pools_and_scans(cpu):
    run_cases(REDUCTIONS, cpu)


def test_the_reference_lowering_is_as_accurate():
    run_cases(REDUCTIONS | CONTRACTIONS, "generic", reference_after="import")


def test_threads_change_no_bit():
    g = Graph()
    x = flat(40, 9001)
    name = g.input("x", x.shape)
    model = g.model(reducing("ReduceSum", 1)(g, name), reducing("ReduceSum", 0, 1)(g, name))
    path = compile_for(model).path
    with ferrule.VirtualMachine(path) as one, ferrule.VirtualMachine(path, threads=3) as three:
        for alone, shared in zip(one.run([x]), three.run([x]), strict=True):
            np.testing.assert_array_equal(alone, shared)


WEIGHTS = flat(60_001, 21, value=0.3)
BYTES = (WEIGHTS * 10).astype(np.int8)
FILTERS = flat(5, 2500, 3, 3, value=0.3)
TAPS = flat(3, 1, 150, 201, value=0.3)
BIAS = np.arange(21, dtype=np.float32) * 1000

CONTRACTIONS = {
    "matmul": (
        flat(7, 60_001),
        lambda g, x: g.Gemm(x, WEIGHTS, BIAS),
        lambda x: x @ WEIGHTS + BIAS,
    ),
    "bytes": (
        flat(2, 60_001),
        lambda g, x: g.MatMul(x, g.DequantizeLinear(BYTES, np.float32(0.5))),
        lambda x: x @ BYTES * 0.5,
    ),
    "gram": (flat(10, 50_000), lambda g, x: g.MatMul(x, g.Transpose(x)), lambda x: x @ x.T),
    "conv": (
        flat(1, 2500, 3, 3),
        lambda g, x: g.Relu(g.Conv(x, FILTERS, BIAS[:5])),
        lambda x: ((x * FILTERS).sum((1, 2, 3)) + BIAS[:5]).reshape(1, 5, 1, 1),
    ),
    "depthwise": (
        flat(1, 3, 150, 201),
        lambda g, x: g.Conv(x, TAPS, group=3),
        lambda x: (x[0] * TAPS[:, 0]).sum((1, 2)).reshape(1, 3, 1, 1),
    ),
}


@pytest.mark.parametrize("cpu", CPUS)
def test_convolutions_and_matmuls(cpu):
    run_cases(CONTRACTIONS, cpu, tolerance=5e-5)


@pytest.mark.parametrize("cpu", CPUS)
def test_a_length_that_varies_is_summed_well_at_every_size(cpu):
    g = Graph()
    x = g.input("x", (1, 3, "h", "w"))
    rows = g.Reshape(x, np.int64([3, -1]))
    sums = (
        g.GlobalAveragePool(x),
        reducing("ReduceSum", 1, 3)(g, x),
        reducing("ReduceSum", 2)(g, x),
        g.MatMul(rows, g.Concat(*[g.Transpose(rows)] * 3, axis=1)),
    )
    with ferrule.VirtualMachine(compile_for(g.model(*sums), cpu).path) as vm:
        for size in ((1, 1), (7, 7), (32, 32), (1, 1025), (3000, 5), (2, 40_001), (333, 555)):
            image = flat(1, 3, *size)
            wide = image.astype(np.float64)
            gram = wide.reshape(3, -1) @ wide.reshape(3, -1).T
            exact = (
                wide.mean((2, 3), keepdims=True),
                wide.sum((1, 3)),
                wide.sum(2),
                np.tile(gram, 3),
            )
            for y, expected in zip(vm.run([image]), exact, strict=True):
                assert_close(y, np.float32(expected), 5e-5, f"at {size}")


def test_the_state_of_linear_attention():
    g, x = Graph(opset=27), flat(1, 100_000, 2)
    name = g.input("x", x.shape)
    heads = {"q_num_heads": 1, "kv_num_heads": 1}
    _, state = g.LinearAttention(name, name, name, update_rule="linear", outputs=2, **heads)
    wide = x[0].astype(np.float64)
    assert_close(*run(g.model(state), [x], "generic"), np.float32([[wide.T @ wide]]), ACCURATE)


def test_infinity_and_nan_cross_the_blocks():
    x = flat(4, 5000)
    x[0, 10], x[1, 4000], x[2, [5, 3000]] = np.inf, np.nan, (np.inf, -np.inf)
    with np.errstate(invalid="ignore"):
        run_cases({"x": (x, reducing("ReduceSum", 1), lambda x: x.sum(1))}, "native")


def standardised(axes):
    def exact(x):
        centred = x - x.mean(axes, keepdims=True)
        return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 1e-5) + 1

    return exact


@pytest.mark.parametrize("cpu", CPUS)
def test_a_norm_of_flat_or_offset_data_is_not_its_rounding_error(cpu):
    def norm(op, count, **attributes):
        ones = np.ones(count, np.float32)
        return lambda g, x: g.node(op, x, ones, ones, **attributes)

    noise = np.random.default_rng(0).standard_normal((3, 777)).astype(np.float32)
    image = np.full((1, 2, 301, 333), 123.456, np.float32)
    cases = {
        "flat": (noise * 0 + 321.7, norm("LayerNormalization", 777), standardised(1)),
        "offset": (noise + 30_000, norm("LayerNormalization", 777), standardised(1)),
        "instance": (image, norm("InstanceNormalization", 2), standardised((2, 3))),
        "group": (image, norm("GroupNormalization", 2, num_groups=1), standardised((1, 2, 3))),
    }
    run_cases(cases, cpu)
