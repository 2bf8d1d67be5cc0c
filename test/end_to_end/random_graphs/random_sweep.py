"""Compiles random graphs, many to a module, and compares them with two references.

A graph's seed decides its module, and so its opset and target.
"""

import argparse
import math
import multiprocessing
import os
import shlex
import signal
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from ferrule import _native
from ferrule.check import frameworks
from ferrule.check.tolerances import MODEL_TOLERANCE, compare_float
from ferrule.runtime.standalone import StandaloneMachine, open_machine
from random_graphs import OPSETS, RUNS, RandomGraph, joined, shapes_of
from running import ARM_CPUS, require_cpu, target

GRAPHS_PER_MODULE = 20
MMA = "c7x -mmalib=1"
_OFTEN = ("x86-64-v3", MMA, "generic", "native")
CPUS = (*_OFTEN, "c7x", *_OFTEN, *ARM_CPUS)
"""Modules take these in turn. Their number shares no factor with 2 or with that of the opsets, so
each meets every opset, with bounds and without."""
while math.gcd(len(CPUS), 2 * len(OPSETS)) > 1:
    CPUS += ("generic",)

_NEEDS_BOUNDS = ("c7x", *(known.cpu for known in _native.Target.all() if known.bare_metal))
_MOST_C7X_TENSORS = 64
"""The firmware's limit on outputs, which is below that on inputs."""
_SECONDS_TO_RUN = 120
"""A run takes milliseconds. This only ends one that hangs."""


