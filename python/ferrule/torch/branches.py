"""Finds the branches on sizes that a module takes, and holds each run to the same sides.

Export assumes that an open size is 2 or more, so it settles `if n == 1` and leaves no record. Most
such branches change nothing, and 1 is a common size. So the module is exported again with the other
side taken, and a run refuses that size only if the program then differs.
"""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeGuardPythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from ..host.environment import log
from .guards import as_users, readable
from .locations import is_users

# Each further size that a module tests doubles the sets to try. The rest are refused untried.
_MOST_TRIALS = 7
_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")

Sizes = frozenset[str]
"""Sizes of inputs, as guards write them: `L['x'].size()[0]`."""


def export_with_branches(export: Callable[[], ExportedProgram]) -> ExportedProgram:
    """The program, with a guard for each branch that `export` took in the user's code."""
    usual = _Branches(frozenset())
    with usual.watched():
        program = export()
    pending, tried = dict(usual.doubts), set[Sizes]()
    refused: dict[Sizes, str] = {}
    while pending:
        ones = min(pending, key=lambda sizes: (len(sizes), sorted(sizes)))
        place = pending.pop(ones)
        if ones in tried or any(other <= ones for other in refused):
            continue
        tried.add(ones)
        trial, is_same = _Branches(ones), False
        if len(tried) <= _MOST_TRIALS:
            # The other side may raise anything.
            with contextlib.suppress(Exception), trial.watched():
                is_same = _are_same(program, export()) and set(trial.guards) <= set(usual.guards)
        if is_same:
            pending |= {ones | more: line for more, line in trial.doubts.items()}
        else:
            refused[ones] = place
    for ones, place in refused.items():
        usual.guards.append(as_users(f"{' + '.join(sorted(ones))} > {len(ones)}"))
        log.warning(
            "%s takes another branch if %s, so a run refuses that; if you need it, compile it as "
            "an entry point of its own",
            place,
            " and ".join(f"{readable(size)} is 1" for size in sorted(ones)),
        )
    program._guards_code = [*program._guards_code, *dict.fromkeys(usual.guards)]
    return program


def guards_of(program: ExportedProgram) -> list[str]:
    """One that has not been through a file still knows which of its guards the user's code made."""
    examples = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    env: Any = next((x.fake_mode.shape_env for x in examples if isinstance(x, FakeTensor)), None)
    made = [
        _text(env, guard.expr)
        for guard in getattr(env, "guards", ())
        if is_users(getattr(guard.sloc.framework_loc, "filename", "<string>"))
        and _is_of_inputs(env, guard.expr)
    ]
    recorded = program._guards_code
    return [as_users(guard) if guard in made else guard for guard in recorded]


class _Branches:
    """The branches of one export, which go as they would if each of `ones` were 1."""

    def __init__(self, ones: Sizes) -> None:
        self._ones = ones
        self.guards: list[str] = []
        self.doubts: dict[Sizes, str] = {}
        """Sizes that, if they were all 1, would turn the branch at that file and line."""

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.object(SymNode, "bool_", self._deciding(SymNode.bool_)))
            for name in _COMPARISONS if self._ones else ():
                comparing = self._comparing(getattr(torch.SymInt, name))
                stack.enter_context(mock.patch.object(torch.SymInt, name, comparing))
            yield

    def _deciding(self, usual: Callable[[SymNode], bool]) -> Callable[[SymNode], bool]:
        def decide(node: SymNode) -> bool:
            test, outcome = node.expr, usual(node)
            env, place = node.shape_env, _users_place()
            if not place or not _is_of_inputs(env, test):
                return outcome
            fact = test if outcome else ~test
            turning = _turning(env, fact)
            if turning is None:
                self.guards.append(as_users(_text(env, fact)))
                return outcome
            self.doubts = dict.fromkeys(turning, place) | self.doubts
            return outcome != (self._ones & _names(env, fact.free_symbols) in turning)

        return decide

    def _comparing(self, usual: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """`n > 1 and flag` gives the comparison itself if that is false, so it must be a bool."""

        def compare(size: Any, other: Any) -> Any:
            result = usual(size, other)
            if not isinstance(result, torch.SymBool) or not _users_place():
                return result
            env, test = result.node.shape_env, result.node.expr
            outcome = _verdict(test) if _is_of_inputs(env, test) else None
            if outcome is None:
                return result
            turning = _turning(env, test if outcome else ~test) or ()
            is_turned = self._ones & _names(env, test.free_symbols) in turning
            return not outcome if is_turned else result

        return compare


def _users_place() -> str | None:
    """The file and line that asks something of a size, if it is the user's."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename in (__file__, torch.__file__):
        frame = frame.f_back
    file = frame.f_code.co_filename
    return f"{file}:{frame.f_lineno}" if is_users(file) else None


def _is_of_inputs(env: Any, test: Any) -> bool:
    symbols = getattr(test, "free_symbols", ())
    return bool(symbols) and all(env.var_to_sources.get(symbol) for symbol in symbols)


def _names(env: Any, symbols: Any) -> Sizes:
    return frozenset(_text(env, symbol) for symbol in symbols)


def _turning(env: Any, fact: Any) -> list[Sizes] | None:
    """Each set of sizes that makes a fact false by being 1. None if more than that decides it."""
    symbols = fact.free_symbols
    if any(env.var_to_range[symbol].lower != 2 for symbol in symbols) or not _verdict(fact):
        return None
    sets = (x for n in range(len(symbols)) for x in itertools.combinations(symbols, n + 1))
    verdicts = {_names(env, ones): _verdict(fact, ones) for ones in sets}
    return None if None in verdicts.values() else [x for x, holds in verdicts.items() if not holds]


def _verdict(fact: Any, ones: Any = ()) -> bool | None:
    """Whether it holds with those symbols at 1 and the others at 2 or more. None if that varies."""
    larger = ValueRanges(2, sys.maxsize)
    ranges = {s: ValueRanges(1, 1) if s in ones else larger for s in fact.free_symbols}
    try:
        bounds = bound_sympy(fact, ranges)
    except Exception:  # PyTorch has no bounds for some functions, or at a division by zero.
        return None
    return bool(bounds.lower) if bounds.is_singleton() else None


def _text(env: Any, expression: Any) -> str:
    sources = env.var_to_sources
    return str(ShapeGuardPythonPrinter(sources, lambda s: s.name, sources).doprint(expression))


def _are_same(first: ExportedProgram, second: ExportedProgram) -> bool:
    def described(program: ExportedProgram) -> Any:
        parts = program.graph_module.modules()
        code = [part.code for part in parts if isinstance(part, GraphModule)]
        targets = [spec.target for spec in program.graph_signature.input_specs]
        return code, targets, program.call_spec.out_spec, set(program._guards_code)

    def is_equal(a: Any, b: Any) -> bool:
        return a is b or (torch.is_tensor(a) and a.dtype == b.dtype and torch.equal(a, b))

    return described(first) == described(second) and all(
        is_equal(value, second.constants[name]) for name, value in first.constants.items()
    )
