"""Each mistake gets one message that names its cause, and a non-zero exit."""

import subprocess
import sys

import numpy as np
import pytest

import ferrule
from graphs import Graph
from running import compile_for


def assert_error(result, *fragments, lines=1):
    assert result.status == 1
    assert result.err.startswith("ferrule: error: ")
    assert lines is None or result.err.count("\n") == lines, result.err
    for fragment in fragments:
        assert str(fragment) in result.err


@pytest.fixture
def compile_file(cli, tmp_path):
    """Runs `ferrule compile`, and checks that a failure leaves nothing behind."""

    def run(model, *options):
        before = set(tmp_path.iterdir())
        result = cli("compile", model, "-o", tmp_path / "out", *options)
        assert result.status == 0 or set(tmp_path.iterdir()) == before
        return result

    return run


def test_the_real_command_exits_with_1_and_no_traceback(tmp_path):
    command = [sys.executable, "-m", "ferrule", "check", tmp_path / "absent.onnx"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == f"ferrule: error: {tmp_path}/absent.onnx: No such file or directory\n"


def test_a_folder_is_no_model(compile_file, tmp_path):
    assert_error(compile_file(tmp_path), tmp_path, "Is a directory")


@pytest.mark.parametrize(
    "content", [b"", b"<html>Not found</html>\n", b"PK\x03\x04" + bytes(50), bytes(range(256))]
)
def test_a_file_that_is_not_onnx(compile_file, tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    assert_error(compile_file(tmp_path / "m.onnx"), "m.onnx", "ONNX")


@pytest.mark.parametrize("kept", [0.01, 0.3, 0.7, 0.99])
def test_a_truncated_model(compile_file, cnn, tmp_path, kept):
    whole = cnn.SerializeToString()
    (tmp_path / "m.onnx").write_bytes(whole[: int(len(whole) * kept)])
    assert_error(compile_file(tmp_path / "m.onnx"), "m.onnx", "truncated")


def test_every_unsupported_node_is_listed_in_one_run(compile_file, save):
    g = Graph()
    x = g.input("x", (4,))
    first = g.Relu(g.Mystery(x, name="one", domain="com.example"))
    outputs = g.Enigma(first, name="two", domain="com.example"), g.StringSplit(x, name="three")
    result = compile_file(save("m.onnx", g.model(*outputs)))
    assert_error(
        result, "m.onnx", "Mystery 'one'", "Enigma 'two'", "StringSplit 'three'", lines=None
    )


def test_bad_mlir_is_reported_at_its_line(compile_file, tmp_path):
    (tmp_path / "m.mlir").write_text("func.func @main() {\n  nonsense\n}\n")
    assert_error(compile_file(tmp_path / "m.mlir"), f"{tmp_path}/m.mlir:2:", "nonsense")
    (tmp_path / "m.mlir").write_text("")
    assert_error(compile_file(tmp_path / "m.mlir"), "m.mlir", "@main")


def test_a_tensor_of_too_high_a_rank(compile_file, save):
    g = Graph()
    model = g.model(g.Relu(g.input("x", (1,) * 9)))
    assert_error(compile_file(save("m.onnx", model)), "m.onnx", "'x' has rank 9")


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        (["--target", "c_static -mcpu=x86-64-v5"], "did you mean 'x86-64-v"),
        (["--target", "c_static -profile-layer=1"], "did you mean 'profile-layers'"),
        (["--name", "my-model"], "'my-model'"),
        (["--name", "ferrule"], "clash"),
        (["--weights-section", 'a")'], "section"),
        (["--reference-after", "nothing"], "the steps are import"),
        (["--shape", "z=2x3"], "'z'"),
        (["--shape", "x=2x3x4"], "'x'"),
        (["--shape", "x=twoxthree"], "twoxthree"),
        (["--std", "0"], "std"),
    ],
)
def test_a_bad_option(compile_file, save, tiny, options, fragment):
    assert_error(compile_file(save("m.onnx", tiny), *options), fragment)


def test_an_open_shape_asks_for_its_bounds(compile_file, save, open_cnn):
    result = compile_file(save("m.onnx", open_cnn), "--target", "c_static -mcpu=cortex-m7")
    assert_error(result, "m.onnx", "--shape")


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["compile", "m.onnx"],
        ["compile", "m.onnx", "-o", "out", "--max-arena", "much"],
        ["run", "out", "--threads", "0"],
        ["bench", "out", "--runs", "-1"],
        ["check", "m.onnx", "--mean", "a,b"],
    ],
)
def test_wrong_usage_exits_with_2(cli, arguments):
    result = cli(*arguments)
    assert result.status == 2
    assert "usage:" in result.err


@pytest.mark.parametrize(
    "options",
    [{"shapes": {"x": 3.5}}, {"shapes": (2, 3)}, {"target": None}, {"mean": "abc"}, {"name": 5}],
)
def test_python_arguments_of_the_wrong_type_raise_our_error(tiny, options):
    with pytest.raises(ferrule.CompileError, match=next(iter(options))):
        ferrule.compile(tiny, **options)


