"""compile, run, check and bench, when all goes well, and check when it does not."""

import json
import re
import time

import numpy as np
import onnx
import pytest

import ferrule
from ferrule.cli import check, progress
from graphs import Graph
from running import assert_close, compile_for, onnx_runtime, random_inputs, target

MLIR_MODEL = """
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %empty = tensor.empty() : tensor<2x3xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<2x3xf32>) outs(%empty : tensor<2x3xf32>) {
    ^bb0(%in: f32, %out: f32):
      %square = arith.mulf %in, %in : f32
      linalg.yield %square : f32
  } -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}
"""


@pytest.mark.parametrize("command", ["compile", "run", "check", "bench"])
def test_help_has_examples(cli, command):
    assert command in cli("--help").out
    assert f"examples:\n  ferrule {command} " in cli(command, "--help").out


def test_compile_summarises_memory_work_and_fusion(cli, save, cnn, tmp_path):
    result = cli("compile", save("m.onnx", cnn), "-o", tmp_path / "out", "--verbose")
    assert result.status == 0
    for pattern in (
        r"inputs +x: float32 1x3x16x16",
        r"flash +[\d.]+ KiB: .* of weights, .* of code",
        r"arena +[\d.]+ KiB",
        r"stack +[\d.]+ (Ki)?B",
        r"layers .*136.35 kMACs",
        r"1 x Conv \+ Add \+ Relu",
        r"head .* f32 +160 ",
    ):
        assert re.search(pattern, result.out), pattern


def test_compile_says_what_it_declined_and_why(cli, save, tmp_path):
    g = Graph()
    x = g.qdq(g.input("x", (1, 4, 6, 6)), 0.05)
    # Scales along the axis that is summed over cannot be moved past the sum.
    y = g.Conv(x, g.quantised_weights(8, 4, 3, 3, axis=1), name="awkward")
    command = ("compile", save("m.onnx", g.model(g.qdq(y, 0.05))), "-o", tmp_path / "out")
    summary = cli(*command).out
    layers = ferrule.Artifact.load(tmp_path / "out").manifest["layers"]
    (reason,) = {reason for layer in layers for reason in layer["declined"]}
    assert re.search(rf"declined .*'awkward'.*: {re.escape(reason)}", summary)
    strict = cli(*command, "--require-integer")
    assert strict.status == 1
    assert "'awkward'" in strict.err


def test_a_log_gets_a_line_for_each_long_step(capfd, monkeypatch):
    monkeypatch.setattr(progress, "_LONG_STEP_SECONDS", 0.2)
    with progress.Progress() as report:
        report("Short")
        report("Long")
        time.sleep(1)
    assert capfd.readouterr().err == "Long...\n"


def test_quiet_prints_nothing(cli, save, tiny, tmp_path):
    result = cli("compile", save("m.onnx", tiny), "-o", tmp_path / "out", "-q")
    assert (result.status, result.out, result.err) == (0, "", "")


def test_run_matches_inputs_by_name_or_by_order(cli, save, tmp_path):
    g = Graph()
    a, b = g.input("a=b", (3,)), g.input("file", (3,))
    names = ["allow_pickle", "/head/Add:0"]
    model = g.model(g.Sub(a, b, outputs=names[:1]), g.Add(a, b, outputs=names[1:]))
    folder = compile_for(model).path
    first, second = np.float32([5, 6, 7]), np.float32([1, 2, 4])
    one, two = save("one.npy", first), save("two.npy", second)
    onnx.save_tensor(onnx.numpy_helper.from_array(second, "file"), tmp_path / "two.pb")
    ferrule.tensors.files.write_npz(tmp_path / "named.npz", {"file": second, "a=b": first})
    np.savez(tmp_path / "ordered.npz", first, second)
    for arguments in (
        ["--input", one, two],
        ["--input", f"file={two}", "--input", f"a=b={one}"],
        ["--input", f"file={two}", one],
        ["--input", tmp_path / "two.pb", one],
        ["--input", tmp_path / "named.npz"],
        ["--input", tmp_path / "ordered.npz"],
        ["--input", f"file={tmp_path / 'named.npz'}", one],
    ):
        result = cli("run", folder, *arguments, "-o", tmp_path / "y.npz")
        assert result.status == 0, result.err
        assert "[4, 4, 3]" in result.out
        with np.load(tmp_path / "y.npz") as saved:
            assert {name: saved[name].tolist() for name in saved} == dict(
                zip(names, ([4, 4, 3], [6, 8, 11]), strict=True)
            )
        (tmp_path / "y.npz").unlink()


