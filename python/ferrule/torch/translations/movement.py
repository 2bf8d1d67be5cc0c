"""Operators that make tensors, or move elements to places that the data does not decide."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...host.environment import log
from ..onnx_graph import Graph, Value, require, shape_of
from .table import translates

END = 2**63 - 1


@translates("alias clone detach _to_copy", "dtype")
def _same(_: Graph, x: Value) -> Any:
    return x


@translates("prims::convert_element_type", "dtype")
def _converted(_: Graph, a: Value) -> Any:
    return a


@translates("copy")
def _copy(g: Graph, x: Value, src: Any) -> Any:
    src = g.operand(src, x.dtype)
    return src if src.example is not None and src.shape == x.shape else g.Expand(src, x.sizes())


@translates("full", "dtype")
def _full(g: Graph, size: list[Any], fill_value: Any) -> Any:
    return g.fill(size, fill_value, g.result.dtype)


@translates("empty.memory_format empty_strided empty_permuted", "dtype stride physical_layout")
def _empty(g: Graph, size: list[Any]) -> Any:
    return _full(g, size, 0)


@translates("full_like", "dtype")
def _full_like(g: Graph, x: Value, fill_value: Any) -> Any:
    return _full(g, x.sizes(), fill_value)


@translates("scalar_tensor", "dtype")
def _scalar_tensor(g: Graph, s: Any) -> Any:
    return g.operand(s, g.result.dtype)


@translates("arange.start_step", "dtype")
def _arange(g: Graph, start: Any, end: Any, step: Any) -> Any:
    def is_whole(n: Any) -> bool:
        return not n.dtype.is_floating_point if isinstance(n, Value) else float(n).is_integer()

    if all(map(is_whole, (start, end, step))):
        return g.Range(*map(g.operand, (start, end, step)))
    (count,) = shape_of(g.result)
    if not isinstance(count, int):
        require(g.result.is_floating_point(), "a range of fractions must have a fixed length")
        low, high, gap = (g.operand(n, torch.float64) for n in (start, end, step))
        count = g.Ceil((high - low) / gap).to(torch.int64)
    first, stride = (
        g.operand(n, g.result.dtype if not g.result.is_floating_point() else torch.float64)
        for n in (start, step)
    )
    return g.arange(count).to(first.dtype) * stride + first


@translates("view")
def _view(g: Graph, x: Value, size: list[Any]) -> Any:
    traced = shape_of(g.result)
    if traced == x.shape:
        return x
    return g.reshape(x, [t if isinstance(t, int) else s for s, t in zip(size, traced, strict=True)])


@translates("permute")
def _permute(g: Graph, x: Value, dims: list[int]) -> Any:
    return g.permute(x, [axis % x.rank for axis in dims])


@translates("unsqueeze")
def _unsqueeze(g: Graph, x: Value, dim: int) -> Any:
    return g.Unsqueeze(x, [dim])


def _refusing(g: Graph, x: Value, axis: int, size: int, why: str) -> Any:
    """`x`, in a run in which the axis has any other size. Export has assumed that one away."""
    place = ":".join(g.place.frame) if g.place and g.place.frame else "the model"
    log.warning("%s: a run refuses size %d for axis %d here, since %s", place, size, axis, why)
    assumption = f"that the size of axis {axis} is not {size}"
    return g.after(x, g.zero_if(~g.Equal(x.size(axis), size), assumption))


@translates("squeeze.dims")
def _squeeze(g: Graph, x: Value, dim: list[int]) -> Any:
    axes = [axis for axis in dim if x.shape[axis] == 1]
    for axis in dim:
        if not isinstance(x.shape[axis], int) and (_at_least(x.shape[axis], x, axis) or 0) <= 1:
            x = _refusing(g, x, axis, 1, "squeeze would drop the axis; name only fixed axes")
    return g.Squeeze(x, axes) if axes else x


@translates("expand", "implicit")
def _expand(g: Graph, x: Value, size: list[Any]) -> Any:
    return x if shape_of(g.result) == x.shape else g.Expand(x, [1 if s == -1 else s for s in size])


@translates("repeat")
def _repeat(g: Graph, x: Value, repeats: list[Any]) -> Any:
    return g.Tile(g.unsqueeze(x, range(len(repeats) - x.rank)), repeats) if repeats else x


@translates("cat")
def _cat(g: Graph, tensors: list[Value], dim: int) -> Any:
    parts = [part.to(g.result.dtype) for part in tensors if 0 not in part.shape]
    return g.Concat(*parts, axis=dim) if len(parts) > 1 else parts[0]


@translates("slice.Tensor")
def _traced_slice(g: Graph, x: Value, dim: int, start: Any, end: Any, step: Any) -> Any:
    """Export takes an open size for 2 or more. So it says that `x[:2]` has 2 rows, even of 1."""
    is_fixed = not any(isinstance(bound, Value) for bound in (start, end, step))
    whole, part = x.shape[dim], shape_of(g.result)[dim]
    if is_fixed and not isinstance(whole, int):
        least, traced = _at_least(whole, x, dim), _at_least(part, x, dim)
        if (
            least is not None
            and least > 0
            and traced not in (None, len(range(least)[start:end:step]))
        ):
            x = _refusing(g, x, dim, least, "export has taken the slice to lie within the axis")
    return _slice(g, x, dim, start, end, step)


def _at_least(size: Any, x: Value, axis: int) -> int | None:
    """A size, when all that the axis depends on is as small as a run allows. None if it varies."""
    ranges = x.example.shape[axis].node.shape_env.var_to_range
    least = {s: 1 if ranges[s].lower == 2 else ranges[s].lower for s in x.shape[axis].free_symbols}
    try:
        return size if isinstance(size, int) else int(size.subs(least))
    except (TypeError, ZeroDivisionError):
        return None


def _slice(g: Graph, x: Value, dim: int, start: Any, end: Any, step: Any) -> Any:
    if start in (0, None) and end in (END, None) and step == 1:
        return x
    return g.Slice(x, [0 if start is None else start], [END if end is None else end], [dim], [step])


@translates("select.int")
def _select(g: Graph, x: Value, dim: int, index: Any) -> Any:
    return g.Gather(x, g.operand(index), axis=dim)


@translates("split_with_sizes")
def _split(g: Graph, x: Value, split_sizes: list[Any], dim: int) -> Any:
    return g.Split(x, split_sizes, axis=dim, dtype=[x.dtype] * len(split_sizes))


@translates("flip")
def _flip(g: Graph, x: Value, dims: list[int]) -> Any:
    count = len(dims) if x.rank else 0
    return g.Slice(x, [-1] * count, [-END] * count, dims, [-1] * count) if count else x


@translates("slice_scatter")
def _slice_scatter(
    g: Graph, x: Value, src: Value, dim: int, start: Any, end: Any, step: Any
) -> Any:
    src = src.to(x.dtype)
    if 0 in src.shape or src.shape == x.shape:
        return x if 0 in src.shape else src
    if step == 1:
        before = [] if start in (0, None) else [_slice(g, x, dim, 0, start, 1)]
        after = [] if end in (END, None) else [_slice(g, x, dim, end, END, 1)]
        joined = g.Concat(*before, src, *after, axis=dim)
        # The importer cannot tell that parts whose sizes a run finds add up to the whole.
        is_fixed = not isinstance(start, Value) and not isinstance(end, Value)
        return joined if is_fixed else g.reshape(joined, x.sizes())
    positions = _slice(g, g.arange(x.size(dim)), 0, start, end, step)
    indices = g.Expand(g.unsqueeze(positions, range(1, x.rank - dim % x.rank)), src.sizes())
    return g.ScatterElements(x, indices, src, axis=dim)


@translates("select_scatter")
def _select_scatter(g: Graph, x: Value, src: Value, dim: int, index: Any) -> Any:
    dim %= x.rank
    sizes = [size for axis, size in enumerate(x.sizes()) if axis != dim]
    row = g.Unsqueeze(g.Expand(src.to(x.dtype), sizes), [dim])
    if isinstance(index, Value):
        return g.ScatterElements(x, g.Expand(index, g.Shape(row)), row, axis=dim)
    start = x.size(dim) + index if index < 0 else index
    before, after = _slice(g, x, dim, 0, start, 1), _slice(g, x, dim, start + 1, END, 1)
    return g.Concat(before, row, after, axis=dim)


@translates("unfold")
def _unfold(g: Graph, x: Value, dimension: int, size: int, step: int) -> Any:
    if x.rank == 0:
        return g.Unsqueeze(x, [0])
    axis = dimension % x.rank
    starts = g.arange((x.size(axis) - size) // step + 1) * step
    windows = g.Gather(x, g.Unsqueeze(starts, [1]) + g.arange(size), axis=axis)
    return g.permute(windows, [*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1])


def _fixed(shape: Any) -> Any:
    require(all(isinstance(size, int) for size in shape), "its sizes must be fixed")
    return shape


def _diagonal_positions(x: Value, offset: int, dim1: int, dim2: int) -> tuple[list[int], Any]:
    """The order that puts the two axes last, and the diagonal's positions when they are merged."""
    pair = [dim1 % x.rank, dim2 % x.rank]
    g, (rows, columns) = x.graph, map(x.size, pair)
    lengths = rows + min(offset, 0), columns - max(offset, 0)
    is_fixed = not any(isinstance(length, Value) for length in lengths)
    steps = np.arange(min(lengths)) if is_fixed else g.arange(g.Max(g.Min(*lengths), 0))
    positions = g.operand(steps * (columns + 1) + (offset if offset > 0 else -offset * columns))
    return [axis for axis in range(x.rank) if axis not in pair] + pair, positions


