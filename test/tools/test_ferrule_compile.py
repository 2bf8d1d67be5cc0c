"""The native ferrule-compile, held to what `ferrule compile` writes and says."""

import json
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from build_tree import built
from ferrule import _native
from ferrule.driver import compiler
from graphs import Graph
from running import assert_close, assert_within_units, onnx_runtime, target

GENERIC = ("--target", target("generic"))
MMA = ("--target", target("c7x -mmalib=1"))

ADD = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4xf32>
  %y = linalg.add ins(%x, %x : tensor<4xf32>, tensor<4xf32>) outs(%empty : tensor<4xf32>)
    -> tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


def native(*arguments, **options):
    command = [built("bin/ferrule-compile"), *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(command, text=True, timeout=120, **streams | options)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def counter():
    g = Graph()
    total = g.Add(g.input("x", (1, 4)), g.input("h\x1b\né", (1, 4)), outputs=["next"])
    return g.model(g.Neg(g.Relu(total, outputs=["relu"]), outputs=["y"]), total)


@pytest.fixture(autouse=True)
def here(tiny, cnn, open_cnn, quantised_cnn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = {"tiny": tiny, "cnn": cnn, "open": open_cnn, "int8": quantised_cnn}
    for name, model in (models | {"counter": counter()}).items():
        onnx.save(model, f"{name}.onnx")
    Path("a folder").mkdir()
    copy = onnx.load("cnn.onnx")
    onnx.save(
        copy, "a folder/m.onnx", save_as_external_data=True, location="w #1$", size_threshold=0
    )
    Path("add.mlir").write_text(ADD)
    return tmp_path


@pytest.fixture
def no_c_compiler(monkeypatch):
    monkeypatch.setattr(compiler, "find_toolchain", lambda target: None)
    monkeypatch.delenv("TI_CGT_C7000_PATH", raising=False)


def summary_of(printed):
    """Without the time, and without the reason that there is no lib0.out."""
    return [line for line in printed.splitlines()[1:] if "code size or stack" not in line]


@pytest.mark.usefixtures("no_c_compiler")
@pytest.mark.parametrize(
    "arguments",
    [
        *(("int8.onnx", "--target", known.text) for known in _native.Target.all()),
        ("cnn.onnx", "-v"),
        ("cnn.onnx", f"--target={target('cortex-a53 -winograd=0 -profile-layers=1')}", "-q"),
        ("a folder/m.onnx", *GENERIC, "--embed", "--name", "other", "--max-arena", "1.5 MiB"),
        ("add.mlir", *GENERIC, "--weights-section", ".w"),
        ("open.onnx", *GENERIC, "--shape", "x=1..4x3x8..16x16"),
        ("open.onnx", *GENERIC, "--shape=1..x3x8x8"),
        ("int8.onnx", *MMA, "--integer-io", "--require-integer", "--verbose"),
        ("int8.onnx", *MMA, "--dsp-mode", "c7x_dload"),
        ("counter.onnx", *GENERIC, "--state", "h\x1b\né=next"),
        ("counter.onnx", "--outputs", "relu", "next", "--outputs", "y", *GENERIC),
        (
            "--input-type",
            "uint8",
            "--input-layout=nhwc",
            "--mean",
            "1,2",
            "-3",
            "--std=5",
            "cnn.onnx",
        ),
        ("cnn.onnx", "--reference-after", "import"),
        ("cnn.onnx", "--disable-pass", "fuse-epilogues, ", "--disable-kernel=fr_tile_matmul_f32"),
    ],
    ids=" ".join,
)
def test_it_writes_the_same_folder_and_summary(cli, arguments):
    ours, theirs = native(*arguments, "-onative"), cli("compile", *arguments, "-opython")
    assert (ours.returncode, theirs.status) == (0, 0), ours.stderr + theirs.err
    assert "lib0.c" in contents("native")
    assert contents("native") == contents("python")
    assert summary_of(ours.stdout) == summary_of(theirs.out)
    assert ("inputs" in ours.stdout) == ("-q" not in arguments)
    assert "\x1b" not in ours.stdout


def test_a_build_adds_to_the_manifest_only_what_it_measured(cli):
    assert native("tiny.onnx", "-o", "native").returncode == 0
    assert cli("compile", "tiny.onnx", "-o", "python").status == 0
    ours, theirs = (json.loads(contents(name)["manifest.json"]) for name in ("native", "python"))
    theirs["files"].remove("lib0.out")
    del theirs["c_compiler"]
    for key in ("code_bytes", "flash_bytes", "stack_bytes"):
        del theirs["memory"][key]
    assert ours == theirs


@pytest.mark.parametrize("option", [["--dump-ir"], ["--dump-ir", "bufferize,import"], []])
def test_it_writes_the_same_dumps(cli, no_c_compiler, option):
    arguments = ("tiny.onnx", "-o", "out", *option, "--dump-dir")
    assert native(*arguments, "native").returncode == cli("compile", *arguments, "py").status == 0
    assert "00-import.mlir" in contents("native")
    assert contents("native") == contents("py")


@pytest.mark.parametrize(
    ("status", "arguments"),
    [
        (1, "absent.onnx -o out"),
        (1, ". -o out"),
        (1, "add.mlir -o out --shape 4"),
        (1, "tiny.onnx -o tiny.onnx"),
        (1, "tiny.onnx -o tiny.onnx/inside"),
        (1, "tiny.onnx -o ."),
        (1, "tiny.onnx -o out --target llvm"),
        (1, "tiny.onnx -o out --name my-model"),
        (1, "tiny.onnx -o out --shape x=twoxthree"),
        (1, "tiny.onnx -o out --outputs none"),
        (1, "tiny.onnx -o out --std 0"),
        (1, "tiny.onnx -o out --mean nan"),
        (1, "tiny.onnx -o out --dsp-mode c7x_host"),
        (1, "tiny.onnx -o out --dump-ir bufferise"),
        (1, "tiny.onnx -o out --dump-dir out/dumps"),
        (1, "tiny.onnx -o out --disable-pass fuse"),
        (1, "tiny.onnx -o out --max-flash 0"),
        (1, "cnn.onnx -o out --max-arena 1K"),
        (1, "open.onnx -o out --shape 1..x3x8x8 --max-arena 1G"),
        (2, ""),
        (2, "tiny.onnx"),
        (2, "tiny.onnx -o"),
        (1, "a=tiny.onnx a=cnn.onnx -o out"),
        (2, "tiny.onnx -o out --nonsense"),
        (2, "tiny.onnx -o out --max 1"),
        (2, "tiny.onnx -o out -q -v"),
        (2, "tiny.onnx -o out --integer-io=1"),
        (2, "tiny.onnx -o out --outputs"),
        (2, "tiny.onnx -o out --max-arena much"),
        (2, "tiny.onnx -o out --mean 1,,2"),
        (2, "tiny.onnx -o out --input-layout chw"),
    ],
)
def test_it_refuses_in_the_same_words(cli, here, status, arguments):
    def message(printed):
        # Python's versions differ in whether they quote the choices.
        return printed.partition(": error: ")[2].replace("'", "")

    before = set(here.iterdir())
    ours, theirs = native(*arguments.split()), cli("compile", *arguments.split())
    assert (ours.returncode, theirs.status) == (status, status)
    assert message(ours.stderr) == message(theirs.err) != ""
    assert set(here.iterdir()) == before


def test_it_has_every_option_but_those_that_need_python(cli):
    ours, theirs = (
        set(re.findall(r"^  (?:-\w(?: \w+)?, )?(--[a-z-]+)", text, re.M))
        for text in (native("--help").stdout, cli("compile", "--help").out)
    )
    assert (theirs - ours, ours - theirs) == ({"--passes"}, {"--depfile", "--version"})
    assert native("--version").stdout == cli("--version").out
    Path("m.pt2").write_bytes(b"PK")
    for arguments in (["m.pt2"], ["tiny.onnx", "--passes", "p.py"]):
        result = native(*arguments, "-o", "out")
        assert result.returncode == 1
        assert "needs Python; use `ferrule compile`" in result.stderr


def test_max_flash_says_that_it_counted_only_the_weights():
    result = native("tiny.onnx", "-o", "out", "--max-flash", "1K")
    assert result.returncode == 0
    assert "only the weights" in result.stderr


def test_logs_and_times_go_to_standard_error():
    variables = os.environ | {"FERRULE_LOG": "driver,decisons"}
    result = native("tiny.onnx", "-qo", "out", "--time-passes", env=variables)
    assert (result.returncode, result.stdout) == (0, "")
    for text in ("did you mean 'decisions'", "Optimising: bufferize", "pass ms"):
        assert text in result.stderr


@pytest.mark.parametrize("mine", [{}, {"main.c": b"mine"}])
def test_each_command_replaces_the_folder_of_the_other(cli, mine):
    assert cli("compile", "tiny.onnx", "-o", "out", "--embed-weights").status == 0
    for name, content in mine.items():
        Path("out", name).write_bytes(content)
    for folder in ("out", "fresh"):
        assert native("counter.onnx", "-o", folder).returncode == 0
    assert contents("out") == contents("fresh") | mine
    assert cli("compile", "tiny.onnx", "-o", "out").status == 0
    ferrule.VirtualMachine("out").close()


def test_a_module_that_the_folders_script_built_goes_with_its_sources():
    arguments = ("tiny.onnx", "-o", "out", *MMA, "--dsp-mode", "c7x_dload")
    assert native(*arguments).returncode == 0
    Path("out/lib0.out").write_text("from build_dload.sh")
    assert native(*arguments).returncode == 0
    assert "lib0.out" not in contents("out")


def test_a_failure_leaves_the_old_output_whole(here):
    assert native("tiny.onnx", "-o", "out").returncode == 0
    before = contents("out"), set(here.iterdir())

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    assert native("cnn.onnx", "-o", "out", "--max-arena", "1").returncode == 1
    assert native("cnn.onnx", "-o", "out", "--depfile", "absent/d").returncode == 1
    result = native("cnn.onnx", "-o", "out", preexec_fn=fill_disk)
    assert result.returncode == 1
    assert "out: cannot write the output folder: File too large" in result.stderr
    assert (contents("out"), set(here.iterdir())) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_the_old_output_whole(here, number):
    assert native("tiny.onnx", "-o", "out").returncode == 0
    # Writing its depfile into a pipe that nobody reads holds the compile just before its end.
    os.mkfifo("pipe")
    before = contents("out"), set(here.iterdir())

    def heed_signals():
        for ignored in (signal.SIGINT, signal.SIGHUP):
            signal.signal(ignored, signal.SIG_DFL)

    with subprocess.Popen(
        [built("bin/ferrule-compile"), "cnn.onnx", "-o", "out", "--depfile", "pipe"],
        env=os.environ | {"FERRULE_LOG": "1"},
        stderr=subprocess.PIPE,
        preexec_fn=heed_signals,
    ) as process:
        assert any(b"Writing C" in line for line in process.stderr)
        process.send_signal(number)
        assert process.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
    assert contents("out") == before[0]
    if number == signal.SIGKILL:
        assert set(here.iterdir()) > before[1]
        assert native("tiny.onnx", "-o", "out").returncode == 0
    assert set(here.iterdir()) == before[1]


def test_streams_that_cannot_be_written():
    with Path("/dev/full").open("w") as full:
        assert native("tiny.onnx", "-o", "out", "--time-passes", stderr=full).returncode == 0
        result = native("tiny.onnx", "-o", "out", stdout=full)
    assert result.returncode == 1
    assert "standard output: cannot be written: No space left" in result.stderr


def test_a_depfile_inside_the_output_folder_is_refused(here):
    Path("out").mkdir()
    result = native("tiny.onnx", "-o", "out", "--depfile", "out/x.d")
    assert "must lie outside the output folder" in result.stderr
    assert list(Path("out").iterdir()) == []


def test_the_depfile_names_the_model_and_its_external_data(here):
    assert native("a folder/m.onnx", "-o", "out", "--depfile", "out.d").returncode == 0
    assert Path("out.d").read_text().replace(f"{here}/", "").split(" \\\n  ") == [
        "out/lib0.c:",
        r"a\ folder/m.onnx",
        r"a\ folder/w\ \#1$$" + "\n",
    ]


@pytest.mark.parametrize(
    ("model", "options", "node"), [("cnn.onnx", GENERIC, "stem"), ("int8.onnx", MMA, "first")]
)
def test_the_other_commands_take_its_folder(cli, model, options, node):
    assert native(model, "-o", "out", *options).returncode == 0
    assert "lib0.c" in cli("why", "out", node).out
    assert cli("report", "out", "-o", "page.html").status == 0
    assert node in Path("page.html").read_text()

    shape = ferrule.Artifact.load("out").manifest["inputs"][0]["shape"]
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    np.save("x.npy", x)
    result = cli("run", "out", "--input", "x.npy", "-o", "y.npy")
    assert result.status == 0, result.err
    (expected,) = onnx_runtime(model, [x])
    if options == MMA:
        assert_within_units(np.load("y.npy"), expected, 0.03, units=3)
    else:
        assert_close(np.load("y.npy"), expected)
    with pytest.raises(ferrule.LoadError, match="compile the model with `ferrule compile`"):
        ferrule.VirtualMachine("out")
