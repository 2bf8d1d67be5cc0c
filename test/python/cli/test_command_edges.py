"""Streams and files that cannot be written, and signals."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ferrule
from ferrule.tensors.files import read_tensors
from graphs import Graph
from running import compile_for, target

X = np.arange(6, dtype=np.float32).reshape(2, 3)
FERRULE = (sys.executable, "-m", "ferrule")


@pytest.fixture(scope="module")
def compiled(tiny):
    return compile_for(tiny, "generic").path


@pytest.fixture
def here(tiny, compiled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(tiny, "m.onnx")
    np.save("x.npy", X)
    Path("compiled").symlink_to(compiled)
    return tmp_path


def shell(line, **options):
    command = ["sh", "-c", f'exec "$@" {line}', "sh", *FERRULE]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("run compiled --input x.npy >/dev/full", "No space left on device"),
        ("why compiled layer:0 >&-", "Bad file descriptor"),
        ("--help >/dev/full", "No space left on device"),
    ],
)
def test_standard_output_that_cannot_be_written(here, line, reason):
    result = shell(line)
    assert result.stderr == f"ferrule: error: standard output: cannot be written: {reason}\n"
    assert result.returncode == 1


def test_a_pipe_whose_reader_has_gone_ends_the_command_quietly(here):
    reader, writer = os.pipe()
    os.close(reader)
    result = shell("why compiled layer:0", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, "")


@pytest.mark.parametrize(
    "redirection", ["2>/dev/full", pytest.param("2>&- <&- >&-", marks=pytest.mark.slow)]
)
def test_standard_error_that_cannot_be_written_stops_nothing(here, redirection):
    line = f"compile m.onnx -o out -q --time-passes --target '{target('generic')}' {redirection}"
    assert shell(line, env=os.environ | {"FERRULE_LOG": "all"}).returncode == 0
    ferrule.VirtualMachine("out").close()
    assert shell(f"run absent {redirection}").returncode == 1


@pytest.mark.parametrize(
    "line",
    [
        "report compiled -o kept.html",
        "run compiled --input x.npy -o kept.npy",
        "compile m.onnx -o o",
    ],
)
def test_a_disk_that_fills_up_costs_nothing_that_was_there(here, line):
    for name in ("kept.html", "kept.npy"):
        Path(name).write_text("mine")
    before = set(here.iterdir())
    result = shell(line, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"{line.split()[-1]}: cannot" in result.stderr
    assert set(here.iterdir()) == before
    assert Path("kept.html").read_text() == Path("kept.npy").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "start"),
    [("y.npy", b"\x93NUMPY"), ("y.NPY", b"\x93NUMPY"), ("y.npz", b"PK"), ("y.pb", b"\x08")],
)
def test_run_writes_the_format_that_the_name_says(cli, here, name, start):
    assert cli("run", "compiled", "--input", "x.npy", "-o", name).status == 0
    assert Path(name).read_bytes().startswith(start)
    ((_, saved),) = read_tensors(Path(name))
    assert_array_equal(saved, ferrule.VirtualMachine("compiled")["main"](X))


def test_a_name_that_promises_another_format_is_refused(cli, here):
    g = Graph()
    x = g.input("x", (2, 3))
    two = compile_for(g.model(g.Neg(x), g.Abs(x)), "generic").path
    before = set(here.iterdir())
    for arguments, reason in (
        (("run", two, "--input", "x.npy", "-o", "y.npy"), "the model has 2 outputs"),
        (("run", "compiled", "--input", "x.npy", "-o", "y.csv"), "cannot be written as .csv"),
        (("report", "compiled", "-o", "page.pdf"), "cannot be written as .pdf"),
        (("report", "compiled", "-o", "absent/page.html"), "No such file"),
    ):
        result = cli(*arguments)
        assert result.status == 1
        assert reason in result.err
    assert set(here.iterdir()) == before


# With DEAF its thread does not hear the signal, as one in native code does not.
STALLING = """
import os, signal, sys
import ferrule

@ferrule.transform.module_pass
def stall(module, context):
    if "DEAF" in os.environ:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    print("stalled", flush=True)
    sys.stdin.read()

passes = [stall.after("bufferize")]
"""


def stalled_compile(folder, **variables):
    Path("stall.py").write_text(STALLING)
    options = ["-q", "-o", folder, "--passes", "stall.py", "--target", target("generic")]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(
        [*FERRULE, "compile", "m.onnx", *options],
        env=os.environ | variables,
        preexec_fn=heed_signals,
        **pipes,
    )
    assert process.stdout.readline() == b"stalled\n", process.stderr.read()
    return process


def heed_signals():
    """The tests themselves may have been started in the background, or by nohup."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def staging_folders():
    return set(Path().glob(".ferrule-staging-*"))


@pytest.mark.parametrize(
    ("number", "variables"),
    [
        (signal.SIGINT, {}),
        (signal.SIGHUP, {}),
        (signal.SIGTERM, {}),
        (signal.SIGTERM, {"DEAF": ""}),
    ],
)
def test_a_signal_leaves_nothing_behind(here, number, variables):
    with stalled_compile("out", **variables) as process:
        assert staging_folders()
        process.send_signal(number)
        assert (process.wait(60), process.stderr.read()) == (128 + number, b"")
    assert not staging_folders()
    assert not Path("out").exists()


def test_a_compile_removes_what_a_killed_one_left_but_not_a_running_ones(tiny, here):
    with stalled_compile("running") as running:
        in_use = staging_folders()
        with stalled_compile("killed") as killed:
            killed.kill()
        assert len(staging_folders()) == 2
        ferrule.compile(tiny, target("generic"), "out")
        assert staging_folders() == in_use
        assert running.communicate() == (b"", b"")
    assert running.returncode == 0
    assert not staging_folders()


def test_ctrl_c_during_the_imports(here):
    Path("numpy.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\n")
    result = shell("--help", preexec_fn=heed_signals)
    assert (result.returncode, result.stderr) == (128 + signal.SIGINT, "")
