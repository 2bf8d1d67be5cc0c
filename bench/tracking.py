"""Measures what mutation tracking adds to the time of upstream passes.

usage: python -m bench.tracking FERRULE_OPT
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

_PASSES = ("--math-uplift-to-fma", "--cse", "--canonicalize", "--arith-expand")
_SIZES = (10_000, 30_000, 100_000)
_RUNS = 5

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


def _cpu_seconds(*command: str) -> float:
    """The least of several runs."""
    times = []
    for _ in range(_RUNS):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def main(program: str) -> None:
    print("operations  passes ms  tracked ms  ratio")
    for size in _SIZES:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "input.mlir"
            file.write_text(_program(size))
            command = (program, str(file), "--mlir-disable-threading", "--emit-bytecode")
            # Reading and writing the file is no part of either.
            fixed = _cpu_seconds(*command)
            plain = _cpu_seconds(*command, *_PASSES) - fixed
            # Every pass is tracked, and nothing is printed, since no pass has this name.
            tracked = _cpu_seconds(*command, *_PASSES, "--mlir-print-ir-mutations-after=-") - fixed
        print(f"{size:10} {plain * 1e3:10.0f} {tracked * 1e3:11.0f} {tracked / plain:6.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
