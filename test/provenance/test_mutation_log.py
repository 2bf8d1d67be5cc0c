"""The tracker's files, its neutrality, and its use from a project outside Ferrule."""

import json
import subprocess
from pathlib import Path

import pytest

from build_tree import BUILD, ROOT, built, cmake_setting

HERE = Path(__file__).parent
PIPELINE = (
    "--pass-pipeline=builtin.module(inline,func.func(linalg-fuse-elementwise-ops,lower-affine,"
    "math-uplift-to-fma,arith-expand,cse),convert-scf-to-cf,canonicalize)"
)


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def read_log(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.fixture(params=["ferrule-opt", "plugin"])
def opt(request):
    if request.param == "ferrule-opt":
        return [built("bin/ferrule-opt")]
    stock = Path(cmake_setting("MLIR_DIR")).parents[2] / "bin" / "mlir-opt"
    return [stock, f"--load-dialect-plugin={built('lib/MLIRProvenancePlugin.so')}"]


@pytest.fixture
def program(tmp_path):
    """Every lit test's input, as the pieces of one file."""
    file = tmp_path / "all.mlir"
    file.write_text("\n// -----\n".join(test.read_text() for test in sorted(HERE.glob("*.mlir"))))
    return [file, "--split-input-file", PIPELINE]


@pytest.mark.parametrize("mode", [(), ("--mlir-mutations-per-rewrite",)])
def test_tracking_changes_neither_the_result_nor_its_locations(opt, program, tmp_path, mode):
    command = [*opt, *program, "--mlir-print-debuginfo"]
    tracked = run(*command, f"--mlir-mutations-file={tmp_path / 'log'}", *mode)
    assert tracked.stdout == run(*command).stdout
    assert read_log(tmp_path / "log")


def test_records_have_their_arity_and_cite_their_lines(opt, program, tmp_path):
    log, dot = tmp_path / "log.jsonl", tmp_path / "graph.dot"
    files = f"--mlir-mutations-file={log}", f"--mlir-mutations-dot={dot}"
    run(*opt, *program, *files, f"--mlir-mutations-dump-dir={tmp_path / 'dumps'}")
    arities = {"created": (0, 1), "erased": (1, 0), "unfused": (1, 2), "fused": (2, 1)}
    records = read_log(log)
    assert {r["kind"] for r in records} == {*arities, "modified", "moved", "transformed"}
    assert {r["unit"] for r in records} == {"operation", "block", "region"}
    for record in records:
        arity = min(len(record["from"]), 2), min(len(record["to"]), 2)
        assert arity == arities.get(record["kind"], (1, 1))
        for side, dump in (("from", "before"), ("to", "after")):
            lines = Path(record[dump]).read_text().splitlines()
            for ref in record[side]:
                assert ref["loc"].startswith("loc(")
                if not ref["op"].endswith(".yield"):
                    assert ref["op"].partition(".")[2] in lines[ref["line"] - 1]
    graph = dot.read_text()
    assert graph.startswith("digraph")
    assert graph.endswith("}\n")
    assert 'op2 -> op5 [label="math-uplift-to-fma\\nfused"]' in graph


def test_a_log_that_cannot_be_written_is_an_error(opt, program, tmp_path):
    command = [*opt, *program, f"--mlir-mutations-file={tmp_path}/missing/log"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "missing/log" in result.stderr


@pytest.mark.parametrize("alone", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_another_tool_adopts_the_package_and_tells_its_story(tmp_path, alone):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    settings = [f"-D{n}={cmake_setting(n)}" for n in ("MLIR_DIR", "CMAKE_CXX_COMPILER")]
    package = tmp_path / "package" if alone else BUILD
    if alone:
        run("cmake", "-S", ROOT / "provenance", "-B", package, *settings)
        run("cmake", "--build", package)
    run("cmake", "--install", package, "--component", "provenance", "--prefix", prefix)
    run("cmake", "-S", HERE / "story", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", *settings)
    run("cmake", "--build", build)
    tool = build / "story-opt", HERE / "story" / "story.mlir"

    passes = "--tfl-prepare-tf", "--tfl-legalize-tf", "--tfl-optimize"
    told = run(*tool, *passes, "--mlir-print-op-mutations=tf.BatchMatMul").stderr
    assert [line for line in told.splitlines() if not line.startswith("//")] == [
        "tf.BatchMatMul #4 is transformed into tf.MatMul #7",
        "tf.MatMul #7 is unfused into tfl.no_value #8 and tfl.fully_connected #9",
        "tfl.no_value #8, tfl.fully_connected #9 and tfl.add #10 are fused into "
        "tfl.fully_connected #11",
    ]
    lineage = run(*tool, "--print-lineage").stderr.splitlines()
    assert {"optimize tfl.add", "legalize tf.AddV2", "legalize tf.MatMul"} < set(lineage)
    assert lineage[-1] == "prepare tf.BatchMatMul"
