"""The entry points of lib0.h, called as a C program calls them."""

import ctypes
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ferrule
from graphs import Graph
from running import (
    assert_close,
    build_program,
    compile_for,
    onnx_runtime,
    random_inputs,
    require_tools,
    run_artifact,
    target,
)

PROGRAMS = Path(__file__).parent / "programs"
OK, NULL, SHAPE, ALIGNMENT, ARENA_SIZE, FORMAT, MISMATCH, DAMAGED, CPU = 0, 1, 4, 6, 7, 8, 9, 10, 11


class Context(ctypes.Structure):
    _fields_ = (
        ("arena", ctypes.c_void_p),
        ("arena_bytes", ctypes.c_size_t),
        ("weights", ctypes.c_void_p),
        ("weights_bytes", ctypes.c_size_t),
        ("hooks", ctypes.c_void_p * 3),
    )


def aligned(data):
    buffer = np.zeros(len(data) + 128, np.uint8)
    start = -buffer.ctypes.data % 64
    buffer[start : start + len(data)] = np.frombuffer(data, np.uint8)
    return buffer[start : start + len(data)]


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


class Caller:
    def __init__(self, artifact):
        self.library = ctypes.CDLL(str(artifact.path / "lib0.out"))
        self.weights = aligned((artifact.path / "weights.bin").read_bytes())
        self.arena = aligned(b"\xff" * artifact.manifest["memory"]["arena_bytes"])

    def run(self, *arguments, **changes):
        context = Context(
            pointer(self.arena), self.arena.size, pointer(self.weights), self.weights.size
        )
        for field, value in changes.items():
            setattr(context, field, value)
        converted = [
            pointer(value) if isinstance(value, np.ndarray) else ctypes.c_ssize_t(value or 0)
            for value in arguments
        ]
        return self.library.model_run(ctypes.byref(context), *converted)

    def check_weights(self, data):
        weights = aligned(data)
        return self.library.model_check_weights(pointer(weights), ctypes.c_size_t(len(data)))


def build(folder, program, *arguments):
    return build_program(folder, PROGRAMS / program, *arguments)


def test_a_run_checks_its_context_and_pointers(cnn, cnn_artifact):
    caller = Caller(cnn_artifact)
    (x,), y = random_inputs(cnn_artifact), np.zeros((1, 10), np.float32)
    assert caller.run(None, y) == caller.run(x, None) == NULL
    assert caller.run(x, y, arena=None) == caller.run(x, y, weights=None) == NULL
    assert caller.run(x, y, arena_bytes=caller.arena.size - 1) == ARENA_SIZE
    assert caller.run(x, y, arena=caller.arena.ctypes.data + 4) == ALIGNMENT
    assert caller.run(x, y, weights_bytes=caller.weights.size - 1) == DAMAGED
    assert caller.run(x, y, weights=caller.arena.ctypes.data) == FORMAT
    assert not y.any()
    assert caller.run(x, y) == OK
    assert_close(y, onnx_runtime(cnn, [x])[0])


