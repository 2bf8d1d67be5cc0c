"""Compiles and runs models for tests, on any target, and compares them with ONNX Runtime.

assert_matches(model)                                   # random inputs, the native target
assert_matches(model, [x], cpu="cortex-a53")            # under QEMU
assert_matches(model, reference_after="import")         # through the reference lowering
y, z = run(model, [x], cpu="generic")
"""

import functools
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule import _native
from ferrule.c_build.boards import BOARDS
from ferrule.c_build.linking import link_program
from ferrule.c_build.toolchain import find_toolchain
from ferrule.check import frameworks
from ferrule.check.qdq import output_units
from ferrule.check.tolerances import LAYER_TOLERANCE, compare_float
from ferrule.driver.source import open_source
from ferrule.folder.interface import Interface
from ferrule.runtime.standalone import StandaloneMachine, open_machine


def _cpus(*architectures):
    return tuple(t.cpu for t in _native.Target.all() if t.architecture in architectures)


X86_CPUS = _cpus("x86_64")
MICROCONTROLLERS = tuple(t.cpu for t in _native.Target.all() if t.bare_metal)
ARM_CPUS = (*_cpus("aarch64"), "cortex-m7")
ALL_CPUS = ("generic", *X86_CPUS, *ARM_CPUS)
"""One microcontroller stands for them all. The DSP's quantised layers round in their own way."""

_EMULATED = {"avxvnni"}
_EMULATION_FLAGS = ("-include", str(Path(__file__).with_name("emulated_avx_vnni.h")))
SANITIZER_FLAGS = ("-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def target(cpu="native"):
    """`cpu` may be followed by more attributes: "generic -profile-layers=1"."""
    return f"c_static -mcpu={cpu}"


def require_tools(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


@functools.cache
def _host_flags():
    return set(Path("/proc/cpuinfo").read_text().replace("_", "").split())


def _missing_features(parsed):
    return {"bmi1" if f == "bmi" else f for f in parsed.cpu_features} - _host_flags()


def require_cpu(cpu, emulated=False):
    """Skips the test unless this machine can run code for `cpu`, itself or under QEMU.

    With `emulated`, the test runs the code through `run_artifact`, which can do without AVX-VNNI.
    """
    parsed = _native.Target(target(cpu))
    if parsed.bare_metal:
        require_tools(parsed.cross_compiler, BOARDS[parsed.cpu].emulator[0])
    elif parsed.architecture not in ("", platform.machine()):
        require_tools(parsed.cross_compiler, f"qemu-{parsed.architecture}")
    elif missing := _missing_features(parsed) - (_EMULATED if emulated else set()):
        pytest.skip(f"this processor lacks {', '.join(sorted(missing))}")


def compile_for(model, cpu="native", emulated=False, **options):
    """`ferrule.compile`, for a CPU that the test will go on to run."""
    require_cpu(cpu, emulated)
    return ferrule.compile(model, target(cpu), **options)


def build_program(folder, *arguments):
    """Builds C sources and options into a program for this machine, in `folder`."""
    program = folder / "program"
    link_program(find_toolchain(_native.Target(target("generic"))), arguments, program, folder)
    return program


def run_artifact(artifact, inputs, threads=1, sanitize=False):
    """The outputs, as a list.

    With `sanitize`, and under QEMU, the model runs in a program of its own with exactly sized
    buffers and a poisoned arena. `sanitize` adds AddressSanitizer and UBSan.
    """
    if sanitize:
        # The harness never frees, so there is nothing to learn from leaks.
        launcher = ("env", "ASAN_OPTIONS=detect_leaks=0")
        machine = StandaloneMachine(artifact.path, SANITIZER_FLAGS, launcher)
    elif _missing_features(_native.Target(artifact.manifest["target"])) == _EMULATED:
        machine = StandaloneMachine(artifact.path, (f"-I{artifact.path}", *_EMULATION_FLAGS))
    else:
        machine = open_machine(artifact, threads)
    with machine:
        return machine.run(inputs)


def run(model, inputs, cpu="native", threads=1, sanitize=False, **options):
    """Compiles with `options` and runs once. `inputs` is a list in graph order."""
    return run_artifact(compile_for(model, cpu, **options), inputs, threads, sanitize)


def onnx_runtime(model, inputs):
    """ONNX Runtime's outputs, with its graph optimisation off."""
    return frameworks.onnx_runtime(frameworks.load_onnx(open_source(model)))(inputs)


def onnx_reference(model, inputs):
    """The outputs of `onnx.reference`."""
    return frameworks.onnx_evaluator(frameworks.load_onnx(open_source(model)))(inputs)


def random_inputs(artifact, seed=0, size=1.0):
    """`size` places each symbolic dimension in its range, from 0 to 1."""
    return Interface(artifact.manifest).random_inputs(seed, size)


def assert_close(actual, expected, tolerance=LAYER_TOLERANCE, name="output"):
    """The contract for floats. Types, shapes, integers, NaN and infinity must be equal."""
    verdict = compare_float([np.asarray(actual)], [np.asarray(expected)], tolerance)
    assert verdict.passed, f"{name}: {verdict.detail}\ngot {actual}\nexpected {expected}"


def assert_within_units(actual, expected, unit=1, units=1, name="output"):
    """The contract for a quantised layer, whose output has the step `unit`."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    steps = np.abs(actual.astype(np.float64) - expected) / unit
    assert np.max(steps, initial=0) <= units + 0.01, f"{name}: off by {steps.max():.2f} units"


def assert_matches(
    model,
    inputs=None,
    cpu="native",
    tolerance=LAYER_TOLERANCE,
    threads=1,
    sanitize=False,
    **options,
):
    """Holds each output to a layer's contract against ONNX Runtime, and returns the artifact.

    An output that comes straight from a per-tensor quantise or dequantise may be off by one unit.
    """

    artifact = compile_for(model, cpu, **options)
    inputs = random_inputs(artifact) if inputs is None else inputs
    proto = frameworks.load_onnx(open_source(model))
    for output, unit, actual, expected in zip(
        proto.graph.output,
        output_units(proto),
        run_artifact(artifact, inputs, threads, sanitize),
        onnx_runtime(proto, inputs),
        strict=True,
    ):
        if unit:
            assert_within_units(actual, expected, unit, name=output.name)
        else:
            assert_close(actual, expected, tolerance, output.name)
    return artifact
