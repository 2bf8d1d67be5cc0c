"""The runtime as its users get it: built alone, installed, and found by another CMake project."""

import re
import subprocess
from pathlib import Path

import pytest

import ferrule

ROOT = Path(__file__).parents[2]


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build(source, folder, *options):
    run("cmake", "-GNinja", "-S", source, "-B", folder, "-DCMAKE_BUILD_TYPE=Release", *options)
    run("cmake", "--build", folder)


def test_an_installed_and_moved_package_runs_a_compiled_model(tmp_path):
    build(ROOT / "runtime", tmp_path / "runtime", "-DCMAKE_CXX_FLAGS=-Werror")
    run("cmake", "--install", tmp_path / "runtime", "--prefix", tmp_path / "installed")
    prefix = (tmp_path / "installed").rename(tmp_path / "moved")
    model = ferrule.compile(
        ROOT / "examples/digits/digits.onnx",
        output_dir=tmp_path / "digits",
        name="digits",
        embed_weights=True,
    )
    build(
        ROOT / "examples/runtime",
        tmp_path / "example",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DMODEL_DIR={model.path}",
    )
    assert run(tmp_path / "example/read_digit") == "read as 7\n"


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_on_bare_metal_it_needs_only_string_functions(tmp_path, level):
    build(
        ROOT / "runtime",
        tmp_path,
        f"-DCMAKE_TOOLCHAIN_FILE={ROOT / 'examples/cortex-m7/toolchain.cmake'}",
        f"-DCMAKE_CXX_FLAGS_RELEASE={level} -Werror",
    )
    symbols = run("arm-none-eabi-nm", "--demangle", tmp_path / "libferrule_runtime.a")
    imports = {name for name in re.findall(r" U (.*)", symbols) if not name.startswith("ferrule::")}
    assert imports <= {"memcmp", "memcpy", "memset", "strcmp"}
    assert "ferrule::Model::load" in symbols
    assert not re.findall(r" [bBdD] .*", symbols), "the runtime has no mutable globals"
