"""Memory and weights beyond the reach of a 32-bit offset.

The default tests link such models, and run them where that touches little memory. The slow ones
fill gigabytes.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from graphs import Graph
from running import compile_for, require_cpu, require_tools, run_artifact, target

PROGRAM = Path(__file__).parent / "programs" / "look_up_rows.c"
ROW = 1024
# AArch64 reaches 4 GiB, and x86-64 half of that.
ROWS = 2**20 + 2**16
TOOLCHAINS = [
    ("generic", "gcc"),
    ("generic", "clang -fuse-ld=lld"),
    ("cortex-a53", "aarch64-linux-gnu-gcc"),
    ("cortex-a53", "clang --target=aarch64-linux-gnu"),
]


@pytest.fixture(params=TOOLCHAINS, ids=lambda pair: pair[1])
def toolchain(request, monkeypatch):
    cpu, compiler = request.param
    require_tools(compiler.split()[0])
    monkeypatch.setenv("CC", compiler)
    return cpu, compiler.split()


def shell(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def look_up(cpu, program, indices):
    emulator = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu") if cpu == "cortex-a53" else ()
    return [int(value) for value in shell(*emulator, program, *map(str, indices)).split()]


def through_cg_main_dsp(toolchain, artifact, folder, indices):
    cpu, compiler = toolchain
    library, program = artifact.path / "lib0.out", folder / "as_module"
    shell(*compiler, "-DAS_MODULE", f"-I{artifact.path}", PROGRAM, library, "-o", program)
    return look_up(cpu, program, indices)


def through_cmake(toolchain, artifact, folder, indices):
    require_tools("cmake")
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.15)\nproject(app C)\n"
        f'add_subdirectory("{artifact.path}" model)\n'
        f'add_executable(app "{PROGRAM}")\ntarget_link_libraries(app PRIVATE model)\n'
    )
    shell("cmake", "-S", folder, "-B", folder / "build")
    shell("cmake", "--build", folder / "build")
    return look_up(toolchain[0], folder / "build" / "app", indices)


def computed_table():
    """Row i is i plus the first index, so the whole table is computed, in the arena, on each run.

    With a negative first index a branch skips all that, and gives rows of 7.
    """
    g, large, small = Graph(), Graph(), Graph()
    indices = g.input("indices", (2,), np.int64)
    first = g.Cast(g.Gather(indices, 0), to=onnx.TensorProto.FLOAT)
    numbers = g.Unsqueeze(g.Add(g.constant(np.arange(ROWS), np.float32), first), [1])
    widening = g.constant(np.eye(ROW)[:1], np.float32)
    sevens = g.constant(np.full((2, ROW), 7), np.float32)
    large.Gather(large.MatMul(numbers, widening), indices, outputs=["computed"])
    small.Identity(sevens, outputs=["skipped"])
    then, otherwise = (
        onnx.helper.make_graph(
            branch.nodes,
            name,
            [],
            [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (2, ROW))],
        )
        for branch, name in ((small, "skipped"), (large, "computed"))
    )
    return g.model(g.If(g.Less(first, 0.0), then_branch=then, else_branch=otherwise))


def test_a_large_arena_links_and_the_data_beside_it_is_reached(toolchain, tmp_path):
    artifact = compile_for(computed_table(), toolchain[0])
    assert artifact.manifest["memory"]["arena_bytes"] > 2**32
    assert through_cg_main_dsp(toolchain, artifact, tmp_path, (-1, 0)) == [7, 7]


def large_tensors():
    g = Graph()
    x, total = g.input("x", (ROW,)), g.input("total", (ROWS, ROW))
    return g.model(g.Add(x, total, outputs=["next"]), g.Neg("next"))


def test_large_outputs_and_states_link():
    artifact = compile_for(large_tensors(), "generic", state={"total": "next"})
    assert artifact.manifest["memory"]["state_bytes"] > 2**32
    assert (artifact.path / "lib0.out").stat().st_size < 2**20


def test_a_32_bit_target_refuses(monkeypatch):
    with pytest.raises(ferrule.CompileError, match="32-bit cortex-m7 each must be under 2 GiB"):
        ferrule.compile(large_tensors(), target("cortex-m7"))
    require_tools("arm-none-eabi-gcc")
    monkeypatch.setenv("CC", "arm-none-eabi-gcc")
    with pytest.raises(ferrule.ToolchainError, match="needs a 64-bit target"):
        ferrule.compile(large_tensors(), target("generic"))


@pytest.mark.slow
def test_a_large_arena_is_filled(toolchain, tmp_path):
    artifact = compile_for(computed_table(), toolchain[0], embed_weights=True)
    indices, expected = (5, ROWS - 1), [10, ROWS + 4]
    assert list(run_artifact(artifact, [np.array(indices)])[0][:, 0]) == expected
    for route in (through_cg_main_dsp, through_cmake):
        assert route(toolchain, artifact, tmp_path, indices) == expected


@pytest.fixture(scope="module")
def stored_table(tmp_path_factory):
    """Row i starts with i. The file is sparse, and only the rows that are looked up are set."""
    folder = tmp_path_factory.mktemp("table")
    data = np.memmap(folder / "table.data", np.float32, "w+", shape=(ROWS, ROW))
    data[[5, ROWS - 1], 0] = 5, ROWS - 1
    data.flush()
    g = Graph()
    table = onnx.TensorProto(name="table", dims=data.shape, data_type=onnx.TensorProto.FLOAT)
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.data")
    g.initializers.append(table)
    model = g.model(g.Gather("table", g.input("indices", (2,), np.int64)))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.fixture
def roomy_path():
    """Unlike `tmp_path` it goes when the test ends, which frees tens of gigabytes."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.mark.slow
def test_large_weights(toolchain, stored_table, roomy_path):
    require_cpu(toolchain[0])
    cpu = target(toolchain[0])
    artifact = ferrule.compile(stored_table, cpu, roomy_path / "out", embed_weights=True)
    indices = [5, ROWS - 1]
    assert list(run_artifact(artifact, [np.array(indices)])[0][:, 0]) == indices
    for route in (through_cg_main_dsp, through_cmake):
        assert route(toolchain, artifact, roomy_path, indices) == indices
