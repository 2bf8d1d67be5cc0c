"""Operators that combine or order the elements along some axes."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..onnx_graph import Graph, Value
from .table import promoted, translates, working_type


def _axes(x: Value, dim: Any) -> list[int]:
    """No axes stand for all of them."""
    listed = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(axis % x.rank for axis in listed)


def _reduce(g: Graph, operator: str, x: Value, axes: list[int], keepdim: bool) -> Any:
    return g.add(operator, x, axes, keepdims=int(keepdim)) if axes else x


def _reduction(operator: str) -> Callable[..., Any]:
    def translate(g: Graph, x: Value, dim: Any = None, keepdim: bool = False) -> Any:
        return _reduce(g, operator, promoted(g, x)[0], _axes(x, dim), keepdim)

    return translate


translates("sum sum.dim_IntList", "dtype")(_reduction("ReduceSum"))
translates("mean mean.dim", "dtype")(_reduction("ReduceMean"))
translates("prod prod.dim_int", "dtype")(_reduction("ReduceProd"))
translates("amax max")(_reduction("ReduceMax"))
translates("amin min")(_reduction("ReduceMin"))
translates("logsumexp")(_reduction("ReduceLogSumExp"))


@translates("any any.dim any.dims")
def _any(g: Graph, x: Value, dim: Any = None, keepdim: bool = False) -> Any:
    axes = [] if dim == [] else _axes(x, dim)
    return _reduce(g, "ReduceMax", x.to(torch.bool).to(torch.int32), axes, keepdim) > 0


@translates("var_mean.correction")
def _var_mean(g: Graph, x: Value, dim: Any, correction: Any, keepdim: bool) -> Any:
    axes, (data,) = _axes(x, dim), promoted(g, x)
    rough = data - _reduce(g, "ReduceMean", data, axes, True)
    # The second mean is what rounding left in the first.
    centred = rough - _reduce(g, "ReduceMean", rough, axes, True)
    count = g.operand(math.prod(x.size(axis) for axis in axes), data.dtype)
    freedom = g.Max(count - (1 if correction is None else correction), 0)
    squares = _reduce(g, "ReduceSum", centred * centred, axes, keepdim)
    return squares / freedom, _reduce(g, "ReduceMean", data, axes, keepdim)


@translates("var.correction")
def _var(g: Graph, x: Value, dim: Any, correction: Any, keepdim: bool) -> Any:
    return _var_mean(g, x, dim, correction, keepdim)[0]


def _position_of(extreme: str) -> Callable[..., Any]:
    def translate(g: Graph, x: Value, dim: int | None, keepdim: bool) -> Any:
        data = x.to(working_type(x.dtype))
        if dim is not None:
            return g.add(f"Arg{extreme}", data, axis=dim, keepdims=int(keepdim))
        position = g.add(f"Arg{extreme}", g.reshape(data, [-1]), axis=0, keepdims=0)
        return g.unsqueeze(position, range(x.rank * keepdim))

    return translate


def _with_position(extreme: str) -> Callable[..., Any]:
    value, position = _reduction(f"Reduce{extreme}"), _position_of(extreme)
    return lambda g, x, dim, keepdim: (value(g, x, dim, keepdim), position(g, x, dim, keepdim))


for _extreme in ("Max", "Min"):
    translates(f"arg{_extreme.lower()}")(_position_of(_extreme))
    translates(f"{_extreme.lower()}.dim")(_with_position(_extreme))


@translates("_softmax", "half_to_float")
def _softmax(g: Graph, x: Value, dim: int) -> Any:
    return g.Softmax(x.to(g.result.dtype), axis=dim)


@translates("_log_softmax", "half_to_float")
def _log_softmax(g: Graph, x: Value, dim: int) -> Any:
    return g.LogSoftmax(x.to(g.result.dtype), axis=dim)


# The result is sorted and stable, whether or not that was asked for.
@translates("topk", "sorted")
def _topk(g: Graph, x: Value, k: Any, dim: int, largest: bool) -> Any:
    (data,) = promoted(g, x)
    return g.TopK(data, [k], axis=dim, largest=int(largest), dtype=[data.dtype, torch.int64])


@translates("sort sort.stable", "stable")
def _sort(g: Graph, x: Value, dim: int, descending: bool) -> Any:
    return _topk(g, x, x.size(dim), dim, descending)


@translates("cumsum", "dtype")
def _cumsum(g: Graph, x: Value, dim: int) -> Any:
    return g.CumSum(promoted(g, x)[0], g.constant(dim))


def _scan(g: Graph, x: Value, dim: int, initial: Any, step: Callable[..., Any]) -> Any:
    """The running results of `step(so_far, element)`."""
    dim %= x.rank
    others = [axis for axis in range(x.rank) if axis != dim]
    start = g.fill([x.size(axis) for axis in others], initial, x.dtype)
    body = g.nested([g.new_value(x.dtype), g.new_value(x.dtype)], lambda *v: [step(*v)] * 2)
    rows = g.permute(x, [dim, *others])
    _, results = g.Scan(start, rows, body=body, num_scan_inputs=1, dtype=[x.dtype] * 2)
    return g.permute(results, [*range(1, dim + 1), 0, *range(dim + 1, x.rank)])


@translates("cumprod", "dtype")
def _cumprod(g: Graph, x: Value, dim: int) -> Any:
    (data,) = promoted(g, x)
    return _scan(g, data.to(torch.float64) if data.dtype.is_floating_point else data, dim, 1, g.Mul)


@translates("logcumsumexp")
def _logcumsumexp(g: Graph, x: Value, dim: int) -> Any:
    def step(so_far: Value, element: Value) -> Any:
        most = g.Max(so_far, element)
        return g.Where(g.IsInf(most), most, most + g.Softplus(g.Min(so_far, element) - most))

    return _scan(g, x.to(torch.float64), dim, -math.inf, step)


def limit(dtype: torch.dtype, is_upper: bool) -> Any:
    if dtype.is_floating_point:
        return math.inf if is_upper else -math.inf
    return torch.iinfo(dtype).max if is_upper else torch.iinfo(dtype).min


def _running(extreme: str) -> Callable[..., Any]:
    def translate(g: Graph, x: Value, dim: int) -> Any:
        (data,) = promoted(g, x)
        values = _scan(g, data, dim, limit(data.dtype, extreme == "Min"), getattr(g, extreme))
        positions = g.unsqueeze(g.arange(x.size(dim)), range(1, x.rank - dim % x.rank))
        records = g.Where(g.Equal(values, data) | ~g.Equal(data, data), positions, 0)
        return values, _scan(g, records.like(x.example), dim, 0, g.Max)

    return translate


translates("cummax")(_running("Max"))
translates("cummin")(_running("Min"))
