"""Random graphs full of copies, views and shared results, which stress where buffers are placed."""

import numpy as np
import pytest

from graphs import Graph
from running import assert_close, compile_for, onnx_runtime, random_inputs, run_artifact

OPERATIONS = 28
MOST_CHANNELS = 48


class RandomGraph:
    """Every value is an image whose batch is symbolic; `values` maps it to its other extents."""

    def __init__(self, seed):
        self.g = Graph(seed=seed)
        self.values = {self.g.input("x", ("n", 6, 6, 8)): (6, 6, 8)}
        self.moves = [self.concat, self.concat, self.pad, self.slice, self.transpose, self.reshape]
        self.moves += [self.conv, self.conv, self.pool, self.add, self.mean]

    def pick(self, choices):
        return choices[self.g.random.integers(len(choices))]

    def partner(self, fits):
        return self.pick([name for name, shape in self.values.items() if fits(shape)])

    def concat(self, x, shape):
        axis = self.pick([0, 0, 1, 2])
        rest = np.delete(shape, axis)
        other = self.partner(lambda s: (np.delete(s, axis) == rest).all())
        joined = np.insert(rest, axis, shape[axis] + self.values[other][axis])
        return self.g.Concat(x, other, axis=axis + 1), joined

    def pad(self, x, shape):
        low, high = self.g.random.integers(0, 2, (2, 3))
        return self.g.Pad(x, [0, *low, 0, *high], self.pick([0.0, -1.5])), shape + low + high

    def slice(self, x, shape):
        axis, step = self.pick([0, 1, 2]), self.pick([1, 1, 2])
        start = self.pick(range((shape[axis] + 1) // 2))
        sliced = np.array(shape)
        sliced[axis] = len(range(start, shape[axis], step))
        return self.g.Slice(x, [start], [shape[axis]], [axis + 1], [step]), sliced

    def transpose(self, x, shape):
        order = self.g.random.permutation(3)
        return self.g.Transpose(x, perm=[0, *(order + 1)]), shape[order]

    def reshape(self, x, shape):
        c, h, w = shape
        new = self.pick([(c, w, h), (h, c, w), (c, 1, h * w), (c * h, w, 1)])
        return self.g.Reshape(x, [0, *new]), new

    def conv(self, x, shape):
        size, channels = self.pick([1, 3, 5]), self.pick([3, 6, 17])
        weights = self.g.weights(channels, shape[0], size, size)
        return self.g.Conv(x, weights, pads=[size // 2] * 4), (channels, *shape[1:])

    def pool(self, x, shape):
        op = self.pick(["MaxPool", "AveragePool"])
        return self.g.node(op, x, kernel_shape=[3, 3], pads=[1] * 4), shape

    def add(self, x, shape):
        return self.g.Relu(self.g.Add(x, self.partner(lambda s: s == tuple(shape)))), shape

    def mean(self, x, shape):
        return self.g.Sub(x, self.g.ReduceMean(x, self.pick([[1], [2, 3], [3]]))), shape

    def model(self):
        while len(self.values) < OPERATIONS:
            x = self.pick(list(self.values)[-6:])
            y, shape = self.pick(self.moves)(x, np.array(self.values[x]))
            if max(shape) <= MOST_CHANNELS:
                self.values[y] = tuple(int(extent) for extent in shape)
        return self.g.model(*list(self.values)[::-4])


def check(seed):
    model = RandomGraph(seed).model()
    artifact = compile_for(model, shapes={"x": "1..3x6x6x8" if seed % 2 else "2x6x6x8"})
    inputs = random_inputs(artifact, seed, size=0.5)
    before = inputs[0].copy()
    results = run_artifact(artifact, inputs)
    np.testing.assert_array_equal(inputs[0], before)
    for actual, expected in zip(results, onnx_runtime(model, inputs), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs(seed):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8, 200))
def test_many_random_graphs(seed):
    check(seed)
