"""Estimates a model's cycles on a Cortex-A core, from QEMU's trace and llvm-mca's prices.

Each executed block costs what `llvm-mca` gives for one of many repetitions of it. Every load hits
L1 and every branch is predicted, so this compares code, and does not predict a board's time.
"""

from __future__ import annotations

import argparse
import collections
import json
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ferrule
from bench import models
from bench.markdown import DOCS, replace_section, table
from bench.measure import check_outputs
from bench.runtimes import Array
from ferrule.runtime.standalone import StandaloneMachine

_REPETITIONS = 20
_EXECUTED = re.compile(rb"Trace .*\[\w+/(\w+)/\w+/\w+\] (\S*)")
_TRANSLATED = re.compile(rb"0x(\w+):  \w{8}  (.*)")
_ADDRESS = re.compile(r"^((?:b|bl|b\.\w+|adrp?|[ct]bn?z|ldr)\s(?:[^[]*\s)?)#0x\w+$")


@dataclass(frozen=True)
class Block:
    function: str
    instructions: list[str]
    runs: int


def _read_trace(path: Path) -> dict[int, Block]:
    """Reads what QEMU logs, until it closes the pipe."""
    traced: collections.Counter[bytes] = collections.Counter()
    listings: dict[int, list[str]] = {}
    listing: list[str] = []
    with path.open("rb") as log:
        for line in log:
            if line.startswith(b"Trace"):
                traced[line] += 1
            elif line.startswith(b"IN:"):
                listing = []
            elif found := _TRANSLATED.match(line):
                if not listing:
                    listings[int(found[1], 16)] = listing
                listing.append(found[2].decode().strip())
    blocks: dict[int, Block] = {}
    for line, runs in traced.items():
        found = _EXECUTED.match(line)
        assert found, line
        start = int(found[1], 16)
        earlier = blocks[start].runs if start in blocks else 0
        blocks[start] = Block(found[2].decode(), listings[start], earlier + runs)
    return blocks


class _TracedMachine(StandaloneMachine):
    """`blocks` has what the last start of the program executed."""

    def __init__(self, folder: Path, cpu: str, pipe: Path) -> None:
        self._pipe = pipe
        os.mkfifo(pipe)
        logging = ["-d", "in_asm,exec,nochain", "-D", str(pipe)]
        super().__init__(folder, launcher=["qemu-aarch64", "-cpu", cpu, *logging])

    def _start(self, folder: Path, inputs: bytes) -> None:
        # An end that stays open for writing lets the reader finish even if QEMU never starts.
        with ThreadPoolExecutor(1) as pool:
            reading = pool.submit(_read_trace, self._pipe)
            with self._pipe.open("wb"):
                super()._start(folder, inputs)
            self.blocks = reading.result()


def _price(blocks: list[Block], cpu: str) -> list[float]:
    """The cycles of one run of each block. llvm-mca would charge a call a hundred."""
    lines = []
    for block in blocks:
        plain = (re.sub(r"^bl(r?)\b", r"b\1", _ADDRESS.sub(r"\1.", x)) for x in block.instructions)
        lines += ["# LLVM-MCA-BEGIN", *plain, "# LLVM-MCA-END"]
    options = ["-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={_REPETITIONS}", "-json"]
    views = ["-resource-pressure=0", "-instruction-info=0"]
    report = subprocess.run(
        ["llvm-mca-22", *options, *views],
        input="".join(f"{line}\n" for line in lines),
        text=True,
        capture_output=True,
        check=True,
    )
    regions = json.loads(report.stdout)["CodeRegions"]
    return [region["SummaryView"]["TotalCycles"] / _REPETITIONS for region in regions]


def estimate(folder: Path, cpu: str, x: Array) -> tuple[Array, list[tuple[float, Block]]]:
    """The output for `x`, and the cycles in each block, less those of starting the program."""
    with tempfile.TemporaryDirectory() as scratch:
        with _TracedMachine(folder, cpu, Path(scratch, "trace")) as machine:
            machine.stream([])
            idle = machine.blocks
            (output,) = machine.run([x])
        blocks = [
            Block(block.function, block.instructions, runs)
            for start, block in machine.blocks.items()
            if (runs := block.runs - (idle[start].runs if start in idle else 0)) > 0
        ]
    prices = _price(blocks, cpu)
    return output, [(price * b.runs, b) for price, b in zip(prices, blocks, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cortex_a", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=["squeezenet1_1", "mobilenet_v2"], metavar="MODEL")
    add("--mcpu", default="cortex-a53", choices=["cortex-a53", "cortex-a76"])
    add("--precision", nargs="+", default=["f32", "int8"], choices=["f32", "int8"])
    add("--blocks", type=int, default=0, metavar="N", help="also list the N costliest blocks")
    add("--cache", type=Path, default=models.DEFAULT_CACHE, metavar="DIR")
    add("--publish", action="store_true", help="write the table into docs/performance.md")
    arguments = parser.parse_args()
    rows = []
    for model in arguments.models:
        files = models.variants(model, arguments.cache)
        inputs = np.stack(models.sample_inputs(files["f32"], [0]))
        for precision in arguments.precision:
            kind = "f32" if precision == "f32" else "s8"
            artifact = ferrule.compile(files[kind], f"c_static -mcpu={arguments.mcpu}")
            output, costs = estimate(artifact.path, arguments.mcpu, inputs[0])
            references = {k: models.reference_outputs(files[k], inputs) for k in ("f32", kind)}
            check_outputs(output[None], references, kind, ours=True)
            cycles = sum(cost for cost, _ in costs)
            macs = sum(layer["macs"] for layer in artifact.manifest["layers"])
            rows.append([model, precision, f"{cycles / 1e6:.0f}", f"{macs / cycles:.2f}"])
            for cost, block in sorted(costs, key=lambda pair: -pair[0])[: arguments.blocks]:
                mix = collections.Counter(x.split()[0] for x in block.instructions).most_common(8)
                counts = ", ".join(f"{count} {name}" for name, count in mix)
                each = cost / block.runs
                print(f"{cost / cycles:4.0%} {block.function}, {each:.0f} cycles: {counts}")
    text = table(["Model", "Precision", "Estimated cycles, millions", "MACs a cycle"], rows)
    print(text)
    if arguments.publish:
        replace_section(DOCS / "performance.md", arguments.mcpu, text)


if __name__ == "__main__":
    main()
