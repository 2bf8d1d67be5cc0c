"""A run costs what its real size needs, and a compile what the model's file holds."""

import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest

from graphs import Graph
from running import (
    assert_close,
    assert_matches,
    build_program,
    compile_for,
    onnx_runtime,
    run_artifact,
    target,
)

COUNT_ITERATIONS = r"""
#include "lib0.c"
#include <stdio.h>
#include <stdlib.h>

static long long iterations;

static void count(void *pool, ferrule_task task, const void *arguments, ptrdiff_t total) {
  iterations += total;
  if (total < 100000)
    task(arguments, 0, total);
}

int main(void) {
  static float x[1 << 16], y[1 << 16];
  const size_t bytes = model_arena_bytes(8, 8) + 64;
  const ferrule_context context = {aligned_alloc(64, bytes / 64 * 64), bytes / 64 * 64,
                                   model_weights(), MODEL_WEIGHTS_BYTES, count};
  const int status = model_run(&context, 8, 8, x, y, NULL);
  printf("%lld\n", iterations);
  return status;
}
"""


def test_a_small_run_of_unbounded_layers_walks_no_large_block(tmp_path):
    g = Graph()
    x = g.Conv(g.input("x", (1, 12, "h", "w")), g.weights(12, 1, 3, 3), group=12, pads=[1] * 4)
    x = g.Conv(g.Conv(x, g.weights(300, 12, 1, 1)), g.weights(300, 300, 1, 1))
    model = g.model(x)
    artifact = assert_matches(
        model, [np.ones((1, 12, 9, 5), np.float32)], cpu="generic", embed_weights=True
    )
    (tmp_path / "count.c").write_text(COUNT_ITERATIONS)
    sources = [tmp_path / "count.c", artifact.path / "lib1.c"]
    program = build_program(tmp_path, f"-I{artifact.path}", *sources)
    counted = subprocess.run([program], capture_output=True, check=True)
    assert 0 < int(counted.stdout) < 8 * 8 * 612


@pytest.mark.parametrize("rows", [3, "n"])
def test_the_parts_of_a_wide_concatenation_are_computed_in_place(rows):
    g, parts = Graph(), 300
    pieces = g.Split(g.input("x", (rows, 2 * parts)), axis=1, num_outputs=parts, outputs=parts)
    model = g.model(
        g.Concat(*(g.Neg(p) if i % 2 else g.Abs(p) for i, p in enumerate(pieces[::-1])), axis=1)
    )
    artifact = compile_for(model, "generic", shapes={"x": (3 if rows == 3 else (1, 3), 2 * parts)})
    assert artifact.manifest["memory"]["arena_bytes"] == 0
    x = np.random.default_rng(0).standard_normal((3, 2 * parts), np.float32)
    assert_close(*run_artifact(artifact, [x]), *onnx_runtime(model, [x]))


def test_a_long_run_of_updates_keeps_every_value_that_is_read_later():
    """Bufferization analyses such a run in pieces."""
    g, steps = Graph(), 70
    versions = [g.Relu(g.input("x", (steps, 4)))]
    for i in range(steps):
        row = g.Add(g.Slice(versions[-1], [i // 2], [i // 2 + 1]), float(i))
        versions.append(g.ScatterND(versions[-1], np.int64([[i]]), row))
    rows = g.Split(versions[40], num_outputs=steps, outputs=steps)
    late = g.Concat(*rows[::-1], axis=0)
    other = g.ScatterND(versions[17], np.int64([[0]]), rows[3])
    model = g.model(versions[-1], late, other, g.Neg(versions[16]), g.Neg(versions[33]))
    assert_matches(model, cpu="generic")


HUGE = 1 << 28


def shuffled(g):
    x = g.Reshape(g.input("x", (1, 1, 1, HUGE)), np.int64([1, 1, 1, 2, HUGE // 2]))
    return g.Reshape(g.Transpose(x, perm=[0, 1, 2, 4, 3]), np.int64([1, 1, 1, HUGE]))


def sliced_for_a_convolution(g):
    x = g.input("x", (1, HUGE, 1, 1))
    return g.Conv(g.Slice(g.Concat(x, x, axis=1), [0], [4], [1]), g.weights(2, 4, 1, 1))


def shifted_product(g):
    return g.Add(g.MatMul(g.input("x", (1, 1)), g.input("w", (1, HUGE))), 1.0)


@pytest.mark.parametrize("build", [shuffled, sliced_for_a_convolution, shifted_product])
def test_a_huge_declared_shape_takes_no_memory_to_compile(build, tmp_path):
    g = Graph()
    onnx.save(g.model(build(g)), tmp_path / "huge.onnx")
    script = "import sys, ferrule; ferrule.ir.load(sys.argv[1], 'remove-no-op', target=sys.argv[2])"
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "huge.onnx", target("generic")],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30)),
        check=True,
    )
