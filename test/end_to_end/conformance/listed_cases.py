"""Holds Ferrule to the list of onnx's node cases that pass.

The cases are dealt out to several test files, because pytest-xdist gives each file to one worker.
"""

import functools
import warnings

import onnx
import pytest

from build_tree import ROOT
from running import require_tools, target

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT)
    from bench import operators

PARTS = 4
REWRITE = "CC=tcc python -m bench.operators $(mktemp) --write-list"

_LEAST_SHARE_FOUND = 0.9
"""Of the list, in another version of onnx, which may rename or remove a few cases."""


@functools.cache
def node_cases():
    return sorted((c for c in operators.load_cases() if c.kind == "node"), key=lambda c: c.name)


def check_results(results, listed):
    """No case may be wrong or crash, and those that are listed must pass."""
    passing = operators.passing(results)
    lost = listed - passing
    failures = [
        f"{name}: {verdict}: {detail}"
        for name, (verdict, detail) in results.items()
        if name in lost or verdict in (operators.WRONG, operators.CRASHED)
    ]
    assert not failures, "\n".join(failures)
    if new := sorted(passing - listed):
        warnings.warn(f"{', '.join(new)} pass but are not listed; run {REWRITE}", stacklevel=1)


def check_names(names, listed, version):
    """A listed case that onnx no longer has would otherwise go unnoticed."""
    missing = sorted(listed - names)
    allowed = 0 if version == onnx.__version__ else (1 - _LEAST_SHARE_FOUND) * len(listed)
    message = f"onnx {onnx.__version__} lacks {', '.join(missing)}; run {REWRITE}"
    assert len(missing) <= allowed, message
    if missing:
        warnings.warn(message, stacklevel=1)


def check_part(number, folder, monkeypatch):
    require_tools("tcc")
    monkeypatch.setenv("CC", "tcc")
    cases = node_cases()[number - 1 :: PARTS]
    results = operators.sweep(cases, folder / "verdicts.jsonl", target("generic"))
    version, listed = operators.read_list()
    check_names({case.name for case in node_cases()}, listed, version)
    check_results(results, listed)
