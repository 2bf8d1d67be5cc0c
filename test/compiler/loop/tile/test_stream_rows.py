"""Layers that run a few rows at a time give the same results, in a smaller arena."""

import pytest

import ferrule
from running import assert_matches, compile_for
from tflite_graphs import OPERATORS, RELU, VALID, Net, assert_follows_micro


def conv(net, x, count, size=3, stride=1):
    weights = net.weights([count, size, size, x.shape[3]], size * size * x.shape[3] / 2, 0)
    y = net.activation([1, -(-x.shape[1] // stride), -(-x.shape[2] // stride), count])
    fields = {"strideH": stride, "strideW": stride, "fusedActivationFunction": RELU}
    return net.op("CONV_2D", [x, weights, net.bias(count, x, weights)], y, "Conv2D", **fields)


def residual_network(path, precision, height):
    net = Net(precision)
    x = conv(net, net.input(1, height, 9, 3), 8)
    for count, stride in ((8, 1), (12, 2)):
        body = conv(net, conv(net, x, count, stride=stride), count)
        shortcut = x if stride == 1 else conv(net, x, count, 1, stride)
        x = net.op("ADD", [body, shortcut], net.activation(body.shape, 6), "Add")
    y = net.like(x, [1, x.shape[1] // 2, x.shape[2] // 2, 12])
    window = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2}
    x = conv(net, net.op("MAX_POOL_2D", [x], y, "Pool2D", padding=VALID, **window), 40, 1)
    mean = net.activation([1, 40], 2)
    return net.save(path, net.op("MEAN", [x, net.integers([1, 2])], mean, "Reducer"))


def arena_of(artifact):
    return artifact.manifest["memory"]["arena_bytes"]


@pytest.mark.parametrize(
    ("precision", "cpu", "height"), [("i8", "generic", 61), ("f32", "native", 64)]
)
def test_the_least_ram(tmp_path, precision, cpu, height):
    path = residual_network(tmp_path / "m.tflite", precision, height)
    least = assert_follows_micro(path, cpu, optimize="ram")
    assert arena_of(least) < 0.4 * arena_of(compile_for(path, cpu))


def test_a_limit_is_met_by_streaming_no_more_than_it_takes(tmp_path):
    path = residual_network(tmp_path / "m.tflite", "i8", 40)
    whole, least = (compile_for(path, "generic", optimize=goal) for goal in ("speed", "ram"))
    fitted = assert_follows_micro(path, max_arena=arena_of(whole) - 1)
    counts = [len(artifact.manifest["layers"]) for artifact in (least, fitted, whole)]
    assert counts[0] < counts[1] < counts[2]
    with pytest.raises(ferrule.BudgetError, match=f"the arena needs {arena_of(least)} bytes"):
        compile_for(path, "generic", max_arena=arena_of(least) - 1)


def test_a_limit_that_is_met_changes_nothing(cnn, cnn_artifact):
    limited = assert_matches(cnn, max_arena=arena_of(cnn_artifact))
    assert (limited.path / "lib0.c").read_text() == (cnn_artifact.path / "lib0.c").read_text()


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 40))]
)
def test_random_chains(tmp_path, seed):
    """Windows of every size, stride and dilation, over an image so tall that streaming pays."""
    net = Net("i8", seed)
    chain = [net.input(1, net.random.integers(60, 90), 7, 3)]
    names = ("conv", "depthwise", "conv", "depthwise", "max_pool_2d", "average_pool_2d", "pad")
    while len(chain) < 7 and chain[-1].shape[1] > 8:
        y = OPERATORS[net.pick(*names, "mul", "tanh", "transpose_conv")](net, chain[-1])
        if earlier := [x for x in chain if x.shape == y.shape]:
            y = net.op("ADD", [y, earlier[0]], net.activation(y.shape, 6), "Add")
        chain.append(y)
    outputs = dict.fromkeys([chain[-1], net.pick(chain[-1], *chain[1:])])
    assert_follows_micro(net.save(tmp_path / "m.tflite", *outputs), count=3, optimize="ram")
