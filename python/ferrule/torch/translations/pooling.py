"""Pooling with fixed and with adaptive windows. The batch axis is optional in all of it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..onnx_graph import Graph, Value, require, shape_of
from .table import per_axis, promoted, translates


def _window(count: int, kernel_size: Any, stride: Any, padding: Any) -> dict[str, Any]:
    return {
        "kernel_shape": per_axis(kernel_size, count),
        "strides": per_axis(stride or kernel_size, count),
        "pads": per_axis(padding, count) * 2,
    }


def _batched(g: Graph, x: Value, count: int, pool: Callable[[Value], Any]) -> Any:
    if x.rank == count + 2:
        return pool(x)
    return g.Squeeze(pool(g.Unsqueeze(x, [0])), [0])


def _max_pool(
    count: int,
    g: Graph,
    x: Value,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
) -> Any:
    window = _window(count, kernel_size, stride, padding)
    window |= {"dilations": per_axis(dilation, count), "ceil_mode": int(ceil_mode)}
    values = _batched(g, x, count, lambda v: g.MaxPool(v, **window))
    if torch.is_tensor(g.result):
        return values
    types = [x.dtype, torch.int64]
    offsets = _batched(g, x, count, lambda v: g.MaxPool(v, dtype=types, **window)[1])
    return values, offsets % math.prod(x.sizes()[-count:])


def _average_pool(
    count: int,
    g: Graph,
    x: Value,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Any:
    window = _window(count, kernel_size, stride, padding)
    if divisor_override is None:
        window |= {"ceil_mode": int(ceil_mode), "count_include_pad": int(count_include_pad)}
        return _batched(g, x, count, lambda v: g.AveragePool(v, **window))
    kernel, strides, pads = window.values()
    if ceil_mode:
        # A window that overhangs must count as whole too, so its overhang becomes padding.
        for axis, size in enumerate(shape_of(g.result)[-count:]):
            require(isinstance(size, int), "divisor_override with ceil_mode needs fixed sizes")
            reach = (size - 1) * strides[axis] + kernel[axis] - pads[axis]
            pads[count + axis] = max(reach - x.shape[axis - count], 0)
    (data,) = promoted(g, x)
    means = _batched(g, data, count, lambda v: g.AveragePool(v, count_include_pad=1, **window))
    return means * (math.prod(kernel) / divisor_override)


def _even_window(x: Value, output_size: list[int]) -> list[int] | None:
    """The one window that adaptive pooling comes to where the sizes divide."""
    pairs = list(zip(x.shape[-len(output_size) :], output_size, strict=True))
    if all(isinstance(n, int) and isinstance(m, int) and n % m == 0 for n, m in pairs):
        return [size // parts for size, parts in pairs]
    return None


def _adaptive_windows(g: Graph, size: Any, parts: Any) -> tuple[Value, Value, Value]:
    """Each window's positions, filled up with its last; which are its own; and its length."""
    part = g.Unsqueeze(g.arange(parts), [1])
    starts, ends = part * size // parts, ((part + 1) * size + (parts - 1)) // parts
    taps = starts + g.arange((size + (parts - 1)) // parts + 1)
    return g.Min(taps, ends - 1), taps < ends, ends - starts


@translates("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_average_pool(g: Graph, x: Value, output_size: list[Any]) -> Any:
    count = len(output_size)
    if kernel := _even_window(x, output_size):
        return _batched(
            g, x, count, lambda v: g.AveragePool(v, kernel_shape=kernel, strides=kernel)
        )
    (result,) = promoted(g, x)
    for axis, parts in enumerate(output_size, x.rank - count):
        taps, is_own, lengths = _adaptive_windows(g, x.size(axis), parts)
        later = range(2, x.rank - axis + 1)
        terms = g.Where(g.unsqueeze(is_own, later), g.Gather(result, taps, axis=axis), 0)
        means = g.ReduceSum(terms, [axis + 1]) / g.unsqueeze(lengths.to(result.dtype), later)
        result = g.Squeeze(means, [axis + 1])
    return result


@translates("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(g: Graph, x: Value, output_size: list[Any]) -> Any:
    count, values = len(output_size), x
    plane = x.sizes()[-count:]
    offsets = g.Expand(g.reshape(g.arange(math.prod(plane)), plane), x.sizes())
    # From the last axis on, so that of equal maxima the first in memory wins.
    for axis, parts in reversed(list(enumerate(output_size, x.rank - count))):
        taps, _, _ = _adaptive_windows(g, x.size(axis), parts)
        windows = g.Gather(values, taps, axis=axis)
        best = g.ArgMax(windows, axis=axis + 1)
        offsets = g.GatherElements(g.Gather(offsets, taps, axis=axis), best, axis=axis + 1)
        values, offsets = (
            g.ReduceMax(windows, [axis + 1], keepdims=0),
            g.Squeeze(offsets, [axis + 1]),
        )
    if all(parts == 1 for parts in output_size):
        values = g.ReduceMax(x, list(range(x.rank - count, x.rank)))
    elif kernel := _even_window(x, output_size):
        values = _batched(g, x, count, lambda v: g.MaxPool(v, kernel_shape=kernel, strides=kernel))
    return values, offsets


for _count in (1, 2, 3):
    translates(f"max_pool{_count}d")(functools.partial(_max_pool, _count))
    translates(f"avg_pool{_count}d")(functools.partial(_average_pool, _count))
for _count in (2, 3):
    translates(f"max_pool{_count}d_with_indices")(functools.partial(_max_pool, _count))
