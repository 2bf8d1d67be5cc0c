"""`weights=` and `--weights`, which round only the weights and need no samples."""

import numpy as np
import onnx
import pytest

import ferrule
from graphs import Graph
from running import assert_close, onnx_runtime, run

DATA = np.random.default_rng(0).standard_normal((8, 4, 64), np.float32)


def mlp():
    g = Graph()
    hidden = g.Relu(g.MatMul(g.input("x", (4, 64)), g.weights(64, 48), name="up"))
    return g.model(g.MatMul(hidden, g.weights(48, 16), name="down", outputs=["y"]))


def attributes(model, name):
    products = (node for node in model.graph.node if node.op_type == "MatMulNBits")
    return [x.i for node in products for x in node.attribute if x.name == name]


def test_the_options_reach_each_product(cli, save):
    file = save("mlp.onnx", mlp())
    flags = ("--block-size", 16, "--quantize-activations", "--override", "down=int8")
    outcome = cli("quantize", file, "--weights", "int4", *flags)
    assert outcome.status == 0, outcome.err
    assert "1 in int4, 1 in int8" in outcome.out
    assert "not measured" in outcome.out
    result = onnx.load(file.with_name("mlp_int4.onnx"))
    assert attributes(result, "bits") == [4, 8]
    assert attributes(result, "block_size") == [16, 16]
    assert attributes(result, "accuracy_level") == [4, 4]


@pytest.mark.parametrize(("weights", "is_large"), [("int4", True), ("int8", False)])
def test_samples_measure_the_loss(weights, is_large):
    model, reports = mlp(), []
    result = ferrule.quantize(model, DATA[:4], weights=weights, report=reports.append)
    assert model == mlp()
    ours, floats = (np.array([onnx_runtime(m, [x]) for x in DATA[:4]]) for m in (result, model))
    loss = np.linalg.norm(ours - floats) / np.linalg.norm(floats)
    assert reports[0].outputs[0].loss == pytest.approx(loss, rel=0.01)
    assert ("--weights int8" in (reports[0].warning or "")) == is_large


def test_a_module_becomes_onnx():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(64, 16), torch.from_numpy(DATA[0])
    result = ferrule.quantize(layer, weights="int8", example_inputs=(x,))
    assert attributes(result, "bits") == [8]
    np.testing.assert_allclose(run(result, [DATA[0]])[0], layer(x).detach(), atol=0.02)
    with pytest.raises(ferrule.Error, match="needs example_inputs"):
        ferrule.quantize(layer, weights="int8")


def test_integer_products_with_many_scales_are_measured_rightly():
    g, reports = Graph(), []
    model = g.model(g.MatMul(g.input("x", (4, 256)), g.weights(256, 512)))
    data = g.random.standard_normal((8, 4, 256), np.float32)
    options = {"weights": "int8", "quantize_activations": True}
    ferrule.quantize(model, data, report=reports.append, **options)
    assert not reports[0].warning


def test_check_passes_integer_products(cli, save):
    quantised = ferrule.quantize(mlp(), weights="int4", quantize_activations=True)
    outcome = cli("check", save("mlp.onnx", quantised))
    assert outcome.status == 0, outcome.out


def test_a_saved_model_keeps_the_state_that_its_metadata_names(cli, save):
    g = Graph()
    x, total = g.input("x", (1, 64)), g.input("total", (1, 16))
    new = g.Add(total, g.MatMul(x, g.weights(64, 16)))
    model = g.model(g.Tanh(new), new)
    onnx.helper.set_model_props(model, {"ferrule.state.total": new})
    file = save("sum.onnx", ferrule.quantize(model, weights="int8"))
    sample = DATA[0, :1]
    with ferrule.VirtualMachine(ferrule.compile(file).path) as machine:
        machine.run([sample])
        once = machine.state["total"].copy()
        machine.run([sample])
        np.testing.assert_allclose(machine.state["total"], 2 * once, rtol=1e-6)
    assert once.any()
    assert cli("check", file).status == 0


@pytest.mark.parametrize(
    "part",
    [
        lambda g, w: g.Gather(g.Transpose(g.Reshape(w, [3, 64, -1]), perm=[0, 2, 1]), -2),
        lambda g, w: g.Slice(w, [1], [2**62], [-2], [3]),
        lambda g, w: g.Transpose(g.Split(w, num_outputs=3, outputs=3)[2]),
        lambda g, w: g.Squeeze(g.Split(g.Reshape(w, [3, 64, 64]), [2, 1], outputs=2)[1], [0]),
    ],
)
def test_a_part_of_a_constant_is_rounded(part):
    g = Graph()
    model = g.model(g.MatMul(g.input("x", (4, 64)), part(g, g.weights(192, 64))))
    result = ferrule.quantize(model, weights="int8")
    assert [node.op_type for node in result.graph.node] == ["MatMulNBits"]
    assert_close(*(onnx_runtime(m, [DATA[0]])[0] for m in (result, model)), 0.01)


def test_the_matrix_that_picks_experts_stays_in_float_but_not_a_ranked_output_layer():
    g = Graph()
    x = g.input("x", (4, 64))
    scores = [g.Softmax(g.MatMul(x, g.weights(64, count))) for count in (4, 64)]
    model = g.model(*(g.TopK(y, [2], outputs=2)[1] for y in scores))
    assert attributes(ferrule.quantize(model, weights="int4"), "N") == [64]


def test_products_in_a_models_own_functions_are_rounded():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "own": 1]>
        main (float[4, 64] x) => (float[4, 16] y) { y = own.Dense(x, w) }
        <domain: "own", opset_import: ["": 18]> Dense (a, b) => (c) { c = MatMul(a, b) }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(DATA[:4].reshape(64, 16), "w"))
    assert attributes(ferrule.quantize(model, weights="int4"), "bits") == [4]


def test_integer_products_of_an_f16_model_are_right_in_onnx_runtime_too():
    g, reports = Graph(), []
    table, matrix, bias = (np.float16(x / 8) for x in (DATA.reshape(32, 64), DATA[:4], DATA[0, 0]))
    hidden = g.Relu(g.Gather(table, g.input("ids", (4,), np.int64)))
    hidden = g.Gemm(g.Relu(g.Gemm(hidden, table, transB=1)), table, bias, alpha=0.5)
    model = g.model(g.MatMul(hidden, matrix.reshape(64, 16)))
    ids = np.arange(32).reshape(8, 4)
    options = {"weights": "int8", "quantize_activations": True, "report": reports.append}
    result = ferrule.quantize(model, ids, **options)
    assert reports[0].outputs[0].loss < 0.02
    assert_close(run(result, [ids[0]])[0], onnx_runtime(model, [ids[0]])[0], 0.03)
