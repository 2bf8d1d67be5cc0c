"""Winograd layers meet the contract on sparse, outlying and huge inputs. NumPy's f64 judges."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ferrule
from graphs import Graph
from running import assert_close, compile_for, onnx_runtime

CPU = "x86-64-v3"
CHANNELS = 36
RANDOM = np.random.default_rng(0)
LEARNED = (RANDOM.standard_normal((CHANNELS, CHANNELS, 3, 3)) / 18).astype(np.float32)


def convolve(x, weights):
    padded = np.pad(x.astype(np.float64), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weights.astype(np.float64), optimize=True)


def conv(g, x, weights):
    return g.Conv(x, weights, pads=[1] * 4)


def kernels(artifact):
    return [layer["kernel"] for layer in artifact.manifest["layers"] if "conv" in layer["kernel"]]


def hard_inputs(shape):
    random = np.random.default_rng(1)
    noise = random.standard_normal(shape).astype(np.float32)

    def changed(base, where, value):
        x = base.copy()
        x[where] = value
        return x

    zeros = np.zeros_like(noise)
    yield "noise", noise
    for row, column in ((0, 0), (3, 2), (2, 5), (-1, -2)):
        yield "one outlier", changed(noise, np.s_[..., row, column], -9999)
        yield "an impulse", changed(zeros, np.s_[..., row, column], 1e4)
    yield "an outlier in one channel", changed(noise, np.s_[:, -1, 4, 4], 1e6)
    yield "a row of outliers", changed(noise, np.s_[..., 4, :], -9999)
    yield "stripes", changed(noise, np.s_[..., ::5], -9999)
    yield "mostly outliers", changed(noise, np.s_[..., 3:, :], 1e4)
    yield "a mild outlier", changed(noise, np.s_[..., 3, 3], 60)
    yield "infinity", changed(noise, np.s_[:, 0, 2, 2], np.inf)
    yield "NaN", changed(noise, np.s_[:, 1, 5, 1], np.nan)
    yield "near the largest float", np.full(shape, 1e37, np.float32)


def assert_accurate(vm, shape):
    """Each output is held to the size of its own terms, as that of a direct convolution is."""
    for name, x in hard_inputs(shape):
        with np.errstate(invalid="ignore"):
            exact, scale = convolve(x, LEARNED), convolve(np.abs(x), np.abs(LEARNED))
        y, is_finite = vm["main"](x), np.isfinite(exact)
        np.testing.assert_array_equal(np.isfinite(y), is_finite, name)
        assert np.all(np.abs(y[is_finite] - exact[is_finite]) <= 2e-5 * scale[is_finite]), name


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, CHANNELS, 32, 32), {}),
        ((2, CHANNELS, 23, 18), {}),
        ((1, CHANNELS, 23, 18), {"reference_after": "tile-winograd"}),
    ],
)
def test_a_large_value_spoils_no_window_that_does_not_hold_it(shape, options):
    g = Graph()
    artifact = compile_for(g.model(conv(g, g.input("x", shape), LEARNED)), CPU, **options)
    assert kernels(artifact) == ["winograd_conv"]
    with ferrule.VirtualMachine(artifact.path, threads=2) as vm:
        assert_accurate(vm, shape)


def test_so_too_where_the_size_varies():
    g = Graph()
    model = g.model(conv(g, g.input("x", (1, CHANNELS, "h", "w")), LEARNED))
    artifact = compile_for(model, CPU, shapes={"x": (1, CHANNELS, (6, 512), (6, 512))})
    assert kernels(artifact) == ["winograd_conv"]
    with ferrule.VirtualMachine(artifact.path) as vm:
        for size in ((6, 6), (7, 21), (70, 45)):
            assert_accurate(vm, (1, CHANNELS, *size))


def test_a_tile_that_runs_directly_keeps_its_bias_and_epilogue():
    g, shape = Graph(), (1, CHANNELS, 22, 22)
    bias = np.linspace(-1, 1, CHANNELS, dtype=np.float32)
    y = g.Conv(g.input("x", shape), LEARNED, bias, pads=[1] * 4)
    artifact = compile_for(g.model(g.Tanh(g.Add(y, g.input("skip", shape)))), CPU)
    assert kernels(artifact) == ["winograd_conv"]
    x, skip = RANDOM.standard_normal((2, *shape)).astype(np.float32)
    x[..., 9, 9] = x[..., 20, 19] = -9999
    with ferrule.VirtualMachine(artifact.path) as vm:
        exact = np.tanh(convolve(x, LEARNED) + bias[:, None, None] + skip)
        assert_close(vm["main"](x, skip), np.float32(exact), 1e-3)


POSITIVE = np.abs(LEARNED)
BLUR = np.eye(CHANNELS, dtype=np.float32)[..., None, None] * np.ones((3, 3), np.float32)
BINARY = np.sign(LEARNED)
CROSS = POSITIVE * np.float32([[0, 1, 0], [1, 1, 1], [0, 1, 0]])

TELLING = {
    "root": (POSITIVE, lambda g, y: g.Sqrt(y), np.sqrt),
    "logarithm": (POSITIVE, lambda g, y: g.Log(g.Relu(y)), np.log),
    "divisor": (POSITIVE, lambda g, y: g.Reciprocal(g.Transpose(y)), lambda y: 1 / y.T),
    "clamp": (BINARY, lambda g, y: g.Clip(g.Mul(y, 1e6), 0.0, 1.0), lambda y: y.clip(0, 1)),
    "skipped channels": (BLUR * 1e4, lambda g, y: g.Tanh(y), np.tanh),
    "skipped taps": (CROSS, lambda g, y: g.Relu(y), lambda y: y),
    "comparison": (BINARY, lambda g, y: g.Greater(g.Neg(y), 0.0), lambda y: y < 0),
    "later layer": (
        POSITIVE,
        lambda g, y: g.Sign(conv(g, y, BLUR)),
        lambda y: np.sign(convolve(y, BLUR)),
    ),
}


@pytest.mark.parametrize("case", TELLING)
def test_exact_sums_stay_exact_where_the_model_can_tell(case):
    """No pixel is empty, so the test of each tile would let Winograd run."""
    weights, build, exact = TELLING[case]
    x = (RANDOM.random((1, CHANNELS, 24, 24)) < 0.02).astype(np.float32)
    x[:, 0] = 1
    g = Graph()
    artifact = compile_for(g.model(build(g, conv(g, g.input("x", x.shape), weights))), CPU)
    assert "winograd_conv" not in kernels(artifact)
    assert "without Winograd" in str([layer["declined"] for layer in artifact.manifest["layers"]])
    with ferrule.VirtualMachine(artifact.path) as vm, np.errstate(divide="ignore"):
        y = vm["main"](x)
        assert_close(y, exact(convolve(x, weights)).astype(y.dtype))


def test_winograd_stays_where_the_model_cannot_tell():
    g = Graph()
    x = g.input("x", (1, CHANNELS, 24, 24))
    outputs = (
        g.Relu(conv(g, x, POSITIVE)),
        g.Softmax(conv(g, x, BINARY), axis=1),
        g.Div(conv(g, x, POSITIVE), 9.0),
        g.ArgMax(g.LeakyRelu(conv(g, x, LEARNED)), axis=1),
    )
    assert kernels(compile_for(g.model(*outputs), CPU)) == ["winograd_conv"] * 4


def test_open_sizes_from_one_pixel_to_many_bands():
    g = Graph()
    model = g.model(conv(g, g.input("x", ("batch", CHANNELS, "height", "width")), LEARNED))
    artifact = compile_for(model, CPU)
    assert kernels(artifact) == ["winograd_conv"]
    vm = ferrule.VirtualMachine(artifact.path, threads=2)
    for batch, height, width in ((1, 1, 1), (9, 3, 40), (1, 4, 4), (7, 4, 5), (2, 45, 67)):
        x = RANDOM.standard_normal((batch, CHANNELS, height, width), "f")
        assert_close(vm["main"](x), convolve(x, LEARNED).astype("f"))
    assert_accurate(vm, (2, CHANNELS, 13, 18))


@pytest.mark.parametrize("is_open", [False, True])
def test_dilated_layers_with_ragged_edges_and_outliers(is_open):
    g, shape = Graph(), (2, CHANNELS, 31, 33)
    x = g.input("x", (2, CHANNELS, "height", "width") if is_open else shape)
    layers = [g.Conv(x, LEARNED, dilations=d, pads=d * 2) for d in ([2, 1], [4, 3])]
    model = g.model(*(g.Add(y, x) for y in layers))
    artifact = compile_for(model, CPU)
    assert kernels(artifact) == ["winograd_conv"] * 2
    vm = ferrule.VirtualMachine(artifact.path)
    for height, width in ((17, 13), (15, 40), shape[2:]) if is_open else (shape[2:],):
        x = RANDOM.standard_normal((2, CHANNELS, height, width), "f")
        x[1, :, -3:, -4:] = 1e4
        for actual, expected in zip(vm.run([x]), onnx_runtime(model, [x]), strict=True):
            assert_close(actual[0], expected[0])
            np.testing.assert_allclose(actual[1], expected[1], rtol=1e-4, atol=0.02)
