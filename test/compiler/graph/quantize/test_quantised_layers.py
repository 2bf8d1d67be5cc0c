"""Random geometries and quantisation parameters hold the contract on every instruction set."""

import functools

import numpy as np
import pytest

from exact_qdq import assert_within_one_unit, evaluate_exactly
from graphs import Graph
from running import ALL_CPUS, run


class RandomLayers:
    """One model of independent layers, each with inputs and an output of its own."""

    def __init__(self, seed):
        self.g = Graph(seed=seed)
        self.random = self.g.random
        self.inputs, self.outputs = [], []
        self.types = ()

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def zero_point(self, dtype):
        limits = np.iinfo(dtype)
        middle = (limits.min + limits.max + 1) // 2
        return dtype(self.pick(middle, limits.min, self.number(limits.min, limits.max)))

    def activation(self, *shape):
        """Half of them enter as floats, so that the compiler is free to change their sign."""
        dtype = self.pick(*self.types)
        limits = np.iinfo(dtype)
        values = self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        scale = np.float32(2 ** self.random.uniform(2, 4) / (limits.max - limits.min))
        zero = self.zero_point(dtype)
        name = f"x{len(self.inputs)}"
        if self.pick(True, False):
            self.inputs.append(values)
            return self.g.DequantizeLinear(self.g.input(name, shape, dtype), scale, zero)
        self.inputs.append((values.astype(np.float32) - zero) * scale)
        return self.g.qdq(self.g.input(name, shape), scale, zero, dtype)

    def weights(self, *shape, axis=0):
        dtype = self.pick(np.int8, np.int8, np.uint8, *self.types)
        limits = np.iinfo(dtype)
        values = self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        channels = self.pick((), (shape[axis],), (shape[axis],))
        scales = 2 ** self.random.uniform(-1, 1, channels) / (limits.max - limits.min)
        spread = self.pick(0, 0, 20)
        zeros = (limits.min + limits.max + 1) // 2
        zeros += self.random.integers(-spread, spread + 1, channels)
        parameters = np.asarray(scales, np.float32), np.asarray(zeros, dtype)
        return self.g.DequantizeLinear(values, *parameters, axis=axis)

    def bias(self, channels):
        real = self.g.constant(self.random.standard_normal(channels), np.float32)
        steps = self.random.integers(-5000, 5000, channels, np.int32)
        return self.pick([], [real], [self.g.DequantizeLinear(steps, np.float32(3e-4))])

    def finish(self, y):
        """Quantises `y` to a range that its values fill, and slightly overflow."""
        y = self.pick(lambda v: v, self.g.Relu, lambda v: self.g.Clip(v, -0.3, 2.1))(y)
        [(real, _)] = evaluate_exactly(self.g.model(y), self.inputs)
        dtype = self.pick(*self.types)
        limits = np.iinfo(dtype)
        low, high = min(real.min(), 0), max(real.max(), 0.01)
        if self.pick(True, False):
            low, high = -max(-low, high), max(-low, high)
        scale = np.float32(0.9 * (high - low) / (limits.max - limits.min))
        zero = dtype(np.clip(round(limits.min - 0.9 * low / scale), limits.min, limits.max))
        y = self.g.QuantizeLinear(y, scale, zero)
        self.outputs.append(
            y if self.pick(True, False) else self.g.DequantizeLinear(y, scale, zero)
        )

    def window(self, rank):
        kernel = [self.pick(1, 2, 3, 3, 5) for _ in range(rank)]
        attributes = {
            "strides": [self.pick(1, 1, 2, 3) for _ in kernel],
            "pads": [self.number(0, k - 1) for k in kernel * 2],
        }
        return kernel, [2 * k + self.number(0, 7) for k in kernel], attributes

    def convolution(self, rank, groups, inputs, outputs):
        kernel, sizes, attributes = self.window(rank)
        x = self.activation(self.number(1, 2), groups * inputs, *sizes)
        w = self.weights(groups * outputs, inputs, *kernel)
        attributes["dilations"] = [self.pick(1, 1, 2) for _ in kernel]
        return self.g.Conv(x, w, *self.bias(groups * outputs), group=groups, **attributes)

    def dense(self):
        return self.convolution(2, 1, self.number(1, 40), self.number(1, 70))

    def one_dimensional(self):
        return self.convolution(1, 1, self.number(1, 20), self.number(1, 20))

    def grouped(self):
        return self.convolution(2, self.number(2, 4), self.number(1, 6), self.number(2, 18))

    def depthwise(self):
        return self.convolution(2, self.number(2, 40), 1, 1)

    def transposed(self):
        kernel, sizes, attributes = self.window(2)
        groups, inputs, outputs = self.number(1, 2), self.number(1, 6), self.number(1, 9)
        x = self.activation(1, groups * inputs, *sizes)
        w = self.weights(groups * inputs, outputs, *kernel, axis=1)
        return self.g.ConvTranspose(x, w, *self.bias(groups * outputs), group=groups, **attributes)

    def linear(self):
        rows, depth, columns = self.number(1, 9), self.number(1, 90), self.number(1, 70)
        if self.pick(True, False):
            w = self.weights(columns, depth)
            return self.g.Gemm(self.activation(rows, depth), w, *self.bias(columns), transB=1)
        y = self.g.MatMul(self.activation(2, rows, depth), self.weights(depth, columns, axis=-1))
        return functools.reduce(lambda y, bias: self.g.Add(bias, y), self.bias(columns), y)

    def two_activations(self):
        rows, depth, columns = (self.number(1, 20) for _ in range(3))
        return self.g.MatMul(self.activation(2, rows, depth), self.activation(2, depth, columns))

    def pool(self):
        kernel, sizes, attributes = self.window(2)
        x = self.activation(1, self.number(1, 40), *sizes)
        average = functools.partial(self.g.AveragePool, count_include_pad=self.number(0, 1))
        return self.pick(self.g.MaxPool, average)(x, kernel_shape=kernel, **attributes)

    def global_pool(self):
        sizes = [self.number(1, 12) for _ in range(self.number(1, 2))]
        return self.g.GlobalAveragePool(self.activation(2, self.number(1, 40), *sizes))

    def mean(self):
        shape = [self.number(1, 7) for _ in range(self.number(2, 5))]
        axes = self.random.permutation(len(shape))[: self.number(1, len(shape) - 1)]
        return self.g.ReduceMean(self.activation(*shape), axes, keepdims=self.number(0, 1))

    def binary(self):
        channels = self.number(1, 40)
        a = self.activation(1, channels, 3, 5)
        b = self.activation(*self.pick((1, channels, 3, 5), (1, channels, 1, 1), (5,)))
        return self.pick(self.g.Add, self.g.Sub, self.g.Mul)(*self.pick((a, b), (b, a)))

    def residual(self):
        channels = self.number(1, 40)
        y = self.g.Conv(self.activation(1, 8, 4, 5), self.weights(channels, 8, 1, 1))
        return self.g.Add(self.activation(1, channels, 4, 5), y)

    def function(self):
        x = self.activation(3, self.number(50, 200))
        silu = lambda v: self.g.Mul(v, self.g.Sigmoid(v))  # noqa: E731
        return self.pick(self.g.Sigmoid, self.g.Tanh, self.g.HardSwish, silu)(x)

    def concat(self):
        parts = [self.activation(1, self.number(1, 20), 3, 4) for _ in range(self.number(2, 3))]
        return self.g.Concat(*parts, axis=1)


