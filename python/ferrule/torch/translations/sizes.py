"""Sizes and other plain numbers that vary, and Python's arithmetic on them."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..onnx_graph import Graph, Value, require
from .elementwise import floor_divide, remainder
from .table import translates


@translates("sym_size.int")
def _size(_: Graph, x: Value, dim: int) -> Any:
    return x.size(dim)


@translates("sym_numel")
def _numel(_: Graph, x: Value) -> Any:
    return math.prod(x.sizes())


@translates("_local_scalar_dense")
def _item(g: Graph, x: Value) -> Any:
    return g.reshape(x, [])


def number_type(number: Any) -> torch.dtype:
    if isinstance(number, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(number, int | torch.SymInt) else torch.float64


def _floor_divide(g: Graph, x: Value, y: Value) -> Any:
    """The importer follows a plain division of sizes better than the general formula."""

    def is_size(value: Value) -> bool:
        if value.name in g.constants:
            return bool(g.constants[value.name] >= 0)
        return isinstance(value.example, torch.SymInt) and value.example.node.expr.is_nonnegative

    return x // y if x.dtype == torch.int64 and is_size(x) and is_size(y) else floor_divide(g, x, y)


def _whole(operator: str) -> Callable[..., Any]:
    return lambda g, x: g.add(operator, x).to(torch.int64) if x.dtype.is_floating_point else x


_FORMULAS: dict[Any, Callable[..., Any]] = {
    operator.add: lambda g, x, y: g.Add(x, y),
    operator.sub: lambda g, x, y: g.Sub(x, y),
    operator.mul: lambda g, x, y: g.Mul(x, y),
    operator.truediv: lambda g, x, y: g.Div(x.to(torch.float64), y.to(torch.float64)),
    operator.floordiv: _floor_divide,
    operator.mod: remainder,
    operator.pow: lambda g, x, y: g.Pow(x, y),
    operator.neg: lambda g, x: g.Neg(x),
    operator.abs: lambda g, x: g.Abs(x),
    operator.eq: lambda g, x, y: g.Equal(x, y),
    operator.ne: lambda g, x, y: ~g.Equal(x, y),
    operator.lt: lambda g, x, y: g.Less(x, y),
    operator.le: lambda g, x, y: g.LessOrEqual(x, y),
    operator.gt: lambda g, x, y: g.Greater(x, y),
    operator.ge: lambda g, x, y: g.GreaterOrEqual(x, y),
    operator.and_: lambda g, x, y: g.And(x, y),
    operator.or_: lambda g, x, y: g.Or(x, y),
    torch.sym_not: lambda g, x: g.Not(x),
    torch.sym_max: lambda g, x, y: g.Max(x, y),
    torch.sym_min: lambda g, x, y: g.Min(x, y),
    torch.sym_float: lambda _, x: x.to(torch.float64),
    torch.sym_int: lambda _, x: x.to(torch.int64),
    torch.sym_sqrt: lambda g, x: g.Sqrt(x.to(torch.float64)),
    math.trunc: lambda _, x: x.to(torch.int64),
    math.floor: _whole("Floor"),
    math.ceil: _whole("Ceil"),
    round: _whole("Round"),
}


def arithmetic(g: Graph, function: Any, operands: Any) -> Any:
    """The result of one of Python's operators, or None if it is not one that is known here."""
    if function is torch.sym_sum:
        return sum(pytree.tree_leaves(operands))
    if function is round:
        require(tuple(operands[1:]) in ((), (None,)), "it must round to a whole number")
        operands = operands[:1]
    if function not in _FORMULAS:
        return None
    types = {v.dtype if isinstance(v, Value) else number_type(v) for v in operands}
    common = next(t for t in (torch.float64, torch.int64, torch.bool) if t in types)
    return _FORMULAS[function](g, *(g.operand(value, common) for value in operands))
