"""The loops of a reduction keep their accumulators in registers, as GCC builds them."""

import re
import subprocess

import numpy as np
import pytest

import ferrule
from graphs import Graph
from running import require_tools, target

# What multiplies, and what stores a vector on the stack.
X86 = ("objdump", r"madd|dpbusd", r"mov\w+\s+%[yz]mm\d+,.*%r[sb]p")
ARM = ("aarch64-linux-gnu-objdump", r"fmla|smlal|smull|sdot", r"st[rp]\s+q\d+,.*\[sp")


def innermost_loops(listing):
    """The instructions of each, over all the tile functions."""
    for body in re.findall(r"<tile_matmul[^>]*>:\n(.*?)(?:\n\n|\Z)", listing, re.DOTALL):
        code = {int(at, 16): text for at, text in re.findall(r"(?m)^ *(\w+):\t(.*)$", body)}
        jumps = {at: re.match(r"(?:j(?!mp)\w+|b\.\w+)\s+(\w+) ", text) for at, text in code.items()}
        loops = {(int(to[1], 16), at) for at, to in jumps.items() if to and int(to[1], 16) < at}
        for first, last in loops:
            if not any(first <= a and b <= last for a, b in loops - {(first, last)}):
                yield [text for at, text in code.items() if first <= at <= last]


@pytest.mark.parametrize(
    ("cpu", "tools"),
    [("x86-64-v3", X86), ("x86-64-v3-vnni", X86), ("cortex-a53", ARM), ("cortex-a76", ARM)],
)
def test_a_long_epilogue_causes_no_spills(cpu, tools):
    disassembler, multiplies, spills = tools
    require_tools(disassembler)
    g = Graph()
    x = g.input("x", (1, 80, 24, 24))
    floats = g.HardSwish(g.Conv(x, g.weights(96, 80, 1, 1), g.weights(96)))
    codes = g.random.integers(-127, 128, (96, 80, 1, 1)).astype(np.int8)
    sums = g.Conv(g.qdq(x, 0.03, np.uint8(128)), g.DequantizeLinear(codes, 0.01))
    artifact = ferrule.compile(g.model(floats, g.qdq(sums, 0.2, np.uint8(3))), target(cpu))
    command = [disassembler, "-d", "--no-show-raw-insn", artifact.path / "lib0.out"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    loops = ["\n".join(loop) for loop in innermost_loops(listing)]
    reductions = [loop for loop in loops if len(re.findall(multiplies, loop)) >= 8]
    assert len(reductions) >= 2
    assert not [loop for loop in reductions if re.search(spills, loop)]