def test_run_emulates_another_processor(cli, save, tiny, tmp_path):
    artifact = compile_for(tiny, "cortex-a53")
    inputs = random_inputs(artifact)
    cli("run", artifact.path, "--input", save("x.npy", inputs[0]), "-o", tmp_path / "y.npz")
    assert_close(np.load(tmp_path / "y.npz")["y"], onnx_runtime(tiny, inputs)[0])


def test_an_mlir_module_compiles_runs_and_checks(cli, tmp_path):
    (tmp_path / "m.mlir").write_text(MLIR_MODEL)
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    assert_close(ferrule.VirtualMachine(ferrule.compile(tmp_path / "m.mlir"))["main"](x), x * x)
    assert "matches the reference lowering" in cli("check", tmp_path / "m.mlir").out


PREPROCESSING = ["--input-type", "uint8", "--input-layout", "nhwc"]
PREPROCESSING += ["--mean", "124,116,104", "--std", "58", "57", "59"]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("open_cnn", ["--shape", "x=1..2x3x8..12x8", "--threads", "2"]),
        ("cnn", PREPROCESSING),
        ("quantised_cnn", []),
        ("quantised_cnn", ["--integer-io", "--target", target("generic")]),
        ("quantised_cnn", ["--integer-io", *PREPROCESSING]),
    ],
)
def test_check_passes(cli, save, request, model, options):
    result = cli("check", save("m.onnx", request.getfixturevalue(model)), *options)
    assert result.status == 0, result.out + result.err
    assert re.search("PASS: .*m.onnx matches ONNX Runtime", result.out)


@pytest.mark.parametrize("model", ["cnn", "quantised_cnn"])
def test_check_fails_when_the_code_is_wrong(cli, save, request, monkeypatch, model):
    right = request.getfixturevalue(model)
    wrong = onnx.ModelProto.FromString(right.SerializeToString())
    weights = next(tensor for tensor in wrong.graph.initializer if len(tensor.dims) == 4)
    weights.raw_data = onnx.numpy_helper.to_array(weights)[..., ::-1].tobytes()
    monkeypatch.setattr(check, "compile", lambda _, **options: ferrule.compile(wrong, **options))
    result = cli("check", save("m.onnx", right))
    assert result.status == 1
    assert "MISMATCH" in result.out


def test_check_takes_inputs_from_files(cli, save, tiny):
    x = np.float32([[np.nan, np.inf, 1], [2, 3, 4]])
    result = cli("check", save("m.onnx", tiny), "--input", save("x.npy", x))
    assert result.status == 0
    assert "on 1 input," in result.out


def test_bench_reports_latency(cli, cnn_artifact):
    report = json.loads(cli("bench", cnn_artifact.path, "--runs", 7, "--json").out)
    seconds = report["seconds"]
    assert (report["runs"], report["macs"]) == (7, 136352)
    assert 0 < seconds["min"] <= seconds["p10"] <= seconds["median"] <= seconds["p90"] < 1
    text = cli("bench", cnn_artifact.path, "--seconds", 0.05, "--threads", 2).out
    assert re.search(r"median [\d.]+ [mu]s, .*MAC/s\n.* on 2 threads", text)


def test_bench_layers_needs_counters(cli, cnn_artifact):
    result = cli("bench", cnn_artifact.path, "--layers")
    assert result.status == 1
    assert "-profile-layers=1" in result.err
    assert "layer_ticks" not in (cnn_artifact.path / "lib0.c").read_text()


def test_bench_layers_finds_the_heavy_layer(cli, save):
    g = Graph()
    x = g.Conv(g.input("x", (1, 64, 28, 28)), g.weights(64, 64, 5, 5), name="heavy")
    x = g.Conv(g.GlobalAveragePool(x), g.weights(4, 64, 1, 1), name="light")
    result = cli("bench", save("m.onnx", g.model(x)), "--layers", "--seconds", 0.1, "--json")
    report = json.loads(result.out)
    layers = {layer["name"]: layer for layer in report["layers"] if layer["macs"]}
    assert sum(layer["share"] for layer in report["layers"]) == pytest.approx(1)
    assert layers["heavy"]["share"] > 0.5 > 0.1 > layers["light"]["share"]
    assert 0.01 < layers["heavy"]["fraction_of_peak"] < 2
    assert report["peak_macs_per_second"]["i8"] > 1e8
