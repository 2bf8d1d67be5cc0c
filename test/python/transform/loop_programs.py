"""Random loop programs, each as IR and as Python that computes the same.

`@main` reads `%x` (4x8 integers) and `%f` (32 floats), and writes `%y` and `%g` of the same types.
Indices stay far below 2**31, and every buffer is written before it is read.
"""

import contextlib
import itertools
import operator
import random
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

ROWS, COLUMNS = 4, 8
GRID, LINE = f"memref<{ROWS}x{COLUMNS}xi32>", f"memref<{ROWS * COLUMNS}xf32>"
_TEMPORARIES = (
    GRID,
    f"memref<{ROWS}x{COLUMNS}xi32, strided<[1, 5], offset: 2>>",
    f"memref<{ROWS}x{COLUMNS}xi32, affine_map<(i, j) -> (j floordiv 2, i, j mod 2)>>",
)
_NARROW = {"bf16": ml_dtypes.bfloat16, "f8E5M2": ml_dtypes.float8_e5m2}
_COMPARISONS = {"slt": operator.lt, "sge": operator.ge, "eq": operator.eq, "ne": operator.ne}
_BINARY = {"addi": operator.add, "subi": operator.sub, "minsi": min, "maxsi": max}


def _towards_zero(a, b):
    return abs(a) // b * (1 if a >= 0 else -1)


_BY_A_CONSTANT = {
    "muli": operator.mul,
    "floordivsi": operator.floordiv,
    "divsi": _towards_zero,
    "remsi": lambda a, b: a - _towards_zero(a, b) * b,
}


def _wrap(number):
    return (int(number) + 2**31) % 2**32 - 2**31


@dataclass(frozen=True)
class Term:
    name: str
    type: str
    extent: Any = None
    """For the counter of a loop, a bound that it stays below."""


