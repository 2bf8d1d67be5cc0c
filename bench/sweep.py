"""Compiles every torchvision classifier under 100 M parameters, in f32 and int8, and checks it.

Each goes from an nn.Module through torch.export, and through `ferrule.quantize` for int8, and is
judged against PyTorch by the numerical contract. An interrupted sweep continues where it stopped.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ferrule
import ferrule.torch.pt2e  # Imported once, before each architecture's process is forked.
from bench import architectures
from bench.images import CALIBRATION_SEEDS, IMAGE_SIZE
from bench.markdown import DOCS, replace_section, table
from bench.measure import check_outputs
from bench.models import DEFAULT_CACHE
from bench.process import RuntimeFailedError

PRECISIONS = ("f32", "int8")
_MAX_PARAMETERS = 100_000_000
_SMALL_SIZE = 96
_FULL_SIZE_FAMILIES = ("alexnet", "vit", "swin", "maxvit")
_CHECKED_SEEDS = range(4)


def image_size(name: str) -> int:
    """Small, unless the architecture's windows or classifier are made for one size."""
    return IMAGE_SIZE if name.startswith(_FULL_SIZE_FAMILIES) else _SMALL_SIZE


def export(name: str, folder: Path) -> dict[str, Any]:
    """Caches the model at each precision, with inputs and PyTorch's outputs."""
    references = folder / "references.npz"
    if not references.exists():
        folder.mkdir(parents=True, exist_ok=True)
        size = image_size(name)
        inputs = [architectures.images(1, size, seed) for seed in _CHECKED_SEEDS]
        samples = [architectures.images(1, size, seed) for seed in CALIBRATION_SEEDS]
        program = torch.export.export(architectures.build(name, size), (inputs[0],))
        arrays: dict[str, Any] = {"inputs": torch.stack(inputs).numpy()}
        for precision in PRECISIONS:
            version = program if precision == "f32" else ferrule.quantize(program, samples)
            module = version.module()
            arrays[precision] = torch.stack([module(x) for x in inputs]).detach().numpy()
            model = ferrule.torch.to_onnx(version)
            (folder / f"{precision}.onnx").write_bytes(model.SerializeToString())
        np.savez(folder / "partial.npz", **arrays)
        (folder / "partial.npz").replace(references)
    with np.load(references) as saved:
        exact, rounded = saved["f32"], saved["int8"]
    norm = np.linalg.norm
    return {
        "variation": float(norm(exact - exact.mean(axis=0)) / norm(exact)),
        "loss": float(norm(rounded - exact) / norm(exact)),
    }


def check(folder: Path, precision: str, target: str) -> dict[str, Any]:
    """Compiles an exported model, and gives the measure that the contract bounds."""
    references = dict(np.load(folder / "references.npz"))
    with tempfile.TemporaryDirectory(prefix="ferrule-") as output:
        start = time.perf_counter()
        artifact = ferrule.compile(folder / f"{precision}.onnx", target, Path(output, "out"))
        seconds = time.perf_counter() - start
        with ferrule.VirtualMachine(artifact.path) as vm:
            outputs = np.stack([vm["main"](x) for x in references["inputs"]])
    layers = artifact.manifest["layers"]
    in_float = sum(layer["macs"] for layer in layers if layer["dtype"].startswith("f"))
    return {
        "deviation": check_outputs(outputs, references, precision, ours=True),
        "integer_share": 1 - in_float / sum(layer["macs"] for layer in layers),
        "compile_seconds": seconds,
    }


