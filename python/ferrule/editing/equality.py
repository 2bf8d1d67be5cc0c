"""Compares IR, ignoring the names of values and of weights, and sources."""

import re
from collections.abc import Iterator

import numpy as np

from ..errors import IRError
from .attributes import decode
from .handles import Block, Module, Operation, Value

_VALUE_NAME = re.compile(r"%[\w#.$-]+")
_LONGEST_LINE = 300

_Difference = tuple[str, Operation, Operation]


class _Comparison:
    def __init__(self) -> None:
        self._twin: dict[Value | Block, Value | Block] = {}

    def pair(self, a: Operation, b: Operation) -> None:
        """Comes first, since a use may be printed ahead of its definition."""
        for x, y in zip(a.walk(), b.walk(), strict=False):
            self._twin.update(zip(x.results, y.results, strict=False))
            for p, q in _block_pairs(x, y):
                self._twin[p] = q
                self._twin.update(zip(p.arguments, q.arguments, strict=False))

    def differences(self, a: Operation, b: Operation) -> Iterator[_Difference]:
        yield from ((what, a, b) for what in self._own_differences(a, b))
        for p, q in _block_pairs(a, b):
            left, right = p.operations, q.operations
            for x, y in zip(left, right, strict=False):
                yield from self.differences(x, y)
            if len(left) != len(right):
                extra = max(left, right, key=len)[min(len(left), len(right))]
                counts = f"{len(left)} operations and {len(right)}"
                yield f"their blocks hold {counts}; the first extra is {_line(extra)}", a, b

    def _own_differences(self, a: Operation, b: Operation) -> Iterator[str]:
        if a.name != b.name:
            yield f"one is {a.name} and the other {b.name}"
        if len(a.operands) != len(b.operands):
            yield f"they have {len(a.operands)} operands and {len(b.operands)}"
        for number, (x, y) in enumerate(zip(a.operands, b.operands, strict=False)):
            # A value from outside what is compared is paired where it is first read.
            if x not in self._twin and y not in self._twin.values():
                self._twin[x] = y
            if self._twin.get(x) != y or x.type != y.type:
                yield f"operand {number} is a different value"
        if _types(a.results) != _types(b.results):
            yield f"their results are ({_types(a.results)}) and ({_types(b.results)})"
        if [self._twin.get(block) for block in _successors(a)] != _successors(b):
            yield "they branch to different blocks"
        for name in dict.fromkeys((*a.attributes, *b.attributes)):
            yield from _attribute_differences(a, b, name)
        if list(map(len, a.regions)) != list(map(len, b.regions)):
            yield "their regions hold different numbers of blocks"
        for p, q in _block_pairs(a, b):
            if _types(p.arguments) != _types(q.arguments):
                yield f"their blocks take ({_types(p.arguments)}) and ({_types(q.arguments)})"


def _attribute_differences(a: Operation, b: Operation, name: str) -> Iterator[str]:
    left, right = (op.module.native.attribute(op.handle, name) for op in (a, b))
    if left == right:
        return
    if left is None or right is None:
        # An attribute that holds its default value is not printed, and is as good as absent.
        if len({_VALUE_NAME.sub("%", op.text(regions=False)) for op in (a, b)}) > 1:
            yield f"only the {'second' if left is None else 'first'} has the attribute '{name}'"
        return
    x, y = decode(left), decode(right)
    if left[:2] != right[:2]:
        yield f"the attribute '{name}' is {left[1] or left[0]} and {right[1] or right[0]}"
    elif isinstance(x, np.ndarray):
        byte = np.argmax(np.frombuffer(left[2], np.uint8) != np.frombuffer(right[2], np.uint8))
        at = tuple(map(int, np.unravel_index(byte // x.itemsize, x.shape)))
        yield f"element {list(at)} of the attribute '{name}' is {x[at]} and {y[at]}"
    else:
        yield f"the attribute '{name}' is {x} and {y}"


def _block_pairs(a: Operation, b: Operation) -> Iterator[tuple[Block, Block]]:
    for left, right in zip(a.regions, b.regions, strict=False):
        yield from zip(left, right, strict=False)


def _successors(op: Operation) -> list[Block]:
    return [Block(op.module, block) for block in op.module.native.successors(op.handle)]


def _types(values: list[Value] | tuple[Value, ...]) -> str:
    return ", ".join(value.type for value in values)


def _line(op: Operation) -> str:
    line = op.text(regions=False).partition("\n")[0]
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."


def _path(op: Operation) -> str:
    steps = []
    while (block := op.block) is not None:
        symbol = op.attributes.get("sym_name")
        steps.append(f"@{symbol}" if symbol else f"{op.name} #{block.operations.index(op)}")
        op = block.owner
    return " > ".join(reversed(steps)) or op.name


def first_difference(a: Module | Operation, b: Module | Operation) -> str | None:
    """Where and how they first differ, or None."""
    left, right = (side.operation if isinstance(side, Module) else side for side in (a, b))
    if not isinstance(left, Operation) or not isinstance(right, Operation):
        raise IRError("only modules and operations can be compared")
    comparison = _Comparison()
    comparison.pair(left, right)
    for what, x, y in comparison.differences(left, right):
        return f"at {_path(x)}: {what}\n  first:  {_line(x)}\n  second: {_line(y)}"
    return None


def structural_equal(a: Module | Operation, b: Module | Operation) -> bool:
    return first_difference(a, b) is None


def assert_structural_equal(a: Module | Operation, b: Module | Operation) -> None:
    """Raises IRError, which is also a ValueError, with the first difference."""
    if difference := first_difference(a, b):
        raise IRError(f"the IR differs {difference}")