@translates("diagonal")
def _diagonal(g: Graph, x: Value, offset: int, dim1: int, dim2: int) -> Any:
    order, positions = _diagonal_positions(x, offset, dim1, dim2)
    merged = g.reshape(g.permute(x, order), [*map(x.size, order[:-2]), -1])
    return g.Gather(merged, positions, axis=-1)


@translates("diagonal_scatter")
def _diagonal_scatter(g: Graph, x: Value, src: Value, offset: int, dim1: int, dim2: int) -> Any:
    if 0 in src.shape:
        return x
    order, positions = _diagonal_positions(x, offset, dim1, dim2)
    merged = g.reshape(g.permute(x, order), [*map(x.size, order[:-2]), -1])
    indices = g.Expand(positions, src.sizes())
    written = g.ScatterElements(merged, indices, src.to(x.dtype), axis=-1)
    return g.permute(g.reshape(written, list(map(x.size, order))), np.argsort(order).tolist())


def _strided_positions(x: Value, size: Any, stride: Any, offset: Any) -> tuple[list[int], Any]:
    """The order of the axes of `x` in PyTorch's memory, and the view's positions in that order."""
    own = x.example
    _fixed([*x.shape, *own.stride(), own.storage_offset(), *size, *stride, offset or 0])
    order = sorted(range(x.rank), key=lambda axis: -own.stride(axis))
    steps = [math.prod(x.shape[a] for a in order[place + 1 :]) for place in range(x.rank)]
    is_dense = all(x.shape[a] == 1 or own.stride(a) == s for a, s in zip(order, steps, strict=True))
    grid = np.indices(size, sparse=True)
    positions = np.asarray(sum(index * step for index, step in zip(grid, stride, strict=True)))
    positions = positions + (0 if offset is None else offset - own.storage_offset())
    require(
        is_dense and positions.min() >= 0 and positions.max() < math.prod(x.shape),
        "it may reach memory that is not its input's",
    )
    return order, positions