def _isolated(step: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """Runs a step in a process of its own, so that a crash is one row's result."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(step, *arguments).result()
        except (ferrule.Error, RuntimeFailedError, BrokenProcessPool) as error:
            return {"error": str(error).replace(f"{arguments[0]}/", "")}


def _passed(row: dict[str, Any], precision: str) -> bool:
    return "deviation" in row.get(precision, {})


def _cell(row: dict[str, Any], precision: str) -> str:
    if not _passed(row, precision):
        return "fails" if precision in row else "not run"
    return format(row[precision]["deviation"], ".0e" if precision == "f32" else ".2f")


def _markdown(results: dict[str, Any], parameters: dict[str, int]) -> str:
    rows, failures = [], []
    for name, count in sorted(parameters.items()):
        row = results.get(name, {})
        facts = row.get("export", {})
        rows.append(
            [name, f"{count / 1e6:.1f} M", str(image_size(name))]
            + [_cell(row, precision) for precision in PRECISIONS]
            + [f"{row['int8']['integer_share']:.0%}" if _passed(row, "int8") else "-"]
            + [f"{facts[key]:.1%}" if key in facts else "-" for key in ("loss", "variation")]
        )
        failures += [
            f"- {name}, {step}: `{' '.join(entry['error'].split())[:200]}`"
            for step, entry in row.items()
            if "error" in entry
        ]
    counts = [sum(_passed(results.get(name, {}), p) for name in parameters) for p in PRECISIONS]
    summary = "Of {} architectures, {} meet the contract in f32 and {} in int8."
    if unfinished := sum("not run" in row for row in rows):
        summary += f" **{unfinished} have not been run** at one precision or both."
    header = ["Architecture", "Parameters", "Size", "f32 error", "int8 ratio"]
    header += ["Integer MACs", "int8 loss", "Variation"]
    sections = [summary.format(len(rows), *counts), table(header, rows), "\n".join(failures)]
    return "\n\n".join(filter(None, sections))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="ARCHITECTURE", help="default: all, smallest first")
    add("--target", default="c_static -mcpu=native")
    add("--cache", type=Path, default=DEFAULT_CACHE, metavar="DIR", help="all take about 13 GB")
    add("--export-only", action="store_true", help="fill the cache, and compile nothing")
    add("--table-only", action="store_true", help="run nothing; show the results so far")
    add("--retry", action="store_true", help="check again what failed before")
    add("--restart", action="store_true", help="check again what has any result")
    add("--publish", action="store_true", help="write the table into docs/torchvision.md")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(architectures.names())):
        parser.error(f"not a torchvision architecture: {', '.join(unknown)}")
    return arguments


def main() -> int:
    arguments = _parse_arguments()
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    cache = arguments.cache / "sweep"
    cache.mkdir(parents=True, exist_ok=True)
    parameters = {
        n: architectures.parameter_count(n) for n in arguments.names or architectures.names()
    }
    if not arguments.names:
        parameters = {name: count for name, count in parameters.items() if count < _MAX_PARAMETERS}
    record = cache / "results.json"
    by_target = json.loads(record.read_text()) if record.exists() else {}
    results = by_target.setdefault(arguments.target, {})

    for name in [] if arguments.table_only else sorted(parameters, key=parameters.__getitem__):
        row = results.setdefault(name, {})
        row["export"] = _isolated(export, name, cache / name)
        if arguments.export_only or "error" in row["export"]:
            print(f"{name}: {row['export'].get('error', 'exported')}", flush=True)
            continue
        for precision in PRECISIONS:
            again = arguments.restart or (arguments.retry and not _passed(row, precision))
            if again or precision not in row:
                row[precision] = _isolated(check, cache / name, precision, arguments.target)
                outcome = row[precision].get("error") or _cell(row, precision)
                print(f"{name}, {precision}: {outcome}", flush=True)
                record.with_suffix(".partial").write_text(json.dumps(by_target, indent=1))
                record.with_suffix(".partial").replace(record)
    if arguments.export_only:
        return int(any("error" in results[name]["export"] for name in parameters))
    text = _markdown(results, parameters)
    print(f"\n{text}")
    if arguments.publish:
        replace_section(DOCS / "torchvision.md", "sweep", text)
    return int(
        not all(_passed(results.get(name, {}), p) for name in parameters for p in PRECISIONS)
    )


if __name__ == "__main__":
    sys.exit(main())
