"""Awkward names, constants, files and buffers: the ordinary cases that compilers get wrong."""

import json
import subprocess

import numpy as np
import onnx
import pytest

import ferrule
from graphs import Graph
from running import (
    assert_close,
    assert_matches,
    compile_for,
    onnx_runtime,
    random_inputs,
    run,
    run_artifact,
)

NAMES = [
    *("a:0", "input.1", "input1", "input_1", "Input_1", "int", "context", "shapes", "1st", "..."),
    *("größe", "输入", "end */ of /* comment", "back\\", "new\nline", "quo\"te's", "tri??/"),
    *("{{prefix}}", "%s%n", "model_run", "long" * 40, "long" * 40 + "er"),
]


def test_any_name_gives_valid_c_and_stays_text(tmp_path):
    g = Graph()
    outputs = [
        g.Add(g.input(name, (2,)), float(index), name=name, outputs=[f"{name}{name}"])
        for index, name in enumerate(NAMES)
    ]
    artifact = assert_matches(g.model(*outputs), cpu="generic -profile-layers=1")
    manifest = json.loads((artifact.path / "manifest.json").read_bytes())
    assert [tensor["name"] for tensor in manifest["inputs"]] == NAMES
    assert [tensor["name"] for tensor in manifest["outputs"]] == outputs
    assert {name for layer in manifest["layers"] for name in layer["sources"]} == set(NAMES)
    assert "'input.1'" in (artifact.path / "lib0.h").read_text()
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only"]
    subprocess.run(["cc", *strict, "lib0.c", "module.c"], cwd=artifact.path, check=True)


def test_a_name_that_is_not_utf8_still_gives_json(tmp_path):
    g = Graph()
    model = g.model(g.Relu(g.input("QQQQ", (2,)), name="QQQQ"))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(b"QQQQ", b"a\xff\xfeb"))
    artifact = ferrule.compile(tmp_path / "m.onnx")
    assert artifact.manifest["inputs"][0]["name"] == "a\ufffd\ufffdb"
    assert run_artifact(artifact, [np.float32([-1, 2])])[0].tolist() == [0, 2]


@pytest.mark.parametrize("reference_after", [None, "import"])
def test_special_constants_keep_their_bits(reference_after):
    values = np.float32([np.inf, -np.inf, np.nan, -0.0, 1e-45, -1e-40, 3.4028235e38])
    g = Graph()
    x = g.input("x", (1,))
    model = g.model(g.Mul(x, values), *(g.Mul(x, value) for value in values))
    together, *apart = run(model, [np.float32([1])], reference_after=reference_after)
    for actual in (together, np.concatenate(apart)):
        np.testing.assert_array_equal(actual, values)
        assert np.signbit(actual[3])


def test_weights_that_are_listed_as_inputs_are_constants():
    g = Graph()
    weights = g.input(g.weights(2, 3), (2, 3))
    artifact = assert_matches(g.model(g.Mul(weights, g.input("x", (2, 3)))))
    assert [tensor["name"] for tensor in artifact.manifest["inputs"]] == ["x"]


def test_outputs_that_are_inputs_constants_or_repeats_and_an_unused_input():
    g = Graph()
    x, _ = g.input("x", (2, 3)), g.input("unused", (4,), np.int64)
    y = g.Relu(x)
    model = g.model(x, y, g.constant([1.0, 2.0]), y, x)
    inputs = [np.float32([[1, -2, 3], [-4, 5, -6]]), np.zeros(4, np.int64)]
    outputs = run(model, inputs, sanitize=True)
    relu = np.maximum(inputs[0], 0)
    expected = (inputs[0], relu, np.float32([1, 2]), relu, inputs[0])
    for actual, wanted in zip(outputs, expected, strict=True):
        assert_close(actual, wanted, tolerance=0)


def test_scalars_empty_tensors_and_every_element_type():
    g = Graph()
    dtypes = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]
    outputs = [g.Identity(g.input(f"in{dtype}", (3,), dtype)) for dtype in dtypes]
    outputs += [g.Neg(g.input("scalar", ())), g.Neg(g.input("empty", (0, 3)))]
    model = g.model(*outputs)
    artifact = assert_matches(model)
    inputs = random_inputs(artifact, seed=1)
    standalone = run_artifact(artifact, inputs, sanitize=True)
    for actual, expected in zip(standalone, onnx_runtime(model, inputs), strict=True):
        assert_close(actual, expected, tolerance=0)


