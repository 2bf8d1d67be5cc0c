"""Each graph pass keeps the model's meaning, and leaves no needless layer."""

import numpy as np
import pytest

import ferrule
from graphs import Graph
from running import assert_matches

LAST_GRAPH_STEP = "simplify-graph.3"


def batch_norm(g, x, channels):
    variance = g.constant(g.random.uniform(0.5, 2, channels), np.float32)
    return g.BatchNormalization(x, *(g.weights(channels) for _ in range(3)), variance)


def shuffle(g, x, channels, groups=2):
    split = g.Reshape(x, [0, groups, channels // groups, 4, 5])
    return g.Reshape(g.Transpose(split, perm=[0, 2, 1, 3, 4]), [0, channels, 4, 5])


def shuffle_stage(g, x, weights, rounded):
    """Three ShuffleNet units, then the two kinds of convolution that read a whole stage."""
    x = rounded(g.Conv(x, weights(48, 3, 1, 1)))
    for _ in range(3):
        kept, changed = g.Split(x, axis=1, num_outputs=2, outputs=2)
        changed = rounded(g.Relu(g.Conv(changed, weights(24, 24, 1, 1))))
        x = shuffle(g, rounded(g.Concat(kept, changed, axis=1)), 48)
    depthwise = rounded(g.Conv(x, weights(48, 1, 3, 3), g.weights(48), group=48, pads=[1] * 4))
    return [rounded(g.Conv(y, weights(8, 48, 1, 1))) for y in (x, depthwise)]


def mixed_model():
    """Something for each pass to do, with a symbolic batch."""
    g = Graph()
    x = g.input("x", ("n", 3, 4, 5))
    padded = g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1])
    y = batch_norm(g, g.Conv(padded, g.Transpose(g.weights(3, 3, 3, 6), perm=[3, 2, 0, 1])), 6)
    y = g.Add(g.Mul(y, g.Sigmoid(y)), g.Conv(x, g.weights(6, 3, 1, 1)))
    head = g.Gemm(g.Flatten(y), g.weights(7, 120), transB=1)

    def rounded(value):
        return g.qdq(value, 1 / 16, 3)

    def weights(*shape):
        return g.DequantizeLinear(g.random.integers(-20, 21, shape, np.int8), 1 / 64)

    integer = shuffle_stage(g, rounded(x), weights, rounded)[0]
    return g.model(head, g.qdq(g.HardSwish(integer), 0.021))


def graph_steps():
    steps = ferrule.pipeline_steps()
    return steps[: steps.index(LAST_GRAPH_STEP) + 1]


@pytest.mark.parametrize("step", graph_steps())
def test_the_graph_means_the_same_after(step):
    assert_matches(mixed_model(), shapes={"x": ((1, 3), 3, 4, 5)}, reference_after=step)


def test_arithmetic_on_constants_leaves_no_layer():
    g = Graph()
    w = g.weights(6, 4, 3, 3)
    normalised = g.Div(w, g.ReduceL2(w, [1, 2, 3]))
    image = g.Conv(
        g.weights(1, 4, 9, 9), normalised, g.weights(6), pads=[1, 0, 2, 1], strides=[2, 1]
    )
    spread = g.ConvTranspose(image, g.weights(6, 2, 2, 3), strides=[2, 2], group=2)
    pooled = g.AveragePool(
        g.MaxPool(spread, kernel_shape=[2, 2]), kernel_shape=[3, 3], pads=[1] * 4
    )
    sliced = g.Slice(g.Pad(pooled, [0, 0, 1, 2, 0, 0, 0, 1], 0.5), [7, 1], [0, 99], [2, 3], [-2, 3])
    joined = g.Concat(g.Erf(sliced), g.Where(g.Less(sliced, 0.1), g.Exp(sliced), sliced), axis=3)
    picked = g.Gather(g.Transpose(joined, perm=[0, 3, 1, 2]), [3, 0, -1], axis=1)
    whole = g.Cast(g.Mod(g.Cast(g.Mul(picked, 100.0), to=6), np.int32(7)), to=1)
    product = g.Softmax(g.MatMul(g.Add(picked, whole), g.weights(4, 5)))
    artifact = assert_matches(g.model(g.Add(g.input("x", (1, 3, 4, 5)), product)))
    assert len(artifact.manifest["layers"]) == 1


def test_a_broadcast_constant_is_not_stored_whole():
    g = Graph()
    wide = g.Expand(g.weights(300, 1), [300, 400])
    artifact = assert_matches(g.model(g.Add(g.input("x", (300, 400)), wide)))
    assert artifact.manifest["memory"]["weights_bytes"] < 4096


def test_padding_that_cannot_fold():
    g = Graph()
    x = g.Sub(g.input("x", (1, 3, 6, 6)), 9.0)
    border = [0, 0, 1, 1, 0, 0, 1, 1]
    model = g.model(
        g.MaxPool(g.Pad(x, border), kernel_shape=[3, 3]),
        g.Conv(g.Pad(x, border, 2.0), g.weights(4, 3, 3, 3)),
        g.Conv(g.Pad(x, [0, 1, 0, 0, 0, 0, 0, 0]), g.weights(4, 4, 3, 3)),
        g.Conv(g.Pad(x, [0, 0, -1, 2, 0, 0, 1, -1]), g.weights(4, 3, 3, 3)),
        g.ConvTranspose(g.Pad(x, border), g.weights(3, 2, 3, 3), strides=[2, 2]),
    )
    assert_matches(model, reference_after=LAST_GRAPH_STEP)


