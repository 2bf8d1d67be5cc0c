"""Times Ferrule beside other runtimes, on the same models, in turns, after checking each output."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import efficiency, measure, models, process, report
from bench.runtimes import RUNTIMES

_PEERS = [name for name in RUNTIMES if name != "ferrule"]
_QUICK_PEERS = ["onnxruntime", "openvino"]
_ROUNDS, _QUICK_ROUNDS = 20, 6

_EXAMPLES = """examples:
  python -m bench --install-peers --avx2 --publish      everything, into the docs
  python -m bench --quick resnet18 --precision int8     one model, in seconds
  python -m bench timm/resnet18.a1_in1k --threads 1 --peers onnxruntime

It exits with 1 if Ferrule fails on a model, and not if a peer does.
"""


def main() -> int:
    arguments = _parse_arguments()
    # Unwinding is what ends the frozen workers.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    cache = arguments.cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    available, missing = _find_runtimes(arguments, cache)
    settings = measure.Settings(
        cache, available, arguments.rounds, arguments.timeout, arguments.mcpu
    )
    if arguments.rebuild:
        shutil.rmtree(cache / "compiled", ignore_errors=True)

    if arguments.build_only:
        for precision, model in itertools.product(arguments.precision, arguments.models):
            measure.build_all(model, precision, settings)
        return 0

    path = arguments.json or (report.RESULTS if arguments.publish else cache / "results.json")
    results: dict[str, Any] = {"versions": {}, "missing": {}, "cases": [], "avx2": {}}
    if arguments.append and path.exists():
        results = json.loads(path.read_text())
    results["machine"] = _machine(arguments.mcpu)
    results["versions"] |= {name: about["version"] for name, about in available.items()}
    results["missing"] = {
        name: why for name, why in (results["missing"] | missing).items() if name not in available
    }
    results["peak"] = efficiency.machine_peak() if "ferrule" in available else {}

    failed = "ferrule" in missing
    for model in arguments.models:
        for case in _measure_model(model, arguments, settings):
            failed |= "error" in case["runtimes"].get("ferrule", {})
            results["cases"] = [c for c in results["cases"] if _key(c) != _key(case)] + [case]
            _save(results, path)
        if arguments.avx2 and "ferrule" in available:
            results["avx2"][models.short_name(model)] = efficiency.avx2_share(model, settings)
            _save(results, path)
    print(f"\n{report.tables(results)}\n\nresults are in {path}")
    if arguments.publish:
        report.publish(results)
    return int(failed)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        default=models.TUNED,
        metavar="MODEL",
        help="a torchvision architecture, timm/NAME, or an f32 .onnx image model "
        f"(default: {', '.join(models.TUNED)})",
    )
    add("--precision", nargs="+", choices=("f32", "int8"), default=["f32", "int8"])
    add("--threads", nargs="+", type=int, metavar="N", help="default: 1 2")
    add("--peers", nargs="*", choices=_PEERS, help="default: all")
    add("--quick", action="store_true", help="few rounds, one thread, ONNX Runtime and OpenVINO")
    add("--rounds", type=int, metavar="N", help=f"turns for each runtime (default: {_ROUNDS})")
    add("--mcpu", default="native", help="what Ferrule compiles for (default: native)")
    add("--avx2", action="store_true", help="also set dense convolutions against the AVX2 peak")
    add(
        "--cache",
        type=Path,
        default=models.DEFAULT_CACHE,
        metavar="DIR",
        help="for models and builds",
    )
    add(
        "--rebuild",
        action="store_true",
        help="discard all compiled models, and time compiling anew",
    )
    add("--build-only", action="store_true", help="fill the cache, and measure nothing")
    add("--install-peers", action="store_true", help="pip install missing peers under the cache")
    add("--timeout", type=float, default=300, metavar="S", help="for one step (default: 300)")
    add("--json", type=Path, metavar="FILE", help="default: results.json in the cache")
    add("--append", action="store_true", help="keep the file's cases that this run does not repeat")
    add("--publish", action="store_true", help="write the results, tables and chart into docs/")
    arguments = parser.parse_args()

    cpus = len(os.sched_getaffinity(0))
    arguments.threads = arguments.threads or ([1] if arguments.quick or cpus == 1 else [1, 2])
    arguments.rounds = arguments.rounds or (_QUICK_ROUNDS if arguments.quick else _ROUNDS)
    if arguments.peers is None:
        arguments.peers = _QUICK_PEERS if arguments.quick else _PEERS
    if not all(1 <= count <= cpus for count in arguments.threads) or arguments.rounds < 1:
        parser.error(f"--threads must be from 1 to {cpus}, and --rounds at least 1")
    return arguments


def _find_runtimes(
    arguments: argparse.Namespace, cache: Path
) -> tuple[dict[str, dict[str, str]], dict[str, str]]:
    """Those that can be imported, and why the others cannot."""
    available, missing = {}, {}
    for name in ("ferrule", *arguments.peers):
        try:
            if arguments.install_peers:
                process.install(name, cache)
            with process.WorkerProcess(name, cache, 1, arguments.timeout) as worker:
                available[name] = worker.ask("describe")
        except process.RuntimeFailedError as error:
            missing[name] = str(error)
            print(f"{RUNTIMES[name].title}: {error}", flush=True)
    return available, missing


def _measure_model(
    model: str, arguments: argparse.Namespace, settings: measure.Settings
) -> Iterator[dict[str, Any]]:
    macs = efficiency.direct_macs(models.variants(model, settings.cache)["f32"])
    for precision in arguments.precision:
        for threads in arguments.threads:
            case = {
                "model": models.short_name(model),
                "precision": precision,
                "threads": threads,
                "macs": macs,
                "runtimes": measure.measure(model, precision, threads, settings),
            }
            print(report.progress_line(case), flush=True)
            yield case


def _key(case: dict[str, Any]) -> tuple[str, str, int]:
    return case["model"], case["precision"], case["threads"]


def _save(results: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(results, indent=1) + "\n")


def _machine(mcpu: str) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    command = [*os.environ.get("CC", "cc").split(), "--version"]
    compiler = subprocess.run(command, capture_output=True, text=True).stdout.partition("\n")[0]
    name = cpu[1] if cpu else platform.machine()
    return f"{name}, {os.cpu_count()} CPUs; Ferrule with `-mcpu={mcpu}` and {compiler}"


if __name__ == "__main__":
    sys.exit(main())
