"""Several models as the entry points of one folder, with their weights and state in common."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from build_tree import built
from ferrule.runtime.standalone import StandaloneMachine
from graphs import Graph
from running import assert_close, build_program, compile_for, target

SIZE, MOST = 96, 24
WEIGHTS = np.random.default_rng(0).standard_normal((SIZE, SIZE), "f") / 10
ROWS = (np.arange(MOST * SIZE, dtype="f") % 7).reshape(MOST, SIZE)
OPTIONS = {"state": ["step:calls=more", "h=next"], "shapes": {"fill:x": f"1..{MOST}x{SIZE}"}}
FLAGS = ("--state", "step:calls=more", "--state", "h=next", "--shape", f"fill:n=1..{MOST}")
GENERIC = ("--target", target("generic"))


def fill(size=SIZE):
    """It has no output but its state."""
    g = Graph()
    rows = g.MatMul(g.input("x", ("n", SIZE)), WEIGHTS[:, :size])
    return g.model(g.Add(g.input("h", (1, size)), g.ReduceMean(rows, [0]), outputs=["next"]))


def step():
    """Its first state is one that `fill` lacks."""
    g = Graph()
    calls = g.Add(g.input("calls", (1,)), 1.0, outputs=["more"])
    mixed = g.Add(g.MatMul(g.input("x", (1, SIZE)), WEIGHTS), g.input("h", (1, SIZE)))
    return g.model(g.Mul(mixed, calls), g.Mul(mixed, 0.5, outputs=["next"]), calls)


@pytest.fixture(scope="module")
def folder():
    models = {"step": step(), "fill": fill()}
    return compile_for(models, name="duo", embed_weights=True, **OPTIONS)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    place = tmp_path_factory.mktemp("models")
    onnx.save(fill(), place / "fill.onnx")
    onnx.save(step(), place / "one step.onnx")
    return place / "fill.onnx", f"step={place / 'one step.onnx'}"


def assert_shares_state(machine):
    for count in (MOST, 1):
        assert machine["fill"](ROWS[:count]) == ()
        h = (ROWS[:count] @ WEIGHTS).mean(0, keepdims=True)
        for calls in (1, 2):
            h += ROWS[:1] @ WEIGHTS
            assert_close(machine["step"](x=ROWS[:1]), h * calls)
            h *= 0.5
        assert_close(machine.entry("fill").state["h"], h)
        machine.reset_state()


def test_entry_points_share_their_state_and_one_copy_of_their_weights(folder):
    assert folder.entry_points == ["step", "fill"]
    assert WEIGHTS.nbytes <= (folder.path / "weights.bin").stat().st_size < 1.2 * WEIGHTS.nbytes
    assert folder.entry("step").manifest["memory"]["shared_weights_bytes"] >= WEIGHTS.nbytes
    with ferrule.VirtualMachine(folder.path, threads=2) as vm:
        assert_shares_state(vm)
        with pytest.raises(ferrule.Error, match=r"no function 'main'.* 'step', 'fill'"):
            vm["main"]
        other = vm.entry("fill")
    with pytest.raises(ferrule.Error, match="closed"):
        other.run([ROWS])


def test_the_busiest_entry_point_keeps_the_tiles_that_it_has_alone(folder):
    def tiles(file):
        return {
            word.partition("(")[0] for word in file.read_text().split() if "tile_matmul" in word
        }

    alone = compile_for({"fill": fill()}, state="h=next", shapes={"n": f"1..{MOST}"})
    assert tiles(folder.entry("fill").file("lib0.c")) == tiles(alone.file("lib0.c"))


def test_one_context_serves_them_all_in_c(folder, tmp_path):
    sources = [Path(__file__).with_name("one_context.c"), *folder.path.glob("lib*.c")]
    flags = [*folder.manifest["c_flags"], "-O0", "-Wall", "-Werror", f"-I{folder.path}"]
    printed = subprocess.check_output([build_program(tmp_path, *flags, *sources)], text=True)
    products = ROWS @ WEIGHTS
    assert_close(np.array(printed.split(), "f"), products.mean(0) + products[0])
    assert "lib0_step.c lib0_fill.c lib1.c" in (folder.path / "CMakeLists.txt").read_text()


def test_the_native_compiler_writes_a_folder_that_runs(files, tmp_path):
    command = [built("bin/ferrule-compile"), *files, "-o", tmp_path / "out", *GENERIC, *FLAGS]
    summary = subprocess.check_output([*command, "--depfile", tmp_path / "out.d"], text=True)
    assert "Entry point fill" in summary
    assert "are shared" in summary
    assert (tmp_path / "out.d").read_text().count(".onnx") == 2
    with StandaloneMachine(tmp_path / "out", ["-O0"]) as machine:
        assert_shares_state(machine)


def test_the_commands_take_an_entry_point(folder, cli, save, tmp_path):
    copy = shutil.copytree(folder.path, tmp_path / "out")
    x = save("x.npy", ROWS[:1])
    assert "choose an entry point with --entry" in cli("run", copy, "-i", x).err
    assert cli("run", copy, "--entry", "step", "-i", x, "-o", tmp_path / "y.npy").status == 0
    assert_close(np.load(tmp_path / "y.npy"), ROWS[:1] @ WEIGHTS)
    assert "lib0_fill.c:" in cli("why", copy, "matmul0", "--entry", "fill").out
    timing = cli("bench", copy, "--entry", "fill", "--runs", "1", "--json")
    assert json.loads(timing.out)["macs"] == MOST * SIZE * SIZE
    assert cli("report", copy).status == 0
    assert "lib0_step.c" in (copy / "report_step.html").read_text()


def test_check_judges_each_from_the_state_that_the_last_left(files, cli, monkeypatch):
    from ferrule.check import running

    starts, run = [], running.run_samples
    monkeypatch.setattr(running, "run_samples", lambda *x: starts.append(x[3]) or run(*x))
    outcome = cli("check", *files, *GENERIC, *FLAGS, "--samples", "2")
    assert (outcome.status, outcome.out.count("PASS: ")) == (0, 2), outcome
    assert starts[-1]["h"].all()


def test_each_is_a_packed_function(tiny, tmp_path):
    tvm_ffi = pytest.importorskip("tvm_ffi")
    g = Graph()
    models = {"add": tiny, "negate": g.model(g.Neg(g.input("x", (3,))))}
    library = compile_for(models, "generic -packed-api=1").path / "lib0.out"
    module = tvm_ffi.load_module(str(shutil.copy(library, tmp_path / "lib0.so")))
    y = np.zeros(3, "f")
    module["negate"](ROWS[0, :3], y)
    assert y.tolist() == [0, -1, -2]


@pytest.mark.parametrize(
    ("models", "cpu", "message"),
    [
        ({"a": step(), "b": fill(4)}, "generic", r"<b>: the state 'h' is f32 \[1, 4\], but in an"),
        ({"a": step(), "A": step()}, "generic", "two entry points are named 'A'"),
        ({"a b": step()}, "generic", "the entry point's name 'a b' must be"),
        ({"a": step(), "b": 3}, "generic", "entry point 'b': cannot compile a int"),
        ({"a": step(), "b": step()}, "c7x", "compile each entry point to a folder of its own"),
        ({}, "generic", "needs at least one"),
    ],
)
def test_what_cannot_share_a_folder_is_refused(models, cpu, message):
    with pytest.raises(ferrule.CompileError, match=message):
        ferrule.compile(models, target(cpu), state="h=next")


@pytest.mark.parametrize(
    "damage",
    [
        lambda m: m["entries"].clear(),
        lambda m: m["entries"][1].pop("inputs"),
        lambda m: m["entries"][1].update(entry="../step"),
        lambda m: m["entries"][1]["memory"].update(arena_bytes=1),
    ],
)
def test_a_damaged_entry_is_refused(folder, tmp_path, damage):
    file = shutil.copytree(folder.path, tmp_path / "out") / "manifest.json"
    damage(manifest := json.loads(file.read_text()))
    file.write_text(json.dumps(manifest))
    with pytest.raises(ferrule.LoadError, match="manifest"):
        ferrule.VirtualMachine(file.parent)
