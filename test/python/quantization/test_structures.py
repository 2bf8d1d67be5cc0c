"""The defaults on the structures that plain 8-bit rounding spoils."""

import numpy as np
import onnx
import pytest

import ferrule
from graphs import Graph
from quantised_models import TOKENS, WIDTH, distance, encoder, loss, noise
from running import compile_for, onnx_runtime, run, run_artifact

SEQUENCES, IMAGES = noise(17, 1, TOKENS, WIDTH), noise(17, 1, 8, 6, 6)


def count(model, op_type):
    return sum(node.op_type == op_type for node in model.graph.node)


@pytest.mark.parametrize("spells_norms", [False, True])
def test_a_transformer_survives_its_outliers(spells_norms):
    model = encoder(spells_norms=spells_norms)
    result = ferrule.quantize(model, SEQUENCES[:16])
    onnx.checker.check_model(result, full_check=True)
    assert count(result, "MatMulInteger") == 6
    assert 0 < loss(result, model, noise(4, 1, TOKENS, WIDTH, seed=1)) < 0.02


def test_scales_per_token_compile_to_integer_layers_at_any_length():
    model = encoder("length")
    result = ferrule.quantize(model, [noise(1, n, WIDTH, seed=n) for n in range(5, 21)])
    artifact = compile_for(result, shapes={"length": "1..40"})
    layers = artifact.manifest["layers"]
    assert sum(layer["dtype"] == "i8" and bool(layer["macs"]) for layer in layers) >= 4
    for x in (noise(1, 1, WIDTH), noise(1, 37, WIDTH), np.zeros((1, 3, WIDTH), np.float32)):
        assert distance(run_artifact(artifact, [x])[0], onnx_runtime(model, [x])[0]) < 0.03


def test_fixed_scales_survive_outliers_by_smoothing():
    model = encoder()
    result = ferrule.quantize(model, SEQUENCES, symmetric_activations=True)
    assert count(result, "MatMulInteger") == 0
    assert loss(result, model, SEQUENCES[:4]) < 0.03


def test_a_transformer_in_pytorch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    net = torch.nn.TransformerEncoderLayer(WIDTH, 2, 64, batch_first=True, norm_first=True).eval()
    net.requires_grad_(False)
    net.norm2.weight[5] = 100
    net.linear1.weight[:, 5] /= 100
    reports = []
    result = ferrule.quantize(net, SEQUENCES[:16, 0], report=reports.append)
    assert reports[0].precisions == {"int8-per-token": 4}
    x = SEQUENCES[16]
    assert 0 < distance(run(result, [x])[0], net(torch.from_numpy(x)).numpy()) < 0.01


def joined(g, x, stride):
    boxes = g.Mul(g.Conv(x, g.weights(4, 8, 1, 1)), float(stride))
    return g.Concat(boxes, g.Sigmoid(g.Conv(x, g.weights(3, 8, 1, 1))), axis=1)


def of_one_layer(g, x, stride):
    weights = noise(7, 8, 1, 1) / 10
    weights[:4] *= stride * 4
    return g.Conv(x, weights)


HEADS = {
    "joined": joined,
    "flattened": lambda g, x, stride: g.Reshape(joined(g, x, stride), [1, 7, -1]),
    "two_levels": lambda g, x, stride: g.Concat(joined(g, x, stride), joined(g, x, 8), axis=2),
    "one_layer": of_one_layer,
}


@pytest.mark.parametrize("stride", [pytest.param(8, marks=pytest.mark.slow), 200])
@pytest.mark.parametrize("head", HEADS)
def test_scores_do_not_take_the_scale_of_boxes(head, stride):
    g = Graph()
    model = g.model(HEADS[head](g, g.input("x", (1, 8, 6, 6)), stride))
    x = IMAGES[:1, 0]
    (actual,) = run(ferrule.quantize(model, IMAGES), [x], require_integer=True)
    (expected,) = onnx_runtime(model, [x])
    for part in (slice(4), slice(4, None)):
        assert distance(actual[:, part], expected[:, part]) < 0.06


