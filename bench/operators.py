"""Runs the onnx package's backend cases through `ferrule.onnx_backend`, and writes the results
into docs/operators.md, or the list of the node cases that pass, to which the tests hold Ferrule.

Each case is judged by onnx's own comparison, at its own tolerance.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import re
import subprocess
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnx.backend.test.runner import Runner

import ferrule
from bench.markdown import DOCS, replace_section, table
from ferrule import onnx_backend
from ferrule.check import frameworks

PASSED, FIXED, REFUSED, WRONG, CRASHED = "passed", "fixed", "refused", "wrong", "crashed"
"""FIXED is a pass for which the backend fixed an input that decides a shape or an axis."""
DISPUTED = "disputed"
"""No pass: the output is not the stored one, but is what another implementation computes."""

PYTORCH_SUITES = ("pytorch-converted", "pytorch-operator")
PASSING_LIST = DOCS.parent / "test/end_to_end/conformance/passing.txt"
"""The version of onnx on the first line, and then one name a line."""
_IMPORTER = DOCS.parent / "build/bin/ferrule-import"

Result = tuple[str, str]
"""A verdict, and the message that goes with it."""


def load_cases(data: Path = Path(DATA_DIR)) -> list[TestCase]:
    """The node cases of the installed onnx, and the PyTorch suites that `data` holds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = list(load_model_tests(kind="node"))
    for suite in PYTORCH_SUITES:
        if (data / suite).is_dir():
            cases += sorted(load_model_tests(str(data), suite), key=lambda case: case.name)
    return cases


def model_of(case: TestCase) -> onnx.ModelProto:
    return case.model or onnx.load(Path(case.model_dir or "") / "model.onnx")


def data_sets(case: TestCase) -> Iterator[tuple[list[Any], list[Any]]]:
    def as_array(value: Any) -> Any:
        return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value

    def read(folder: Path, role: str) -> list[Any]:
        count = len(list(folder.glob(f"{role}_*.pb")))
        return [as_array(onnx.load_tensor(folder / f"{role}_{i}.pb")) for i in range(count)]

    if case.data_sets is None:
        for folder in sorted(Path(case.model_dir or "").glob("test_data_set*")):
            yield read(folder, "input"), read(folder, "output")
    for inputs, outputs in case.data_sets or ():
        yield list(map(as_array, inputs)), list(map(as_array, outputs))


def _witness(case: TestCase, inputs: Sequence[Any], outputs: Sequence[Any]) -> str | None:
    """Another implementation that gives `outputs`, to the case's own tolerance."""
    model = model_of(case)

    def in_f64() -> list[Any]:
        wide = [x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs]
        results = frameworks.onnx_evaluator(model)(wide)
        return [y.astype(np.float32) if y.dtype == np.float64 else y for y in results]

    witnesses: dict[str, Callable[[], list[Any]]] = {
        "ONNX Runtime": lambda: frameworks.onnx_runtime(model)(inputs),
        "onnx.reference": lambda: frameworks.onnx_evaluator(model)(inputs),
        "onnx.reference in f64": in_f64,
    }
    for name, run in witnesses.items():
        with contextlib.suppress(AssertionError, ferrule.Error):
            Runner.assert_similar_outputs(run(), outputs, case.rtol, case.atol)
            return name
    return None


def _flattened(values: Sequence[Any]) -> list[Any]:
    """Each sequence as its length and its items, since onnx cannot compare a scalar item."""
    return [
        item
        for value in values
        for item in ([np.array(len(value)), *value] if isinstance(value, list) else [value])
    ]


def judge(case: TestCase, **options: Any) -> Result:
    """`options` are those of `ferrule.compile`."""
    try:
        prepared = onnx_backend.prepare(model_of(case), **options)
        for inputs, expected in data_sets(case):
            outputs = prepared.run(inputs)
            if frameworks.draws_random_numbers(model_of(case)):
                assert [(y.dtype, y.shape) for y in outputs] == [
                    (y.dtype, y.shape) for y in expected
                ]
                return DISPUTED, "the stored type and shape; the values are random"
            try:
                Runner.assert_similar_outputs(
                    _flattened(expected), _flattened(outputs), case.rtol, case.atol
                )
            except AssertionError:
                if witness := _witness(case, inputs, outputs):
                    return DISPUTED, witness
                raise
    except ferrule.CompileError as error:
        return REFUSED, str(error)
    except (AssertionError, ferrule.Error) as error:
        return WRONG if isinstance(error, AssertionError) else CRASHED, str(error)
    return (FIXED if prepared.fixed_inputs else PASSED), ", ".join(prepared.fixed_inputs)


def _read(log: Path) -> dict[str, Result]:
    lines = log.read_text().splitlines() if log.exists() else []
    return {name: (verdict, detail) for name, verdict, detail in map(json.loads, lines)}


def _work(cases: Sequence[TestCase], log: Path, target: str) -> None:
    """A case stands as crashed until its verdict follows it in the log."""
    with log.open("a", buffering=1) as stream:
        for case in cases:
            print(json.dumps([case.name, CRASHED, "the process died"]), file=stream)
            print(json.dumps([case.name, *judge(case, target=target)]), file=stream)


def sweep(cases: Sequence[TestCase], log: Path, target: str) -> dict[str, Result]:
    """Runs the cases that `log` does not hold yet, in a process that may die."""
    while waiting := [case for done in [_read(log)] for case in cases if case.name not in done]:
        worker = multiprocessing.get_context("fork").Process(
            target=_work, args=(waiting, log, target)
        )
        worker.start()
        worker.join()
    return _read(log)