LAYERS = (
    *("dense", "dense", "one_dimensional", "grouped", "depthwise", "transposed", "linear"),
    *("two_activations", "pool", "global_pool", "mean", "binary", "residual", "function"),
    *("concat", "mean"),
)


@functools.cache
def random_model(seed):
    layers = RandomLayers(seed)
    for number, kind in enumerate(LAYERS):
        is_wide = (number + seed) % 4 == 0
        layers.types = (np.int16, np.uint16) if is_wide else (np.int8, np.uint8)
        layers.finish(getattr(layers, kind)())
    return layers.g.model(*layers.outputs), layers.inputs


@functools.cache
def outputs_on(cpu, seed):
    return run(*random_model(seed), cpu=cpu, require_integer=True)


def check(cpu, seed):
    model, inputs = random_model(seed)
    assert_within_one_unit(model, inputs, outputs_on(cpu, seed))
    for info, ours, portable in zip(
        model.graph.output, outputs_on(cpu, seed), outputs_on("generic", seed), strict=True
    ):
        np.testing.assert_array_equal(ours, portable, err_msg=info.name)


@pytest.mark.parametrize("cpu", ALL_CPUS)
def test_every_instruction_set_gives_the_same_bits_within_one_unit(cpu):
    check(cpu, seed=0)


@pytest.mark.parametrize("seed", range(1, 4))
def test_more_layers_on_this_machine(seed):
    assert_within_one_unit(*random_model(seed), outputs_on("native", seed))


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ALL_CPUS)
@pytest.mark.parametrize("seed", range(1, 9))
def test_more_layers_on_every_instruction_set(cpu, seed):
    check(cpu, seed)
