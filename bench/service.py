"""Times a request on the host service, from C++ and from Python, with a model that does nothing.

The whole round trip counts as the service's cost. The exit status is 1 if a median misses the goal.
"""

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
REQUESTS = 20_000

_ROOT = Path(__file__).resolve().parent.parent
_MODEL = """<ir_version: 10, opset_import: ["" : 21]>
    negate (float[16] x) => (float[16] y) { y = Neg(x) }"""


def _time_cpp(module: Path, folder: Path) -> list[float]:
    library, program = _ROOT / "build/lib/libc7x_arm_runtime.so", folder / "latency"
    source = Path(__file__).with_name("service_latency.cpp")
    flags = ["-O2", f"-I{_ROOT / 'device/client/include'}", f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["c++", *flags, source, library, "-o", program], check=True)
    return list(map(float, subprocess.check_output([program, module, str(REQUESTS)]).split()))


def _time_python(call: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(REQUESTS):
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1e6)
    return times


def main() -> int:
    os.environ.pop("C7X_COMPUTE_SOCKET", None)
    module = ferrule.compile(onnx.parser.parse_model(_MODEL)).path / "lib0.out"
    with tempfile.TemporaryDirectory() as folder:
        times = {"C++ `Run`": _time_cpp(module, Path(folder))}
    with C7xVirtualMachine(module) as vm:
        placed = vm.create_input(16)
        ordinary, run = placed.copy(), vm["main"]
        times["Python `run_nocopy`"] = _time_python(lambda: vm.run_nocopy(placed))
        times['Python `vm["main"]`'] = _time_python(lambda: run(ordinary))
    rows = [
        (name, f"{statistics.median(each):.1f}", f"{statistics.quantiles(each, n=100)[-1]:.1f}")
        for name, each in times.items()
    ]
    print(table(("Call", "Median (µs)", "99th percentile (µs)"), rows))
    return int(max(map(statistics.median, times.values())) > GOAL_MICROSECONDS)


if __name__ == "__main__":
    sys.exit(main())