def _is_same_view(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Pooling to one element restates the strides of its axes of size 1, which never count."""
    strides = zip(shape_of(first), first.stride(), second.stride(), strict=False)
    return shape_of(first) == shape_of(second) and all(
        size == 1 or statically_known_true(a == b) for size, a, b in strides
    )


@translates("as_strided as_strided_copy")
def _as_strided(g: Graph, x: Value, size: Any, stride: Any, storage_offset: Any) -> Any:
    if storage_offset is None and _is_same_view(x.example, g.result):
        return x
    order, positions = _strided_positions(x, size, stride, storage_offset)
    flat = g.reshape(g.permute(x, order), [-1])
    if np.array_equal(positions.ravel(), np.arange(math.prod(x.shape))):
        return g.reshape(flat, size)
    return g.Gather(flat, g.constant(positions))


@translates("as_strided_scatter")
def _as_strided_scatter(
    g: Graph, x: Value, src: Value, size: Any, stride: Any, storage_offset: Any
) -> Any:
    order, positions = _strided_positions(x, size, stride, storage_offset)
    flat = g.reshape(g.permute(x, order), [-1])
    written = g.ScatterElements(flat, g.constant(positions.ravel()), g.reshape(src, [-1]))
    return g.permute(g.reshape(written, list(map(x.size, order))), np.argsort(order).tolist())


def _pad(g: Graph, x: Value, pad: list[Any], mode: str, value: Any = None) -> Any:
    """PyTorch lists both ends of each axis from the last on. A negative amount crops."""
    pairs = [(0, 0)] * (x.rank - len(pad) // 2) + list(zip(pad[-2::-2], pad[::-2], strict=True))
    crops = [[min(n, 0) if isinstance(n, int) else 0 for n in pair] for pair in pairs]
    amounts = [
        max(n, 0) if isinstance(n, int) else n for n in itertools.chain(*zip(*pairs, strict=True))
    ]
    if any(amount != 0 for amount in amounts):
        x = g.Pad(x, amounts, None if value is None else g.operand(value, x.dtype), mode=mode)
    for axis, (before, after) in enumerate(crops):
        x = _slice(g, x, axis, -before, after or END, 1)
    return x


@translates("constant_pad_nd")
def _constant_pad(g: Graph, x: Value, pad: list[Any], value: Any) -> Any:
    return _pad(g, x, pad, "constant", value)


def _padding(mode: str) -> Callable[..., Any]:
    return lambda g, x, padding: _pad(g, x, padding, mode)


translates("reflection_pad1d reflection_pad2d reflection_pad3d")(_padding("reflect"))
translates("replication_pad1d replication_pad2d replication_pad3d")(_padding("edge"))


def _spaced(g: Graph, start: Any, end: Any, steps: Any, base: Any = None) -> Any:
    """Each half counts from its own end, so that both ends are exact."""
    dtype = g.result.dtype
    is_narrow = base is None and dtype.is_floating_point and dtype != torch.float64
    working = torch.float32 if is_narrow else torch.float64
    first, last = (g.operand(x, dtype).to(working) for x in (start, end))
    places, count = g.arange(steps), g.operand(steps)
    step = g.Where(count > 1, (last - first) / (count - 1).to(working), 0)
    rising, falling = (
        first + step * places.to(working),
        last - step * (count - 1 - places).to(working),
    )
    values = g.Where(places < g.Max(count // 2, 1), rising, falling)
    return values if base is None else g.Pow(g.operand(base, working), values)


for _ends in ("", ".Tensor_Tensor", ".Tensor_Scalar", ".Scalar_Tensor"):
    translates(f"linspace{_ends} logspace{_ends}", "dtype")(_spaced)
