"""Compiles the samples of PyTorch's operator database, compares the results with PyTorch's, and
writes docs/pytorch-operators.md and the list of the translations that this has verified.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import gc
import itertools
import json
import multiprocessing
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import onnx
import torch

import ferrule
from bench.markdown import DOCS, replace_section, table
from bench.torch_samples import TYPES, Sample, operators, samples_of
from ferrule.torch import export, unsupported
from ferrule.torch.boundary import translate_program
from ferrule.torch.translations import TRANSLATIONS

RIGHT, REFUSED, WRONG, CRASHED = "right", "refused", "wrong", "crashed"
UNEXPORTED = "unexported"
"""torch.export itself cannot trace the sample, so it never gets to Ferrule."""

VERIFIED_LIST = DOCS.parent / "test/python/torch/verified.txt"
TARGET = "c_static -mcpu=generic"
_BATCH = 10
# Each export has a fixed cost, but that of a very large one grows faster than its size.
_MOST_TOGETHER = 100
# PyTorch says these of an operator whatever its arguments are, so one try speaks for all its uses.
_NEVER_TRACED = re.compile(r"(DataDependentOutput|DynamicOutputShape)Exception")


class Result(NamedTuple):
    verdict: str
    detail: str = ""
    translations: Sequence[str] = ()
    """Those that a right sample went through."""


class _One(torch.nn.Module):
    def __init__(self, sample: Sample) -> None:
        super().__init__()
        self.sample = sample

    def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        with contextlib.suppress(Exception):  # The sample then has no outputs.
            return self.sample(tensors)
        return []


class _Together(torch.nn.Module):
    """Outputs and operations are named after their samples: `sample3.0`, `sample3.add`."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        for number, sample in enumerate(samples):
            self.add_module(f"sample{number}", _One(sample))

    def forward(self, groups: list[list[torch.Tensor]]) -> dict[str, list[torch.Tensor]]:
        pairs = zip(self.named_children(), groups, strict=True)
        return {name: module(group) for (name, module), group in pairs}


