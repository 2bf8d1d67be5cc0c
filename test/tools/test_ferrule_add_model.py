"""ferrule_add_model, from an installation that has been moved, in folders with spaces."""

import os
import re
import subprocess

import numpy as np
import onnx
import pytest

from build_tree import BUILD, ROOT, built
from graphs import Graph
from running import require_cpu, require_tools, target

READINGS = "f32 read it as 7\nint8 read it as 7\n"

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(user C)
find_package(FerruleCompiler REQUIRED)
ferrule_add_model(my-model "the model/m.onnx" OPTIONS --embed-weights ${EXTRA})
ferrule_add_model(other MODEL other.onnx)
add_executable(program main.c)
target_link_libraries(program PRIVATE my-model other)
"""

MAIN = r"""
#include "my-model/lib0.h"
#include "other/lib0.h"
#include <stdio.h>
static _Alignas(FERRULE_ALIGNMENT) char arena[MY_MODEL_ARENA_BYTES + 64];
int main(void) {
  ferrule_context context = {.arena = arena, .arena_bytes = sizeof arena};
  float x[MY_MODEL_INPUT0_ELEMENTS] = {1}, y[MY_MODEL_OUTPUT0_ELEMENTS];
  int status = my_model_run(&context, x, y) || other_check_cpu();
  printf("%g of %d", y[0], (int)MY_MODEL_OUTPUT0_ELEMENTS);
  return status;
}
"""


def attempt(*command):
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300
    )


def run(*command):
    result = attempt(*command)
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    built("bin/ferrule-compile")
    folder = tmp_path_factory.mktemp("prefix")
    for component in ("compiler", "runtime"):
        run("cmake", "--install", BUILD, "--component", component, "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved here")


def configure(source, build, prefix, *options):
    run("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", *options)


def save_adder(file, addend, size=4, data=None):
    g = Graph()
    model = g.model(g.Add(g.input("x", (size,)), g.constant(addend + np.arange(size), np.float32)))
    file.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, file, save_as_external_data=bool(data), location=data, size_threshold=0)


def test_the_example(prefix, tmp_path):
    configure(ROOT / "examples/cmake", tmp_path, prefix, "-GNinja")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "two_readers") == READINGS


def test_the_example_cross_compiled(prefix, tmp_path):
    require_cpu("cortex-a76")
    toolchain = (
        "SYSTEM_NAME=Linux",
        "C_COMPILER=aarch64-linux-gnu-gcc",
        "EXE_LINKER_FLAGS=-static",
    )
    sysroot = ("FIND_ROOT_PATH=/usr/aarch64-linux-gnu", "FIND_ROOT_PATH_MODE_PACKAGE=ONLY")
    options = [f"-DCMAKE_{setting}" for setting in (*toolchain, *sysroot)]
    # Its dot products compile only if the target's flags reach the C compiler.
    options.append(f"-DMODEL_TARGET={target('cortex-a76')}")
    configure(ROOT / "examples/cmake", tmp_path, prefix, "-GNinja", *options)
    run("cmake", "--build", tmp_path)
    assert run("qemu-aarch64", "-cpu", "cortex-a76", tmp_path / "two_readers") == READINGS


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "my source"
    save_adder(folder / "the model/m.onnx", 10, data="its data")
    save_adder(folder / "other.onnx", 0)
    (folder / "CMakeLists.txt").write_text(PROJECT)
    (folder / "main.c").write_text(MAIN)
    return folder


def test_a_bare_metal_build_defaults_to_portable_c(prefix, source, tmp_path):
    require_tools("arm-none-eabi-gcc")
    toolchain = ROOT / "examples/cortex-m7/toolchain.cmake"
    configure(source, tmp_path / "build", prefix, "-GNinja", "--toolchain", toolchain)
    assert target("generic") in run("cmake", "--build", tmp_path / "build", "--target", "other")


def test_the_runtimes_package_brings_it_too(prefix, source, tmp_path):
    project = PROJECT.replace("FerruleCompiler REQUIRED", "Ferrule REQUIRED COMPONENTS compiler")
    (source / "CMakeLists.txt").write_text(project)
    configure(source, tmp_path / "build", prefix, "-GNinja")
    assert "Compiling the model other" in run("cmake", "--build", tmp_path / "build", "-t", "other")


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_model_is_compiled_again_when_its_inputs_change_and_only_then(
    prefix, source, tmp_path, generator
):
    build, model = tmp_path / "my build", source / "the model/m.onnx"

    def rebuild():
        """The models that were compiled, and what the program then prints."""
        log = run("cmake", "--build", build)
        assert not re.search("Compiling|Building|Linking", run("cmake", "--build", build))
        return set(re.findall(r"Compiling the model (\S+)", log)), run(build / "program")

    configure(source, build, prefix, "-G", generator)
    assert rebuild() == ({"my-model", "other"}, "11 of 4")

    (source / "CMakeLists.txt").write_text(PROJECT + "# A comment.\n")
    (source / "main.c").touch()
    assert rebuild() == (set(), "11 of 4")

    (source / "the model/its data").write_bytes(np.float32([20, 1, 2, 3]).tobytes())
    assert rebuild() == ({"my-model"}, "21 of 4")

    (source / "the model/its data").unlink()
    save_adder(model, 30, size=8, data="other data")
    assert rebuild() == ({"my-model"}, "31 of 8")

    configure(source, build, prefix, "-DEXTRA=--max-flash;1")
    for _ in range(2):
        failure = attempt("cmake", "--build", build)
        assert failure.returncode != 0
        assert "flash needs" in failure.stdout
    configure(source, build, prefix, "-DEXTRA=--quiet")
    assert rebuild() == ({"my-model"}, "31 of 8")

    os.utime(prefix / "bin/ferrule-compile")
    assert rebuild() == ({"my-model", "other"}, "31 of 8")

    run("cmake", "--build", build, "--target", "clean")
    assert rebuild() == ({"my-model", "other"}, "31 of 8")


@pytest.mark.parametrize("call", ["m", "m a.onnx b.onnx", "m a.onnx TARGET c_static -mcpu=generic"])
def test_a_wrong_call_says_what_is_expected(prefix, tmp_path, call):
    start = PROJECT[: PROJECT.index("ferrule_add_model")].replace("user C", "user NONE")
    (tmp_path / "CMakeLists.txt").write_text(f"{start}ferrule_add_model({call})\n")
    result = attempt("cmake", "-S", tmp_path, "-B", tmp_path / "b", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert result.returncode != 0
    assert "ferrule_add_model(m): expected" in result.stdout


@pytest.mark.slow
def test_large_weights_are_linked_with_their_script(prefix, source, tmp_path):
    g = Graph()
    table = np.zeros((2**17 + 1, 1024), np.float32)
    table[1, 0] = 5
    index = g.Cast(g.input("x", (1,)), to=onnx.TensorProto.INT64)
    onnx.save(g.model(g.Gather(g.constant(table), index)), source / "the model/m.onnx")
    build = tmp_path / "my build"
    configure(source, build, prefix, "-GNinja")
    run("cmake", "--build", build)
    assert run(build / "program") == "5 of 1024"
    # The script puts the weights after all other data.
    sections = re.findall(
        r"^ *\d+ (\S+) +\w+ +(\w+)", run("objdump", "-h", build / "program"), re.M
    )
    assert "weights" in max(sections, key=lambda section: int(section[1], 16))[0]
