"""The meaning of the loop passes: the last case of each one's IR test is run before and after.

Either way it is finished by the reference lowering. That runs the passes without which there is no
C, so their results are also compared with NumPy's.
"""

import shutil

import ml_dtypes
import numpy as np
import pytest

import ferrule
from graphs import Graph
from loop_ir import compile_ir, last_case, run_ir, transform
from running import assert_matches, random_inputs, run_artifact


def recurrence(kind):
    def compute(x):
        last, results = kind(1), []
        for a in x.astype(kind):
            results.append(a * last + a)
            last = results[-1] if results[-1] < kind(1) else a
        return np.array(results, np.float32)

    return compute


def scaled(kind):
    return lambda x: x.astype(kind).astype(np.float32) * np.float32([1, -2])


def all_reduced(x):
    gaps = x.max() - x
    y = gaps + gaps.sum(dtype=np.int32)
    y[0] = x[1::2].prod(dtype=np.int32)
    return y


ORACLES = {
    "bf16-compute-legalize": recurrence(ml_dtypes.bfloat16),
    "bf16-storage-legalize": scaled(ml_dtypes.bfloat16),
    "bind-target": lambda x: 3 * x,
    "flatten-tensor": lambda x: x.T,
    "fp16-compute-legalize": recurrence(np.float16),
    "fp16-storage-legalize": scaled(np.float16),
    "fp8-compute-legalize": recurrence(ml_dtypes.float8_e5m2),
    "fp8-storage-legalize": scaled(ml_dtypes.float8_e5m2),
    "lower-tensor-layouts": lambda x: x,
    "lower-thread-allreduce": all_reduced,
    "split-host-device": lambda x: x.reshape(4, 4).T.ravel(),
    "storage-rewrite": lambda x: x,
}
# test_packed_api.py runs make-packed-api and lower-tvm-builtin.
PASSES = [
    *ORACLES,
    "annotate-entry-func",
    "common-subexpr-elim",
    "convert-ssa",
    "decorate-device-scope",
    "force-narrow-index-to-int32",
    "hoist-if",
    "lower-intrin",
    "narrow-data-type",
    "pointer-value-type-rewrite",
    "remove-no-op",
    "renormalize-split-pattern",
    "share-reductions",
    "skip-assert",
    "stmt-simplify",
    "tile-dispatch",
    "unroll-loop",
    "vectorize-loop",
    "verify-memory",
]


@pytest.mark.parametrize("name", PASSES)
def test_the_code_computes_the_same_after_the_pass(name, monkeypatch):
    before, flag = last_case(name)
    after = transform(before, flag)
    cpu = "x86-64-v3" if "x86-64-v3" in before else "generic"
    if cpu == "generic" and shutil.which("tcc"):
        # It takes a tenth of GCC's time.
        monkeypatch.setenv("CC", "tcc")
    artifacts = [compile_ir(text, cpu) for text in (before, after)]
    for seed in range(3):
        random = np.random.default_rng(seed)
        inputs = [
            x if x.dtype.kind == "f" else random.integers(-999, 999, x.shape, x.dtype)
            for x in random_inputs(artifacts[0], seed)
        ]
        (expected,), (actual,) = (run_artifact(a, inputs, threads=1 + seed) for a in artifacts)
        np.testing.assert_array_equal(actual, expected)
        if name in ORACLES:
            np.testing.assert_array_equal(actual, ORACLES[name](*inputs))


def test_a_failed_assertion_ends_the_run_unless_checks_are_skipped():
    program, _ = last_case("skip-assert")
    x = np.full(16, 12345, np.int32)
    with pytest.raises(ferrule.Error, match="a layer failed"):
        run_ir(program, [x], reference_after=None)
    (y,) = run_ir(program, [x], "generic -skip-runtime-checks=1", reference_after=None)
    np.testing.assert_array_equal(y, 2 * x)


def test_a_compile_rejects_the_hosts_access_to_device_memory_with_its_line():
    program = """
        func.func @main(%x: memref<4xf32>, %y: memref<4xf32> {ferrule.output}) {
          %i = arith.constant 0 : index
          %t = memref.alloc() : memref<4xf32, "device">
          loop.device {
            memref.copy %x, %t : memref<4xf32> to memref<4xf32, "device">
          }
          %v = memref.load %t[%i] : memref<4xf32, "device">
          memref.store %v, %y[%i] : memref<4xf32>
          return
        }"""
    with pytest.raises(ferrule.Error, match=r"program.mlir:8:\d+: .* only the device can reach"):
        compile_ir(program, reference_after=None)


def test_a_models_long_reductions_are_shared_and_do_not_depend_on_the_threads():
    g = Graph()
    x = g.input("x", (1, 3, "n", 601))
    model = g.model(g.ReduceMax(x), g.ReduceSumSquare(x, keepdims=0))
    artifact = assert_matches(model, shapes={"x": "1x3x1..400x601"}, threads=2)
    assert (artifact.path / "lib0.c").read_text().count("float partials[16]") == 2
    for size in (0.0, 0.4):
        (x,) = inputs = random_inputs(artifact, size=size)
        serial = run_artifact(artifact, inputs)
        assert serial[0].item() == x.max()
        np.testing.assert_allclose(serial[1], np.square(x, dtype="f8").sum(), rtol=1e-5)
        for actual, expected in zip(run_artifact(artifact, inputs, 3), serial, strict=True):
            np.testing.assert_array_equal(actual, expected)
