"""Operators that read or write at places that a tensor gives."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..onnx_graph import Graph, Value, require
from .reductions import limit
from .table import promoted, translates, working_type


@translates("embedding", "padding_idx scale_grad_by_freq sparse")
def _embedding(g: Graph, weight: Value, indices: Value) -> Any:
    return g.Gather(weight, indices)


@translates("index_select")
def _index_select(g: Graph, x: Value, dim: int, index: Value) -> Any:
    return g.Gather(x, index if index.rank else g.Unsqueeze(index, [0]), axis=dim)


def _at_least_1d(g: Graph, x: Value) -> Any:
    return x if x.rank else g.Unsqueeze(x, [0]).like(torch.empty(1))


@translates("gather", "sparse_grad")
def _gather(g: Graph, x: Value, dim: int, index: Value) -> Any:
    gathered = g.GatherElements(x, _at_least_1d(g, index), axis=dim)
    return gathered if index.rank else g.Squeeze(gathered, [0])


@translates("nonzero")
def _nonzero(g: Graph, x: Value) -> Any:
    require(x.rank, "its input has rank 0")
    return g.Transpose(g.NonZero(x), perm=[1, 0])


@translates("masked_select")
def _masked_select(g: Graph, x: Value, mask: Value) -> Any:
    data, flags = g.Expand(x, mask.sizes()), g.Expand(mask, x.sizes())
    return g.Compress(g.reshape(data, [-1]), g.reshape(flags, [-1]), axis=0)


@translates("masked_scatter")
def _masked_scatter(g: Graph, x: Value, mask: Value, source: Value) -> Any:
    if 0 in source.shape:
        return g.Expand(x, mask.sizes())
    flags = g.Expand(mask, x.sizes())
    counts = g.CumSum(g.reshape(flags.to(torch.int64), [-1]), 0)
    taken = g.Gather(g.reshape(source, [-1]), g.Max(counts - 1, 0))
    return g.Where(flags, g.reshape(taken, g.Shape(flags)), x)


def _scatter(g: Graph, x: Value, dim: int, index: Value, src: Any, reduction: str) -> Any:
    """`src` is a number, or a tensor that may be larger than `index`."""
    index = _at_least_1d(g, index)
    if 0 in index.shape:
        return x
    if not isinstance(src, Value) or src.rank == 0:
        src = g.fill(index.sizes(), src, x.dtype)
    elif src.shape != index.shape:
        src = g.Slice(src, [0] * index.rank, index.sizes())
    return g.ScatterElements(x, index, src, axis=dim, reduction=reduction)


@translates("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter_or_combine(
    g: Graph, x: Value, dim: int, index: Value, src: Any = None, value: Any = None, reduce: str = ""
) -> Any:
    if not reduce:
        return _scatter(g, x, dim, index, value if src is None else src, "none")
    x, src = promoted(g, x, src)
    return _scatter(g, x, dim, index, value if src is None else src, reduce[:3])


@translates("scatter_add scatter_reduce.two")
def _scatter_reduce(
    g: Graph,
    x: Value,
    dim: int,
    index: Value,
    src: Value,
    reduce: str = "sum",
    include_self: bool = True,
) -> Any:
    data, src = promoted(g, x, src)
    reduction, neutral = {
        "sum": ("add", 0),
        "mean": ("add", 0),
        "prod": ("mul", 1),
        "amax": ("max", limit(data.dtype, is_upper=False)),
        "amin": ("min", limit(data.dtype, is_upper=True)),
    }[reduce]
    start = data if include_self else _scatter(g, data, dim, index, neutral, "none")
    result = _scatter(g, start, dim, index, src, reduction)
    if reduce != "mean":
        return result
    counts = _scatter(g, g.fill(x.sizes(), int(include_self), torch.int64), dim, index, 1, "add")
    counts = g.Max(counts, 1).to(data.dtype)
    return result / counts if data.dtype.is_floating_point else (result - result % counts) / counts


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _positions(g: Graph, indices: Sequence[Value | None]) -> tuple[dict[int, Value], int]:
    """The positions along each indexed axis, broadcast to one shape, and the rank of that."""
    found: dict[int, Value] = {}
    axis = rank = 0
    for index in indices:
        if index is not None and _is_mask(index):
            require(index.rank, "a mask has rank 0")
            rows = g.NonZero(index)
            found |= {axis + row: g.Gather(rows, row) for row in range(index.rank)}
            axis, rank = axis + index.rank, max(rank, 1)
            continue
        if index is not None:
            found[axis], rank = index.to(torch.int64), max(rank, index.rank)
        axis += 1
    if len(found) > 1:
        shape = g.Shape(g.Max(*found.values()))
        found = {axis: g.Expand(index, shape) for axis, index in found.items()}
    return found, rank


def _are_adjacent(axes: Sequence[int]) -> bool:
    """If so, the indices' axes take their place in the result; if not, they come first."""
    return axes[-1] - axes[0] == len(axes) - 1


def _tuples(g: Graph, positions: Sequence[Value]) -> Any:
    return g.Concat(*(g.Unsqueeze(index, [-1]) for index in positions), axis=-1)


@translates("index.Tensor")
def _index(g: Graph, x: Value, indices: list[Value | None]) -> Any:
    positions, rank = _positions(g, indices)
    axes = list(positions)
    if len(axes) == 1:
        return g.Gather(x, positions[axes[0]], axis=axes[0])
    others = [axis for axis in range(x.rank) if axis not in axes]
    result = g.GatherND(g.permute(x, axes + others), _tuples(g, list(positions.values())))
    lead = axes[0] if _are_adjacent(axes) else 0
    order = [*range(rank, rank + lead), *range(rank), *range(rank + lead, rank + len(others))]
    return g.permute(result, order)


