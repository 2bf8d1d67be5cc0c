"""Measures what mutation tracking adds to the time of upstream passes.

usage: python -m bench.tracking FERRULE_OPT
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

_PASSES = ("--math-uplift-to-fma", "--cse", "--canonicalize", "--arith-expand")
_RUNS_BY_SIZE = {10_000: 15, 30_000: 7, 100_000: 4}

# Each pass finds work in every group: a product and sum, a duplicate, an identity and a maximum.
_GROUP = """\
  %p{n} = arith.mulf %f{m}, %f0 fastmath<contract> : f32
  %s{n} = arith.addf %p{n}, %f0 fastmath<contract> : f32
  %t{n} = math.tanh %s{n} : f32
  %f{n} = arith.divf %t{n}, %f{m} : f32
  %a{n} = arith.muli %i{m}, %i0 : i32
  %b{n} = arith.muli %i{m}, %i0 : i32
  %c{n} = arith.addi %a{n}, %zero : i32
  %d{n} = arith.shrui %c{n}, %i0 : i32
  %e{n} = arith.maxsi %d{n}, %b{n} : i32
  %i{n} = arith.xori %e{n}, %i{m} : i32
"""


def _program(operations: int) -> str:
    groups = operations // _GROUP.count("\n")
    return (
        "func.func @f(%f0: f32, %i0: i32) -> (f32, i32) {\n  %zero = arith.constant 0 : i32\n"
        + "".join(_GROUP.format(n=n + 1, m=n) for n in range(groups))
        + f"  return %f{groups}, %i{groups} : f32, i32\n}}\n"
    )


def _cpu_seconds(command: Sequence[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(program: str) -> None:
    print("operations  passes ms  tracked ms  ratio  added us/operation")
    for size, runs in _RUNS_BY_SIZE.items():
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "input.mlir"
            file.write_text(_program(size))
            # Neither reading and writing the file nor the verifier counts as a pass.
            bare = (program, str(file), "--mlir-disable-threading", "--emit-bytecode")
            passes = (*bare, "--verify-each=0", *_PASSES)
            # Every pass is tracked, and nothing is printed, since no pass has this name.
            commands = (bare, passes, (*passes, "--mlir-print-ir-mutations-after=-"))
            # They take turns, so that a change in the machine's speed reaches all three.
            rounds = [list(map(_cpu_seconds, commands)) for _ in range(runs)]
        fixed, plain, tracked = (min(times) * 1e3 for times in zip(*rounds, strict=True))
        ratio, added = (tracked - fixed) / (plain - fixed), (tracked - plain) * 1e3 / size
        print(f"{size:10} {plain - fixed:10.0f} {tracked - fixed:11.0f} {ratio:6.2f} {added:19.1f}")


if __name__ == "__main__":
    main(sys.argv[1])
