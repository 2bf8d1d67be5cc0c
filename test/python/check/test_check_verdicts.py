"""What `check` must not blame on the compiler, what it must not miss, and when it cannot tell."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ferrule
import model_kinds as kinds
from damage import scaled, swapped, zeroed
from ferrule.check.layers import latitude_of
from ferrule.check.oracle import find_oracle
from ferrule.check.standard import find_standard
from ferrule.driver.source import open_source
from ferrule.probe.networks import Network
from graphs import Graph
from running import compile_for, onnx_runtime

slow = pytest.mark.slow
MMALIB = "c7x -mmalib=1"


def build(function, *shapes, dtype=np.float32):
    g = Graph()
    outputs = function(g, *(g.input(f"x{i}", shape, dtype) for i, shape in enumerate(shapes)))
    return g.model(*([outputs] if isinstance(outputs, str) else outputs))


def dense(g, x, inputs=16, outputs=8):
    return g.MatMul(x, g.weights(inputs, outputs), name="dense")


def in_a_branch(g, x):
    """Only a logarithm inside the branch says that the input must be positive."""

    def branch(op):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, [x], [op])], op, [], [result])

    flag = g.input("flag", (), np.bool_)
    return dense(g, g.If(flag, then_branch=branch("Log"), else_branch=branch("Sqrt")))


def winner(g, x):
    """On a flat input each column has the same terms, in another order."""
    terms = np.linspace(1, 2, 33, dtype=np.float32)
    return g.ArgMax(g.MatMul(x, np.stack([np.roll(terms, i) for i in range(9)], 1)), axis=1)


def suppression(g, boxes, scores):
    return g.NonMaxSuppression(boxes, g.Sigmoid(scores), [10], [0.5], [0.6])


RIGHT = {
    "a mean that cancels": lambda: build(
        lambda g, x: g.ReduceMean(g.LayerNormalization(x, np.ones(64, np.float32)), [1]), (4, 64)
    ),
    "scores near 0": lambda: build(lambda g, x: g.Sigmoid(g.Sub(x, 14.0)), (64,)),
    "an unsorted top-k, and what it selects": lambda: build(
        lambda g, x: [*(top := g.TopK(x, [10], sorted=0, outputs=2)), g.Gather(x, top[1], axis=1)],
        (4, 40),
    ),
    "integer division": lambda: build(lambda g, a, b: g.Div(a, b), (9,), (9,), dtype=np.int32),
    "a divisor that is a difference": lambda: build(
        lambda g, a, b: g.Mod(a, g.Sub(a, b)), (9,), (9,), dtype=np.int32
    ),
    "steps in many values": lambda: build(
        lambda g, x: [g.Floor(y := g.Mul(dense(g, x, 64, 64), 3000.0)), g.Greater(y, 0.0)], (64, 64)
    ),
    "a winner among equals": lambda: build(winner, (3, 33)),
    "suppression": lambda: build(suppression, (1, 30, 4), (1, 2, 30)),
    "a domain inside a branch": lambda: build(in_a_branch, (4, 16)),
    "a domain behind a sum": lambda: build(lambda g, a, b: g.Asin(g.Add(a, b)), (40,), (40,)),
    "a threshold far from 0": lambda: build(
        lambda g, x: g.Relu(g.Sub(g.ReduceMean(x, [1]), 90.0)), (4, 16)
    ),
    "an output that no input reaches": lambda: build(
        lambda g, x: [g.Relu(x), g.Shape(x), g.Neg(g.weights(4, 4))], ("n", 3)
    ),
    "what ONNX Runtime loads but cannot run": lambda: build(
        lambda g, x: g.GRU(x, *g.random.normal(size=(2, 1, 9, 3)), hidden_size=3),
        (4, 1, 3),
        dtype=np.float64,
    ),
    "half precision": lambda: build(
        lambda g, x: g.Softmax(g.MatMul(g.Tanh(x), g.random.normal(size=(16, 8)).astype("f2"))),
        (4, 16),
        dtype=np.float16,
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_model_passes(check, name):
    result = check(RIGHT[name]())
    assert result.status == 0, result.out


def test_the_exact_result_overrules_the_reference(check):
    """ONNX Runtime's sigmoid is off by far more than the values themselves."""
    result = check(RIGHT["scores near 0"](), "--samples", 1)
    assert "an f64 evaluation agrees with us" in result.out


SILENT = {
    "constant": lambda g, x: g.Add(g.Relu(g.Neg(g.Abs(dense(g, x)))), g.weights(8)),
    "NaN": lambda g, x: g.Sqrt(g.Sub(g.Neg(g.Abs(dense(g, x))), 1.0)),
    "empty": lambda g, x: [g.NonZero(g.Greater(g.Tanh(dense(g, x)), 2.0)), g.Relu(x)],
}