class Program:
    """Each statement is a line of IR and a function of the dictionary of values."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._pick = self._random.choice
        self._names = (f"%v{n}" for n in itertools.count())
        self._lines, self._actions, self._terms = [], [], []
        self._readable, self._writable = [Term("%x", GRID)], []
        self._build()
        self.text = "\n".join(
            [
                f"func.func @main(%x: {GRID}, %f: {LINE}, %y: {GRID} {{ferrule.output}},",
                f"                %g: {LINE} {{ferrule.output}}) {{",
                *self._lines,
                "return\n}",
            ]
        )

    def evaluate(self, x, f):
        values = {"%x": x, "%f": f, "%y": np.zeros_like(x), "%g": np.zeros_like(f)}
        with np.errstate(all="ignore"):
            self._run(self._actions, values)
        return values["%y"], values["%g"]

    @staticmethod
    def _run(actions, values):
        for action in actions:
            action(values)

    def _do(self, line, function, *operands):
        self._lines.append(line.format(*(term.name for term in operands)))
        self._actions.append(lambda values: function(*(values[t.name] for t in operands)))

    def _let(self, type, text, function, *operands):
        term = Term(next(self._names), type)
        self._lines.append(f"{term.name} = {text.format(*(t.name for t in operands))}")

        def define(values):
            result = function(*(values[t.name] for t in operands))
            values[term.name] = _wrap(result) if type == "i32" else result

        self._actions.append(define)
        return term

    @contextlib.contextmanager
    def _block(self, opening, closing="}", terms=()):
        """Gives the list that the block's actions go to."""
        outer = self._actions, self._terms
        self._actions, self._terms = [], [*self._terms, *terms]
        self._lines.append(opening)
        yield self._actions
        self._lines.append(closing)
        self._actions, self._terms = outer

    def _constant(self, number, type="index"):
        return self._let(type, f"arith.constant {number} : {type}", lambda: number)

    def _binary(self, name, a, b):
        function = (_BINARY | _BY_A_CONSTANT | {"xori": operator.xor})[name]
        return self._let(a.type, f"arith.{name} {{}}, {{}} : {a.type}", function, a, b)

    def _affine(self, expression, *operands):
        """`expression` is Python, over `a` and `b`."""
        text = expression.replace("//", "floordiv").replace("%", "mod")
        symbols = ", ".join("ab"[: len(operands)])
        holes = ", ".join(["{}"] * len(operands))
        line = f"affine.apply affine_map<()[{symbols}] -> ({text})>()[{holes}]"
        return self._let("index", line, eval(f"lambda {symbols}: {expression}"), *operands)

    def _integer(self, type, depth=2):
        known = [term for term in self._terms if term.type == type]
        kind = self._pick(["leaf", "binary", "constant", "split", "other"]) if depth else "leaf"
        if kind == "leaf":
            if known and self._random.random() < 0.8:
                return self._pick(known)
            return self._constant(self._random.randint(-9, 9), type)
        a = self._integer(type, depth - 1)
        if kind == "binary":
            return self._binary(self._pick(list(_BINARY)), a, self._integer(type, depth - 1))
        if kind == "constant":
            by = self._constant(self._pick([1, 2, 3, 4, 8]), type)
            return self._binary(self._pick(list(_BY_A_CONSTANT)), a, by)
        if kind == "split":
            low, high = self._pick([2, 3, 4]), self._pick([4, 6, 8, 12])
            if type == "index" and self._random.random() < 0.5:
                b = self._integer(type, 0)
                return self._affine(f"((a * {self._pick([1, 4])} + b) % {high}) // {low}", a, b)
            rest = self._binary("remsi", a, self._constant(high, type))
            divide = self._pick(["divsi", "floordivsi"])
            return self._binary(divide, rest, self._constant(low, type))
        if type == "i32":
            return self._binary("xori", a, self._load(self._pick(self._readable)))
        chosen = self._condition(0), a, self._integer(type, 0)
        text = "arith.select {}, {}, {} : index"
        return self._let(type, text, lambda c, p, q: p if c else q, *chosen)

    def _condition(self, depth=1):
        type, name = self._pick(["index", "i32"]), self._pick(list(_COMPARISONS))
        sides = self._integer(type, depth), self._integer(type, 0)
        return self._let(
            "i1", f"arith.cmpi {name}, {{}}, {{}} : {type}", _COMPARISONS[name], *sides
        )

    def _subscript(self, extent):
        counters = [term for term in self._terms if term.extent and term.extent <= extent]
        kind = self._pick(["counter", "wrapped", "clamped"])
        if kind == "counter" and counters:
            return self._pick(counters)
        index = self._integer("index", 1)
        if kind == "wrapped":
            return self._affine(f"a % {extent}", index)
        low = self._binary("maxsi", index, self._constant(0))
        return self._binary("minsi", low, self._constant(extent - 1))

    def _place(self, buffer):
        return [self._subscript(ROWS), self._subscript(COLUMNS)] if "x" in buffer.type[7:] else []

    def _load(self, buffer, at=None, type="i32"):
        at = self._place(buffer) if at is None else at
        text = f"memref.load {{}}[{', '.join(['{}'] * len(at))}] : {buffer.type}"
        return self._let(type, text, lambda array, *index: array[index], buffer, *at)

    def _store(self, value, buffer, at=None):
        at = self._place(buffer) if at is None else at
        text = f"memref.store {{}}, {{}}[{', '.join(['{}'] * len(at))}] : {buffer.type}"
        self._do(text, lambda v, array, *index: array.__setitem__(index, v), value, buffer, *at)

    @contextlib.contextmanager
    def _loop(self, begin, end, step=1, mark="", parallel=False):
        """`end` is a number, or a term that is at most COLUMNS."""
        is_term = isinstance(end, Term)
        bounds = (
            self._constant(begin),
            end if is_term else self._constant(end),
            self._constant(step),
        )
        counter = Term(next(self._names), "index", COLUMNS if is_term else max(end, 1))
        form = (
            "scf.parallel ({}) = ({}) to ({}) step ({})"
            if parallel
            else "scf.for {} = {} to {} step {}"
        )
        opening = form.format(counter.name, *(bound.name for bound in bounds))
        with self._block(opening + " {", f"}} {{{mark}}}" if mark else "}", [counter]) as body:
            yield counter

        def run(values):
            for number in range(*(values[bound.name] for bound in bounds)):
                values[counter.name] = number
                self._run(body, values)

        self._actions.append(run)

    def _statements(self, depth):
        for _ in range(self._random.randint(1, 3)):
            kinds = [self._assignment, self._assignment, self._idle]
            self._pick(kinds + [self._nested_loop, self._branch] * depth)(depth)

    def _assignment(self, _):
        buffer = self._pick(self._writable)
        at = self._place(buffer)
        index = self._let("i32", "arith.index_cast {} : index to i32", int, self._integer("index"))
        # Adding to what is there keeps every store visible in the result.
        value = self._binary("addi", self._load(buffer, at), self._integer("i32"))
        self._terms.append(self._binary("xori", value, index))
        self._store(self._terms[-1], buffer, at)

    def _idle(self, _):
        self._integer("i32")
        buffer = self._pick(self._writable)
        at = self._place(buffer)
        self._store(self._load(buffer, at), buffer, at)
        sides = self._subscript(ROWS), self._constant(ROWS)
        holds = self._let("i1", "arith.cmpi slt, {}, {} : index", operator.lt, *sides)
        self._do('loop.assert {}, "ValueError", "out of range"', bool, holds)

    def _nested_loop(self, depth):
        end = self._pick([0, 1, 2, 3, 4, 7, 8, self._subscript(COLUMNS)])
        mark = self._pick(["", "loop.unroll"])
        with self._loop(self._pick([0, 0, 1]), end, self._pick([1, 1, 2, 3]), mark):
            self._statements(depth - 1)

    def _branch(self, depth):
        condition = self._condition()
        with self._block(f"scf.if {condition.name} {{", "") as then:
            self._statements(depth - 1)
        with self._block("} else {") as otherwise:
            if self._random.random() < 0.5:
                self._statements(depth - 1)
        self._actions.append(lambda v: self._run(then if v[condition.name] else otherwise, v))

    def _map(self, target, source, accumulate=True):
        """Its iterations are independent, so its loops may be parallel and vectorised."""
        scalar = self._integer("i32", 0)
        end = self._pick([COLUMNS, 5]) if accumulate else COLUMNS
        with (
            self._loop(0, ROWS, parallel=self._random.random() < 0.5) as row,
            self._loop(0, end, mark=self._pick(["", "loop.vectorize"])) as column,
        ):
            value = self._load(source, [row, column])
            by = self._constant(self._pick([2, 3, 8]), "i32")
            value = self._binary(self._pick(list(_BY_A_CONSTANT)), value, by)
            other = self._load(target, [row, column]) if accumulate else scalar
            self._store(self._binary("addi", value, other), target, [row, column])

    def _all_reduce(self, buffer):
        column, zero = self._subscript(COLUMNS), self._constant(0, "i32")
        with self._loop(0, ROWS, parallel=True) as row:
            own = self._load(self._readable[0], [row, column])
            text = (
                "loop.all_reduce {} from {} : i32 {{ ^bb0(%a: i32, %b: i32): "
                "%c = arith.addi %a, %b : i32 nn.yield %c : i32 }}"
            )
            operands = own, zero, self._readable[0], column
            total = self._let("i32", text, lambda _, __, x, j: x[:, j].sum(), *operands)
            self._store(self._binary("subi", total, own), buffer, [row, column])

    def _floats(self):
        name = self._pick(list(_NARROW))
        size, narrow = ROWS * COLUMNS, _NARROW[name]
        type = f"memref<{size}x{name}>"
        kept = self._let(type, f"memref.alloc() : {type}", lambda: np.zeros(size, narrow))
        with self._loop(0, size, mark=self._pick(["", "loop.vectorize"])) as i:
            wide = self._load(Term("%f", LINE), [i], "f32")
            a = self._let(name, f"arith.truncf {{}} : f32 to {name}", narrow, wide)
            self._store(
                self._let(name, f"arith.mulf {{}}, {{}} : {name}", operator.mul, a, a), kept, [i]
            )
        with self._loop(0, size) as i:
            pair = self._load(kept, [i], name), self._load(kept, [self._subscript(size)], name)
            gap = self._let(name, f"arith.subf {{}}, {{}} : {name}", operator.sub, *pair)
            wide = self._let("f32", f"arith.extf {{}} : {name} to f32", np.float32, gap)
            self._store(wide, Term("%g", LINE), [i])

    def _build(self):
        x, y = self._readable[0], Term("%y", GRID)
        self._terms += [self._load(x), self._load(x)]
        small = self._binary("remsi", self._terms[0], self._constant(9, "i32"))
        self._terms.append(self._let("index", "arith.index_cast {} : i32 to index", int, small))
        scalar = "memref<i32>"
        variable = self._let(scalar, f"memref.alloca() : {scalar}", lambda: np.zeros((), np.int32))
        self._store(self._terms[1], variable)
        self._map(y, x, accumulate=False)
        # The temporary of one phase is dead in the next, so they can share storage.
        for _ in range(3):
            type = self._pick(_TEMPORARIES)
            empty = np.zeros((ROWS, COLUMNS), np.int32)
            temporary = self._let(type, f"memref.alloc() : {type}", empty.copy)
            self._map(temporary, self._pick([x, y]), accumulate=False)
            if self._random.random() < 0.3:
                self._all_reduce(temporary)
            self._writable = [y, temporary, variable]
            self._readable = [x, *self._writable]
            self._statements(depth=3)
            self._map(y, temporary)
        at = self._place(y)
        self._store(self._binary("addi", self._load(y, at), self._load(variable)), y, at)
        self._floats()
