"""Ferrule installed as users install it, into a new environment outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


def run(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install_and_check(source, folder):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", source, cwd=folder)
    for model in ("digits.onnx", "digits_int8.onnx"):
        run(folder / "bin/ferrule", "check", ROOT / "examples/digits" / model, cwd=folder)
    assert "--pass-pipeline" in run(folder / "bin/ferrule-opt", "--help")
    example = ROOT / "examples/cmake"
    run("cmake", "-S", example, "-B", folder / "example", f"-DCMAKE_PREFIX_PATH={folder}")
    run("cmake", "--build", folder / "example")
    assert "read it as 7" in run(folder / "example/two_readers")
    assert "--socket" in run(folder / "bin/ferrule-service", "--help")
    run(
        folder / "bin/ferrule",
        "compile",
        ROOT / "examples/digits/digits.onnx",
        "-o",
        folder / "out",
    )
    assert "and loads" in run(folder / "bin/c7x_compute", "doctor", folder / "out/lib0.out")

    (package,) = folder.glob("lib/*/site-packages/ferrule")
    (extension,) = package.glob("_native*.so")
    for binary in (extension, package / "bin/ferrule-opt", package / "bin/ferrule-compile"):
        assert not re.search("LLVM|MLIR|not found", run("ldd", binary))


def test_from_a_wheel(tmp_path):
    run(ROOT / "dev", "wheel")
    wheel = max((ROOT / "dist").glob("*.whl"), key=lambda path: path.stat().st_mtime)
    assert "manylinux" in wheel.name
    install_and_check(wheel, tmp_path)


def test_from_a_git_url(tmp_path):
    install_and_check(f"git+{ROOT.as_uri()}", tmp_path)
