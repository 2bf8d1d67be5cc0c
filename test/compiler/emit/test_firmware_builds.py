"""A microcontroller's output folder, in a project that has flags and other models of its own."""

import json
import subprocess

import numpy as np
import pytest

import ferrule
from ferrule import _native
from ferrule.c_build.boards import BOARDS
from ferrule.c_build.linking import code_flags, link_program
from ferrule.c_build.toolchain import find_toolchain
from ferrule.runtime.counting import CountingMachine
from running import MICROCONTROLLERS, compile_for, target
from tflite_graphs import RELU, Net, assert_follows_micro

M4 = ("-mcpu=cortex-m4", "-mthumb")
HARD = (*M4, "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")


def one_layer(path, precision="i8", seed=0):
    net = Net(precision, seed)
    x = net.input(1, 6, 6, 16)
    weights = net.weights([8, 3, 3, 16], 144, 0)
    fields = {"strideH": 1, "strideW": 1, "fusedActivationFunction": RELU}
    y = net.activation([1, 6, 6, 8])
    return net.save(
        path, net.op("CONV_2D", [x, weights, net.bias(8, x, weights)], y, "Conv2D", **fields)
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return one_layer(tmp_path_factory.mktemp("firmware") / "m.tflite")


@pytest.fixture(scope="module")
def for_m4(model):
    return compile_for(model, "cortex-m4 -mfloat-abi=hard", name="first", embed_weights=True)


def complaints(artifact, *flags):
    command = ["arm-none-eabi-gcc", *flags, "-fsyntax-only", artifact.path / "lib0.c"]
    return subprocess.run(command, capture_output=True, text=True).stderr


def test_every_microcontroller_has_a_board():
    assert set(BOARDS) == set(MICROCONTROLLERS)


@pytest.mark.parametrize(
    "cpu", ["cortex-m3", "cortex-m33", "cortex-m85", "cortex-m4 -mfloat-abi=soft"]
)
def test_the_other_targets_run(model, cpu):
    assert_follows_micro(model, cpu, count=3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cortex-m0plus -mfloat-abi=hard", "takes soft, not 'hard'"),
        ("cortex-m55 -mfloat-abi=soft", "takes hard or softfp"),
        ("generic -mfloat-abi=hard", "does not apply"),
        ("cortex-m4 -rounding=tflight", "did you mean 'tflite'"),
    ],
)
def test_a_bad_attribute(text, message):
    with pytest.raises(ferrule.CompileError, match=message):
        _native.Target(target(text))


def test_cmake_leaves_the_processor_to_the_project(for_m4):
    text = (for_m4.path / "CMakeLists.txt").read_text()
    (options,) = (line for line in text.splitlines() if "target_compile_options" in line)
    assert "-O2" in options
    assert " -m" not in options


def test_a_mismatch_is_a_compile_error(for_m4):
    assert complaints(for_m4, *HARD, "-Wall", "-Wextra") == ""
    assert "uses another float ABI" in complaints(for_m4, *M4, "-mfloat-abi=soft")
    assert "DSP extension" in complaints(for_m4, "-mcpu=cortex-m3", "-mthumb")


def test_fast_math_is_refused_only_where_it_matters(for_m4, tmp_path):
    assert complaints(for_m4, *HARD, "-Ofast") == ""
    floats = compile_for(one_layer(tmp_path / "m.tflite", "f32"), "cortex-m4")
    assert "add -fno-fast-math" in complaints(floats, *HARD, "-Ofast")
    assert complaints(floats, *HARD, "-Ofast", "-fno-fast-math") == ""


@pytest.mark.parametrize("cpu", ["cortex-m4", pytest.param("cortex-m55", marks=pytest.mark.slow)])
def test_other_optimisation_levels(model, cpu):
    """Under QEMU a count of instructions is the same on every run."""
    artifact = compile_for(model, cpu)
    counts, outputs = {}, []
    for level in ("-O2", "-Og", "-Os", "-O0"):
        with CountingMachine(artifact.path, [level]) as machine:
            inputs = machine.interface.random_inputs(0)
            counts[level] = machine.count(inputs).total
            outputs += machine.run(inputs)
    assert max(counts["-Og"], counts["-Os"]) < 1.2 * counts["-O2"]
    assert all(np.array_equal(outputs[0], other) for other in outputs)


def test_bench_counts_instructions(cli, model):
    result = cli("bench", model, "--target", target("cortex-m4"), "--layers", "--json")
    report = json.loads(result.out)
    by_layer = sum(layer["instructions"] for layer in report["layers"])
    # No instruction of this core multiplies more than twice.
    assert report["macs"] / 2 < by_layer < report["instructions"] < by_layer + 2000


MAIN = """
#include "FIRST/lib0.h"
#include "SECOND/lib0.h"

int first_self_test(const ferrule_context *context);
int second_self_test(const ferrule_context *context);
static _Alignas(FERRULE_ALIGNMENT) unsigned char arena[FIRST_ARENA_BYTES + SECOND_ARENA_BYTES];

int main(void) {
  const ferrule_context context = {.arena = arena, .arena_bytes = sizeof arena};
  return (first_self_test(&context) != 0) + 2 * (second_self_test(&context) != 0);
}
"""


def test_two_models_with_every_c_file_and_their_self_tests(cli, for_m4, tmp_path):
    floats = one_layer(tmp_path / "m.tflite", "f32")
    second = compile_for(floats, "cortex-m4", name="second", embed_weights=True)
    toolchain, board = find_toolchain(_native.Target(target("cortex-m4"))), BOARDS["cortex-m4"]
    flags, objects, main = code_flags(toolchain, second.manifest), [], MAIN
    for artifact in (for_m4, second):
        name = artifact.manifest["name"]
        assert cli("self-test", artifact.path, "-o", tmp_path / f"{name}.c").status == 0
        main = main.replace(f'"{name.upper()}/', f'"{artifact.path}/')
        for source in (*artifact.path.glob("*.c"), tmp_path / f"{name}.c"):
            objects.append(f"{name}_{source.stem}.o")
            toolchain.run([*flags, f"-I{artifact.path}", "-c", source, "-o", objects[-1]], tmp_path)
    (tmp_path / "main.c").write_text(main)

    def status():
        arguments = [*board.link_arguments, *flags, "main.c", *objects]
        link_program(toolchain, arguments, tmp_path / "firmware", tmp_path)
        return subprocess.run([*board.emulator, "-kernel", tmp_path / "firmware"]).returncode

    assert status() == 0
    for artifact in (for_m4, second):
        name = artifact.manifest["name"]
        source = tmp_path / f"{name}.c"
        source.write_text(source.read_text().replace("input0[] = {", "input0[] = {1, 2, 3,"))
        toolchain.run(
            [*flags, f"-I{artifact.path}", "-c", source, "-o", f"{name}_{name}.o"], tmp_path
        )
    assert status() == 3
