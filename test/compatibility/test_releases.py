"""What a release stored still opens, and programs that were written against it still work.

Each release has a folder here. Its programs are never adapted to a later change: mend the change.
"""

import json
import pkgutil
import platform
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import onnx
import pytest

import ferrule
from build_tree import BUILD, ROOT, built
from ferrule.c7x import C7xVirtualMachine
from ferrule.cli import main
from graphs import Graph
from public_names import flags, parameters
from releases import COMPILES, RELEASES, write_mutation_log
from running import assert_close, assert_within_units, onnx_runtime, require_cpu

TOTALS = "8 2 4 6\n16 4 8 12\n8 2 4 6\n"
"""What `stream` gives for the frame 1 2 3 4: twice, and again after a reset."""

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="lib0.out is for x86-64")


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(release / "stored.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module", params=["stored", "recompiled"])
def folders(request, stored, tmp_path_factory):
    """The release's output folders, and the same after today's compiler has replaced them."""
    if request.param == "stored":
        return stored
    folder = shutil.copytree(stored, tmp_path_factory.mktemp("recompiled") / "all")
    for name in ("cpu", "state"):
        model, options = COMPILES[name]
        assert main(["compile", str(folder / model), "-o", str(folder / name), *options]) == 0
    return folder


@pytest.fixture(autouse=True)
def _private_service(monkeypatch, tmp_path):
    monkeypatch.delenv("C7X_COMPUTE_SOCKET", raising=False)
    monkeypatch.setenv("C7X_COMPUTE_ROOT", str(tmp_path))