def spelt_norm(g, x):
    centred = g.Sub(x, g.ReduceMean(x, [2, 3]))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), [2, 3]), 1e-5)))


MIDDLES = {
    "grouped_transposed": lambda g, x: g.ConvTranspose(
        x, g.weights(8, 4, 2, 2), g.weights(8), group=2, strides=[2, 2]
    ),
    "depthwise_transposed": lambda g, x: g.ConvTranspose(x, g.weights(8, 1, 3, 3), group=8),
    "grouped": lambda g, x: g.Conv(
        x, g.weights(8, 2, 3, 3), g.weights(8), group=4, auto_pad="SAME_UPPER", strides=[2, 2]
    ),
    "spelt_norm": spelt_norm,
    "squeeze_and_excite": lambda g, x: g.Mul(
        x, g.Sigmoid(g.Conv(g.GlobalAveragePool(x), g.weights(8, 8, 1, 1)))
    ),
    "product_of_activations": lambda g, x: g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])),
    "constant_on_the_left": lambda g, x: g.MatMul(g.weights(6, 6), x),
}


@pytest.mark.parametrize("middle", MIDDLES)
def test_what_has_an_integer_form_keeps_it(middle):
    g = Graph()
    x = g.Conv(g.input("x", (1, 8, 6, 6)), g.weights(8, 8, 1, 1))
    model = g.model(g.Conv(MIDDLES[middle](g, x), g.weights(4, 8, 1, 1)))
    x = IMAGES[0]
    (actual,) = run(ferrule.quantize(model, IMAGES), [x], require_integer=True)
    assert 0 < distance(actual, onnx_runtime(model, [x])[0]) < 0.08


def test_a_constant_counts_in_the_range_of_a_concatenation():
    g = Graph()
    x = g.Conv(g.input("x", (1, 8, 6, 6)), g.weights(8, 8, 1, 1))
    x = g.Concat(x, np.full((1, 1, 6, 6), 12, np.float32), axis=1)
    model = g.model(g.Conv(x, g.weights(4, 9, 1, 1), name="head"))
    assert loss(ferrule.quantize(model, IMAGES, overrides={"head": "float"}), model, IMAGES) < 0.02


def test_requiring_integers_names_what_has_no_integer_form(caplog):
    ferrule.quantize(encoder(), SEQUENCES[:2], require_integer=True)
    assert "LayerNormalization 'layernormalization0' has no integer form" in caplog.text


def test_the_node_that_gives_nan_is_named():
    g = Graph()
    x = g.Conv(g.input("x", (1, 8, 6, 6)), g.weights(8, 8, 1, 1))
    model = g.model(g.Relu(g.Sqrt(x, name="root")))
    with pytest.raises(ferrule.Error, match="Sqrt 'root': the float model gives NaN"):
        ferrule.quantize(model, IMAGES)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_the_accelerator_holds_every_multiplier_exactly(dtype):
    g = Graph()
    x = g.Relu(g.Conv(g.input("x", IMAGES.shape[1:]), noise(16, 8, 3, 3, seed=1), noise(16)))
    model = g.model(g.Conv(x, noise(8, 16, 1, 1, seed=2)))
    result = ferrule.quantize(model, IMAGES[:16], dtype=dtype)
    artifact = compile_for(result, "c7x -mmalib=1")
    bounds = [layer["error_units"] for layer in artifact.manifest["layers"] if layer["offloaded"]]
    assert len(bounds) == 2
    assert max(bounds) <= 0.01  # The manifest rounds up to hundredths.
    (actual,), (expected,) = (
        run_artifact(artifact, [IMAGES[16]]),
        run(result, [IMAGES[16]], "generic"),
    )
    assert distance(actual, expected) < 2.0 ** (2 - np.iinfo(dtype).bits)
