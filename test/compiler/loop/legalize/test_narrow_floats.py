"""The floats that C99 lacks, against ml_dtypes and NumPy's float16."""

import functools

import ml_dtypes
import numpy as np
import pytest

from loop_ir import compile_ir, run_ir
from running import run_artifact

FORMATS = {
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
}
TYPES = {**FORMATS, "f32": np.float32, "f64": np.float64}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def bits_of(array):
    return array.view(f"u{array.itemsize}")


def every_value(name):
    kind = np.dtype(FORMATS[name])
    return np.arange(2 ** ml_dtypes.finfo(kind).bits, dtype=f"u{kind.itemsize}").view(kind)


@functools.cache
def boundaries(name, wide):
    """Each value, each tie between two, and the neighbours of both in the wide type."""
    values = every_value(name).astype(np.float64)
    values = np.unique(np.abs(values[np.isfinite(values)]))
    # The last tie is with the value that would follow the largest.
    beyond = 2 * values[-1] if name == "f8E8M0FNU" else 2 * values[-1] - values[-2]
    values = np.unique([0, *values, beyond])
    limits = np.finfo(wide)
    extremes = [limits.max, limits.smallest_normal, limits.smallest_subnormal, np.inf, np.nan]
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, extremes]).astype(wide)
    around = [points, np.nextafter(points, wide(0)), np.nextafter(points, wide(np.inf))]
    return np.concatenate([*around, *(-side for side in around)])


def elementwise_program(cases):
    """One loop for each case: an operation, its operands' type, its result's type and operands."""
    tensors = {"inputs": [], "outputs": []}
    loops = []

    def declare(role, element, count):
        tensors[role].append((f"{role}{len(tensors[role])}", element, count))
        return f"%{tensors[role][-1][0]}[%i] : memref<{count}x{element}>"

    for number, (operation, source, result, operands) in enumerate(cases):
        count = len(operands[0])
        names = [f"%x{k}" for k in range(len(operands))]
        loads = "\n".join(f"{x} = memref.load {declare('inputs', source, count)}" for x in names)
        types = source if source == result else f"{source} to {result}"
        loops.append(f"""
            %n{number} = arith.constant {count} : index
            scf.for %i = %c0 to %n{number} step %c1 {{
              {loads}
              %y = {operation} {", ".join(names)} : {types}
              memref.store %y, {declare("outputs", result, count)}
            }} {{loop.vectorize}}""")

    def describe(name, element, count):
        bits = 8 * np.dtype(TYPES[element]).itemsize
        return f'{{name = "{name}", dtype = "u{bits}", shape = affine_map<() -> ({count})>}}'

    arguments = [f"%{n}: memref<{c}x{e}>" for role in tensors.values() for n, e, c in role]
    signature = [f"{k} = [{', '.join(describe(*t) for t in v)}]" for k, v in tensors.items()]
    return f"""
        func.func @main({", ".join(arguments)})
            attributes {{ferrule.signature = {{{", ".join(signature)}}}}} {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          {"".join(loops)}
          return
        }}"""


def check(cases, expected, cpu, nan_has_sign=True):
    artifact = compile_ir(elementwise_program(cases), cpu, reference_after=None)
    outputs = run_artifact(artifact, [bits_of(x) for case in cases for x in case[3]])
    for case, got, wanted in zip(cases, outputs, expected, strict=True):
        got = got.view(wanted.dtype)
        is_nan = np.isnan(wanted)
        np.testing.assert_array_equal(np.isnan(got), is_nan, err_msg=str(case[:3]))
        compared = np.full(is_nan.shape, nan_has_sign and case[2] in FORMATS) | ~is_nan
        np.testing.assert_array_equal(
            bits_of(got)[compared], bits_of(wanted)[compared], err_msg=str(case[:3])
        )
    return artifact


SLOW_CPUS = ("x86-64-v3", "cortex-a53", "c7x")


@pytest.mark.parametrize(
    "cpu", ["generic", "native", *(pytest.param(c, marks=pytest.mark.slow) for c in SLOW_CPUS)]
)
def test_every_bit_pattern_and_every_rounding_boundary(cpu):
    cases = []
    for name in FORMATS:
        cases.append(("arith.extf", name, "f32", [every_value(name)]))
        cases.append(("arith.truncf", "f32", name, [boundaries(name, np.float32)]))
        cases.append(("arith.truncf", "f64", name, [boundaries(name, np.float64)]))
    artifact = check(cases, [x.astype(TYPES[to]) for _, _, to, (x,) in cases], cpu)
    if cpu == "x86-64-v3":
        assert "fr_from_bf16(" in (artifact.path / "lib0.c").read_text()


def test_arithmetic_rounds_once_to_its_own_type():
    random = np.random.default_rng(0)
    cases, expected = [], []
    for name in ("bf16", "f16", "f8E4M3FN", "f8E5M2FNUZ"):
        a, b = random.choice(every_value(name), (2, 4099))
        for operation, function in (("addf", np.add), ("mulf", np.multiply), ("divf", np.divide)):
            cases.append((f"arith.{operation}", name, name, [a, b]))
            expected.append(function(a.astype("f8"), b.astype("f8")).astype(a.dtype))
    for source, result in (("f8E5M2", "bf16"), ("f16", "f8E4M3FN"), ("bf16", "f64")):
        values = every_value(source)
        widens = values.itemsize < np.dtype(TYPES[result]).itemsize
        cases.append(("arith.extf" if widens else "arith.truncf", source, result, [values]))
        expected.append(values.astype("f8").astype(TYPES[result]))
    check(cases, expected, "native", nan_has_sign=False)


@pytest.mark.parametrize("reference_after", ["import", None])
def test_a_graph_with_narrow_weights_padding_and_a_matmul(reference_after):
    program = """
        #same = affine_map<(i, j) -> (i, j)>
        #each = {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
        func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
          %w = arith.constant dense<[[1.5, -2.0], [0.25, 3.0], [1.0, 2.0]]> : tensor<3x2xbf16>
          %fill = arith.constant 0.5 : bf16
          %e = tensor.empty() : tensor<2x2xbf16>
          %narrow = linalg.generic #each ins(%x : tensor<2x2xf32>) outs(%e : tensor<2x2xbf16>) {
          ^bb0(%a: f32, %unused: bf16):
            %b = arith.truncf %a : f32 to bf16
            linalg.yield %b : bf16
          } -> tensor<2x2xbf16>
          %padded = tensor.pad %narrow low[0, 0] high[0, 1] {
          ^bb0(%i: index, %j: index):
            tensor.yield %fill : bf16
          } : tensor<2x2xbf16> to tensor<2x3xbf16>
          %y = nn.matmul ins(%padded, %w : tensor<2x3xbf16>, tensor<3x2xbf16>)
              outs(%e : tensor<2x2xbf16>) -> tensor<2x2xbf16>
          %f = tensor.empty() : tensor<2x2xf32>
          %z = linalg.generic #each ins(%y : tensor<2x2xbf16>) outs(%f : tensor<2x2xf32>) {
          ^bb0(%a: bf16, %unused: f32):
            %b = arith.extf %a : bf16 to f32
            linalg.yield %b : f32
          } -> tensor<2x2xf32>
          return %z : tensor<2x2xf32>
        }"""
    x = np.array([[1.001, 2], [-3, 4.003]], np.float32)
    (y,) = run_ir(program, [x], "native", reference_after=reference_after)
    np.testing.assert_array_equal(y, [[2.5, 5], [-3, 19]])
