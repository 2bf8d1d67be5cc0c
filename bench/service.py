"""Times a request on the host service, from C++ and from Python, with a model that does nothing.

The whole round trip counts as the service's cost. The exit status is 1 if requests back to back
miss the goal. After a pause, the time is mostly what the machine takes to wake a process.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx.parser

import ferrule
from bench.markdown import table
from ferrule.c7x import C7xVirtualMachine

GOAL_MICROSECONDS = 50

# The number of requests, and the microseconds between two.
_PACES = {"Back to back": (20_000, 0), "After a pause of 1 ms": (1_000, 1_000)}
_ROOT = Path(__file__).resolve().parent.parent
_MODEL = """<ir_version: 10, opset_import: ["" : 21]>
    negate (float[16] x) => (float[16] y) { y = Neg(x) }"""


def _build_cpp(folder: Path) -> Path:
    library, program = _ROOT / "build/lib/libc7x_arm_runtime.so", folder / "latency"
    source = Path(__file__).with_name("service_latency.cpp")
    flags = ["-O2", f"-I{_ROOT / 'device/client/include'}", f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["c++", *flags, source, library, "-o", program], check=True)
    return program


def _time_cpp(program: Path, module: Path, requests: int, pause: int) -> list[float]:
    printed = subprocess.check_output([program, module, str(requests), str(pause)])
    return list(map(float, printed.split()))


def _time_python(call: Callable[[], object], requests: int, pause: int) -> list[float]:
    times = []
    for _ in range(requests):
        if pause:
            time.sleep(pause / 1e6)
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1e6)
    return times


def main() -> int:
    os.environ.pop("C7X_COMPUTE_SOCKET", None)
    module = ferrule.compile(onnx.parser.parse_model(_MODEL)).path / "lib0.out"
    with tempfile.TemporaryDirectory() as folder, C7xVirtualMachine(module) as vm:
        placed = vm.create_input(16)
        ordinary, run = placed.copy(), vm["main"]
        timers = {
            "C++ `Run`": functools.partial(_time_cpp, _build_cpp(Path(folder)), module),
            "Python `run_nocopy`": functools.partial(_time_python, lambda: vm.run_nocopy(placed)),
            'Python `vm["main"]`': functools.partial(_time_python, lambda: run(ordinary)),
        }
        medians = {
            name: [statistics.median(timer(*pace)) for pace in _PACES.values()]
            for name, timer in timers.items()
        }
    rows = [(name, *(f"{value:.0f} µs" for value in row)) for name, row in medians.items()]
    print(table(("Median", *_PACES), rows))
    return int(max(row[0] for row in medians.values()) > GOAL_MICROSECONDS)


if __name__ == "__main__":
    sys.exit(main())