def passing(results: dict[str, Result]) -> set[str]:
    return {name for name, (verdict, _) in results.items() if verdict in (PASSED, FIXED)}


def read_list() -> tuple[str, set[str]]:
    """The version of onnx that the list was written with, and its cases."""
    heading, *names = PASSING_LIST.read_text().splitlines()
    return heading.removeprefix("onnx "), set(names)


def write_list(cases: Sequence[TestCase], results: dict[str, Result]) -> None:
    names = passing(results) & {case.name for case in cases if case.kind == "node"}
    for name in sorted(read_list()[1] - names):
        print(f"dropped from the list: {name}", file=sys.stderr)
    PASSING_LIST.write_text("\n".join([f"onnx {onnx.__version__}", *sorted(names), ""]))


def _operator_of(case: TestCase, by_name: dict[str, TestCase]) -> str:
    """An expanded case counts for the operator whose definition it spells out."""
    original = by_name.get(re.sub(r"_expanded(_ver\d+)?$", "", case.name), case)
    node = next((n for n in model_of(original).graph.node if n.op_type != "Constant"), None)
    return "Constant" if node is None else f"{node.domain}.{node.op_type}".lstrip(".")


def _reason(message: str) -> str:
    """The first problem of a refusal, without the place."""
    problem = next(line for line in message.splitlines() if "': " in line or line == message)
    return re.sub(
        r"; it comes from.*| \(\d+ \w+( nodes)? in all\)$",
        "",
        problem.partition("': ")[2] or problem,
    )


def _describe(verdict: str, detail: str) -> str:
    return f"disputed: Ferrule agrees with {detail}" if verdict == DISPUTED else verdict


def _counts(verdicts: Sequence[str]) -> list[str]:
    count = Counter(verdicts)
    numbers = (len(verdicts), count[PASSED] + count[FIXED], count[FIXED], count[REFUSED])
    return [f"{number:,}" for number in (*numbers, count[DISPUTED], count[WRONG], count[CRASHED])]


def write_page(cases: Sequence[TestCase], results: dict[str, Result]) -> None:
    page = DOCS / "operators.md"
    suites = defaultdict(list)
    for case in cases:
        label = f"node, onnx {onnx.__version__}" if case.kind == "node" else case.kind
        suites[label].append(results[case.name][0])
    header = ["Cases", "Pass", "With a fixed input", "Refused", "Disputed", "Wrong", "Crash"]
    rows = [[suite, *_counts(verdicts)] for suite, verdicts in suites.items()]
    replace_section(page, "totals", table(["Suite", *header], rows))

    by_name = {case.name: case for case in cases if case.kind == "node"}
    by_operator = defaultdict(list)
    for case in by_name.values():
        by_operator[_operator_of(case, by_name)].append(results[case.name])
    supported = subprocess.check_output([_IMPORTER, "--list-operators"], text=True).split()
    complete = []
    lines = [
        "| Operator | Pass | Cases | With a fixed input | The others |",
        "|---|---|---|---|---|",
    ]
    for name in supported:
        total, passed, fixed, *_ = _counts([verdict for verdict, _ in by_operator[name]])
        others = {
            _reason(detail) if verdict == REFUSED else _describe(verdict, detail)
            for verdict, detail in by_operator[name]
            if verdict not in (PASSED, FIXED)
        }
        if others:
            lines.append(
                f"| `{name}` | {passed} | {total} | {fixed} | {'; '.join(sorted(others))} |"
            )
        else:
            complete.append(f"`{name}` ({total}{f'; {fixed} fixed' * (fixed != '0')})")
    replace_section(page, "supported", "\n".join([f"{', '.join(complete)}.", "", *lines]))

    refused = [
        f"`{name}` ({sum(v == REFUSED for v, _ in outcomes)} of {len(outcomes)})"
        for name, outcomes in sorted(by_operator.items())
        if name not in supported
    ]
    replace_section(page, "refused", ", ".join(refused) + ".")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    parser.add_argument("log", type=Path, help="where the verdicts go; a sweep continues from it")
    parser.add_argument("--target", default="c_static -mcpu=generic")
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(DATA_DIR),
        help="a backend/test/data folder with the PyTorch suites, which onnx 1.24 no longer has",
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--only", metavar="REGEX", help="run these cases, and leave the page")
    instead.add_argument(
        "--write-list",
        action="store_true",
        help="write the list of passing cases, and leave the page",
    )
    parser.add_argument("--retry", action="store_true", help="run again what did not pass")
    arguments = parser.parse_args()

    cases = [c for c in load_cases(arguments.data) if re.search(arguments.only or "", c.name)]
    if arguments.retry:
        names = {case.name for case in cases}
        kept = [
            json.dumps([name, *result]) + "\n"
            for name, result in _read(arguments.log).items()
            if result[0] in (PASSED, FIXED) or name not in names
        ]
        arguments.log.write_text("".join(kept))
    results = sweep(cases, arguments.log, arguments.target)
    failures = [case.name for case in cases if results[case.name][0] in (WRONG, CRASHED)]
    for name in failures:
        print(f"{name}: {' '.join(results[name])}", file=sys.stderr)
    print(dict(Counter(results[case.name][0] for case in cases)))
    if arguments.write_list:
        write_list(cases, results)
    elif not arguments.only:
        write_page(cases, results)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
