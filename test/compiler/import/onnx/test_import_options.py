"""Options and files as people have them."""

import numpy as np
import onnx
import pytest

import ferrule
from ferrule.cli import main
from ferrule.errors import CompileError
from ferrule.tensors import onnx_files
from graphs import Graph
from running import compile_for, onnx_runtime, run


def image_model():
    g = Graph()
    return g.model(g.Conv(g.input("x", ("batch", 3, "side", None)), g.weights(16, 3, 3, 3)))


def dims_of(model, **options):
    text = str(ferrule.ir.load(model, **options))
    return text[text.index("func.func") :].splitlines()[0]


@pytest.mark.parametrize(
    "shapes",
    [
        "x=1,3,8,9",
        "1X3X8X9",
        "x=(1, 3, 8, 9)",
        "[1,3,8,9]",
        ["batch=1", "side=8", "x_dim3=9"],
        {"batch": 1, "x": (1, 3, 8, 9)},
    ],
    ids=str,
)
def test_forms_of_a_shape(shapes):
    assert "tensor<1x3x8x9xf32>" in dims_of(image_model(), shapes=shapes)


@pytest.mark.parametrize("shapes", ["x=-1,3,8,9", {"x": (-1, 3, 8, 9)}, {"x": (None, 3, 8, 9)}])
def test_forms_of_an_open_size(shapes):
    assert dims_of(image_model(), shapes=shapes) == dims_of(image_model(), shapes="x=1..x3x8x9")


@pytest.mark.parametrize(
    ("extent", "text"),
    [
        ((2, 5), "2..5"),
        ([2, None], "2.."),
        (None, "1.."),
        (np.int64(3), "3"),
        (range(2, 6), "2..5"),
    ],
)
def test_forms_of_a_dimensions_range(extent, text):
    expected = dims_of(image_model(), shapes=f"batch={text}")
    assert dims_of(image_model(), shapes={"batch": extent}) == expected


def test_a_pair_for_an_input_is_its_shape():
    g = Graph()
    model = g.model(g.Neg(g.input("n", ("n", "m"))))
    assert "tensor<2x5xf32>" in dims_of(model, shapes={"n": (2, 5)})


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"batch": (5, 2)}, "the range is empty"),
        ("bach=1", "its inputs are: x; its open dimensions are: batch, side, x_dim3"),
        ("batch=1x2", "'batch' is a dimension, so it takes one size or range"),
        (["batch=2", "x=1x3x8x8"], "gives dimension 'batch' as both 2 and 1"),
    ],
)
def test_shapes_that_are_refused(shapes, message):
    with pytest.raises(CompileError, match=message):
        ferrule.compile(image_model(), shapes=shapes)


def reshaping_model():
    g = Graph()
    x = g.Mul(g.input("x", (6,)), g.input("gains", (6,)))
    y = g.Reshape(x, g.input("shape", ("rank",), np.int64))
    return g.model(g.Where(g.input("keeps", (), bool), y, g.input("others", (None, None))))


@pytest.mark.parametrize(
    "constants",
    [
        ["gains=2", "shape=2,3", "keeps=true", "others=[[0], [1e3]]"],
        {"gains": np.full(6, 2.0), "shape": (2, -1), "keeps": True, "others": np.zeros((2, 3))},
    ],
)
def test_constants(constants):
    (y,) = run(reshaping_model(), [np.arange(6, dtype=np.float32)], constants=constants)
    assert y.tolist() == [[0, 2, 4], [6, 8, 10]]


def test_check_gives_the_reference_the_same_constants(tmp_path):
    onnx.save(reshaping_model(), tmp_path / "m.onnx")
    constants = ["gains=2", "shape=2,3", "keeps=True", "others=[[0], [1e3]]"]
    assert main(["check", str(tmp_path / "m.onnx"), *(f"--const={c}" for c in constants)]) == 0


@pytest.mark.parametrize(
    ("constant", "message"),
    [
        ("gains=1", "comes from the model's input 'shape', which --const can fix"),
        ("gain=1", "has no input 'gain'; its inputs are: x, gains"),
        ("gains=1,2", r"the value has shape \[2\]"),
        ("shape=1.5", "'1.5' is not a value of type i64"),
        ("others=1,2", "write the value as nested lists"),
        ("others=[[1],[2,3]]", "its rows differ in length"),
        ("others=[[1]", "a comma or a closing bracket is missing"),
    ],
)
def test_constants_that_are_refused(constant, message):
    with pytest.raises(CompileError, match=message):
        ferrule.compile(reshaping_model(), constants=constant)


