"""What the commands make of a .tflite file, whole or damaged."""

import subprocess

import numpy as np
import pytest

import ferrule
from build_tree import built
from ferrule.check import tflite
from running import compile_for
from tflite_graphs import OPERATORS, Net, assert_follows_micro, random_graph

GENERIC = ("--target", "c_static -mcpu=generic")


@pytest.fixture
def classifier(tmp_path):
    """It takes and gives floats."""
    net = Net("i8")
    image = net.declare(net.tensor([1, 6, 6, 3], np.float32))
    x = net.op("QUANTIZE", [image], net.activation(image.shape))
    for name in ("depthwise", "dense", "logistic"):
        x = OPERATORS[name](net, x)
    y = net.op("DEQUANTIZE", [x], net.tensor(x.shape, np.float32))
    return net.save(tmp_path / "model.tflite", y)


@pytest.mark.parametrize(
    "options", [("--require-integer",), ("--integer-io",), ("--outputs", "t0_4")]
)
def test_check_holds_a_quantised_model_to_its_bits(cli, classifier, options):
    result = cli("check", classifier, *GENERIC, *options)
    assert result.status == 0
    assert "equal, bit for bit" in result.out
    assert "matches TensorFlow Lite Micro" in result.out


def test_check_fails_on_one_unit(cli, classifier, monkeypatch):
    micro = tflite._micro

    def off_by_one(*arguments):
        step = micro(*arguments)

        def run(inputs):
            (y,) = step(inputs)
            y.flat[3] ^= 1
            return [y]

        return run

    monkeypatch.setattr(tflite, "_micro", off_by_one)
    result = cli("check", classifier, *GENERIC, "--outputs", "t0_4")
    assert result.status == 1
    assert "MISMATCH" in result.out


def test_check_says_when_the_rounding_differs(cli, classifier):
    result = cli("check", classifier, "--target", "c_static -mcpu=generic -rounding=nearest-even")
    assert result.status == 0
    assert "MISMATCH" not in result.out


def test_check_turns_to_litert(cli, tmp_path):
    net = Net("f32")
    x = net.op("GELU", [net.input(2, 3)], net.activation([2, 3]), "Gelu", approximate=True)
    y = net.op("TILE", [x, net.integers([2, 3])], net.activation([4, 9]))
    result = cli("check", net.save(tmp_path / "m.tflite", y), *GENERIC)
    assert result.status == 0
    assert "matches LiteRT" in result.out


@pytest.fixture
def streaming(tmp_path):
    """It takes `t0_0` and its past `t0_1`, and gives the next past as `t0_2`."""
    net = Net("i8")
    x, past = net.input(1, 4, 6), net.input(1, 4, 6)
    total = net.op("ADD", [x, past], net.activation(x.shape, 6), "Add")
    y = net.op("EXPAND_DIMS", [total, net.integers(1)], net.like(total, [1, 1, 4, 6]))
    y = net.op("SQUEEZE", [OPERATORS["tanh"](net, y)], net.fixed(x.shape, 1 / 128, 0), "Squeeze")
    net.graph.operators[-1].builtinOptions.squeezeDims = [1]
    cut = [y, *map(net.integers, ([0, -1, 0], [0, 0, 6], [1, 1, 1]))]
    masks = {"beginMask": 1, "endMask": 1, "shrinkAxisMask": 2}
    y = net.op("STRIDED_SLICE", cut, net.like(y, [1, 6]), "StridedSlice", **masks)
    y = net.op("RESHAPE", [y, net.integers([-1, 3])], net.like(y, [2, 3]))
    return net.save(tmp_path / "model.tflite", y, total)


def test_another_shape_and_an_input_that_is_a_state(streaming):
    options = {"shapes": ["t0_0=3x2x6", "t0_1=3x2x6"], "state": ["t0_1=t0_2"]}
    manifest = assert_follows_micro(streaming, **options).manifest
    assert [tensor["name"] for tensor in manifest["inputs"]] == ["t0_0"]
    assert [tensor["shape"] for tensor in manifest["outputs"]] == [[6, 3]]