def output_of(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def ramp(*shape):
    return (np.arange(np.prod(shape), dtype=np.float32) % 17 / 8 - 1).reshape(shape)


@needs_x86
@pytest.mark.parametrize("machine", [ferrule.VirtualMachine, C7xVirtualMachine])
@pytest.mark.parametrize("name", ["cpu", "avx2", "c7x"])
def test_a_stored_folder_runs(stored, name, machine):
    require_cpu("x86-64-v3" if name == "avx2" else "generic")
    x = ramp(1, 8, 8, 8) if name == "c7x" else ramp(3, 3, 8, 8)
    (expected,) = onnx_runtime(onnx.load(stored / COMPILES[name][0]), [x])
    with machine(stored / name) as vm:
        y = vm["main"](x)
    if name == "c7x":
        assert_within_units(y, expected, 0.03, units=2)
    else:
        assert_close(y, expected)


@pytest.mark.parametrize(("name", "node"), [("cpu", "conv"), ("c7x", "conv"), ("state", "rotate")])
def test_a_stored_folder_explains_itself(stored, name, node, tmp_path, capsys):
    assert main(["why", str(stored / name), node]) == 0
    story = capsys.readouterr().out
    assert node in story
    assert "lib0.c" in story
    assert story.count("\n") <= 12
    assert all(f"  {verb}: " in story for verb in ("Fused", "Tiled", "Placed"))
    assert main(["why", str(stored / name), node, "--all"]) == 0
    assert "  import created " in capsys.readouterr().out
    assert main(["report", str(stored / name), "-o", str(tmp_path / "report.html")]) == 0
    assert node in (tmp_path / "report.html").read_text()


@needs_x86
def test_the_commands_run_a_stored_folder(stored, tmp_path, capsys):
    np.save(tmp_path / "x.npy", np.float32([[1, 2, 3, 4]]))
    files = ["--input", str(tmp_path / "x.npy"), "-o", str(tmp_path / "y.npz")]
    assert main(["run", str(stored / "state"), *files]) == 0
    assert np.load(tmp_path / "y.npz")["doubled"].tolist() == [[8, 2, 4, 6]]
    capsys.readouterr()
    assert main(["bench", str(stored / "cpu"), "--runs", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)


def holds(new, old):
    """Whether `new` has every key of `old`, at every depth, with a value of the same type."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(k in new and holds(new[k], v) for k, v in old.items())
    if isinstance(old, list):
        return isinstance(new, list) and (not old or not new or holds(new[0], old[0]))
    return type(new) is type(old)


@pytest.mark.parametrize("file", ["manifest.json", "source_map.json", "history.json"])
def test_the_json_files_keep_their_keys(stored, folders, file):
    for name in ("cpu", "state"):
        old, new = (json.loads((top / name / file).read_text()) for top in (stored, folders))
        assert holds(new, old)


def test_the_mutation_log_keeps_its_records(stored):
    write_mutation_log(stored, "again.jsonl")
    old, new = (
        [json.loads(line) for line in (stored / name).read_text().splitlines()]
        for name in ("mutations.jsonl", "again.jsonl")
    )
    assert {record["kind"] for record in old} >= {"fused", "unfused", "erased"}
    assert [
        {key: ours[key] for key in theirs} for ours, theirs in zip(new, old, strict=True)
    ] == old


def test_every_name_and_flag_is_still_there(stored):
    pytest.importorskip("torch")
    names = json.loads((stored / "names.json").read_text())
    for module in names["modules"]:
        pkgutil.resolve_name(f"{module}:")
    for name, old in names["members"].items():
        new = parameters(pkgutil.resolve_name(name))
        if old:
            assert new["positional"][: len(old["positional"])] == old["positional"], name
            assert {*old["keyword"]} <= {*new["keyword"], *new["positional"]}, name
            assert {*new["required"]} <= {*old["required"]}, name
    for command, old in names["flags"].items():
        assert set(old) <= set(flags(command)), command


@needs_x86
def test_the_python_program(release, folders):
    assert output_of(sys.executable, release / "program.py", folders) == TOTALS * 2


def test_the_c_program(release, folders, tmp_path):
    sources = [folders / "cpu/lib0.c", folders / "state/lib0.c", folders / "state/lib1.c"]
    options = ["-std=c11", "-Wall", "-Werror=implicit-function-declaration", f"-I{folders}"]
    output_of("cc", *options, release / "program.c", *sources, "-lm", "-o", tmp_path / "program")
    lines = output_of(tmp_path / "program", folders / "cpu/weights.bin").splitlines(keepends=True)
    (expected,) = onnx_runtime(onnx.load(folders / "classifier.onnx"), [ramp(2, 3, 8, 8)])
    assert_close(np.loadtxt(lines[:2], np.float32), expected)
    assert "".join(lines[2:]) == TOTALS


def test_a_program_includes_a_stored_folder_and_then_a_new_one(stored, tmp_path):
    g = Graph()
    model = g.model(g.Relu(g.input("x", ["rows", 3])))
    ferrule.compile(model, "c_static -mcpu=generic", output_dir=tmp_path / "fresh", name="fresh")
    (tmp_path / "main.c").write_text("""
        #include "state/lib0.h"
        #include "fresh/lib0.h"
        int main(void) {
          const ferrule_model before = stream_model(), now = fresh_model();
          return ferrule_planner_of(&before).plan || !ferrule_planner_of(&now).plan;
        }
    """)
    sources = ["main.c", "fresh/lib0.c", *stored.glob("state/lib[01].c")]
    output_of("cc", "-Wall", f"-I{stored}", *sources, "-lm", "-o", "program", cwd=tmp_path)
    assert output_of(tmp_path / "program") == ""


@needs_x86
def test_the_cpp_program(release, folders, tmp_path):
    built("lib/libc7x_arm_runtime.so")
    model = folders / "state"
    output_of("cc", "-c", model / "lib0.c", model / "lib1.c", cwd=tmp_path)
    includes = [model, ROOT / "runtime/include", ROOT / "device/client/include"]
    output_of(
        "c++",
        "-std=c++14",
        *(f"-I{folder}" for folder in includes),
        release / "program.cpp",
        *tmp_path.glob("*.o"),
        *BUILD.glob("runtime/libferrule_*.a"),
        f"-L{BUILD / 'lib'}",
        f"-Wl,-rpath,{BUILD / 'lib'}",
        "-lc7x_arm_runtime",
        "-pthread",
        "-o",
        tmp_path / "program",
    )
    assert output_of(tmp_path / "program", model / "lib0.out") == TOTALS * 2