def test_like_refusals_are_one_line_and_advice_ends_them():
    g = Graph()
    x = g.input("x", (2,))
    outputs = [g.node(op, x, domain="mine") for op in ("Odd", "Odd", "Other", "Odd")]
    with pytest.raises(CompileError) as refusal:
        ferrule.compile(g.model(*outputs))
    odd, other, advice = str(refusal.value).splitlines()
    assert odd.endswith("is not supported (3 Odd nodes in all)")
    assert other.endswith("is not supported")
    assert "to go on, " in advice


def test_negative_means_and_capital_extensions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(image_model(), "M.ONNX", format="protobuf")
    options = ["--shape", "1,3,4,4", "--mean", "-1,-2,-3e-1", "--std", "-2e0"]
    assert main(["compile", "M.ONNX", "-o", "out", *options]) == 0
    x = np.float32([-1, -2, -0.3]).reshape(1, 3, 1, 1) * np.ones((4, 4), np.float32)
    with (tmp_path / "X.NPY").open("wb") as stream:
        np.save(stream, x)
    assert main(["run", "out", "--input", "X.NPY", "-o", "y.npy"]) == 0
    np.testing.assert_allclose(np.load("y.npy"), 0, atol=1e-5)


def hugging_face_cache(folder, home_of_data="blobs"):
    onnx.save(image_model(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    snapshot = folder / "snapshots/main"
    snapshot.mkdir(parents=True)
    for name, blob in (("m.onnx", "blobs/1"), ("m.data", f"{home_of_data}/2")):
        (folder / blob).parent.mkdir(exist_ok=True)
        (folder / name).rename(folder / blob)
        (snapshot / name).symlink_to(f"../../{blob}")
    return snapshot / "m.onnx"


@pytest.mark.parametrize("is_large", [False, True])
def test_a_cached_model_is_checked_and_quantised(tmp_path, caplog, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(onnx_files, "LARGEST_MESSAGE", 0)
    path, samples = hugging_face_cache(tmp_path), tmp_path / "samples"
    assert main(["check", str(path)]) == 0
    samples.mkdir()
    with (samples / "a.NPY").open("wb") as stream:
        np.save(stream, np.ones((2, 3, 4, 4), np.float32))
    (samples / "._a.npy").write_bytes(bytes(40))
    (samples / "notes.txt").touch()
    quantised = ferrule.quantize(path, samples)
    assert "skipped '._a.npy', 'notes.txt'" in caplog.text
    assert "i8" in {layer["dtype"] for layer in compile_for(quantised).manifest["layers"]}


def test_a_large_quantised_model_is_written_with_external_data(tmp_path, monkeypatch):
    g = Graph()
    onnx.save(g.model(g.MatMul(g.input("x", (1, 64)), g.weights(64, 32))), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", g.random.standard_normal((4, 64), np.float32))
    command = ["quantize", str(tmp_path / "m.onnx"), "--calibration", str(tmp_path / "x.npy")]
    assert main([*command, "-o", str(tmp_path / "whole.onnx")]) == 0
    monkeypatch.setattr(onnx_files, "LARGEST_MESSAGE", 0)
    assert main([*command, "-o", str(tmp_path / "parted.onnx")]) == 0
    assert (tmp_path / "parted.onnx.data").stat().st_size == 64 * 32
    inputs = [g.random.standard_normal((1, 64), np.float32)]
    whole, parted = (
        onnx_runtime(tmp_path / f"{name}.onnx", inputs) for name in ("whole", "parted")
    )
    np.testing.assert_array_equal(parted, whole)


def test_a_link_that_leads_elsewhere_is_refused(tmp_path):
    path = hugging_face_cache(tmp_path, home_of_data="elsewhere")
    with pytest.raises(CompileError, match="outside the model's folder"):
        ferrule.compile(path)
    with pytest.raises(CompileError):
        ferrule.quantize(path, np.ones((2, 3, 4, 4), np.float32))
