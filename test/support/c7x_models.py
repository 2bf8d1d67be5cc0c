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
