"""pyproject.toml declares each package that Ferrule imports, with a lower bound that works."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import ferrule

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DISTRIBUTIONS = {"PIL": "pillow", "elftools": "pyelftools", "google": "protobuf"}


def test_every_import_is_declared_with_a_lower_bound():
    imported = set()
    for file in Path(ferrule.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    needed = {DISTRIBUTIONS.get(name, name) for name in imported - sys.stdlib_module_names}
    groups = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    bounded = {line.partition(">=")[0].replace("-", "_") for group in groups for line in group}
    assert needed == bounded


@pytest.mark.slow
def test_the_commands_work_with_the_oldest_versions(tmp_path):
    oldest = [line.replace(">=", "==") for line in PROJECT["dependencies"]]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--target"]
    subprocess.run([*pip, tmp_path / "packages", *oldest], check=True)
    paths = [tmp_path / "packages", Path(ferrule.__file__).parents[1]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert str(tmp_path) in python("-c", "import onnx; print(onnx.__file__)")
    digits = ROOT / "examples/digits"
    np.save(tmp_path / "images.npy", np.random.default_rng(0).random((4, 1, 24, 24), "f"))
    quantize = ("quantize", digits / "digits.onnx", "--calibration", "images.npy")
    python("-m", "ferrule", *quantize, "-o", "int8.onnx")
    assert re.search("^PASS", python("-m", "ferrule", "check", "int8.onnx"), re.MULTILINE)
    python("-m", "ferrule", "compile", digits / "digits.onnx", "-o", "out")
    assert "Wrote" in python("-m", "ferrule", "report", "out")
