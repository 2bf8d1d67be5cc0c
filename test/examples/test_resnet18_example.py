"""The ResNet-18 example, from the model hub to the top class."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/resnet18"


def run(script, *arguments):
    command = [sys.executable, EXAMPLE / script, *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
def test_resnet18_meets_the_contract_and_sees_the_cat(tmp_path):
    pytest.importorskip("timm", reason="run ./dev setup examples")
    run("export.py", tmp_path)
    assert "ok   int8 is bit-identical" in run("verify.py", tmp_path)
    assert " cat" in run("classify.py", tmp_path / "resnet18.onnx", tmp_path / "cat.ppm")