def test_an_object_that_is_no_model():
    with pytest.raises(ferrule.CompileError, match="cannot compile a set"):
        ferrule.compile(set())
    with pytest.raises(ferrule.CompileError, match="entry points needs at least one"):
        ferrule.compile({})


def test_a_missing_or_broken_c_compiler(compile_file, save, tiny, tmp_path, monkeypatch):
    model = save("m.onnx", tiny)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert_error(compile_file(model), "'no-such-compiler', named by CC, was not found")
    monkeypatch.setenv("CC", "false")
    assert_error(compile_file(model), "is not a working C compiler")
    monkeypatch.setenv("CC", "cc -Dferrule_context=1")
    assert_error(compile_file(model), "the C compiler failed", "ferrule_abi.h", lines=None)
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_error(compile_file(model), "no C compiler found")


def test_max_arena_names_the_tensors_at_the_peak(compile_file, save, cnn):
    needed = compile_for(cnn, optimize="ram").manifest["memory"]["arena_bytes"]
    result = compile_file(save("m.onnx", cnn), "--max-arena", needed - 1)
    assert_error(result, "m.onnx", f"needs {needed} bytes, 1 more", "'stem'", lines=None)


def test_max_flash_counts_the_code_and_a_limit_may_be_met_exactly(compile_file, save, tiny):
    memory = compile_for(tiny).manifest["memory"]
    model = save("m.onnx", tiny)
    assert_error(compile_file(model, "--max-flash", "0.01K"), "the weights alone")
    assert_error(compile_file(model, "--max-flash", memory["flash_bytes"] - 1), "and the code")
    limits = ("--max-flash", memory["flash_bytes"], "--max-arena", memory["arena_bytes"])
    assert compile_file(model, *limits).status == 0


def test_an_input_of_the_wrong_shape_or_type(cli, save, cnn_artifact, tmp_path):
    def run(array):
        return cli("run", cnn_artifact.path, "--input", save("x.npy", array), "-o", tmp_path / "y")

    assert_error(run(np.zeros((1, 3, 16, 17), "f4")), "x.npy", "'x'", "1x3x16x17", "1x3x16x16")
    assert_error(run(np.zeros((1, 3, 16, 16))), "x.npy", "float64", "float32")
    assert not (tmp_path / "y").exists()


def test_input_files_that_do_not_fit(cli, save, cnn_artifact, tmp_path):
    good = save("good.npy", np.zeros((1, 3, 16, 16), "f4"))
    (tmp_path / "short.npy").write_bytes(good.read_bytes()[:500])
    for name in ("text.npy", "text.npz", "text.pb", "text.csv"):
        (tmp_path / name).write_text("not a tensor")
    save("pickle.npy", np.array([{}], object))
    folder = cnn_artifact.path
    for name in ("absent", "short", "text", "pickle"):
        assert_error(cli("run", folder, "--input", tmp_path / f"{name}.npy"), f"{name}.npy")
    for name in ("text.npz", "text.pb", "text.csv"):
        assert_error(cli("run", folder, "--input", tmp_path / name), name)
    assert_error(cli("run", folder), "no tensor for input 'x'")
    assert_error(cli("run", folder, "--input", good, good), "takes 1 input, but got 2")
    assert_error(cli("run", folder, "--input", f"z={good}"), "no input 'z'; it has 'x'")
    assert_error(cli("run", folder, "--input", f"x={good}", f"x={good}"), "twice")
    assert_error(cli("run", folder, "--input", good, "-o", tmp_path / "no/y.npz"), "no/y.npz")


def test_weights_that_belong_to_other_code(cli, cnn_copy, tiny):
    file = cnn_copy.path / "weights.bin"
    own = file.read_bytes()
    for content, reason in (
        ((compile_for(tiny).path / "weights.bin").read_bytes(), "belong to other code"),
        (own[:1000], "truncated or damaged"),
        (own[:1000] + bytes([own[1000] ^ 1]) + own[1001:], "truncated or damaged"),
        (b"something else", "not a weights.bin"),
        (b"", "empty"),
    ):
        file.write_bytes(content)
        assert_error(cli("bench", cnn_copy.path), file, reason)


def test_a_damaged_folder(cli, cnn_copy, tmp_path):
    assert_error(cli("run", tmp_path / "absent"), "absent", "no such folder")
    assert_error(cli("run", tmp_path), "no manifest.json")
    library, manifest = cnn_copy.path / "lib0.out", cnn_copy.path / "manifest.json"
    for content in (library.read_bytes()[:5000], b"text", b""):
        library.write_bytes(content)
        assert_error(cli("run", cnn_copy.path), library, "cannot be loaded")
    library.unlink()
    assert_error(cli("run", cnn_copy.path), library)
    text = manifest.read_text()
    for content in (
        text.replace('"format": 1', '"format": 2'),
        text.replace('"float32"', '"nonsense"'),
        text.replace('"layers"', '"other"'),
        text[:100],
        "[]",
    ):
        manifest.write_text(content)
        assert_error(cli("run", cnn_copy.path), "manifest")
