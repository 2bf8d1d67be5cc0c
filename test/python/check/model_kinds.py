"""Small models of the kinds that people check. Each function builds its model once."""

import functools

import numpy as np
from onnx import TensorProto

import ferrule
from graphs import Graph

SAME = {"pads": [1] * 4}


def _conv(g, x, name, inputs, outputs, size=3, **options):
    weights = g.weights(outputs, inputs, size, size)
    return g.Conv(
        x, weights, g.weights(outputs), name=name, **(SAME if size == 3 else {}), **options
    )


def _dense(g, x, name, inputs, outputs):
    weights = g.random.standard_normal((inputs, outputs), np.float32) / np.float32(inputs**0.5)
    return g.Add(g.MatMul(x, weights, name=name), g.weights(outputs), name=f"{name}.bias")


def _logits(g, x):
    x = g.Relu(_conv(g, x, "stem", 3, 8), name="stem.relu")
    y = g.Relu(_conv(g, x, "body", 8, 8), name="body.relu")
    features = g.Flatten(g.GlobalAveragePool(g.Add(x, y)))
    return g.Gemm(features, g.weights(10, 8), g.weights(10), transB=1, name="head")


@functools.cache
def float_classifier():
    g = Graph()
    return g.model(g.Softmax(_logits(g, g.input("x", (1, 3, 10, 10)))))


@functools.cache
def pixel_classifier():
    g = Graph(seed=1)
    return g.model(_logits(g, g.input("x", (1, 3, 10, 10))))


def pixels(count):
    return np.random.default_rng(0).uniform(0, 255, (count, 3, 10, 10)).astype(np.float32)


@functools.cache
def int8_classifier():
    return ferrule.quantize(pixel_classifier(), pixels(8))


@functools.cache
def int8_class_ids():
    """Its only output is the winner, which most faults do not change."""
    g = Graph(seed=2)
    x = g.qdq(g.input("x", (1, 24)), 0.03)
    x = g.Gemm(x, g.quantised_weights(16, 24), transB=1, name="hidden")
    x = g.Gemm(g.qdq(g.Relu(x), 0.02, -128), g.quantised_weights(9, 16), transB=1, name="head")
    return g.model(g.ArgMax(g.qdq(x, 0.03), axis=1))


@functools.cache
def detector_head():
    """Boxes in pixels beside scores near 0, for the best few anchors."""
    g = Graph(seed=3)
    x = g.Relu(_conv(g, g.input("x", (1, 4, 6, 6)), "neck", 4, 8), name="neck.relu")
    boxes = g.Mul(g.Sigmoid(_conv(g, x, "boxes", 8, 4, 1)), 640.0)
    scores = g.Sigmoid(g.Sub(_conv(g, x, "scores", 8, 2, 1), 9.0))
    rows = g.Transpose(g.Reshape(g.Concat(boxes, scores, axis=1), [6, 36]))
    _, best = g.TopK(g.Reshape(g.ReduceMax(scores, [1]), [36]), [8], outputs=2)
    return g.model(g.Gather(rows, best))


@functools.cache
def masked_transformer():
    g = Graph(seed=4)
    ids, mask = g.input("ids", (1, 12), np.int64), g.input("keep", (1, 12), np.int64)
    table = g.random.standard_normal((600, 16), np.float32)
    x = g.Add(g.Gather(table, ids, name="words"), g.weights(12, 16), name="positions")
    q, k, v = (_dense(g, x, name, 16, 16) for name in ("query", "key", "value"))
    hidden = g.Mul(g.Sub(1.0, g.Cast(g.Unsqueeze(mask, [1]), to=TensorProto.FLOAT)), -1e9)
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), 0.25)
    x = g.Add(x, g.MatMul(g.Softmax(g.Add(scores, hidden, name="mask")), v))
    x = g.LayerNormalization(x, g.weights(16), g.weights(16), name="norm")
    x = _dense(g, g.Gelu(x, name="gelu"), "head", 16, 6)
    return g.model(g.Add(x, np.float32([0, 0, 0, 0, -1e9, -1e9])))


@functools.cache
def recurrent():
    g = Graph(seed=5)
    x, lengths = g.input("x", (7, 2, 5)), g.input("steps", (2,), np.int32)
    w, r, b = g.weights(1, 24, 5), g.weights(1, 24, 6), g.weights(1, 48)
    _, last = g.LSTM(x, w, r, b, lengths, hidden_size=6, name="lstm", outputs=2)
    return g.model(g.Tanh(_dense(g, last, "head", 6, 3), name="squash"))


@functools.cache
def dynamic_int8():
    g = Graph(seed=6)
    x = g.input("x", (4, 32))
    for name in ("first", "second"):
        levels, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
        weights = g.random.integers(-127, 128, (32, 32), dtype=np.int8)
        sums = g.Cast(g.MatMulInteger(levels, weights, zero, name=name), to=TensorProto.FLOAT)
        x = g.Mul(sums, g.Mul(scale, 0.003, name=f"{name}.scale"))
        x = g.Tanh(g.Add(x, g.weights(32), name=f"{name}.bias"))
    return g.model(x)


@functools.cache
def weight_only():
    g = Graph(seed=7)
    x = g.Gemm(g.input("x", (2, 20)), g.quantised_weights(12, 20), transB=1, name="first")
    x = g.Gemm(g.Relu(x, name="relu"), g.quantised_weights(5, 12), transB=1, name="second")
    return g.model(x)


@functools.cache
def qoperator():
    g = Graph(seed=8)
    x = g.QuantizeLinear(g.input("x", (1, 4, 8, 8)), 0.5, np.uint8(0))
    scale, zero = 0.5, np.uint8(0)
    for name in ("first", "second"):
        weights = g.random.integers(-127, 128, (4, 4, 3, 3), dtype=np.int8)
        bias = g.random.integers(-9000, 9000, 4, dtype=np.int32)
        factors = (x, scale, zero, weights, 0.002, np.int8(0))
        scale, zero = 1.5, np.uint8(128)
        x = g.QLinearConv(*factors, scale, zero, bias, name=name, **SAME)
    return g.model(g.DequantizeLinear(x, scale, zero))


@functools.cache
def log_spectrum():
    """Noise is outside its domain."""
    g = Graph(seed=9)
    x = g.Log(g.Add(g.Transpose(g.input("power", (6, 9))), 1e-6))
    return g.model(_dense(g, x, "bands", 6, 4))


def quiet_frequencies():
    """An offset makes the first frequency, which is dropped, a thousand times the others."""
    g = Graph(seed=10)
    x = g.Add(g.input("x", (2, 64, 1)), 100.0)
    spectrum = g.DFT(g.Mul(x, np.ones((64, 1), np.float32), name="taps"), name="dft")
    gains = np.ones((63, 1), np.float32)
    return g.model(g.Mul(g.Slice(spectrum, [1], [64], [1]), gains, name="gains"))


def log_spectrogram():
    """On flat and smooth samples, most of its frequencies hold only rounding errors."""
    g = Graph(seed=11)
    window = np.hanning(17)[:16].astype(np.float32)
    frames = g.STFT(g.input("x", (1, 64, 1)), 8, window, name="stft")
    power = g.ReduceSumSquare(frames, [-1], keepdims=0)
    return g.model(g.Log(g.Add(power, np.full(9, 1e-6, np.float32), name="floor")))