def test_a_layer_stands_for_exactly_its_nodes():
    g = Graph()
    x = g.Conv(g.input("x", (1, 8, 1, 1)), g.weights(8, 8, 1, 1), name="first")
    y = g.Conv(g.Pad(x, [0, 0, 1, 1] * 2, name="pad"), g.weights(8, 8, 3, 3), name="second")
    y = g.Mul(y, g.weights(8, 1, 1), name="scale")
    y = g.Relu(g.Add(x, g.Mul(y, 1.0, name="nothing"), name="add"), name="relu")
    layers = [layer for layer in assert_matches(g.model(y)).manifest["layers"] if layer["macs"]]
    assert [layer["sources"][0] for layer in layers] == ["first", "second"]
    assert set(layers[0]["sources"]) == {"first"}
    assert set(layers[1]["sources"]) == {"second", "pad", "scale", "nothing", "add", "relu"}


def test_shuffled_channels_reach_the_right_weights():
    g = Graph()
    x = g.input("x", ("n", 3, 4, 5))
    outputs = shuffle_stage(g, x, g.weights, lambda value: value)
    grouped = shuffle(g, g.Conv(x, g.weights(12, 3, 1, 1)), 12, groups=3)
    outputs.append(g.Conv(grouped, g.weights(6, 4, 1, 1), group=3))
    assert_matches(g.model(*outputs), shapes={"x": ((1, 2), 3, 4, 5)})


def test_a_growing_list_of_features_is_never_copied():
    g = Graph()
    features = [g.Conv(g.input("x", (1, 3, 1, 1)), g.weights(8, 3, 1, 1))]
    for count in range(1, 5):
        features.append(g.Conv(g.Concat(*features, axis=1), g.weights(8, 8 * count, 1, 1)))
    artifact = assert_matches(g.model(features[-1]))
    assert len(artifact.manifest["layers"]) == len(features)


def test_an_image_reduced_to_a_scalar():
    g = Graph()
    image = g.Conv(g.input("x", (1, 3, 4, 5)), g.weights(4, 3, 1, 1))
    total = g.Tanh(g.ReduceMean(image, keepdims=0))
    assert_matches(g.model(total, g.Mul(image, total)))


class RandomMovement:
    """Chains of operations whose layout the compiler may change, between convolutions."""

    def __init__(self, seed):
        self.g = Graph(seed=seed)
        self.random = self.g.random

    def axis(self, shape):
        return int(self.random.integers(len(shape)))

    def convolve(self, x, shape):
        if len(shape) not in (3, 4):
            return self.reshape(x, shape)
        weights = self.g.weights(4, shape[1], *[1] * (len(shape) - 2))
        return self.g.Conv(x, weights), [shape[0], 4, *shape[2:]]

    def multiply(self, x, shape):
        return self.g.MatMul(x, self.g.weights(shape[-1], 3)), [*shape[:-1], 3]

    def transpose(self, x, shape):
        order = self.random.permutation(len(shape)).tolist()
        return self.g.Transpose(x, perm=order), [shape[i] for i in order]

    def reshape(self, x, shape):
        i = self.axis(shape[1:])
        both = shape[i] * shape[i + 1]
        first = int(self.random.choice([n for n in range(1, both + 1) if both % n == 0]))
        options = [[first, both // first]]
        options += [[both]] * (len(shape) > 2) + [[first, 1, both // first]] * (len(shape) < 5)
        shape = [*shape[:i], *options[self.axis(options)], *shape[i + 2 :]]
        return self.g.Reshape(x, shape), shape

    def slice(self, x, shape):
        i, step = self.axis(shape), int(self.random.choice([1, 2, -1]))
        start, end = (min(1, shape[i] - 1), 999) if step > 0 else (-1, -999)
        size = len(range(shape[i])[start:end:step])
        return self.g.Slice(x, [start], [end], [i], [step]), [*shape[:i], size, *shape[i + 1 :]]

    def pad(self, x, shape):
        pads = self.random.integers(0, 2, (2, len(shape)))
        return self.g.Pad(x, pads.ravel(), 0.5), (shape + pads.sum(0)).tolist()

    def concat(self, x, shape):
        i = self.axis(shape)
        joined = self.g.Concat(self.g.weights(*shape), x, self.g.Neg(x), axis=i)
        return joined, [*shape[:i], 3 * shape[i], *shape[i + 1 :]]

    def add(self, x, shape):
        other = [size if self.random.random() < 0.7 else 1 for size in shape]
        return self.g.Add(self.g.weights(*other), self.g.Tanh(x)), shape

    def centre(self, x, shape):
        return self.g.Sub(x, self.g.Mul(self.g.ReduceMax(x, [self.axis(shape)]), 0.5)), shape

    def gather(self, x, shape):
        i = self.axis(shape)
        picked = self.g.Gather(x, self.random.integers(0, shape[i], 2), axis=i)
        return picked, [*shape[:i], 2, *shape[i + 1 :]]

    def chain(self, number):
        shape = [int(self.random.integers(1, 3)), 3, int(self.random.integers(1, 4)), 5]
        x, shape = self.convolve(self.g.input(f"x{number}", shape), shape)
        steps = [self.convolve, self.multiply, self.transpose, self.transpose, self.reshape]
        steps += [
            self.reshape,
            self.slice,
            self.pad,
            self.concat,
            self.add,
            self.centre,
            self.gather,
        ]
        for _ in range(6):
            x, shape = steps[self.axis(steps)](x, shape)
        return x


@pytest.mark.parametrize("seed", range(4))
def test_random_data_movement_survives_the_change_of_layout(seed):
    movement = RandomMovement(seed)
    model = movement.g.model(*(movement.chain(number) for number in range(10)))
    assert_matches(model, reference_after=LAST_GRAPH_STEP if seed else None)