@dataclass(frozen=True)
class Module:
    number: int
    seeds: range
    cpu: str

    @classmethod
    def numbered(cls, number, cpu=None):
        seeds = range(number * GRAPHS_PER_MODULE, (number + 1) * GRAPHS_PER_MODULE)
        return cls(number, seeds, cpu or CPUS[number % len(CPUS)])

    @classmethod
    def of_graph(cls, seed, cpu=None):
        return replace(cls.numbered(seed // GRAPHS_PER_MODULE, cpu), seeds=range(seed, seed + 1))

    @property
    def is_unbounded(self):
        """One open dimension changes how the whole arena is planned, so all are open, or none."""
        return self.number % 2 == 0 and not self.cpu.startswith(_NEEDS_BOUNDS)

    @property
    def command(self):
        """Runs this module again."""
        count = f"--first {self.seeds.start} --graphs {len(self.seeds)}"
        return f"./dev sweep {count} --cpu {shlex.quote(self.cpu)}"

    def graphs(self):
        return [RandomGraph(seed, OPSETS[self.number % len(OPSETS)]) for seed in self.seeds]

    def halves(self):
        middle = len(self.seeds) // 2
        return replace(self, seeds=self.seeds[:middle]), replace(self, seeds=self.seeds[middle:])


@dataclass
class Outcome:
    verdicts: Counter
    kernels: Counter
    """Of the layers, from the manifests."""
    failures: list

    def __add__(self, other):
        return Outcome(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def agree(actual, expected, margin=None):
    """`margin` is the largest difference allowed, in place of the contract for floats."""
    if margin is None or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return compare_float([actual], [expected], MODEL_TOLERANCE).passed
    return bool(np.max(np.abs(actual - expected)) <= margin)


class DisagreementError(Exception):
    pass


def judge(graph, runs, units):
    """`runs` has the outputs of each run by name. Says which references they agree with.

    Where the references differ from each other, Ferrule must agree with one of them.
    """
    try:
        session = frameworks.onnx_runtime(joined([graph]))
        second = [session([x.arrays[run] for x in graph.inputs]) for run in range(RUNS)]
    except ferrule.RunError:
        second = None
    verdict = "both references" if second else "onnx.reference; ONNX Runtime lacks a kernel"
    for number, output in enumerate(graph.outputs):
        margin = output.unit and output.unit * (units + 0.01)
        for run, expected in enumerate(output.arrays):
            ours = runs[run][output.name]
            theirs = second[run][number] if second else expected
            if not agree(ours, expected, margin) and not agree(ours, theirs, margin):
                detail = compare_float([ours], [expected], MODEL_TOLERANCE).detail
                raise DisagreementError(f"{output.name} is wrong in run {run}: {detail}")
            if not agree(theirs, expected, margin):
                verdict = "one reference; they differ"
    return verdict


def _give_up(*_):
    raise ferrule.RunError(f"the run took over {_SECONDS_TO_RUN} seconds")


def compile_and_judge(module):
    return _compile_and_judge(module, module.graphs())


def _compile_and_judge(module, graphs):
    inputs = [x for graph in graphs for x in graph.inputs]
    names = [y.name for graph in graphs for y in graph.outputs]
    if module.cpu.startswith("c7x") and max(len(inputs), len(names)) > _MOST_C7X_TENSORS:
        first, second = graphs[: len(graphs) // 2], graphs[len(graphs) // 2 :]
        return _compile_and_judge(module, first) + _compile_and_judge(module, second)
    with tempfile.TemporaryDirectory(prefix="ferrule-") as folder:
        shapes = shapes_of(graphs, module.is_unbounded)
        artifact = ferrule.compile(joined(graphs), target(module.cpu), f"{folder}/out", shapes)
        with open_machine(artifact) as machine:
            # The signal ends a hang in this process. An emulator is stopped by the exception.
            is_emulated = isinstance(machine, StandaloneMachine)
            signal.signal(signal.SIGALRM, _give_up if is_emulated else signal.SIG_DFL)
            signal.alarm(_SECONDS_TO_RUN)
            outputs = machine.stream([[x.arrays[run] for x in inputs] for run in range(RUNS)])
            signal.alarm(0)
    runs = [dict(zip(names, arrays, strict=True)) for arrays in outputs]
    kernels = Counter(layer["kernel"] for layer in artifact.manifest["layers"])
    outcome = Outcome(Counter(), kernels, [])
    for graph in graphs:
        try:
            outcome.verdicts[judge(graph, runs, units=2 if module.cpu == MMA else 1)] += 1
        except DisagreementError as error:
            alone = Module.of_graph(graph.seed, module.cpu)
            outcome.failures.append(f"{error}\n  alone: {alone.command}\n  here: {module.command}")
    return outcome


def _processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"))


def run_module(module):
    """In a process that may die. A module that gives no outputs is halved to find out why."""
    try:
        with _processes(1) as process:
            return process.submit(compile_and_judge, module).result()
    except BrokenProcessPool:
        problem = "the process crashed or hung"
    except ferrule.Error as error:
        problem = str(error)
    outcome = Outcome(Counter(), Counter(), [])
    if len(module.seeds) > 1:
        outcome = sum(map(run_module, module.halves()), outcome)
    if not outcome.failures:
        outcome.failures.append(f"{problem}\n  {module.command}")
    return outcome


def modules_of(seeds, cpu=None):
    numbers = range(seeds.start // GRAPHS_PER_MODULE, (seeds.stop - 1) // GRAPHS_PER_MODULE + 1)
    for module in (Module.numbered(number, cpu) for number in numbers):
        start, stop = max(module.seeds.start, seeds.start), min(module.seeds.stop, seeds.stop)
        yield replace(module, seeds=range(start, stop))


def _save(module, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for graph in module.graphs():
        onnx.save(joined([graph]), folder / f"{graph.seed}.onnx")
        for run in range(RUNS):
            inputs = {x.name: x.arrays[run] for x in graph.inputs}
            np.savez(folder / f"{graph.seed}_run{run}.npz", **inputs)
        print(f"{graph.seed}.onnx: shapes={shapes_of([graph], module.is_unbounded)}")


def main():
    parser = argparse.ArgumentParser(prog="./dev sweep", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first graph's seed")
    parser.add_argument("--graphs", type=int, default=1500, help="how many (default: 1500)")
    parser.add_argument("--cpu", help="one target for all, such as generic or 'c7x -mmalib=1'")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--save", type=Path, metavar="DIR", help="also write graphs and inputs")
    arguments = parser.parse_args()
    if arguments.first < 0 or arguments.graphs < 1 or arguments.jobs < 1:
        parser.error("--first must not be negative, and --graphs and --jobs must be positive")
    # A sanitizer's runtime is in this process by now, and would only slow the C compiler.
    os.environ.pop("LD_PRELOAD", None)

    seeds = range(arguments.first, arguments.first + arguments.graphs)
    modules = list(modules_of(seeds, arguments.cpu))
    for module in modules:
        try:
            require_cpu(module.cpu)
        except (pytest.skip.Exception, ferrule.Error) as reason:
            parser.error(f"{module.cpu}: {reason}; choose a target with --cpu")
        if arguments.save:
            _save(module, arguments.save)
    total = Outcome(Counter(), Counter(), [])
    with _processes(arguments.jobs) as processes:
        for module, outcome in zip(modules, processes.map(run_module, modules), strict=True):
            agreed = f"{outcome.verdicts.total()} of {len(module.seeds)} agree"
            print(f"from {module.seeds.start}, {module.cpu}: {agreed}", flush=True)
            for failure in outcome.failures:
                print(f"FAILED: {failure}", flush=True)
            total += outcome
    print(f"layers by kernel: {dict(total.kernels.most_common())}")
    print(f"{total.verdicts.total()} of {len(seeds)} graphs agree with {dict(total.verdicts)}")
    return 1 if total.failures else 0


if __name__ == "__main__":
    sys.exit(main())
