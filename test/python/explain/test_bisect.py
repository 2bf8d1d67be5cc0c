"""`ferrule bisect` against planted miscompiles. It is told nothing but the model."""

import itertools
import os
import re
import shlex

import onnx
import pytest

import ferrule
from build_tree import ROOT
from ferrule.explain.slicing import shrink

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("fault", "node"),
    [
        ("drop-tile-bias", "stem"),
        pytest.param("drop-epilogue", "body", marks=slow),
        pytest.param("drop-bias", "body", marks=slow),
        pytest.param("subtract-for-add", "residual", marks=slow),
        pytest.param("reverse-weights", "stem", marks=slow),
        pytest.param("shift-padding", "body", marks=slow),
        pytest.param("sum-for-max", "pool", marks=slow),
        pytest.param("fill-with-ones", "stem", marks=slow),
        pytest.param("skip-first-channel", "average", marks=slow),
        pytest.param("drop-vector-store", "average", marks=slow),
    ],
)
def test_names_the_pass_and_the_node(command, float_model, tmp_path, fault, node):
    result = command("bisect", float_model, fault=f"{fault}:{node}")
    assert result.returncode == 1, result.stderr
    assert f"Guilty pass: {fault}\n" in result.stdout
    assert re.search(rf"^Source: .*'{node}' \(/models/net.py:\d+\)", result.stdout, re.MULTILINE)
    folder = tmp_path / "reproducer"
    kept = [x.name for x in onnx.load(folder / "model.onnx").graph.node]
    if fault == "skip-first-channel":
        # A pool has a loop over channels only if a convolution has put them last.
        assert kept[0] in ("stem", "body")
        assert kept[-1] == node
    else:
        assert len(kept) <= 2
    assert list(folder.glob(f"*-{fault}.diff"))
    failing, passing = re.findall(r"^  ferrule (.*)", (folder / "README.txt").read_text(), re.M)
    for line, status in ((failing, 1), (passing, 0)):
        assert command(*shlex.split(line), fault=f"{fault}:{node}", cwd=folder).returncode == status


def test_a_quantised_model(command, quantised_model):
    result = command("bisect", quantised_model, fault="shift-zero-point:first")
    assert "Guilty pass: shift-zero-point\n" in result.stdout, result.stderr
    assert "Source: Conv 'first'" in result.stdout
    assert "second" not in result.stdout


@pytest.mark.parametrize(
    ("fault", "kernel", "node"),
    [
        ("SUM_CRASHES", "fr_tile_sum_f32", "average"),
        pytest.param("MAX_MISSES_A_TAP", "fr_tile_max_f32", "pool", marks=slow),
        pytest.param("MATMUL_FORGETS_BIAS", "fr_tile_matmul_f32", "stem", marks=slow),
    ],
)
def test_tells_a_kernel_from_a_pass(command, float_model, fault, kernel, node):
    result = command("bisect", float_model, fault=fault)
    assert f"Guilty kernel: {kernel}\n" in result.stdout, result.stderr
    assert f"'{node}'" in result.stdout


def test_a_right_model_leaves_nothing(command, float_model, tmp_path):
    result = command("bisect", float_model)
    assert result.returncode == 0, result.stderr
    assert not (tmp_path / "reproducer").exists()


def test_refuses_a_folder_that_is_not_a_reproducer(command, float_model, tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    result = command("bisect", float_model, "-o", tmp_path)
    assert "is not an earlier reproducer" in result.stderr
    assert (tmp_path / "model.onnx").read_text() == "mine"


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    """The float model, and the quantised one."""
    pytest.importorskip("torchvision")
    import torch

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT)
        from bench import architectures

    image = architectures.images(1, 224, seed=0)
    program = torch.export.export(architectures.build("resnet18", 224), (image,))
    model = ferrule.torch.from_exported_program(program)
    folder = tmp_path_factory.mktemp("resnet18")
    onnx.save(model, folder / "f32.onnx")
    onnx.save(ferrule.quantize(model, [image.numpy()]), folder / "int8.onnx")
    return folder


@slow
@pytest.mark.parametrize(
    ("fault", "node", "guilty"),
    [
        ("drop-bias", "layer2.0.conv1", "pass: drop-bias"),
        ("subtract-for-add", "layer3.1.add", "pass: subtract-for-add"),
        ("reverse-weights", "layer1.1.conv2", "pass: reverse-weights"),
        ("shift-zero-point", "layer2.1.conv1", "pass: shift-zero-point"),
        ("shift-padding", "layer4.0.conv1", "pass: shift-padding"),
        ("drop-epilogue", "layer3.1.conv2", "pass: drop-epilogue"),
        ("sum-for-max", "maxpool", "pass: sum-for-max"),
        ("fill-with-ones", "conv1", "pass: fill-with-ones"),
        ("drop-tile-bias", "layer4.0.downsample.0", "pass: drop-tile-bias"),
        ("skip-first-channel", "avgpool", "pass: skip-first-channel"),
        ("drop-vector-store", "layer2.0.downsample.0", "pass: drop-vector-store"),
        ("SUM_CRASHES", "avgpool", "kernel: fr_tile_sum_f32"),
        ("MAX_MISSES_A_TAP", "maxpool", "kernel: fr_tile_max_f32"),
        ("MATMUL_FORGETS_BIAS", "", "kernel: fr_tile_matmul_f32"),
    ],
)
def test_resnet18_within_two_minutes(command, resnet18, fault, node, guilty):
    model = resnet18 / ("int8.onnx" if fault == "shift-zero-point" else "f32.onnx")
    start = sum(os.times()[2:4])
    result = command("bisect", model, fault=fault if fault.isupper() else f"{fault}:{node}")
    seconds = sum(os.times()[2:4]) - start
    print(f"{fault}: {seconds:.1f} s of CPU")
    assert f"Guilty {guilty}\n" in result.stdout, result.stdout + result.stderr
    assert re.search(rf"^Source: .*'{node}", result.stdout, re.MULTILINE)
    assert seconds < 120


def test_shrinking_finds_exactly_the_nodes_that_a_fault_needs():
    for count in range(1, 20):
        for first, last in itertools.combinations(range(count + 1), 2):
            found = shrink(count, lambda b, e, first=first, last=last: b <= first and last <= e)
            assert found == (first, last)
