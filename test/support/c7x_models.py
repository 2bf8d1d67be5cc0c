"""Quantised models for the C7x tests."""

import numpy as np

from graphs import Graph

MMALIB = "c_static -mcpu=c7x -mmalib=1"


class Layers:
    """Independent layers in one model, each with its own inputs and one quantised output."""

    def __init__(self, dtype=np.int8, symmetric=False, seed=0):
        self.g = Graph(seed=seed)
        self.dtype, self.symmetric = dtype, symmetric
        self.inputs, self.outputs, self.units = [], {}, {}

    def _qdq(self, x, reach, zero_point):
        limits = np.iinfo(self.dtype)
        scale = 2 * reach / (int(limits.max) - int(limits.min))
        middle = (int(limits.max) + int(limits.min) + 1) // 2
        zero_point = middle + (0 if self.symmetric else zero_point)
        return self.g.qdq(x, scale, zero_point, self.dtype), scale

    def input(self, *shape):
        self.inputs.append(self.g.random.standard_normal(shape).astype(np.float32))
        return self._qdq(self.g.input(f"x{len(self.inputs)}", shape), 3, -23)[0]

    def output(self, name, real, reach=3):
        self.outputs[name], self.units[name] = self._qdq(real, reach, 17)

    def conv(self, name, image, outputs, kernel, relu=False, **attributes):
        g = self.g
        weights = g.quantised_weights(outputs, image[1] // attributes.get("group", 1), *kernel)
        y = g.Conv(self.input(*image), weights, g.weights(outputs), name=name, **attributes)
        self.output(name, g.Relu(y) if relu else y)

    def matmul(self, name, shape, columns, bias=True):
        g = self.g
        weights = g.quantised_weights(shape[-1], columns, axis=1)
        y = g.MatMul(self.input(*shape), weights, name=name)
        self.output(name, g.Add(y, g.weights(columns)) if bias else y)

    def model(self):
        return self.g.model(*self.outputs.values())


def planar_layers(dtype=np.int8):
    """What lies between the MMA's calls, at sizes that leave tails, and with runs long enough to
    stream.
    """
    layers = Layers(dtype)
    g, image = layers.g, (1, 3, 13, 45)
    same, halving = {"pads": [1] * 4}, {"strides": [2, 2]}
    for name, window in {
        "max": {"kernel_shape": [3, 3], **same, **halving},
        "ceil": {"kernel_shape": [3, 2], "strides": [2, 3], "ceil_mode": 1},
        "dilated": {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 0, 0, 2]},
    }.items():
        layers.output(name, g.MaxPool(layers.input(*image), **window))
    layers.output("firmware", g.MaxPool(layers.input(1, 2, 8, 34), kernel_shape=[2, 2], **halving))
    window = {"kernel_shape": [3, 3], "count_include_pad": 1, **same, **halving}
    layers.output("average", g.AveragePool(layers.input(*image), **window), 1)
    layers.output("mean", g.GlobalAveragePool(layers.input(1, 20, 7, 7)), 0.5)
    layers.output("peak", g.GlobalMaxPool(layers.input(1, 20, 5, 3)))
    layers.output("add", g.Relu(g.Add(layers.input(*image), layers.input(*image))), 4)
    for factor in (2, 3):
        scales = np.array([1, 1, factor, factor], np.float32)
        doubled = g.Resize(
            layers.input(*image),
            None,
            scales,
            nearest_mode="floor",
            coordinate_transformation_mode="asymmetric",
        )
        layers.output(f"upsample{factor}", doubled, 2 + factor / 2)
    x = layers.input(*image)
    layers.output("swish", g.Mul(x, g.Sigmoid(x)))
    return layers


def transformer_block():
    """Attention on bytes with zero points, and floats multiplied by 8-bit weights."""
    layers = Layers()
    g = layers.g
    q, k, v = (layers.input(1, 2, 37, 24) for _ in range(3))
    scores = g.qdq(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]), name="scores"), 0.15, 9)
    shares = g.qdq(g.Softmax(g.Mul(scores, np.float32(0.3))), 1 / 255, -128)
    x = g.Transpose(g.MatMul(shares, v, name="mix"), perm=[0, 2, 1, 3])
    x = g.LayerNormalization(g.Reshape(x, np.array([1, 37, 48])), np.ones(48, np.float32))
    x = g.MatMul(x, g.quantised_weights(48, 70, axis=1), name="project")
    layers.output("block", g.Gelu(x))
    return layers


def small_network():
    """A residual block and a classifier. With 64 KiB of L2, 'wide' takes several tiles."""
    g = Graph()
    x = g.qdq(g.input("x", (1, 3, 12, 12)), 0.03, 5)
    x = g.Conv(x, g.quantised_weights(16, 3, 3, 3), g.weights(16), pads=[1] * 4, name="stem")
    x = g.qdq(g.Relu(x), 0.015, -128)
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, name="pool")
    x = g.qdq(x, 0.015, -128)
    y = g.Conv(x, g.quantised_weights(16, 1, 3, 3), pads=[1] * 4, group=16, name="depthwise")
    x = g.qdq(g.Add(x, g.qdq(y, 0.04), name="add"), 0.06)
    x = g.Conv(x, g.quantised_weights(256, 16, 3, 3), g.weights(256), pads=[1] * 4, name="wide")
    x = g.qdq(g.GlobalAveragePool(g.qdq(g.Relu(x), 0.03, -128), name="mean"), 0.02, -128)
    x = g.Gemm(g.Flatten(x), g.quantised_weights(10, 256), g.weights(10), transB=1, name="head")
    image = g.random.standard_normal((1, 3, 12, 12)).astype(np.float32)
    return g.model(g.qdq(x, 0.05)), [image]
