"""The ResNet-18 example, from the model hub to the top class."""

import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
from build_tree import BUILD
from ferrule.c7x import C7xVirtualMachine
from running import random_inputs, run_artifact

EXAMPLE = Path(__file__).parents[2] / "examples/resnet18"


pytestmark = pytest.mark.slow


def check(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run(script, *arguments):
    return check(sys.executable, EXAMPLE / script, *arguments)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    pytest.importorskip("timm", reason="run ./dev setup examples")
    folder = tmp_path_factory.mktemp("resnet18")
    run("export.py", folder)
    return folder


def test_resnet18_meets_the_contract_and_sees_the_cat(exported):
    assert "ok   int8 is bit-identical" in run("verify.py", exported)
    assert " cat" in run("classify.py", exported / "resnet18.onnx", exported / "cat.ppm")


def test_through_the_service_it_gives_the_same_bits_and_sees_the_cat(exported, tmp_path):
    check("cmake", "--install", BUILD, "--component=device", "--prefix", tmp_path / "installed")
    prefix = f"-DCMAKE_PREFIX_PATH={tmp_path / 'installed'}"
    check("cmake", "-GNinja", "-S", EXAMPLE / "service", "-B", tmp_path, prefix)
    check("cmake", "--build", tmp_path)
    for model, target in [
        ("resnet18.onnx", "c_static"),
        ("resnet18_int8.onnx", "c_static"),
        ("resnet18_int8.onnx", "c_static -mcpu=c7x -mmalib=1"),
    ]:
        artifact = ferrule.compile(exported / model, target)
        module, inputs = artifact.path / "lib0.out", random_inputs(artifact)
        with C7xVirtualMachine(module) as vm:
            assert vm["main"](*inputs).tobytes() == run_artifact(artifact, inputs)[0].tobytes()
        printed = check(
            tmp_path / "classify", module, exported / "labels.txt", exported / "cat.ppm"
        )
        assert " cat" in printed
