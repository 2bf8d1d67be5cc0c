"""Dumps, logs, times, disabled passes and the reproducer of a compiler bug."""

import json
import re
import subprocess

import pytest

import ferrule
from build_tree import built
from running import assert_matches


def test_dumps_are_numbered_cited_and_change_nothing(float_model, compiled, tmp_path, capfd):
    output = ferrule.compile(
        float_model, output_dir=tmp_path / "out", dump_ir=True, time_passes=True
    ).path
    for name in compiled.manifest["files"]:
        assert (output / name).read_bytes() == (compiled.path / name).read_bytes(), name
    dumps, times = tmp_path / "out.ir", capfd.readouterr().err
    for number, step in enumerate(ferrule.pipeline_steps()):
        stem = f"{number:02}-{step}"
        assert (dumps / f"{stem}.mlir").exists() != (dumps / f"{stem}.unchanged").exists()
        assert number == 0 or re.search(rf"^{step} +\d+\.\d", times, re.MULTILINE)
    assert list(dumps.glob("*-match-qdq.unchanged"))
    assert "dense_resource" in (dumps / "00-import.mlir").read_text()
    assert '"0x' not in (dumps / "00-import.mlir").read_text()

    records = map(json.loads, (dumps / "mutations.jsonl").read_text().splitlines())
    fusions = [r for r in records if (r["pass"], r["kind"]) == ("fuse-epilogues", "fused")]
    fusion = next(record for record in fusions if record["to"][0]["op"] == "nn.conv")
    for side, dump in (("from", "before"), ("to", "after")):
        lines = (dumps / fusion[dump]).read_text().splitlines()
        assert all(ref["op"] in lines[ref["line"] - 1] for ref in fusion[side])

    ferrule.compile(float_model, output_dir=output, dump_ir="bufferize")
    assert len(list(dumps.glob("*.mlir"))) == 2


def test_log_categories(quantised_model, monkeypatch, capfd):
    monkeypatch.setenv("TVM_LOG_DEBUG", "TVM.pass.lower_qdq,declines")
    ferrule.compile(quantised_model)
    log = capfd.readouterr().err
    assert re.search(r"\[lower-qdq\] Conv 'first'.* sums in i32 ", log)
    assert re.search(r"Conv 'second'.*: declined: ", log)
    assert "[bufferize]" not in log


def test_disabled_passes_and_kernels_leave_right_code(float_model, compiled):
    artifact = assert_matches(
        float_model, disable_passes="fuse-epilogues", disable_kernels="fr_tile_max_f32"
    )
    assert len(artifact.manifest["layers"]) > len(compiled.manifest["layers"])
    assert "fr_tile_max_f32(" in (compiled.path / "lib0.c").read_text()
    assert "fr_tile_max_f32(" not in (artifact.path / "lib0.c").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"disable_passes": "bufferize"}, "cannot be disabled"),
        ({"disable_passes": "fuse"}, "there is no step 'fuse'"),
        ({"dump_ir": "tile-layer"}, "did you mean 'tile-layers'"),
        ({"disable_passes": 3}, "must be a string"),
    ],
)
def test_bad_options(float_model, tmp_path, options, message):
    with pytest.raises(ferrule.CompileError, match=message):
        ferrule.compile(float_model, output_dir=tmp_path / "out", **options)


def test_a_compiler_bug_leaves_a_reproducer(command, float_model, tmp_path):
    result = command("compile", float_model, "-o", "out", fault="lose-source:body")
    assert result.returncode == 70
    assert "in the step 'lose-source'" in result.stderr
    file = tmp_path / re.search(r"ferrule-opt --run-reproducer (\S+)", result.stderr)[1]
    assert 'pipeline: "builtin.module(lose-source,verify-sources)"' in file.read_text()
    # ferrule-opt has no faulty pass, so a real one stands in. It needs the weights too.
    file.write_text(file.read_text().replace("lose-source", "fuse-epilogues"))
    replay = [built("bin/ferrule-opt"), "--run-reproducer", file]
    replayed = subprocess.run(replay, capture_output=True, text=True, check=True).stdout
    assert "epilogue {" in replayed
    assert '"0x' in replayed


@pytest.mark.parametrize("fault", ["crash", "overflow-stack"])
def test_a_crash_leaves_a_reproducer(command, float_model, tmp_path, fault):
    result = command("compile", float_model, "-o", "out", fault=f"{fault}:body")
    assert result.returncode == 70
    assert f"crashed in the step '{fault}': Segmentation fault" in result.stderr
    file = tmp_path / re.search(r"ferrule-opt --run-reproducer (\S+)", result.stderr)[1]
    assert f'pipeline: "builtin.module({fault},verify-sources)"' in file.read_text()
    assert not (tmp_path / "out").exists()