def test_check_takes_a_state(cli, streaming):
    result = cli("check", streaming, *GENERIC, "--state", "t0_1=t0_2")
    assert result.status == 0
    assert "equal, bit for bit" in result.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": "1x4x6"}, "say which input it is for; the model's inputs are: t0_0, t0_1"),
        ({"shapes": "t0_0=1..2x4x6"}, "takes sizes, not ranges"),
        ({"shapes": "t0_0=4x6"}, "'t0_0' has 3 axes"),
        ({"state": "past=t0_2"}, "there is no input 'past'"),
        ({"state": "t0_1=t0_4"}, r"it is i8 \[1, 1, 4, 6\], but 't0_1' is i8 \[1, 4, 6\]"),
    ],
)
def test_a_shape_or_a_state_that_does_not_suit(streaming, options, message):
    with pytest.raises(ferrule.CompileError, match=message):
        compile_for(streaming, **options)


def test_an_operator_with_no_exact_form_is_declared(tmp_path):
    net = Net("i8")
    y = net.op("EXP", [net.input(5)], net.activation([5], 50))
    (layer,) = compile_for(net.save(tmp_path / "m.tflite", y), "generic").manifest["layers"]
    assert "not bit-exact with TensorFlow Lite Micro" in layer["declined"][0]


def test_every_unsupported_operator_is_named(tmp_path):
    net = Net("f32")
    x = net.op("CUSTOM", [net.input(4)], net.activation([4]), custom="ethos-u")
    x = net.op("ABS", [x], net.like(x))
    path = net.save(tmp_path / "m.tflite", net.op("RFFT2D", [x], net.like(x)))
    with pytest.raises(ferrule.CompileError) as error:
        compile_for(path)
    first, second = str(error.value).splitlines()
    assert "the custom operator 'ethos-u' is not supported" in first
    assert "the operator RFFT2D is not supported" in second


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "the file is empty"),
        (lambda content: content[: len(content) // 2], "is truncated or damaged"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (lambda content: b"unsigned char model[] = {0x1c};", "not a TensorFlow Lite model"),
    ],
)
def test_a_file_that_is_no_model(classifier, damage, message):
    classifier.write_bytes(damage(classifier.read_bytes()))
    with pytest.raises(ferrule.CompileError, match=message):
        compile_for(classifier)


def test_the_name_of_the_file_does_not_matter(classifier):
    assert compile_for(classifier.rename(classifier.with_name("model.lite")), "generic")


def test_a_subgraph_that_calls_itself(tmp_path):
    net = Net("f32")
    flag = net.declare(net.tensor([1], np.bool_))
    y = net.op("IF", [flag, flag], net.like(flag), "If", thenSubgraphIndex=0, elseSubgraphIndex=0)
    with pytest.raises(ferrule.CompileError, match="call one another more than 64 deep"):
        compile_for(net.save(tmp_path / "m.tflite", y))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 16))]
)
def test_a_changed_word_gives_an_error_or_valid_ir(tmp_path, seed):
    """A crash, a hang or IR that does not verify each has a status of its own."""
    path = random_graph(tmp_path / "m.tflite", ("i8", "f32", "i16")[seed % 3], seed, length=12)
    words = np.frombuffer(path.read_bytes(), "<i4")
    # Sizes, indices and options are small numbers, which weights and offsets seldom are.
    places = np.flatnonzero(np.abs(words.astype(np.int64)) < 200)
    random, statuses = np.random.default_rng(seed), set()
    for attempt in range(150):
        changed = words.copy()
        place = random.choice(places) if attempt % 5 else random.integers(words.size)
        changed[place] = random.choice([0, 1, 2, 3, 5, -1, -2, 77, 2**31 - 1, -(2**31)])
        path.write_bytes(changed.tobytes())
        result = subprocess.run(
            [built("bin/ferrule-import"), path], capture_output=True, timeout=20
        )
        assert result.returncode in (0, 1), (attempt, result.stderr)
        statuses.add(result.returncode)
    assert statuses == {0, 1}
