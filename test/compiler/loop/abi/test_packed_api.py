"""Modules built with -packed-api=1, loaded and called by the apache-tvm-ffi package."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
from graphs import Graph
from loop_ir import compile_ir, last_case, transform
from running import assert_close, compile_for, onnx_runtime, run_artifact

tvm_ffi = pytest.importorskip("tvm_ffi")

PACKED = "generic -packed-api=1"


def load(artifact):
    # The loader picks a format by the file's suffix.
    library = shutil.copy(artifact.path / "lib0.out", artifact.path / "lib0.so")
    return tvm_ffi.load_module(str(library))


@pytest.fixture(scope="module")
def model():
    g = Graph()
    hidden = g.Relu(g.MatMul(g.input("x", ("n", 6)), g.weights(6, 5)))
    y = g.Add(g.MatMul(hidden, g.weights(5, 3)), g.input('odd "name"', ("n", 3)))
    return g.model(y, g.Concat(hidden, hidden, axis=0))


@pytest.fixture(scope="module")
def artifact(model):
    shapes = {"x": "1..8x6", 'odd "name"': "1..8x3"}
    return compile_for(model, "native -packed-api=1", shapes=shapes)


@pytest.fixture(scope="module")
def module(artifact):
    return load(artifact)


def arguments(n):
    random = np.random.default_rng(n)
    return [random.standard_normal(s, np.float32) for s in ((n, 6), (n, 3), (n, 3), (2 * n, 5))]


def test_outputs_are_trailing_arguments_and_dimensions_come_from_the_inputs(model, module):
    calls = [arguments(n) for n in (1, 5, 8)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda tensors: module.main(*tensors), calls)) == [None] * 3
    for tensors in calls:
        for actual, expected in zip(tensors[2:], onnx_runtime(model, tensors[:2]), strict=True):
            assert_close(actual, expected)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("position", "value", "error", "message"),
    [
        (
            0,
            zeros(4, 7),
            ValueError,
            r"x: f32\[n, 6\]\) must have the extent 6 on axis 1, not 7",
        ),
        (0, zeros(9, 6), ValueError, "must have n from 1 to 8, not 9"),
        (0, zeros(24), ValueError, "must have rank 2, not 1"),
        (0, np.zeros((4, 6)), TypeError, "has the wrong element type"),
        (0, zeros(6, 4).T, ValueError, "must be contiguous and row-major"),
        (0, np.zeros(97, "u1")[1:].view("f4").reshape(4, 6), ValueError, "misaligned"),
        (0, 3, TypeError, "must be a tensor"),
        (1, zeros(5, 3), ValueError, r'odd "name".* must have the extent n on axis 0, not 5'),
        (3, zeros(4, 5), ValueError, r"must have the extent n \* 2 on axis 0, not 4"),
    ],
)
def test_a_wrong_argument_raises_an_error_that_names_it(module, position, value, error, message):
    tensors = arguments(4)
    tensors[position] = value
    with pytest.raises(error, match=message):
        module.main(*tensors)
    np.testing.assert_array_equal(tensors[2], arguments(4)[2])


def test_leaving_out_the_outputs_raises_an_error(module):
    with pytest.raises(TypeError, match=r"main\(x, .*\) takes 4 arguments, not 2"):
        module.main(*arguments(4)[:2])


def test_the_library_loads_without_tvm_ffi_and_is_clean_c99(artifact):
    load_now = "import ctypes, os, sys; ctypes.CDLL(sys.argv[1], os.RTLD_NOW).cg_main_dsp"
    subprocess.run([sys.executable, "-S", "-c", load_now, artifact.path / "lib0.out"], check=True)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    command = ["cc", *flags, *artifact.manifest["c_flags"], "lib0.c", "module.c"]
    subprocess.run(command, cwd=artifact.path, check=True)


def test_the_packed_function_computes_what_the_plain_one_does():
    before, flag = last_case("make-packed-api")
    x, y = np.arange(5, dtype=np.float32), zeros(10)
    (expected,) = run_artifact(compile_ir(before), [x])
    np.testing.assert_array_equal(expected, np.tile(x, 2))
    after = transform(before, "--storage-rewrite", flag)
    for text, cpu in ((after, PACKED), (before, PACKED + " -skip-runtime-checks=1")):
        artifact = compile_ir(text, cpu)
        y[:] = 0
        load(artifact).main(x, y)
        np.testing.assert_array_equal(y, expected)
        assert ("fr_raise" in (artifact.path / "lib0.c").read_text()) == (cpu == PACKED)


@pytest.mark.parametrize("is_lowered", [False, True])
def test_a_module_calls_a_registered_function(is_lowered):
    program, flag = last_case("lower-tvm-builtin")
    program = transform(program, flag) if is_lowered else program
    module = load(compile_ir(program, PACKED, reference_after=None))
    x, y = np.arange(16, dtype=np.float32).reshape(4, 4), zeros(5)

    def call_with(function):
        tvm_ffi.register_global_func("ferrule.test.scale", function, override=True)
        try:
            module.main(x, y)
        finally:
            tvm_ffi.remove_global_func("ferrule.test.scale")

    def scale(column, factor, offset, output):
        np.from_dlpack(output)[:4] = np.from_dlpack(column) * factor + offset
        return 0.5

    call_with(scale)
    np.testing.assert_array_equal(y, [*(x[:, 1] * 2.5 + 3), 0.5])
    with pytest.raises(RuntimeError, match="division by zero"):
        call_with(lambda *_: 1 / 0)
    with pytest.raises(TypeError, match="must return a number"):
        call_with(lambda *_: "a string too long to be passed by value")
    with pytest.raises(ValueError, match=r"no packed function is registered as ferrule\.test"):
        module.main(x, y)


def test_what_cannot_be_packed_is_refused():
    program, _ = last_case("lower-tvm-builtin")
    with pytest.raises(ferrule.Error, match="needs -packed-api=1"):
        compile_ir(program)
    with pytest.raises(ferrule.Error, match="-packed-api=1 is not available for -mcpu=cortex-m7"):
        ferrule.compile("unread.onnx", "c_static -mcpu=cortex-m7 -packed-api=1")


def test_a_state_is_an_argument_that_is_updated_in_place():
    g = Graph()
    total = g.Add(g.input("x", (3,)), g.input("sofar", (3,)))
    model = g.model(g.Neg(total), total)
    module = load(compile_for(model, PACKED, state={"sofar": model.graph.output[1].name}))
    x, sofar, y = np.float32([1, 2, 3]), zeros(3), zeros(3)
    for _ in range(2):
        module.main(x, sofar, y)
    np.testing.assert_array_equal([sofar, y], [2 * x, -2 * x])


def test_a_model_whose_sizes_are_open_is_refused():
    g = Graph()
    with pytest.raises(ferrule.Error, match="a dimension that has no bound"):
        compile_for(g.model(g.Relu(g.input("x", ("n", 3)))), PACKED)
    g = Graph()
    with pytest.raises(ferrule.Error, match="sizes that the data decides"):
        compile_for(g.model(g.NonZero(g.input("x", (3,)))), PACKED)