@pytest.mark.parametrize("why", SILENT)
def test_outputs_that_say_nothing_are_inconclusive(check, why):
    result = check(build(SILENT[why], (4, 16)))
    assert result.status == 3, result.out
    assert re.search(rf"untested +it is {why}.*INCONCLUSIVE.*--input", result.out, re.DOTALL)


def test_bisect_cannot_tell_either(check, tmp_path):
    result = check(build(SILENT["NaN"], (4, 16)), "-o", tmp_path / "bug", command="bisect")
    assert result.status == 3, result.out


def test_a_given_input_may_say_nothing(check):
    model = build(lambda g, x: dense(g, g.Log(x)), (4, 16))
    assert check(model, "--input", -np.ones((4, 16), np.float32)).status == 3


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("a domain inside a branch", zeroed("dense", 3)),
        ("steps in many values", scaled("dense", 1.001)),
    ],
)
def test_latitude_hides_no_fault(check, name, fault):
    model = RIGHT[name]()
    assert check(model, compiled=fault(model)).status == 1


def test_a_fault_that_fades_before_the_output(check):
    model = build(lambda g, x: g.Add(x, g.Mul(g.Softmax(dense(g, x, 16, 16)), 1e-6)), (4, 16))
    result = check(model, compiled=zeroed("dense", 3)(model))
    assert re.search(r"\(layers\) +MISMATCH .*'dense'", result.out), result.out


def test_a_class_that_always_wins_is_backed_by_its_scores(check):
    lead = np.float32([1e5, 0, 0, 0, 0, 0, 0, 0])
    model = build(lambda g, x: g.ArgMax(g.Add(dense(g, g.Tanh(x)), lead), axis=1), (1, 16))
    assert check(model).status == 0
    assert check(model, compiled=scaled("dense", 1.01)(model)).status == 1


def test_a_fault_that_seldom_changes_a_decision(check):
    model = build(lambda g, x: g.Greater(g.Sigmoid(dense(g, x, 16, 1)), 0.5), (1, 16))
    assert check(model).status == 0
    assert check(model, compiled=scaled("dense", 1.01, 3)(model)).status == 1


def test_a_set_keeps_values_and_indices_paired(check):
    def top(reverse_values, reverse_indices):
        g = Graph()
        results = g.TopK(g.input("x", (3, 20)), [5], sorted=0, outputs=2)
        orders = (np.arange(5)[:: -1 if r else 1] for r in (reverse_values, reverse_indices))
        return g.model(*(g.Gather(*pair, axis=1) for pair in zip(results, orders, strict=True)))

    model = build(lambda g, x: g.TopK(x, [5], sorted=0, outputs=2), (3, 20))
    assert check(model, compiled=top(True, True)).status == 0
    assert check(model, compiled=top(False, True)).status == 1


def test_a_fault_that_needs_an_earlier_sample(check):
    g = Graph()
    x, h = g.input("x", (1, 16)), g.input("h", (1, 16))
    following = g.Tanh(g.Add(x, dense(g, h, 16, 16)), outputs=["next"])
    model = g.model(g.Relu(following), following)
    assert check(model, "--state", "h=next").status == 0
    assert check(model, "--state", "h=next", compiled=scaled("dense", 1.01)(model)).status == 1


def test_a_fault_in_only_the_build_that_would_be_shipped(check):
    model = kinds.int8_classifier()
    damaged = scaled("body", 1.02, part=1)(model)
    result = check(model, compiled=lambda options: None if "expose_layers" in options else damaged)
    assert result.status == 1, result.out


def test_a_caller_may_bring_its_own_results():
    model = kinds.weight_only()
    oracle = find_oracle(open_source(model), {})
    for compiled, passes in ((model, True), (zeroed("first", 2)(model), False)):
        with ferrule.VirtualMachine(compile_for(compiled, "generic")) as machine:
            samples = oracle.random_samples(machine.interface, 3, 0)
            (verdict,) = oracle.judge(machine.interface, samples, machine.stream(samples))
        assert verdict.passed == passes


def badly_calibrated():
    g = Graph()
    x, weights = g.input("x", (8, 64)), g.quantised_weights(64, 64)
    floats = onnx.ModelProto.FromString(
        g.model(g.MatMul(x, weights, outputs=["y"])).SerializeToString()
    )
    g.nodes.pop()
    y = g.MatMul(g.qdq(x, 0.03), weights, name="dense")
    return g.model(g.qdq(y, 0.001)), floats


def test_a_large_loss_is_flagged_and_excuses_nothing(check):
    model, floats = badly_calibrated()
    result = check(model, "--float-model", floats)
    assert result.status == 0, result.out
    assert "\nPASS with a LARGE LOSS: " in result.out
    x = np.random.default_rng(0).standard_normal((8, 64), np.float32)
    (rounded,), (exact,) = onnx_runtime(model, [x]), onnx_runtime(floats, [x])
    shown = re.search(r"LARGE LOSS +([\d.]+)", check(model, "--float-model", floats, "-i", x).out)
    loss = np.linalg.norm(rounded - exact) / np.linalg.norm(exact)
    assert float(shown[1]) == pytest.approx(loss, abs=0.01)
    assert check(model, "--float-model", floats, compiled=zeroed("dense")(model)).status == 1