def _halves(items: Sequence[Any]) -> tuple[Any, Any]:
    return items[: len(items) // 2], items[len(items) // 2 :]


def _blamed(program: Any, error: Exception) -> set[int]:
    """The samples that use the operator which PyTorch blames, if it blames one."""
    blamed = re.search(r"While executing .*?target=torch\.ops\.([\w.]+)", str(error.__cause__))
    nodes = program.graph.nodes if program and blamed else ()
    stacks = (n.meta["nn_module_stack"] for n in nodes if blamed and str(n.target) == blamed[1])
    return {int(n) for stack in stacks for n in re.findall(r"'sample(\d+)'", str(stack))}


def _parts(count: int, alone: set[int]) -> Sequence[Sequence[int]]:
    """The samples that are blamed go apart. If none is, halves do."""
    if not alone:
        return _halves(range(count))
    size = 1 if len(alone) <= _BATCH else _BATCH
    groups = (sorted(alone)[n : n + size] for n in range(0, len(alone), size))
    return [[n for n in range(count) if n not in alone], *groups]


def judge(samples: Sequence[Sample], target: str = TARGET) -> list[Result]:
    """The samples share one model, since each export has a high fixed cost."""
    if not samples:
        return []
    inputs = [[tensor.clone() for tensor in sample.tensors] for sample in samples]
    failure, program = Result(UNEXPORTED), None
    try:
        with export.quiet():
            program = torch.export.export(_Together(samples), (inputs,))
        failure = Result(CRASHED)
        with mock.patch.object(export, "translate_program", wraps=translate_program) as spy:
            model = export.to_onnx(program)
    except Exception as error:
        if len(samples) > 1:
            found: dict[int, Result] = {}
            blamed = _blamed(program, error)
            parts = _parts(len(samples), blamed)
            if blamed and _NEVER_TRACED.search(str(error)):
                found, parts = dict.fromkeys(blamed, _refusal(str(error))), parts[:1]
            for part in parts:
                found |= zip(part, judge([samples[n] for n in part], target), strict=True)
            return [found[n] for n in range(len(samples))]
        if isinstance(error, ferrule.CompileError):
            return [_refusal(str(error))]
        return [failure._replace(detail=f"{type(error).__name__}: {unsupported.root_cause(error)}")]
    results = dict.fromkeys(range(len(samples)), Result(UNEXPORTED))
    results |= _Model(samples, model, target).judge([n for n in results if _outputs(model, n)])
    ends = iter(spy.call_args.args[0].graph.output_node().args[0][-len(model.graph.output) :])
    used = [
        _translations(itertools.islice(ends, len(_outputs(model, n)))) for n in range(len(samples))
    ]
    return [
        result._replace(translations=used[n]) if result.verdict == RIGHT else result
        for n, result in sorted(results.items())
    ]


def _outputs(model: onnx.ModelProto, number: int) -> list[str]:
    return [v.name for v in model.graph.output if v.name.startswith(f"sample{number}.")]


def _translations(ends: Iterable[Any]) -> list[str]:
    seen, pending = set(), list(ends)
    while pending:
        node = pending.pop()
        # An empty result is not computed.
        if node not in seen and 0 not in [
            s for s in getattr(node.meta.get("val"), "shape", ()) if isinstance(s, int)
        ]:
            seen.add(node)
            pending += node.all_input_nodes
    names = {unsupported.name_of(node.target) for node in seen}
    return sorted(names & TRANSLATIONS.keys())


def _refusal(message: str) -> Result:
    """A refusal counts only if it names the line of the model."""
    found = re.search(r"^(.*)\(.*\.py:\d+\): (.*)", message, re.MULTILINE)
    if not found:
        return Result(CRASHED, f"refused with no line: {message}")
    reason = found[2].removeprefix("this PyTorch operator is not supported: ")
    reason = re.sub(r"; it comes from .*| \(\d+ \S+ nodes in all\)", "", reason)
    operator = re.search(r"\w+::\w+", found[1])
    if operator and reason.startswith(unsupported.NO_TRANSLATION):
        return Result(REFUSED, f"no translation of `{operator[0]}`")
    return Result(REFUSED, reason)


class _Model:
    def __init__(self, samples: Sequence[Sample], model: onnx.ModelProto, target: str) -> None:
        self.samples, self.model, self.target = samples, model, target

    def judge(self, numbers: list[int]) -> dict[int, Result]:
        if not numbers:
            return {}
        outputs = [name for number in numbers for name in _outputs(self.model, number)]
        try:
            with tempfile.TemporaryDirectory(prefix="ferrule-") as folder:
                artifact = ferrule.compile(self.model, self.target, folder, outputs=outputs)
                with ferrule.VirtualMachine(artifact.path) as vm:
                    return self._compare(vm, numbers)
        except ferrule.Error as error:
            is_refusal = isinstance(error, ferrule.CompileError)
            lines = re.finditer(r"^.* 'sample(\d+)\..*", str(error) * is_refusal, re.MULTILINE)
            if refused := {int(line[1]): _refusal(line[0]) for line in reversed(list(lines))}:
                return refused | self.judge([n for n in numbers if n not in refused])
            if len(numbers) > 1:
                first, second = _halves(numbers)
                return self.judge(first) | self.judge(second)
            return {numbers[0]: _refusal(str(error)) if is_refusal else Result(CRASHED, str(error))}

    def _compare(self, vm: ferrule.VirtualMachine, numbers: list[int]) -> dict[int, Result]:
        results = dict.fromkeys(numbers, Result(RIGHT))
        variants = [dict(sample.variants()) for sample in self.samples]
        for variant in dict.fromkeys(name for own in variants for name in own):
            groups = [own.get(variant, own["plain"]) for own in variants]
            names = (value.name for value in self.model.graph.input)
            inputs = dict(zip(names, itertools.chain(*groups), strict=True))
            arrays = vm.run([inputs[info.name] for info in vm.interface.inputs])
            outputs = {i.name: a for i, a in zip(vm.interface.outputs, arrays, strict=True)}
            for n in numbers:
                if results[n].verdict == RIGHT and variant in variants[n]:
                    actual = [outputs[name] for name in _outputs(self.model, n)]
                    if problem := self.samples[n].difference(variant, groups[n], actual):
                        results[n] = Result(WRONG, problem)
        return results


Results = dict[str, dict[str, Result]]
"""By operator, and then by the sample's label."""


def _read(log: Path) -> Results:
    lines = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    return {name: {k: Result(*r) for k, r in results.items()} for name, results in lines}


def judge_operators(ops: Sequence[Any], most: int | None, target: str = TARGET) -> Results:
    with export.quiet():
        groups = {op.full_name: samples_of(op, most) for op in ops}
        flat = list(itertools.chain(*groups.values()))
        starts = range(0, len(flat), _MOST_TOGETHER)
        results = iter([r for n in starts for r in judge(flat[n : n + _MOST_TOGETHER], target)])
    return {name: {s.label: next(results) for s in samples} for name, samples in groups.items()}


def _work(batches: Sequence[Sequence[Any]], log: Path, most: int | None, target: str) -> None:
    torch.set_num_threads(1)
    gc.freeze()  # Or each full collection would walk the whole database.
    # Each decomposition would list all of PyTorch's operators twice, and the list does not change.
    listing = "_collect_all_valid_cia_ops"
    once = functools.cache(getattr(torch.export.decomp_utils, listing))
    for module in (torch.export.decomp_utils, torch.export.exported_program):
        setattr(module, listing, once)
    with log.open("a", buffering=1) as stream:
        for batch in batches:
            for entry in judge_operators(batch, most, target).items():
                print(json.dumps(entry), file=stream)


def sweep(ops: dict[str, Any], log: Path, most: int | None, target: str) -> Results:
    """Runs the operators that `log` does not hold yet, in a process that may die."""

    def run(names: Sequence[str], size: int) -> list[str]:
        """Returns those that are still waiting."""
        batches = [[ops[name] for name in names[n : n + size]] for n in range(0, len(names), size)]
        arguments = (batches, log, most, target)
        worker = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
        worker.start()
        worker.join()
        return [name for done in [_read(log)] for name in names if name not in done]

    while waiting := run(
        [name for done in [_read(log)] for name in ops if name not in done], _BATCH
    ):
        if dead := run(waiting[:_BATCH], 1):
            with log.open("a") as stream:
                died = {"f32 all": Result(CRASHED, "the process died")}
                print(json.dumps([dead[0], died]), file=stream)
    return {name: results for name, results in _read(log).items() if name in ops}


def write_page(results: Results) -> None:
    page = DOCS / "pytorch-operators.md"
    rows = []
    for label in TYPES:
        count = Counter(
            result.verdict
            for own in results.values()
            for sample, result in own.items()
            if sample.startswith(label)
        )
        total = count.total() - count[UNEXPORTED]
        rest = (count[REFUSED], count[WRONG], count[CRASHED], count[UNEXPORTED])
        right = f"{count[RIGHT]:,} ({count[RIGHT] / total:.1%})"
        rows.append([label, f"{total:,}", right, *map(str, rest)])
    header = [f"PyTorch {torch.__version__.partition('+')[0]}", "Samples", "Right", "Refused"]
    replace_section(page, "totals", table([*header, "Wrong", "Crash", "Not exported"], rows))

    whole: list[str] = []
    partial = []
    for name, own in sorted(results.items()):
        exported = [result for result in own.values() if result.verdict != UNEXPORTED]
        others = [result for result in exported if result.verdict != RIGHT]
        if others:
            reasons = {r.verdict: r.detail for r in reversed(others)}
            text = "; ".join(d if v == REFUSED else f"**{v}**: {d}" for v, d in reasons.items())
            partial.append(
                f"| `{name}` | {len(exported) - len(others)} of {len(exported)} | {text} |"
            )
        elif exported:
            whole.append(f"`{name}`")
    replace_section(page, "supported", ", ".join(whole) + ".")
    heading = ["| Operator | Right | The first of the others |", "|---|---|---|"]
    replace_section(page, "others", "\n".join(heading + partial))
    verified = {name for own in results.values() for r in own.values() for name in r.translations}
    VERIFIED_LIST.write_text("".join(f"{name}\n" for name in sorted(verified)))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.torch_operators", description=__doc__)
    parser.add_argument("log", type=Path, help="where the verdicts go; a sweep continues from it")
    parser.add_argument("--target", default=TARGET)
    parser.add_argument("--samples", type=int, help="the most for one operator (default: all)")
    parser.add_argument("--only", metavar="REGEX", help="run these operators, and leave the page")
    parser.add_argument("--retry", action="store_true", help="run again what was not all right")
    arguments = parser.parse_args()

    ops = {name: op for name, op in operators().items() if re.search(arguments.only or "", name)}
    if arguments.retry:
        kept = [
            json.dumps([name, own]) + "\n"
            for name, own in _read(arguments.log).items()
            if name not in ops or all(r.verdict in (RIGHT, UNEXPORTED) for r in own.values())
        ]
        arguments.log.write_text("".join(kept))
    results = sweep(ops, arguments.log, arguments.samples, arguments.target)
    listed = [(name, *item) for name, own in results.items() for item in own.items()]
    failures = [entry for entry in listed if entry[2].verdict in (WRONG, CRASHED)]
    for name, label, result in failures:
        print(f"{name}, {label}: {result.verdict}: {result.detail}", file=sys.stderr)
    print(dict(Counter(result.verdict for _, _, result in listed)))
    if not arguments.only:
        write_page(results)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