def test_a_model_without_inputs():
    g = Graph()
    artifact = compile_for(g.model(g.Add([1.0, 2.0], [3.0, 4.0])))
    assert ferrule.VirtualMachine(artifact.path)["main"]().tolist() == [4, 6]


def test_vector_kernels_stay_inside_their_buffers_and_ignore_the_arenas_content(cnn, cnn_artifact):
    """The harness poisons the arena and the outputs, and reports a write to an input."""
    inputs = random_inputs(cnn_artifact)
    (actual,) = run_artifact(cnn_artifact, inputs, sanitize=True)
    assert_close(actual, onnx_runtime(cnn, inputs)[0])


def test_a_callers_buffers_are_never_scratch():
    """Each operator here works in place, and the output has room for either hidden layer."""
    g = Graph()
    x = g.input("x", (16, 16))
    hidden = g.ScatterElements(x, [[3] * 16], g.Slice(x, [0], [1]), reduction="add")
    for _ in range(3):
        hidden = g.Relu(g.MatMul(hidden, g.weights(16, 16)))
    artifact = assert_matches(g.model(hidden, g.Det(x)), cpu="generic", sanitize=True)
    assert artifact.manifest["memory"]["arena_bytes"] >= 2 * 16 * 16 * 4


def test_an_lstm_is_called_twice_on_a_batch():
    g = Graph()
    x, h, c = g.input("x", (2, 3, 5)), g.input("h", (1, 3, 7)), g.input("c", (1, 3, 7))
    parameters = g.weights(1, 28, 5), g.weights(1, 28, 7), g.weights(1, 56)
    _, *state = g.LSTM(x, *parameters, None, h, c, hidden_size=7, outputs=3)
    model = g.model(*state)
    artifact = compile_for(model)
    x, *start = random_inputs(artifact)
    ours = run_artifact(artifact, [x, *run_artifact(artifact, [x, *start])], sanitize=True)
    theirs = onnx_runtime(model, [x, *onnx_runtime(model, [x, *start])])
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected)


def test_state_passes_through_inputs_and_outputs():
    g = Graph()
    x, h = g.input("x", ("n", 5)), g.input("h", ("n", 7))
    model = g.model(g.Tanh(g.Add(g.MatMul(x, g.weights(5, 7)), g.MatMul(h, g.weights(7, 7)))))
    artifact = compile_for(model, shapes={"x": "1..3x5", "h": "1..3x7"})
    x, ours = random_inputs(artifact)
    assert_close(
        run_artifact(artifact, [x, ours], sanitize=True)[0], onnx_runtime(model, [x, ours])[0]
    )
    theirs = ours
    with ferrule.VirtualMachine(artifact.path) as vm:
        for _ in range(3):
            ours, (theirs,) = vm["main"](x, ours), onnx_runtime(model, [x, theirs])
            assert_close(ours, theirs)


@pytest.fixture
def external(tiny, tmp_path):
    """A model in a folder of its own, with its weights in a file beside it."""
    path = tmp_path / "models" / "m.onnx"
    path.parent.mkdir()
    copy = onnx.ModelProto.FromString(tiny.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def test_external_weights_are_found_beside_the_model(tiny, external, monkeypatch):
    inputs = [np.ones((2, 3), np.float32)]
    for folder, path in ((external.parents[1], "models/m.onnx"), (external.parent, "m.onnx")):
        monkeypatch.chdir(folder)
        assert_close(run(path, inputs)[0], onnx_runtime(tiny, inputs)[0])


def test_missing_or_short_external_weights_are_an_error(external):
    data = external.with_name("m.data")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ferrule.CompileError, match=r"m\.data"):
        ferrule.compile(external)
    data.unlink()
    with pytest.raises(ferrule.CompileError, match=r"m\.data"):
        ferrule.compile(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_weights_outside_the_models_folder_are_refused(way, external, tmp_path):
    outside = external.with_name("m.data").rename(tmp_path / "outside.data")
    external.with_name("link.data").symlink_to(outside)
    location = {"relative": "../outside.data", "absolute": str(outside), "link": "link.data"}[way]
    model = onnx.load(external, load_external_data=False)
    (entry,) = (e for e in model.graph.initializer[0].external_data if e.key == "location")
    entry.value = location
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ferrule.CompileError, match=r"\.data"):
        ferrule.compile(external)
