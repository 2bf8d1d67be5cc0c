"""Layers that run a few rows at a time give the same results, in a smaller arena."""

import re
import subprocess
from pathlib import Path

import pytest

import ferrule
from graphs import Graph
from running import assert_matches, build_program, compile_for
from tflite_graphs import OPERATORS, RELU, Net, assert_follows_micro


def conv(net, x, count, size=3, stride=1):
    weights = net.weights([count, size, size, x.shape[3]], size * size * x.shape[3] / 2, 0)
    y = net.activation([x.shape[0], -(-x.shape[1] // stride), -(-x.shape[2] // stride), count])
    fields = {"strideH": stride, "strideW": stride, "fusedActivationFunction": RELU}
    return net.op("CONV_2D", [x, weights, net.bias(count, x, weights)], y, "Conv2D", **fields)


def residual_network(path, precision, height, batch=1):
    net = Net(precision)
    x = conv(net, net.input(batch, height, 9, 3), 8)
    for count, stride in ((8, 1), (12, 2)):
        body = conv(net, conv(net, x, count, stride=stride), count)
        shortcut = x if stride == 1 else conv(net, x, count, 1, stride)
        x = net.op("ADD", [body, shortcut], net.activation(body.shape, 6), "Add")
    y = net.like(x, [batch, -(-x.shape[1] // 2), -(-x.shape[2] // 2), 12])
    window = {"filterHeight": 3, "filterWidth": 3, "strideH": 2, "strideW": 2}
    x = conv(net, net.op("MAX_POOL_2D", [x], y, "Pool2D", **window), 40, 1)
    mean = net.activation([batch, 40], 2)
    return net.save(path, net.op("MEAN", [x, net.integers([1, 2])], mean, "Reducer"))


def arena_of(artifact):
    return artifact.manifest["memory"]["arena_bytes"]


@pytest.mark.parametrize(
    ("precision", "cpu", "height", "batch"), [("i8", "generic", 61, 2), ("f32", "native", 64, 1)]
)
def test_the_least_ram(tmp_path, precision, cpu, height, batch):
    path = residual_network(tmp_path / "m.tflite", precision, height, batch)
    least = assert_follows_micro(path, cpu, optimize="ram")
    assert arena_of(least) < 0.4 * arena_of(compile_for(path, cpu))


def test_a_limit_is_met_by_streaming_no_more_than_it_takes(tmp_path):
    path = residual_network(tmp_path / "m.tflite", "i8", 40)
    whole, least = (compile_for(path, "generic", optimize=goal) for goal in ("speed", "ram"))
    fitted = assert_follows_micro(path, max_arena=arena_of(whole) * 2 // 3)
    counts = [len(artifact.manifest["layers"]) for artifact in (least, fitted, whole)]
    assert counts[0] < counts[1] < counts[2]
    with pytest.raises(ferrule.BudgetError, match=f"the arena needs {arena_of(least)} bytes"):
        compile_for(path, "generic", max_arena=arena_of(least) - 1)


def test_a_limit_gives_up_winograd_where_it_must():
    g = Graph()
    x = g.input("x", (1, 64, 16, 16))
    model = g.model(g.Conv(x, g.weights(64, 64, 3, 3), pads=[1] * 4))
    assert "winograd" in compile_for(model, "x86-64-v3").manifest["layers"][1]["kernel"]
    assert arena_of(assert_matches(model, cpu="x86-64-v3", max_arena=90_000)) <= 90_000


def depthwise(net, x):
    weights = net.weights([1, 3, 3, x.shape[3]], 4, 3)
    inputs = [x, weights, net.bias(x.shape[3], x, weights)]
    fields = {"strideH": 1, "strideW": 1, "depthMultiplier": 1}
    return net.op("DEPTHWISE_CONV_2D", inputs, net.activation(x.shape), "DepthwiseConv2D", **fields)


def filter_in_place(path):
    """Gives the file, and the bytes of its input and of each later image."""
    net = Net("i8")
    x = depthwise(net, net.input(1, 40, 12, 16))
    flat = net.op("RESHAPE", [x, net.integers([1, -1])], net.like(x, [1, 7680]))
    inputs = [flat, net.weights([5, 7680], 7680), None]
    y = net.op("FULLY_CONNECTED", inputs, net.activation([1, 5]), "FullyConnected")
    return net.save(path, y), 7680


@pytest.mark.parametrize("cpu", ["generic", "cortex-m4"])
def test_a_depthwise_layer_overwrites_an_input_in_the_arena(tmp_path, cpu):
    path, image = filter_in_place(tmp_path / "m.tflite")
    artifact = assert_follows_micro(path, cpu, optimize="ram", inputs_in_arena=True)
    assert image < arena_of(artifact) < 1.15 * image


def test_a_caller_writes_the_input_into_the_arena(tmp_path):
    path, _ = filter_in_place(tmp_path / "m.tflite")
    artifact = compile_for(path, "generic", inputs_in_arena=True, embed_weights=True)
    assert re.search(r"MODEL_INPUT0_OFFSET \d+", (artifact.path / "lib0.h").read_text())
    source = Path(__file__).with_name("programs") / "input_in_arena.c"
    sources = [source, *artifact.path.glob("lib?.c"), f"-I{artifact.path}"]
    subprocess.run([build_program(tmp_path, *sources)], check=True)


def test_an_input_in_the_arena_needs_one_shape():
    g = Graph()
    model = g.model(g.Relu(g.input("x", ("n", 4))))
    with pytest.raises(ferrule.CompileError, match="give input 'x' one shape with --shape"):
        compile_for(model, shapes="n=1..4", inputs_in_arena=True)


@pytest.mark.parametrize("cpu", ["generic", "cortex-m55"])
def test_a_residual_sum_takes_the_place_of_its_operand(tmp_path, cpu):
    """Rows of vectors, which no loop over an image's rows takes."""
    net = Net("i8")

    def dense(x, count):
        inputs = [x, net.weights([count, x.shape[1]], x.shape[1]), None]
        return net.op("FULLY_CONNECTED", inputs, net.activation([31, count]), "FullyConnected")

    x = dense(net.input(31, 3), 64)
    for _ in range(2):
        x = net.op("ADD", [dense(dense(x, 4), 64), x], net.activation(x.shape, 6), "Add")
    path = net.save(tmp_path / "m.tflite", dense(x, 3))
    assert arena_of(assert_follows_micro(path, cpu, optimize="ram")) < 1.1 * 31 * 64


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
    path = net.save(tmp_path / "m.tflite", *outputs)
    assert_follows_micro(path, count=3, optimize="ram", inputs_in_arena=seed % 2 == 1)