def test_weights_are_tied_to_their_code(cnn_artifact, retrained_cnn):
    caller = Caller(cnn_artifact)
    own = caller.weights.tobytes()
    assert own.startswith(b"FERRULEW")
    assert caller.check_weights(own) == caller.check_weights(own + bytes(100)) == OK
    assert caller.check_weights(own[:10]) == caller.check_weights(b"x" + own[1:]) == FORMAT
    assert caller.check_weights(own[:8] + b"\x02" + own[9:]) == FORMAT
    assert caller.check_weights(own[:-64]) == DAMAGED
    for position in (64, len(own) // 2, len(own) - 1):
        flipped = bytearray(own)
        flipped[position] ^= 0x80
        assert caller.check_weights(flipped) == DAMAGED
    retrained = (compile_for(retrained_cnn).path / "weights.bin").read_bytes()
    assert len(retrained) == len(own)
    assert caller.check_weights(retrained) == MISMATCH


def test_a_run_takes_the_dimensions_and_returns_the_shapes():
    g = Graph()
    x = g.input("x", ("n", 2, "length"))
    model = g.model(g.MaxPool(x, kernel_shape=[3], strides=[2]))
    artifact = compile_for(model, shapes={"x": ((1, 4), 2, (5, 20))})
    (output,) = artifact.manifest["outputs"]
    assert (output["min_shape"], output["max_shape"]) == ([1, 2, 2], [4, 2, 9])

    caller = Caller(artifact)
    x = np.random.default_rng(0).standard_normal((3, 2, 12), np.float32)
    y, shape = np.full(4 * 2 * 9, np.nan, np.float32), np.zeros(3, np.intp)
    for dims in ((0, 12), (5, 12), (3, 4), (3, 21), (-1, 12)):
        assert caller.run(*dims, x, y, shape) == SHAPE
    assert caller.run(3, 12, x, y, None) == caller.run(3, 12, x, y, shape) == OK
    assert list(shape) == [3, 2, 5]
    assert_close(y[:30].reshape(shape), onnx_runtime(model, [x])[0])
    assert np.isnan(y[30:]).all()


def test_skip_runtime_checks_leaves_them_out(cnn, cnn_artifact):
    caller = Caller(compile_for(cnn, "native -skip-runtime-checks=1"))
    (x,), y = random_inputs(cnn_artifact), np.zeros((1, 10), np.float32)
    assert caller.run(x, y, arena_bytes=0, weights_bytes=0) == OK
    assert_close(y, onnx_runtime(cnn, [x])[0])


def test_two_models_link_into_one_program_and_run_from_several_threads(
    cnn, quantised_cnn, tmp_path
):
    for name, model in (("first", cnn), ("second", quantised_cnn)):
        artifact = compile_for(model, name=name, output_dir=tmp_path / name)
        inputs = random_inputs(artifact)
        inputs[0].tofile(tmp_path / f"{name}.in")
        run_artifact(artifact, inputs)[0].tofile(tmp_path / f"{name}.out")
    sources = ("first/lib0.c", "second/lib0.c")
    program = build(
        tmp_path, "two_models.c", *sources, *artifact.manifest["c_flags"], "-I.", "-pthread"
    )
    assert subprocess.run([program], cwd=tmp_path).returncode == 0


def test_the_reported_stack_bounds_a_real_run(cnn_copy):
    folder = cnn_copy.path
    program = build(folder, "stack_depth.c", "-I.", folder / "lib0.out")
    used = int(subprocess.run([program], capture_output=True, check=True).stdout)
    reported = cnn_copy.manifest["memory"]["stack_bytes"]
    caller_and_library_frames = 128
    assert used - caller_and_library_frames <= reported <= used + 1024


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates older x86-64 processors")
@pytest.mark.parametrize("compiler", ["gcc", "clang-22"])
def test_a_module_refuses_a_processor_that_lacks_its_instructions(
    compiler, tiny, tmp_path, monkeypatch
):
    require_tools("qemu-x86_64", compiler)
    monkeypatch.setenv("CC", compiler)

    def answers(cpu, emulated):
        folder = ferrule.compile(tiny, target(cpu), tmp_path / cpu).path
        program = build(folder, "load_module.c", "-I.", folder / "lib0.out")
        for processor in emulated:
            command = ["qemu-x86_64", "-cpu", processor, program]
            result = subprocess.run(command, cwd=folder, capture_output=True, check=True)
            yield tuple(map(int, result.stdout.split()))

    wrong_input_count = -1
    assert list(answers("x86-64-v4", ["qemu64", "Haswell"])) == [(CPU, CPU)] * 2
    assert list(answers("x86-64-v3", ["SandyBridge", "Haswell"])) == [
        (CPU, CPU),
        (OK, wrong_input_count),
    ]