def test_a_small_loss_is_shown_too(check):
    options = ("--float-model", kinds.pixel_classifier(), "--input", kinds.pixels(1))
    result = check(kinds.int8_classifier(), *options)
    assert re.search(r"loss +0\.0\d+ of its norm.*\nPASS: ", result.out), result.out


@pytest.mark.parametrize(
    "options",
    [
        ["--integer-io"],
        pytest.param(["--input-type", "uint8", "--input-layout", "nhwc"], marks=slow),
        pytest.param(["--mean", "3", "--std", "0.001"], marks=slow),
    ],
)
def test_the_calibrated_range_is_reached_through_the_interface(check, options):
    model = kinds.int8_classifier()
    assert check(model, *options).status == 0
    assert check(model, *options, compiled=swapped("stem", 0, 1, axis=1)(model)).status == 1


@pytest.mark.parametrize("dtype", ["int8", pytest.param("int16", marks=slow)])
def test_the_accelerator_has_its_own_bounds(check, dtype):
    model = ferrule.quantize(kinds.pixel_classifier(), kinds.pixels(8), dtype=dtype)
    result = check(model, cpu=MMALIB)
    assert result.status == 0, result.out
    damaged = scaled("stem", 1.05, part=1)(model)
    assert check(model, cpu=MMALIB, compiled=damaged).status == 1


def test_an_offloaded_layers_error_is_allowed_once_if_it_is_rounded_twice(check):
    n = Network(np.int16)
    x = n.real(n.input(n.integers((13, 64), 127)), 1e-4)
    product = n.node("MatMul", x, n.real(n.integers((64, 64), 30000), 1e-5))
    steps = n.quantised(product, 4e-4)
    parameters = n.model().graph.node[-1].input[1:]
    moved = n.node("Reshape", n.node("DequantizeLinear", steps, *parameters), np.int64([13, 8, 8]))
    model = n.model(n.node("QuantizeLinear", moved, *parameters))
    model = onnx.shape_inference.infer_shapes(model)
    latitude = latitude_of(
        find_standard(open_source(model), {}), compile_for(model, MMALIB).manifest
    )
    assert latitude.width_at(steps) > 1 > latitude.width_at(model.graph.output[0].name)
    result = check(model, cpu=MMALIB)
    assert result.status == 0, result.out


DAMAGING_PASS = """
import numpy as np
from ferrule import transform

@transform.function_pass
def lose_rows(function, module, context):
    for op in function.walk("arith.constant"):
        table = op.attributes["value"]
        if isinstance(table, np.ndarray) and table.shape == (300, 4):
            op.attributes["value"] = table * (np.arange(300) // 10 != 17)[:, None]

passes = [lose_rows.after("import")]
"""


def test_a_table_in_an_mlir_module(check, tmp_path):
    model = build(lambda g, x: g.Gather(g.weights(300, 4), x), (2, 8), dtype=np.int64)
    onnx.save(model, tmp_path / "m.onnx")
    (tmp_path / "m.mlir").write_text(ferrule.ir.load(tmp_path / "m.onnx").text(locations=True))
    (tmp_path / "fault.py").write_text(DAMAGING_PASS)
    assert check(tmp_path / "m.mlir").status == 0
    result = check(tmp_path / "m.mlir", "--passes", tmp_path / "fault.py")
    assert "FAIL" in result.out


@slow
def test_pytorch_is_the_authority_and_not_its_translation(check, tmp_path):
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = torch.nn.Embedding(50, 8), torch.nn.Linear(8, 20)

        def forward(self, ids, x):
            y = self.head(self.words(ids) + x)
            return *y.relu().topk(12, sorted=False), torch.layer_norm(y, (20,)).mean(-1)

    torch.manual_seed(0)
    example = (torch.zeros(6, dtype=torch.int64), torch.zeros(6, 8))
    torch.export.save(torch.export.export(Net(), example), tmp_path / "net.pt2")
    result = check(tmp_path / "net.pt2")
    assert result.status == 0, result.out
    other = torch.export.export(Net(), example)
    assert check(tmp_path / "net.pt2", compiled=lambda _: other).status == 1


def test_the_second_reference_runs_quantisers_of_an_early_opset(check):
    """ONNX Runtime has no ThresholdedRelu for f64, and onnx.reference no Q/DQ before opset 19."""
    g = Graph(opset=13)
    y = g.MatMul(g.qdq(g.input("x", (2, 8)), 0.05), g.quantised_weights(8, 4, axis=1))
    result = check(g.model(g.ThresholdedRelu(g.Cast(y, to=11), alpha=0.1)))
    assert (result.status, "onnx.reference" in result.out) == (0, True), result.out
