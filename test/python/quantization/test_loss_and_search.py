"""What `quantize` says that it lost, and the search for precisions within a bound."""

import re
import shlex

import numpy as np
import onnx
import pytest

import ferrule
from ferrule.quantization import Report
from ferrule.quantization.loss import OutputLoss
from graphs import Graph
from quantised_models import distance, loss, noise, with_a_fragile_layer
from running import onnx_runtime, run

DATA, UNSEEN = noise(64, 4, 16), noise(16, 4, 16, seed=1)


def report_of(model, data, **options):
    reports = []
    return ferrule.quantize(model, data, report=reports.append, **options), reports[0]


def test_the_report_foretells_the_loss_and_names_its_cause():
    model = with_a_fragile_layer()
    result, report = report_of(model, DATA)
    (output,) = report.outputs
    assert (output.name, report.samples) == ("y", 64)
    assert 8 <= report.held_out <= 16
    assert output.loss == pytest.approx(loss(result, model, UNSEEN), rel=0.3)
    assert {layer.name for layer in report.layers[:2]} == {"spread", "fragile"}
    assert "--max-loss" in report.warning
    assert "--override fragile=float" in report.warning


def test_only_a_large_loss_is_a_warning(caplog):
    ferrule.quantize(with_a_fragile_layer(), DATA, dtype="int16")
    assert not caplog.text
    ferrule.quantize(with_a_fragile_layer(), DATA, require_integer=True)
    assert re.search("output 'y' loses .* --override fragile=int16", caplog.text)


def test_a_range_that_calibration_missed_shows_in_the_loss():
    data = DATA[:8].copy()
    data[[3, 7]] *= 10
    assert report_of(with_a_fragile_layer(), data, dtype="int16")[1].outputs[0].loss > 0.3


def test_with_few_samples_each_is_judged_on_the_ranges_of_the_others():
    model, data = with_a_fragile_layer(), DATA[:16].copy()
    data[[5, 9]] *= np.float32([3, 9]).reshape(2, 1, 1)
    report = report_of(model, data, dtype="int16")[1]
    assert (report.held_out, np.argmax(report.outputs[0].by_clip)) == (16, 9)
    assert report.warning
    result, _ = report_of(model, data, dtype="int16", max_loss=0.05)
    assert loss(result, model, UNSEEN * 20) <= 0.05


def test_a_large_loss_on_some_samples_is_a_warning():
    output = OutputLoss("y", 0.06, [0.02] * 6 + [0.2] * 2, 0)
    assert "on 25% of the samples, and up to 0.2" in Report({}, [output]).warning


@pytest.mark.parametrize(
    ("data", "text"),
    [(DATA[[0] * 5], "all 5 calibration samples are the same"), (DATA[:2] * 0, "one value")],
)
def test_samples_that_show_no_range_are_a_warning(caplog, data, text):
    report_of(with_a_fragile_layer(), data)
    assert text in caplog.text


def two_layers():
    g = Graph()
    hidden = g.Relu(g.MatMul(g.input("x", (1, 16)), g.weights(16, 32)))
    return g.model(g.MatMul(hidden, g.weights(32, 8)))


@pytest.mark.parametrize("max_loss", [None, 0.05])
def test_one_sample_proves_nothing_and_says_so(max_loss):
    report = report_of(two_layers(), DATA[:1, :1], max_loss=max_loss)[1]
    assert "too few to hold any out" in str(report)
    assert "other inputs may lose far more" in report.warning


@pytest.mark.parametrize("count", [2, 3, 5])
def test_the_clipping_that_few_samples_cause_is_foretold(count):
    model, data, unseen = two_layers(), DATA[:count, :1], UNSEEN[:, :1]
    result, report = report_of(model, data)
    assert 0.05 < loss(result, model, unseen) < 2 * report.outputs[0].loss
    assert "give more samples" in report.warning
    assert loss(report_of(model, data, max_loss=0.05)[0], model, unseen) <= 0.05


def test_a_final_softmax_can_be_integer_and_a_warning_says_where(caplog):
    g = Graph()
    model = g.model(g.Softmax(g.MatMul(g.input("x", (4, 16)), g.weights(16, 10))))
    result = ferrule.quantize(model, DATA, require_integer=True)
    assert "-rounding=tflite" in caplog.text
    (actual,) = run(result, [UNSEEN[0]], "generic -rounding=tflite", require_integer=True)
    assert distance(actual, onnx_runtime(model, [UNSEEN[0]])[0]) < 0.03


def test_an_operator_that_calibration_cannot_run_is_named():
    model = two_layers()
    model.graph.node[1].domain, model.graph.node[1].name = "acme", "special"
    model.opset_import.append(onnx.helper.make_opsetid("acme", 1))
    with pytest.raises(ferrule.Error, match="Relu 'special': ONNX Runtime"):
        ferrule.quantize(model, DATA[:, :1])


@pytest.mark.parametrize("flags", [[], ["--require-integer"]])
def test_a_search_meets_its_bound_and_prints_overrides_that_repeat_it(cli, save, tmp_path, flags):
    model = with_a_fragile_layer()
    command = "quantize", save("m.onnx", model), "--calibration", save("x.npy", DATA), *flags
    outcome = cli(*command, "--max-loss", 0.05)
    assert (outcome.status, outcome.err) == (0, "")
    result = onnx.load(tmp_path / "m_int8.onnx")
    assert 0.005 < loss(result, model, UNSEEN) <= 0.05
    (compiled,) = run(result, [UNSEEN[0]], require_integer=bool(flags))
    assert distance(compiled, onnx_runtime(model, [UNSEEN[0]])[0]) <= 0.05

    overrides = shlex.split(outcome.out.partition("--max-loss with:")[2].replace("\\\n", ""))
    best = "int16" if flags else "float"
    assert f"fragile={best}" in overrides
    assert f"last={best}" not in overrides
    assert cli(*command, *overrides, "-o", tmp_path / "again.onnx").status == 0
    assert onnx.load(tmp_path / "again.onnx") == result


def test_a_search_shows_progress_and_leaves_the_users_overrides():
    steps = []
    _, report = report_of(
        with_a_fragile_layer(),
        DATA,
        max_loss=0.05,
        overrides={"last": "int16"},
        progress=steps.append,
    )
    assert report.precisions["int16"] == 1
    assert any(step.startswith("Measuring layer 2 of") for step in steps)


def test_a_loose_bound_changes_nothing_and_one_out_of_reach_is_an_error():
    model = with_a_fragile_layer()
    result, report = report_of(model, DATA, max_loss=5)
    assert (report.overrides, report.warning) == ({}, None)
    assert result == ferrule.quantize(model, DATA)
    with pytest.raises(ferrule.Error, match="out of reach with integers only"):
        ferrule.quantize(model, DATA, max_loss=1e-6, require_integer=True)


def test_a_search_of_a_module():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    sizes = [(16, 16), (16, 32), (32, 16), (16, 16)]
    net = torch.nn.Sequential(*(torch.nn.Linear(*size, bias=False) for size in sizes))
    net.requires_grad_(False)
    common, identity = torch.randn(16, 16) * 5, torch.eye(16)
    net[1].weight.copy_(torch.cat([common + identity, common]))
    net[2].weight.copy_(torch.cat([identity, -identity], 1))
    result, report = report_of(net, DATA, max_loss=0.05)
    assert report.overrides["2"] == "float"
    assert report.overrides.get("3") != "float"
    actual = [result.module()(torch.from_numpy(x[None])).numpy()[0] for x in UNSEEN]
    assert 0 < distance(np.stack(actual), net(torch.from_numpy(UNSEEN)).numpy()) <= 0.05