@translates("index_put")
def _index_put(g: Graph, x: Value, indices: list[Any], values: Value, accumulate: bool) -> Any:
    data, values = promoted(g, x, values) if accumulate else (x, values.to(x.dtype))
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and _is_mask(given[0][1]):
        axis, mask = given[0]
        trailing = x.rank - axis - mask.rank
        if all(size == 1 for size in values.shape[: max(values.rank - trailing, 0)]):
            flags = g.unsqueeze(mask.to(torch.bool), range(mask.rank, mask.rank + trailing))
            values = g.reshape(values, values.sizes()[max(values.rank - trailing, 0) :])
            return g.Where(flags, data + values if accumulate else values, data)
    if any(0 in index.shape for _, index in given):
        return x

    # The whole axes before an indexed one get positions too. So `x` is not transposed, and a
    # cache that is kept as state is written where it lies.
    positions, rank = _positions(g, indices)
    axes = list(positions)
    whole = [axis for axis in range(axes[-1]) if axis not in axes]
    shape, sizes = g.Shape(positions[axes[0]]), list(map(x.size, whole))
    places = range(rank, rank + len(whole))
    grid = g.Concat(shape, sizes, axis=0)
    if _are_adjacent(axes):
        places, grid = range(len(whole)), g.Concat(sizes, shape, axis=0)
    else:
        positions = {axis: g.unsqueeze(index, places) for axis, index in positions.items()}
    for axis, place in zip(whole, places, strict=True):
        positions[axis] = g.unsqueeze(g.arange(x.size(axis)), range(1, rank + len(whole) - place))
    tuples = _tuples(g, [g.Expand(positions[axis], grid) for axis in sorted(positions)])
    trailing_sizes = x.sizes()[axes[-1] + 1 :]
    if (extra := values.rank - rank - len(whole) - len(trailing_sizes)) > 0:
        values = g.Squeeze(values, list(range(extra)))
    updates = g.Expand(values, g.Concat(grid, trailing_sizes, axis=0))
    return g.ScatterND(data, tuples, updates, reduction="add" if accumulate else "none")


def _runs(g: Graph, rows: Value, count: Any) -> tuple[Value, Value, Value]:
    """For runs of equal rows in a matrix: where each starts, each row's run, and their lengths."""
    places = g.arange(count)
    before = g.Gather(rows, g.Max(places - 1, 0))
    differs = g.ReduceMax((~g.Equal(rows, before)).to(torch.int32), [1], keepdims=0) > 0
    is_first = differs | g.Equal(places, 0)
    starts, runs = g.Gather(g.NonZero(is_first), 0), g.CumSum(is_first.to(torch.int64), 0) - 1
    zeros = g.fill([count], 0, torch.int64)
    lengths = g.ScatterElements(zeros, runs, zeros + 1, reduction="add")
    return starts, runs, g.Gather(lengths, g.Gather(runs, starts))


@translates("unique_consecutive", "return_inverse return_counts")
def _unique_consecutive(g: Graph, x: Value, dim: int | None) -> Any:
    require(0 not in x.shape, "its input is empty")
    if dim is None:
        count = math.prod(x.sizes())
        starts, runs, lengths = _runs(g, g.reshape(x, [count, 1]), count)
        return g.Gather(g.reshape(x, [count]), starts), g.reshape(runs, x.sizes()), lengths
    dim %= x.rank
    rows = g.permute(x, [dim, *range(dim), *range(dim + 1, x.rank)])
    starts, runs, lengths = _runs(g, g.reshape(rows, [x.size(dim), -1]), x.size(dim))
    return g.Gather(x, starts, axis=dim), runs, lengths


@translates("_unique2", "sorted return_inverse return_counts")
def _unique(g: Graph, x: Value) -> Any:
    """ONNX's own keeps one NaN, where PyTorch keeps each."""
    count = math.prod(x.sizes())
    flat = g.reshape(x, [count]).to(working_type(x.dtype))
    if 0 in x.shape:
        return flat, g.fill(x.sizes(), 0, torch.int64), g.fill([0], 0, torch.int64)
    ordered, places = g.TopK(flat, [count], largest=0, dtype=[flat.dtype, torch.int64])
    starts, runs, lengths = _runs(g, g.Unsqueeze(ordered, [1]), count)
    inverse = g.ScatterElements(runs, places, runs)
    return g.Gather(ordered, starts), g.reshape(inverse, x.sizes()), lengths


@translates("bincount")
def _bincount(g: Graph, x: Value, weights: Value | None, minlength: Any) -> Any:
    places, dtype = x.to(torch.int64), g.result.dtype
    length = g.Max(g.ReduceMax(g.Concat(places, [-1], axis=0), keepdims=0) + 1, minlength)
    amounts = g.fill(x.sizes(), 1, dtype) if weights is None else weights.to(dtype)
    return g.ScatterElements(g.fill([length], 0, dtype), places, amounts, reduction="add")


@translates("repeat_interleave.Tensor")
def _repeat_interleave(g: Graph, repeats: Value, output_size: Any) -> Any:
    counts = repeats.to(torch.int64)
    total = g.ReduceSum(counts, keepdims=0) if output_size is None else output_size
    ends, ones = g.CumSum(counts, 0), g.fill(repeats.sizes(), 1, torch.int64)
    marks = g.ScatterElements(g.fill([total + 1], 0, torch.int64), ends, ones, reduction="add")
    return g.Slice(g.CumSum(marks, 0), [0], [-1])


@translates("unique_dim", "sorted return_inverse return_counts")
def _unique_slices(g: Graph, x: Value, dim: int) -> Any:
    values, _, inverse, counts = g.Unique(x, axis=dim, dtype=[x.dtype, *[torch.int64] * 3])
    return values, inverse, counts
