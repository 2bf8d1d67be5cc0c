"""Makes a run refuse the sizes that export has assumed away.

With `Dim.AUTO` or `Dim.DYNAMIC`, export takes the example's side of each branch on a size, and
records a guard in Python, such as `L['x'].size()[0] % 2 == 0`. ONNX has no assertion, so a guard
becomes an operation that is valid only if it holds, which the importer makes a condition of a run.
"""

import ast
import functools
import operator
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from ..host.environment import log
from .onnx_graph import Graph, Place, UnsupportedError, Value

_ARITHMETIC: dict[Any, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Mod: operator.mod,
    ast.FloorDiv: lambda x, y: (x - x % y) // y,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: lambda x, y: x.graph.Equal(x, y),
    ast.NotEq: lambda x, y: ~x.graph.Equal(x, y),
}
_FUNCTIONS = {"torch.sym_max": "Max", "torch.sym_min": "Min", "max": "Max", "min": "Min"}
_MARGINS: dict[Any, Any] = {
    ast.Lt: lambda x, y: [y - x - 1],
    ast.LtE: lambda x, y: [y - x],
    ast.Gt: lambda x, y: [x - y - 1],
    ast.GtE: lambda x, y: [x - y],
    ast.Eq: lambda x, y: [x - y, y - x],
}
"""What must not be negative for a comparison to hold."""
_NOT_ONE = {(ast.NotEq, 1), (ast.Gt, 1), (ast.GtE, 2)}


class Guards:
    def __init__(self, g: Graph, program: ExportedProgram, inputs: Sequence[Any]) -> None:
        """`inputs` are the program's flattened arguments."""
        self._g, self._program, self._inputs = g, program, inputs

    def attached_to(self, result: Value) -> Value:
        """`result`, after a reshape to its own shape that depends on every guard."""
        g, zeros = self._g, []
        for guard in dict.fromkeys(self._program._guards_code):
            text = re.sub(r"L\['(\w+)'\]", r"\1", guard).replace(".size()[", ".shape[")
            try:
                zeros += self._zeros(ast.parse(guard, mode="eval").body, text)
            except (UnsupportedError, LookupError, AttributeError):
                log.warning("export assumed that %s, which a run does not check", text)
        g.place = None
        if not zeros:
            return result
        shape = g.Shape(result) + functools.reduce(operator.add, zeros)
        checked: Value = g.reshape(result, shape).like(result.example)
        return checked

    def _zeros(self, test: ast.expr, text: str) -> list[Value]:
        """Values that are 0 if the test holds, and otherwise cannot be computed."""
        g = self._g
        g.place = Place("guard", "", None)
        match test:
            case ast.BoolOp(ast.And(), parts):
                return [zero for part in parts for zero in self._zeros(part, text)]
            case ast.Compare(ast.BinOp(op=ast.Mod()) as rest, [ast.NotEq()], [ast.Constant(0)]):
                test = ast.Compare(rest, [ast.Gt()], [ast.Constant(0)])
                if _multiplies_sizes(test):
                    return []
        if _is_about_layout(test):
            return []
        if isinstance(test, ast.Compare) and type(test.ops[0]) in _MARGINS and _is_of_sizes(test):
            left, right = self._value(test.left), self._value(test.comparators[0])
            margins = _MARGINS[type(test.ops[0])](left, right)
            return [g.Gather(g.Shape(g.fill([x], 0, torch.int64)), 0) - x for x in margins]
        # A margin would be a size with no bound, so this asks for one element of at most one.
        kept = g.Slice([0], [0], [self._value(test).to(torch.int64)])
        g.place = Place(f"export assumed {text}", "", None)
        one = g.reshape(kept, [1])
        g.place = Place("guard", "", None)
        return [g.Gather(g.Shape(one), 0) - 1]

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return self._g.constant(number)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._value(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return ~self._value(operand)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _ARITHMETIC[type(op)](self._value(left), self._value(right))
            case ast.BoolOp(connective, parts):
                return functools.reduce(_ARITHMETIC[type(connective)], map(self._value, parts))
            case ast.Call(function, arguments):
                return self._g.add(_FUNCTIONS[ast.unparse(function)], *map(self._value, arguments))
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
                return self._g.operand(self._argument(tensor).size(axis))
        return self._g.operand(self._argument(node))

    def _argument(self, node: ast.expr) -> Any:
        """Follows a path such as `L['extras']['mask']`."""
        match node:
            case ast.Subscript(ast.Name("L"), ast.Constant(str(name))):
                return self._parameter(name)
            case ast.Attribute(owner, name):
                return getattr(self._argument(owner), name)
            case ast.Subscript(owner, ast.Constant(key)):
                return self._argument(owner)[key]
        raise UnsupportedError("it is not an argument")

    def _parameter(self, name: str) -> Any:
        args, kwargs = pytree.tree_unflatten(self._inputs, self._program.call_spec.in_spec)
        names = self._program.module_call_graph[0].signature.forward_arg_names or ()
        named = dict(zip(names, args, strict=False)) | kwargs
        if name in named:
            return named[name]
        if f"{name}_0" in named:  # It is *args.
            return args[list(named).index(f"{name}_0") :]
        return self._inputs if name == "flat_args" else kwargs


def _count_of_sizes(node: ast.AST) -> int:
    return sum(isinstance(part, ast.Attribute) and part.attr == "size" for part in ast.walk(node))


def _is_of_sizes(test: ast.expr) -> bool:
    """Otherwise it reads an integer argument."""
    return _count_of_sizes(test) == ast.unparse(test).count("L[")


def _is_about_layout(test: ast.expr) -> bool:
    """PyTorch's own tests for a size of 1 and for unequal strides, which change no translation."""
    match test:
        case ast.Compare(_, [op], [ast.Constant(number)]) if (type(op), number) in _NOT_ONE:
            return not (isinstance(test.left, ast.BinOp) and isinstance(test.left.op, ast.Mod))
        case ast.Compare(_, [ast.NotEq()]):
            return _multiplies_sizes(test)
    return False


def _multiplies_sizes(test: ast.expr) -> bool:
    products = (x for x in ast.walk(test) if isinstance(x, ast.BinOp) and type(x.op) is ast.Mult)
    return any(_count_of_sizes(x.left) and _count_of_sizes(x.right) for x in products)
