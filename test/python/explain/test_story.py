"""The short story that `ferrule why` tells by default, for many kinds of node."""

import json
import re
import shutil

import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule
from ferrule.explain.story import VERBS
from ferrule.explain.why import Explainer
from graphs import Graph

GENERIC = "c_static -mcpu=generic"
MMALIB = "c_static -mcpu=c7x -mmalib=1 -l2-sram-size=65536"


def float_kinds():
    g = Graph()
    ones = np.ones(8, np.float32)
    y = g.Pad(g.input("x", (1, 8, 6, 6)), [0, 0, 1, 1, 0, 0, 1, 1], name="pad")
    y = g.Conv(y, g.Mul(g.weights(8, 8, 3, 3), 2.0, name="scale"), name="conv")
    y = g.Relu(g.BatchNormalization(y, ones * 2, ones, ones, ones, name="norm"), name="relu")
    y = g.Identity(y, name="identity")
    z = g.Concat(y, g.Conv(y, g.weights(8, 8, 1, 1), name="side"), axis=1, name="concat")
    z = g.MaxPool(z, kernel_shape=[2, 2], strides=[2, 2], name="pool")
    z = g.Reshape(g.Transpose(z, perm=[0, 2, 3, 1], name="transpose"), [1, -1], name="reshape")
    z = g.Add(g.MatMul(z, g.weights(144, 8), name="dense"), g.weights(8), name="bias")

    def branch(*nodes):
        result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [1, 8])
        return helper.make_graph(nodes, "branch", [], [result])

    then = branch(
        helper.make_node("MatMul", [z, g.weights(8, 8)], ["a"], "inner"),
        helper.make_node("Tanh", ["a"], ["b"], "inner.tanh"),
    )
    otherwise = branch(helper.make_node("Neg", [z], ["c"], "negate"))
    z = g.If(g.input("flag", (), np.bool_), then_branch=then, else_branch=otherwise, name="if")
    steps = g.input("steps", (5, 1, 4))
    lstm = g.LSTM(steps, g.weights(1, 12, 4), g.weights(1, 12, 3), hidden_size=3, name="lstm")
    rows = g.Softmax(g.Exp(g.input("rows", (4, 16)), name="exp"), name="softmax")
    return g.model(z, lstm, rows)


def integer_kinds():
    g = Graph()
    x = g.qdq(g.input("x", (1, 16, 8, 8)), 0.03)
    x = g.Conv(x, g.quantised_weights(256, 16, 3, 3), pads=[1] * 4, name="conv")
    x = g.qdq(g.Relu(x, name="relu"), 0.03, -128)
    x = g.qdq(g.GlobalAveragePool(x, name="average"), 0.03, -128)
    x = g.qdq(g.Flatten(x), 0.03, -128)
    x = g.qdq(g.Gemm(x, g.quantised_weights(10, 256), transB=1, name="head"), 0.03)
    return g.model(g.MatMul(x, g.weights(10, 4), name="float"))


@pytest.fixture(scope="module")
def explainers():
    return {
        "f32": Explainer(ferrule.compile(float_kinds(), GENERIC)),
        "int8": Explainer(ferrule.compile(integer_kinds(), GENERIC)),
        "c7x": Explainer(ferrule.compile(integer_kinds(), MMALIB)),
    }


def story(explainer, what):
    events = (re.fullmatch(r"  (\w+): (.*)", line) for line in explainer.explain(what))
    return {event[1]: event[2] for event in events if event}


STORIES = {
    ("f32", "conv"): {
        "Folded": r"Pad 'pad' and BatchNormalization 'norm' into it\. \[fold-into-weights\]",
        "Relaid": r"NCHW.*NHWC.*\[convert-layout\]",
        "Fused": r"with Relu 'relu'\. \[fuse-epilogues\]",
        "Tiled": r"\d+x\d+x\d+ tiles",
        "Placed": r"takes 2\.2 KiB at arena offset \d+ until layer",
    },
    ("f32", "scale"): {"Folded": "computed at compile time"},
    ("f32", "identity"): {"Folded": "changes nothing"},
    ("f32", "reshape"): {"Folded": "a view"},
    ("f32", "concat"): {"Relaid": "1x6x6x16, not 1x16x6x6", "Placed": "needs no copy"},
    ("f32", "pool"): {"Relaid": "NHWC", "Placed": "takes 576 B"},
    ("f32", "x"): {"Relaid": "is copied", "Placed": "at arena offset"},
    ("f32", "bias"): {"Folded": r"^into MatMul 'dense'\.", "Tiled": "", "Placed": "takes 32 B"},
    ("f32", "if"): {"Kept": "as a branch"},
    ("f32", "inner"): {"Fused": "with Tanh 'inner.tanh'", "Tiled": "", "Placed": ""},
    ("f32", "lstm"): {"Kept": "as a loop", "Tiled": "", "Placed": ""},
    ("f32", "softmax"): {
        "Fused": "with Exp 'exp'.*one softmax layer",
        "Placed": "goes to an output",
    },
    ("int8", "conv"): {
        "Quantised": "sums in i32",
        "Fused": "with Relu 'relu' and 3 Q/DQ nodes",
        "Relaid": "NHWC",
        "Tiled": "packed at compile time",
        "Placed": r"takes 16\.0 KiB at arena",
    },
    ("int8", "float"): {
        "Tiled": "",
        "Placed": "",
        "Declined": "stays in float: its weights are not quantised",
    },
    ("c7x", "conv"): {
        "Quantised": "sums in i32",
        "Fused": "with Relu 'relu'",
        "Offloaded": "calls mmalib_conv2d_i8",
        "Tiled": "streams its weights through L2.*overlaps",
        "Placed": "of L2",
    },
}


