"""Makes a run refuse the sizes that export has assumed away.

With `Dim.AUTO` or `Dim.DYNAMIC`, export takes the example's side of each branch on a size, and
records a guard in Python, such as `L['x'].size()[0] % 2 == 0`. ONNX has no assertion, so a guard
becomes an operation that is valid only if it holds, which the importer makes a condition of a run.
"""

import ast
import functools
import math
import operator
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from ..host.environment import log
from .onnx_graph import Graph, Place, UnsupportedError, Value
from .translations.sizes import arithmetic, number_type

_OPERATORS: dict[Any, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FUNCTIONS: dict[str, Any] = {
    "abs": operator.abs,
    "max": torch.sym_max,
    "min": torch.sym_min,
    "round": round,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "math.trunc": math.trunc,
    "torch.sym_float": torch.sym_float,
    "torch.sym_max": torch.sym_max,
    "torch.sym_min": torch.sym_min,
    "torch._sym_sqrt": torch.sym_sqrt,
}
_MARGINS: dict[Any, Any] = {
    ast.Lt: lambda x, y: [y - x - 1],
    ast.LtE: lambda x, y: [y - x],
    ast.Gt: lambda x, y: [x - y - 1],
    ast.GtE: lambda x, y: [x - y],
    ast.Eq: lambda x, y: [x - y, y - x],
}
"""What must not be negative for a comparison to hold."""
_NOT_ONE = {(ast.NotEq, 1), (ast.Gt, 1), (ast.GtE, 2)}


def as_users(guard: str) -> str:
    """Marks a guard that the user's code made, which counts whatever its form. It stays Python."""
    return f"bool({guard})"


def readable(guard: str) -> str:
    return re.sub(r"L\['(\w+)'\]", r"\1", guard).replace(".size()[", ".shape[")


class Guards:
    def __init__(self, g: Graph, program: ExportedProgram, inputs: Sequence[Any]) -> None:
        """`inputs` are the program's flattened arguments."""
        self._g, self._program, self._inputs = g, program, inputs

    def attached_to(self, result: Value) -> Value:
        """`result`, after a reshape to its own shape that depends on every guard."""
        g, zeros = self._g, []
        for guard in dict.fromkeys(self._program._guards_code):
            marked = re.fullmatch(r"bool\((.*)\)", guard)
            source = marked[1] if marked else guard
            try:
                test = ast.parse(source, mode="eval").body
                zeros += self._zeros(test, readable(source), is_users=bool(marked))
            except (UnsupportedError, LookupError, AttributeError):
                log.warning("export assumed that %s, which a run does not check", readable(source))
        g.place = None
        if not zeros:
            return result
        checked: Value = g.after(result, functools.reduce(operator.add, zeros))
        return checked

    def _zeros(self, test: ast.expr, text: str, is_users: bool) -> list[Value]:
        """Values that are 0 if the test holds, and otherwise cannot be computed."""
        g = self._g
        g.place = Place("guard", "", None)
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
            return [zero for part in test.values for zero in self._zeros(part, text, is_users)]
        if not is_users and _is_of_sizes(test) and _is_about_layout(test):
            return []
        match test:
            case ast.Compare(ast.BinOp(op=ast.Mod()) as rest, [ast.NotEq()], [ast.Constant(0)]):
                test = ast.Compare(rest, [ast.Gt()], [ast.Constant(0)])
        # A margin narrows a dimension's range. On anything else it would be a size with no bound.
        if isinstance(test, ast.Compare) and type(test.ops[0]) in _MARGINS and _is_of_sizes(test):
            left, right = self._value(test.left), self._value(test.comparators[0])
            if _is_whole(test):
                margins = _MARGINS[type(test.ops[0])](left, right)
                return [g.Gather(g.Shape(g.fill([x], 0, torch.int64)), 0) - x for x in margins]
        return [g.zero_if(self._value(test), text)]

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return self._g.constant(number, number_type(number))
            case ast.UnaryOp(sign, operand):
                return self._apply(_OPERATORS[type(sign)], self._value(operand))
            case ast.BinOp(left, ast.Mod() | ast.FloorDiv() as op, right):
                x, y = self._value(left), self._value(right)
                if x.dtype != torch.int64 or y.dtype != torch.int64:
                    exact = operator.mod if isinstance(op, ast.Mod) else operator.floordiv
                    return self._apply(exact, x, y)
                return x % y if isinstance(op, ast.Mod) else (x - x % y) // y
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._apply(_OPERATORS[type(op)], self._value(left), self._value(right))
            case ast.BoolOp(connective, parts):
                return functools.reduce(_OPERATORS[type(connective)], map(self._value, parts))
            case ast.Call(function, arguments):
                called, values = _FUNCTIONS[ast.unparse(function)], map(self._value, arguments)
                if called in (torch.sym_max, torch.sym_min):
                    return functools.reduce(functools.partial(self._apply, called), values)
                return self._apply(called, *values)
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
                return self._g.operand(self._argument(tensor).size(axis))
        return self._g.operand(self._argument(node))

    def _apply(self, function: Any, *operands: Value) -> Any:
        return arithmetic(self._g, function, operands)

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


def _is_whole(test: ast.expr) -> bool:
    """Whether it has only integers in it."""
    return not re.search(r"\d\.\d|sym_float|sqrt| / ", ast.unparse(test))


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
