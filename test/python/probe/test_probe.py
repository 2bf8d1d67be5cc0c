"""`ferrule probe` against the emulator, as it is and with departures planted in it."""

import json

import numpy as np
import pytest

import ferrule
from c7x_models import MMALIB
from ferrule import _native
from ferrule.c_build.library import build_library
from ferrule.c_build.toolchain import find_toolchain
from ferrule.cli import main
from ferrule.probe.points import POINTS
from ferrule.probe.trials import Trial, run

STORE = "  if (c->bias)\n"
ROUND = "((int64_t)1 << shift >> 1)"
CHECK = "  if (status != 0)\n    return status;\n"
NARROW = "c->element_bytes == 1"
IS_CONV = "c->kind == FR_MMA_CONV"

# For each point: where the emulator departs, and in which calls.
DEPARTURES = {
    "depthwise-i8": (ROUND, f"c->kind == FR_MMA_DEPTHWISE && {NARROW}"),
    "conv-i16": (ROUND, f"{IS_CONV} && !({NARROW})"),
    "matmul-i8": (ROUND, f"c->kind == FR_MMA_MATMUL && {NARROW}"),
    "wide-products": (ROUND, "c->kind == FR_MMA_PRODUCT"),
    "matmul-bias": (STORE, f"c->kind == FR_MMA_MATMUL && {NARROW} && ((int32_t *)c->bias)[n]"),
    "unpadded": (STORE, f"{IS_CONV} && c->kernel_h > 1 && c->pad_top == 0"),
    "channel-counts": (CHECK, f"{IS_CONV} && c->outputs / c->groups % 64"),
    "large-kernels": (CHECK, "c->kernel_h > 7"),
    "group-alignment": (STORE, f"{IS_CONV} && c->groups > 1 && c->height * c->width % 64"),
    "l2": (STORE, "fr_is_in_l2(fr_range_of(c->input, 1))"),
}


def plant(artifact):
    """Rebuilds the emulator so that it departs as the variable DEPARTURE says."""

    def departs(place):
        tests = (
            f'(!strcmp(getenv("DEPARTURE"), "{name}") && {calls})'
            for name, (where, calls) in DEPARTURES.items()
            if where == place
        )
        return " || ".join(tests)

    header = artifact.path / "ferrule_emulated_kernels.h"
    text = header.read_text()
    for old, new in (
        (ROUND, f"({departs(ROUND)} ? 0 : {ROUND})"),
        (STORE, f"  sum += ({departs(STORE)}) * 23;\n{STORE}"),
        (CHECK, f"{CHECK}  if ({departs(CHECK)})\n    return FR_MMA_BAD_DIMENSION;\n"),
    ):
        assert text.count(old) == 1
        text = text.replace(old, new)
    header.write_text(text)
    toolchain = find_toolchain(_native.Target(artifact.manifest["target"]))
    build_library(artifact.path, artifact.manifest, toolchain)


@pytest.mark.parametrize(
    "names",
    [
        ("depthwise-i8", "matmul-bias", "channel-counts"),
        pytest.param([point.name for point in POINTS], marks=pytest.mark.slow),
    ],
)
def test_each_departure_fails_its_own_point_and_no_other(names, monkeypatch):
    trials = [Trial(point, "c7x_host") for point in POINTS if point.name in names]
    for trial in trials:
        assert all(np.unique(y).size > min(8, y.size // 2) for y in trial.expected), trial.point
        plant(trial.artifact)
    for departure in ("none", *(name for name in names if name in DEPARTURES)):
        monkeypatch.setenv("DEPARTURE", departure)
        failed = [entry["name"] for entry in map(Trial.result, trials) if not entry["passed"]]
        assert failed == [departure] * (departure != "none")


@pytest.mark.parametrize(
    "point",
    [
        pytest.param(p, id=p.name, marks=[pytest.mark.slow] * (p.name != "unpadded"))
        for p in POINTS
        if p.name in DEPARTURES
    ],
)
def test_code_for_a_board_that_failed_a_point_is_right_on_it(point, tmp_path, monkeypatch):
    report = tmp_path / "my board.json"
    report.write_text(json.dumps({"format": 1, "points": [{"name": point.name, "passed": False}]}))
    model, inputs = point.build()
    artifact = ferrule.compile(model, f"{MMALIB} -board='{report}'")
    assert artifact.manifest["target"] == f"{MMALIB} -avoid={point.name}"
    expected = run(artifact, inputs).outputs[0]
    plant(artifact)
    monkeypatch.setenv("DEPARTURE", point.name)
    np.testing.assert_array_equal(run(artifact, inputs).outputs[0], expected)
    if point.name != "wide-products":
        plain = run(ferrule.compile(model, "c_static -mcpu=generic"), inputs).outputs[0]
        assert np.abs(expected.astype(int) - plain).max() <= 1


@pytest.mark.slow
def test_the_command_passes_in_the_emulator_and_its_report_is_read_back(tmp_path, capsys):
    path = tmp_path / "board.json"
    assert main(["probe", "--dsp-mode=c7x_host", "-o", str(path)]) == 0
    assert capsys.readouterr().out.count("PASS") == len(POINTS)
    report = json.loads(path.read_text())
    assert all(any(x["least_cycles"] for x in model["layers"]) for model in report["models"])
    assert _native.Target(f"{MMALIB} -board={path}").text == MMALIB


def test_the_compiler_knows_the_same_points():
    with pytest.raises(ferrule.CompileError, match="unknown point to avoid") as refusal:
        _native.Target(f"{MMALIB} -avoid=nothing")
    assert str(refusal.value).endswith(", ".join(point.name for point in POINTS))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        ("{", "is not a report"),
        ("[]", "is not a report"),
        ('{"format": 2, "points": []}', "has format 2"),
        ('{"format": 1, "points": [{"name": "l2"}]}', "is damaged"),
        ('{"format": 1, "points": [{"name": "l3", "passed": false}]}', "did you mean 'l2'"),
    ],
)
def test_a_bad_report_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "board.json").write_text(content)
    with pytest.raises(ferrule.CompileError, match=message):
        _native.Target(f"{MMALIB} -board={tmp_path / 'board.json'}")


def test_a_report_that_windows_saved_is_read(tmp_path):
    text = json.dumps({"format": 1, "points": [{"name": "l2", "passed": False}]}, indent=2)
    (tmp_path / "board.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert _native.Target(f"{MMALIB} -board={tmp_path / 'board.json'}").text.endswith("-avoid=l2")


def test_without_the_compiler_the_command_says_what_to_do(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("TI_CGT_C7000_PATH", raising=False)
    assert main(["probe", "-o", str(tmp_path / "board.json")]) == 1
    assert "TI_CGT_C7000_PATH" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_model_that_does_not_compile_leaves_the_points_results(tmp_path, capsys):
    (model := tmp_path / "cut.onnx").write_bytes(b"\x08")
    path = tmp_path / "board.json"
    options = ["--point", "unpadded", "--model", str(model), "-o", str(path)]
    assert main(["probe", "--dsp-mode=c7x_host", *options]) == 0
    report = json.loads(path.read_text())
    assert [point["passed"] for point in report["points"]] == [True]
    assert report["models"][0]["error"] in capsys.readouterr().out