@pytest.mark.parametrize(("model", "node"), STORIES)
def test_a_story_has_these_events_and_no_other(explainers, model, node):
    told = story(explainers[model], node)
    assert set(told) == set(STORIES[model, node])
    for verb, pattern in STORIES[model, node].items():
        assert re.search(pattern, told[verb]), told


def test_a_folded_node_goes_on_with_the_story_of_its_layer(explainers):
    norm, conv = (story(explainers["f32"], node) for node in ("norm", "conv"))
    assert norm["Folded"].startswith("into Conv 'conv'.")
    assert all(norm[verb] == conv[verb] for verb in ("Fused", "Tiled", "Placed"))


@pytest.mark.parametrize("model", ["int8", "c7x"])
def test_a_layer_that_lends_a_reshape_to_its_neighbour_is_not_folded(explainers, model):
    assert "Gemm" not in story(explainers[model], "average").get("Folded", "")
    assert "Pool" not in story(explainers[model], "head").get("Folded", "")


@pytest.mark.parametrize("model", ["f32", "int8", "c7x"])
def test_every_node_and_layer_has_a_short_story_with_no_ir_in_it(explainers, model):
    explainer = explainers[model]
    layers = explainer.artifact.manifest["layers"]
    nodes = [source.name for source in explainer.history.sources if source.op]
    for what in (*nodes, *(f"layer:{index}" for index in range(len(layers)))):
        answer = explainer.explain(what)
        assert len(answer) <= (16 if what.startswith("layer:") else 12), answer
        assert set() < set(story(explainer, what)) <= set(VERBS), answer
        jargon = r"more change|\b(nn|linalg|memref|loop|scf|tensor|func)\.[a-z]"
        assert not re.search(jargon, "\n".join(answer)), answer
    for index, layer in enumerate(layers):
        answer = "\n".join(explainer.explain(f"layer:{index}"))
        assert all(reason in answer for reason in layer["declined"])


def test_a_story_runs_backwards_too(explainers):
    forwards, backwards = (explainers["f32"].explain("conv", order) for order in (False, True))
    assert [line.split()[0] for line in forwards[2:7]] == [f"{v}:" for v in STORIES["f32", "conv"]]
    assert backwards[2:7] == forwards[2:7][::-1]


def test_a_module_of_many_layers_stays_short():
    g = Graph()
    x = g.input("x", (1, 4))
    for width in range(4, 24):
        x = g.Relu(g.MatMul(x, g.weights(width, width + 1)))
    model = g.model(x)
    for node in model.graph.node:
        helper.set_metadata_props(node, {"ferrule.module": f"body.{node.name}"})
    explainer = Explainer(ferrule.compile(model, GENERIC))
    answer = explainer.explain("body")
    assert len(answer) <= 13
    assert "It runs in 20 layers: 0-19. Ask about one as layer:NUMBER." in answer
    assert sum("It runs in layer" in line for line in explainer.explain("body", full=True)) == 20


def test_all_keeps_the_rest(explainers, command):
    folder = explainers["f32"].artifact.path
    short, full = (command("why", folder, "conv", *flags).stdout for flags in ([], ["--all"]))
    assert short.splitlines() == explainers["f32"].explain("conv")
    for step in ("import created", "fold-into-weights decided: folds a scale", "outline-scopes"):
        assert (step in short, step in full) == (False, True)


def test_a_decision_of_a_pass_that_has_no_verb_is_still_told(explainers, tmp_path):
    folder = shutil.copytree(explainers["f32"].artifact.path, tmp_path / "out")
    history = json.loads((folder / "history.json").read_text())
    step = next(step for step in history["steps"] if step["name"] == "hoist-if")
    step["decisions"].append([history["layers"][0], "keeps its branch"])
    (folder / "history.json").write_text(json.dumps(history))
    told = story(Explainer(ferrule.Artifact.load(folder)), "layer:0")
    assert told["Decided"] == "keeps its branch. [hoist-if]"
