"""lib0.out carries its own mathematics, and imports only what the firmware exports."""

import ctypes
import re

import numpy as np
import pytest

import ferrule
from build_tree import ROOT
from ferrule.c7x import C7xVirtualMachine
from ferrule.c_build import module_math
from graphs import Graph
from running import assert_close, onnx_runtime, require_tools
from services import check

FIRMWARE_LIBC = {"memcpy", "memset", "memcmp", "memmove", "printf", "puts"}
NAMES = sorted(module_math.DEFINITIONS.keys() - {"getauxval"})
SPECIAL = [
    0,
    0.5,
    1,
    1.5,
    2,
    2.5,
    3,
    10,
    64,
    65,
    709.9,
    710.4,
    1e22,
    5e-324,
    1e-310,
    np.inf,
    np.nan,
]


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    library = tmp_path_factory.mktemp("math") / "math.so"
    flags = [*module_math.compile_flags(NAMES), "-Wall", "-Wextra", "-Werror"]
    check("cc", *flags, "-shared", "-nostdlib", module_math.SOURCE, "-o", library)
    assert module_math.imports(library) == set()
    return ctypes.CDLL(str(library))


def arguments(dtype, count):
    random = np.random.default_rng(0)
    special = np.array(SPECIAL + [-x for x in SPECIAL])
    decades = np.finfo(dtype).maxexp * 0.3
    columns = []
    for grid in np.meshgrid(*[special] * count):
        wide = random.choice([-1, 1], 400) * 10 ** random.uniform(-decades, decades, 400)
        near = [random.uniform(-width, width, 300) for width in (1, 4, 100)]
        columns.append(np.concatenate([grid.ravel(), wide, *near, np.round(near[-1])]))
    return np.array(columns).astype(dtype).tolist()


@pytest.mark.parametrize(
    ("suffix", "dtype", "ctype", "tolerance"),
    [("f", np.float32, ctypes.c_float, 2**-22), ("", np.float64, ctypes.c_double, 1e-12)],
)
def test_every_function_agrees_with_the_c_library(ours, suffix, dtype, ctype, tolerance):
    """The reference is the C library's function in double, rounded to the type."""
    libm = ctypes.CDLL("libm.so.6")
    for name in NAMES:
        form = module_math.DEFINITIONS[name].partition("(")[0]
        count = {"FR_UNARY": 1, "FR_BINARY": 2}.get(form)
        if not count or name + "f" not in NAMES:
            continue
        function, reference = ours[name + suffix], libm[name]
        function.restype, function.argtypes = ctype, [ctype] * count
        reference.restype, reference.argtypes = ctypes.c_double, [ctypes.c_double] * count
        with np.errstate(over="ignore"):
            columns = arguments(dtype, count)
            actual, expected = (
                np.array(list(map(f, *columns))).astype(dtype) for f in (function, reference)
            )
        tiny = np.finfo(dtype).smallest_subnormal
        np.testing.assert_allclose(actual, expected, tolerance, tiny, err_msg=name)
        if name not in ("fmax", "fmin"):
            zeros = expected == 0
            assert (np.signbit(actual) == np.signbit(expected))[zeros].all(), name


def test_the_printer_calls_nothing_else():
    source = (ROOT / "compiler/emit/CExpressions.cpp").read_text()
    listed = re.search(r"kLibmFunctions\[\] = \{(.*?)\}", source, re.DOTALL)[1]
    called = {*re.findall(r'"(\w+)"', listed), *re.findall(r"(\w+)\$f\(", source)}
    assert len(called) > 30
    # Only hand-written IR has math.fma, and most processors have an instruction for it.
    assert called - {"fma"} <= set(NAMES)


def test_a_model_that_needs_libm_runs_on_both_platforms(service):
    g = Graph()
    x = g.input("x", (50,))
    unary = [g.node(op, x) for op in ("Sin", "Cos", "Log", "Atan", "Sinh", "Round", "Floor")]
    model = g.model(*unary, g.Pow(x, x), g.Mod(x, 0.7, fmod=1), g.Add(g.Sin(x), g.Cos(x)))
    cpu = "generic"
    if service.kind == "qemu":
        require_tools("aarch64-linux-gnu-gcc")
        cpu = "cortex-a53"
    artifact = ferrule.compile(model, f"c_static -mcpu={cpu}")
    assert module_math.imports(artifact.path / "lib0.out") <= FIRMWARE_LIBC
    inputs = [np.linspace(0.1, 9, 50, dtype=np.float32)]
    with C7xVirtualMachine(artifact.path) as vm:
        for actual, expected in zip(vm["main"](*inputs), onnx_runtime(model, inputs), strict=True):
            assert_close(actual, expected, 1e-6)
