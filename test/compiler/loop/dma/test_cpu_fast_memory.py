"""The passes that tile for the C7x's L2 serve any CPU that is given a fast memory."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ferrule
from c7x_models import small_network
from ferrule import _native
from ferrule.c_build.library import build_library
from ferrule.c_build.linking import link_with_model
from ferrule.c_build.toolchain import find_toolchain
from graphs import Graph
from running import (
    assert_close,
    assert_matches,
    compile_for,
    onnx_runtime,
    random_inputs,
    run,
    run_artifact,
    target,
)

BUDGET = 16384
FAST = f"-fast-memory-size={BUDGET}"


def float_network():
    """Each layer's input is larger than the budget."""
    g = Graph()
    x = g.Conv(g.input("x", (2, 16, 24, 24)), g.weights(16, 16, 3, 3), g.weights(16), pads=[1] * 4)
    y = g.Conv(g.Relu(x), g.weights(16, 1, 3, 3), group=16, pads=[1] * 4)
    x = g.Conv(g.Add(x, y), g.weights(8, 16, 1, 1), strides=[2, 1])
    return g.model(g.MatMul(g.Reshape(x, np.int64([96, 48])), g.weights(48, 5)))


@pytest.mark.parametrize(
    ("cpu", "threads"), [("generic", 1), ("x86-64-v3", 2), ("cortex-a53", 1), ("cortex-m7", 1)]
)
def test_a_tiled_model_is_right_and_keeps_to_its_budget(cpu, threads):
    artifact = assert_matches(float_network(), cpu=f"{cpu} {FAST}", threads=threads)
    assert 0 < artifact.manifest["memory"]["l2_bytes"] <= BUDGET
    assert "FR_DMA_START" in (artifact.path / "lib0.c").read_text()
    assert artifact.manifest["target"].endswith(FAST)


@pytest.mark.parametrize(
    ("cpu", "budget"),
    [("cortex-m4", 1024), pytest.param("cortex-m55", 1280, marks=pytest.mark.slow)],
)
def test_a_microcontroller_streams_its_weights(cpu, budget):
    """Each budget holds two of that core's panels."""
    model, inputs = small_network()
    artifact = compile_for(model, f"{cpu} -fast-memory-size={budget}")
    code = (artifact.path / "lib0.c").read_text()
    assert re.search(r"FR_DMA_START\([^;]*weights[^;]*part", code)
    assert 0 < artifact.manifest["memory"]["l2_bytes"] <= budget
    np.testing.assert_array_equal(run_artifact(artifact, inputs), run(model, inputs, "generic"))


def test_tiling_changes_no_bit_of_a_quantised_model():
    model, inputs = small_network()
    (tiled,) = run(model, inputs, "generic -fast-memory-size=512", sanitize=True)
    np.testing.assert_array_equal(tiled, run(model, inputs, "generic")[0])


def test_a_program_supplies_the_memory_and_the_transfers(tmp_path):
    model = float_network()
    artifact = compile_for(model, f"generic {FAST}", embed_weights=True)
    source = Path(__file__).parent / "programs" / "own_hooks.c"
    toolchain = find_toolchain(_native.Target(target("generic")))
    link_with_model(toolchain, artifact, [source], tmp_path / "program")
    transfers = subprocess.check_output([tmp_path / "program", tmp_path / "output"])
    assert int(transfers) > len(artifact.manifest["layers"])
    (expected,) = onnx_runtime(model, [np.resize(np.arange(1, 8, dtype="f"), (2, 16, 24, 24))])
    assert_close(np.fromfile(tmp_path / "output", "f").reshape(expected.shape), expected)


def test_the_stand_in_shows_a_missing_wait():
    model = float_network()
    artifact = compile_for(model, f"generic {FAST}")
    code = artifact.path / "lib0.c"
    code.write_text(code.read_text().replace("FR_DMA_WAIT();", "", 1))
    build_library(
        artifact.path, artifact.manifest, find_toolchain(_native.Target(target("generic")))
    )
    inputs = random_inputs(artifact)
    with pytest.raises(AssertionError):
        assert_close(run_artifact(artifact, inputs)[0], onnx_runtime(model, inputs)[0])


def test_what_does_not_fit_says_why():
    artifact = assert_matches(float_network(), cpu="generic -fast-memory-size=8")
    reasons = {reason for layer in artifact.manifest["layers"] for reason in layer["declined"]}
    assert any("from main memory: no tile fits in 8 bytes of fast memory" in r for r in reasons)
    assert "model_copy_start" not in (artifact.path / "lib0.h").read_text()


@pytest.mark.parametrize("size", ["-1", "64k", ""])
def test_a_bad_size_is_refused(size):
    with pytest.raises(ferrule.CompileError, match="-fast-memory-size takes a number of bytes"):
        ferrule.compile(float_network(), target(f"generic -fast-memory-size={size}"))
