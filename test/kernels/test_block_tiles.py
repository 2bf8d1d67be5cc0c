"""The kernels for weights in blocks and in 16-bit floats, at sizes around their tiles.

Operands are small integers and scales are powers of two, so every result is exact.
"""

import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ferrule
from ferrule.runtime.standalone import StandaloneMachine, open_machine
from graphs import Graph
from running import ALL_CPUS, X86_CPUS, compile_for, require_cpu, run_artifact, target

MOST_ROWS = 17

# Bits, block, zero points, type of the scales, depth, columns and rows. Panels have 16 columns, and
# lie in one, two or four streams. Tiles have up to four panels, or two panels and 14 rows.
LAYERS = [
    (4, 32, None, np.float16, 96, 49, None),
    (4, 16, "whole", np.float32, 41, 15, 1),
    (4, 64, "fraction", ml_dtypes.bfloat16, 128, 16, 7),
    (8, 32, None, np.float16, 64, 17, 9),
    (8, 44, "whole", np.float16, 100, 48, 2),
    (8, 16, None, np.float16, 16, 1553, 1),
]


def scales_of(random, shape, dtype):
    """The first column has a scale that only `dtype` holds, and weights that are all zero."""
    scales = 2.0 ** random.integers(0, 2, shape) * random.choice([-1, 1], shape)
    scales[0] = {np.float16: 1 + 2**-10, ml_dtypes.bfloat16: 2**20, np.float32: 1 + 2**-20}[dtype]
    return np.float32(scales)


def add_blocks(g, x, bits, block, zero_points, scale_type, depth, columns):
    """Gives the product's name, and its weights."""
    shape = (columns, -(-depth // block))
    zeros = np.full(shape, 2 ** (bits - 1))
    if zero_points:
        zeros = g.random.integers(0, 2**bits, shape)
    codes = g.random.integers(0, 2**bits, (columns, shape[1] * block))
    codes[0] = zeros[0].repeat(block)
    codes[1], codes[2] = 2**bits - 1, 0
    scales = scales_of(g.random, shape, scale_type)
    if zero_points == "fraction":
        zeros = zeros + 0.5 * (np.arange(columns) > 0)[:, None]
    packed = codes if bits == 8 else codes[:, 0::2] | codes[:, 1::2] << 4
    operands = np.uint8(packed), scales, np.float32(zeros)
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    weights = (codes - zeros.repeat(block, 1)) * scales.repeat(block, 1)
    return g.MatMulNBits(x, *operands, domain="com.microsoft", **sizes), weights[:, :depth].T


def bytes_in_blocks(random, rows, depth, block):
    """Each block reaches 127, so that quantising changes nothing. The first row is all extremes."""
    x = random.integers(-127, 128, (rows, depth))
    x[:, ::block] = random.choice([-127, 127], x[:, ::block].shape)
    x[0] = -127
    return np.float32(x)


def emulate(artifact):
    """Runs code for any x86-64 on the least of them."""
    here = Path(__file__).parent
    for header in ("ferrule_avx2.h", "ferrule_avx512.h"):
        shutil.copy(here / "emulated_x86.h", artifact.path / header)
    check = artifact.path / "ferrule_cpu.h"
    check.write_text(check.read_text() + "#define fr_cpu_features() UINT32_MAX\n")
    kernels = here.parents[1] / "kernels"
    includes = [f"-I{kernels}", f"-I{kernels / 'portable'}"]
    return StandaloneMachine(artifact.path, ["-march=x86-64", "-mno-avx", "-O0", "-w", *includes])


def check_blocks(cpu, quantizes, layers, start=open_machine, **options):
    if start is open_machine:
        require_cpu(cpu)
    g, outputs, weights = Graph(), [], []
    for number, (*form, rows) in enumerate(layers):
        x = g.input(f"x{number}", (rows or "rows", form[-2]))
        y, matrix = add_blocks(g, x, *form)
        outputs.append(y)
        weights.append(matrix)
    shapes = {"rows": ((1, MOST_ROWS),)} if any(layer[-1] is None for layer in layers) else None
    cpu += f" -quantize-activations={int(quantizes)}"
    artifact = ferrule.compile(g.model(*outputs), target(cpu), shapes=shapes, **options)
    kinds = {(x["kernel"], x["dtype"], *x["declined"]) for x in artifact.manifest["layers"]}
    assert kinds == {("block_matmul", "i8" if quantizes else "f32")} or "reference_after" in options
    with start(artifact) as machine:
        for varying in (1, 3, MOST_ROWS) if shapes else (None,):
            inputs = [bytes_in_blocks(g.random, x[-1] or varying, x[-3], x[1]) for x in layers]
            for x, matrix, y in zip(inputs, weights, machine.run(inputs), strict=True):
                np.testing.assert_array_equal(y, np.float64(x) @ matrix, err_msg=str(matrix.shape))


def cpus(*quick, among=(*ALL_CPUS, "cortex-m55", "cortex-m0plus", "rv32imc")):
    marked = [pytest.param(x, marks=() if x in quick else pytest.mark.slow) for x in among]
    return pytest.mark.parametrize("cpu", marked)


@cpus("generic", "cortex-a53", "cortex-a76", *X86_CPUS)
def test_blocks_by_bytes(cpu):
    check_blocks(cpu, True, LAYERS)


@cpus("x86-64-v3")
def test_blocks_by_floats(cpu):
    check_blocks(cpu, False, LAYERS)


@cpus("x86-64-v4-vnni", among=[x for x in X86_CPUS if x != "x86-64-v3"])
def test_blocks_by_bytes_on_emulated_instructions(cpu, tmp_path):
    require_cpu("x86-64-v3")
    if not Path("/usr/include/simde").exists():
        pytest.skip("needs libsimde-dev")
    check_blocks(cpu, True, LAYERS, emulate, output_dir=tmp_path / "out")


@pytest.mark.parametrize("step", ["keep-weights-in-blocks", "tile-dispatch"])
def test_the_reference_lowering_of_blocks(step):
    check_blocks("native", True, LAYERS[:3:2] + LAYERS[-2:], reference_after=step)


@cpus("x86-64-v3")
def test_sixteen_bit_floats(cpu):
    """The last product reads every finite f16 at run time, and infinity and NaN."""
    g, inputs, outputs, expected = Graph(), [], [], []
    for dtype, largest, rows, columns in (
        (np.float16, 2047, 1, 33),
        (np.float16, 2047, 13, 7),
        (ml_dtypes.bfloat16, 255, 7, 65),
    ):
        weights = g.random.integers(-largest, largest + 1, (5, columns))
        inputs.append(np.float32(g.random.integers(-9, 10, (rows, 5))))
        x = g.input(f"x{len(inputs)}", (rows, 5))
        outputs.append(g.MatMul(x, g.Cast(weights.astype(dtype), to=1)))
        expected.append(inputs[-1] @ weights)
    codes = np.arange(2**16 - 3, dtype=np.uint16).view(np.float16)[None]
    inputs += [np.ones((1, 1), np.float32), codes]
    one, halves = g.input("one", (1, 1)), g.input("halves", codes.shape, np.float16)
    outputs.append(g.MatMul(one, g.Cast(halves, to=1)))
    artifact = compile_for(g.model(*outputs), cpu)
    assert [(x["kernel"], x["declined"]) for x in artifact.manifest["layers"]] == [
        ("matmul", [])
    ] * 4
    for y, exact in zip(
        run_artifact(artifact, inputs), [*expected, np.float32(codes)], strict=True
    ):
        np.testing.assert_array_equal(y, exact)
