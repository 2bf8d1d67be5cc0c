"""Reduces a program to the operators that have translations, and makes it free of writes.

PyTorch's default decompositions do most of that. A few more of PyTorch's are named here, and a few
operators are written here in terms of others.
"""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.export import ExportedProgram

from .onnx_graph import shape_of
from .translations import TRANSLATIONS

aten = torch.ops.aten

_MORE_OF_PYTORCHS = """
    _batch_norm_no_update _native_batch_norm_legit_functional _softmax_backward_data addmv dist
    _batch_norm_with_update_functional narrow_copy native_group_norm native_layer_norm permute_copy
    tril_indices triu_indices unbind_copy.int view_copy
"""


def _kth(x: torch.Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    if x.dim() == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    found = [part.narrow(dim, k - 1, 1) for part in torch.sort(x, dim=dim, stable=True)]
    return tuple((part if keepdim else part.squeeze(dim)).clone() for part in found)


def _median(skips_nan: bool, x: torch.Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(skips_nan, x.reshape(-1), 0)[0] if x.numel() else NotImplemented
    if x.dim() == 0:
        return _kth(x, 1)
    numbers = (x == x).sum(dim, keepdim=True)
    place = (numbers - 1).clamp(min=0) // 2
    if not skips_nan:  # NaN sorts last.
        place = torch.where(numbers < x.shape[dim], numbers, place)
    found = [part.gather(dim, place) for part in torch.sort(x, dim=dim, stable=True)]
    return tuple(part if keepdim else part.squeeze(dim) for part in found)


def _searchsorted(
    sequence: torch.Tensor,
    x: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: torch.Tensor | None = None,
) -> Any:
    """A binary search, written out for the longest that it can take."""
    length = sequence.shape[-1]
    if not isinstance(length, int):
        return NotImplemented
    x = x if torch.is_tensor(x) else torch.full((), x)
    sequence = sequence if sorter is None else sequence.gather(-1, sorter)
    found = torch.zeros_like(x, dtype=torch.int64)
    for bit in reversed(range(length.bit_length())):
        further = found + (1 << bit)
        last = further.clamp(max=length) - 1
        passed = sequence.take(last) if sequence.dim() == 1 else sequence.gather(-1, last)
        stops = passed > x if right or side == "right" else passed >= x
        found = torch.where(stops | (further > length), found, further)
    return found.int() if out_int32 else found


def _rrelu(
    x: torch.Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, *_: Any
) -> Any:
    return NotImplemented if training else torch.nn.functional.leaky_relu(x, (lower + upper) / 2)


def _mode(x: torch.Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """The least of the most frequent values, and the last place that has it."""
    if x.dim() == 0:
        return _kth(x, 1)
    values, places = torch.sort(x, dim=dim, stable=True)
    steps = torch.ones_like(places).cumsum(dim)
    starts = torch.where(values != values.roll(1, dim), steps, 1).cummax(dim).values
    end = (steps - starts).argmax(dim, keepdim=True)
    found = [part.gather(dim, end) for part in (values, places)]
    return tuple(part if keepdim else part.squeeze(dim) for part in found)


def _nonzero_static(x: torch.Tensor, *, size: int, fill_value: int = -1) -> Any:
    if x.dim() == 0 or x.numel() == 0:
        return torch.full((size, x.dim()), fill_value)
    flags = x.flatten() != 0
    # Zeros, and whatever there is no room for, go to one more row, which is dropped.
    rows = torch.where(flags, flags.cumsum(0) - 1, size).clamp(max=size)
    found = torch.full((size + 1,), -1).scatter(0, rows, torch.arange(x.numel()))[:size]
    places = [found // math.prod(x.shape[n + 1 :]) % x.shape[n] for n in range(x.dim())]
    return torch.where(found[:, None] < 0, fill_value, torch.stack(places, 1))


def _histc(x: torch.Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    x = x.flatten()
    low, high = x.new_full((), min), x.new_full((), max)
    if min == max and x.numel():
        low, high = x.min(), x.max()
    margin = (low == high).to(x.dtype)
    low, high = low - margin, high + margin
    is_inside = (x >= low) & (x <= high)
    places = torch.where(is_inside, (x - low) * bins / (high - low), 0).long().clamp(max=bins - 1)
    return x.new_zeros(bins).scatter_add(0, places, is_inside.to(x.dtype))


def _max_pool_gradient(gradient: torch.Tensor, x: torch.Tensor, *window_and_indices: Any) -> Any:
    places = window_and_indices[-1].flatten(-2)
    return (
        torch.zeros_like(x).flatten(-2).scatter_add(-1, places, gradient.flatten(-2)).view(x.shape)
    )


def _embedding_bag(
    weight: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    _scale_grad_by_freq: bool,
    mode: int,
    _sparse: bool,
    per_sample_weights: torch.Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> Any:
    rows = weight[indices]
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    count, offsets = offsets.shape[0] - include_last_offset, offsets.long()
    starts = offsets.new_zeros(indices.shape[0] + 1).scatter_add(
        0, offsets, torch.ones_like(offsets)
    )
    bags = (starts.cumsum(0)[:-1] - 1).clamp(max=count)
    if padding_idx is not None:  # Padding goes to a bag of its own, which is dropped.
        bags = torch.where(indices == padding_idx % weight.shape[0], count, bags)
    reduced = weight.new_zeros(count + 1, weight.shape[1]).scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    # The other results serve only the backward pass.
    return reduced[:count], *(offsets.new_zeros(0) for _ in range(3))


def _distances(x: torch.Tensor, y: torch.Tensor, p: float, _compute_mode: Any = None) -> Any:
    gaps = x.unsqueeze(-2) - y.unsqueeze(-3)
    return gaps.sum(-1) if 0 in shape_of(gaps) else torch.linalg.vector_norm(gaps, p, dim=-1)


def _pairwise_distances(x: torch.Tensor, p: float = 2) -> Any:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, dim=-1)


def _index_reduce(
    x: torch.Tensor,
    dim: int,
    index: torch.Tensor,
    source: torch.Tensor,
    reduce: str,
    **options: Any,
) -> Any:
    shape = [-1 if axis == dim % source.dim() else 1 for axis in range(source.dim())]
    return x.scatter_reduce(
        dim, index.long().view(shape).expand_as(source), source, reduce, **options
    )


def _put(
    x: torch.Tensor, index: torch.Tensor, source: torch.Tensor, accumulate: bool = False
) -> Any:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(x.shape)


def _addbmm(x: torch.Tensor, first: torch.Tensor, second: torch.Tensor, **factors: Any) -> Any:
    return torch.addmm(x, first.transpose(0, 1).flatten(1), second.flatten(0, 1), **factors)


def _fake_quantize(x: torch.Tensor, scale: Any, zero_point: Any, low: int, high: int) -> Any:
    steps = torch.round(x * (1 / scale)) + zero_point
    return (steps.clamp(low, high) - zero_point) * scale


def _fake_quantize_channels(
    x: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor, axis: int, low: int, high: int
) -> Any:
    shape = [-1] + [1] * (x.dim() - 1 - axis)
    return _fake_quantize(x, scale.view(shape), zero_point.view(shape), low, high)


def _angle(x: torch.Tensor) -> Any:
    if x.is_complex():
        return NotImplemented
    return torch.where(x < 0, math.pi, torch.where(x == x, 0, x))


def _round(x: torch.Tensor, *, decimals: int) -> Any:
    power = 10.0 ** abs(decimals)
    return torch.round(x * power) / power if decimals >= 0 else torch.round(x / power) * power


def _ldexp(x: torch.Tensor, exponent: torch.Tensor) -> Any:
    dtype = torch.result_type(x, exponent)
    return x * torch.exp2(exponent.to(dtype if dtype.is_floating_point else torch.float32))


def _encoder_layer(
    x: torch.Tensor,
    width: int,
    heads: int,
    qkv_weight: torch.Tensor,
    qkv_bias: torch.Tensor,
    projection_weight: torch.Tensor,
    projection_bias: torch.Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    *rest: Any,
) -> Any:
    """The fast path of `nn.TransformerEncoderLayer`, which `torch.compile` takes."""
    functional = torch.nn.functional
    norms, widen, narrow = (rest[0:2], rest[2:4]), rest[4:6], rest[6:8]
    mask, mask_type = (*rest[8:], None, None)[:2]
    if mask is not None:
        mask = (mask[:, None, None] if mask_type == 1 else mask) == 0

    def attend(x: torch.Tensor) -> torch.Tensor:
        parts = functional.linear(x, qkv_weight, qkv_bias).chunk(3, -1)
        q, k, v = (torch.unflatten(part, -1, (heads, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2)
        return functional.linear(mixed.flatten(2), projection_weight, projection_bias)

    def feed_forward(x: torch.Tensor) -> torch.Tensor:
        wide = functional.linear(x, *widen)
        return functional.linear(functional.gelu(wide) if use_gelu else wide.relu(), *narrow)

    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, eps)
    return x


_OURS: dict[Any, Callable[..., Any]] = {
    aten._cdist_forward.default: _distances,
    aten._pdist_forward.default: _pairwise_distances,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten.addbmm.default: _addbmm,
    aten.angle.default: _angle,
    aten.bucketize.Tensor: lambda x, boundaries, **options: _searchsorted(boundaries, x, **options),
    aten.embedding_bag.padding_idx: _embedding_bag,
    aten.fake_quantize_per_channel_affine.default: _fake_quantize_channels,
    aten.fake_quantize_per_tensor_affine.default: _fake_quantize,
    aten.fake_quantize_per_tensor_affine.tensor_qparams: _fake_quantize,
    aten.histc.default: _histc,
    aten.index_reduce.default: _index_reduce,
    aten.kthvalue.default: _kth,
    aten.ldexp.Tensor: _ldexp,
    aten.max_pool2d_with_indices_backward.default: _max_pool_gradient,
    aten.median.default: lambda *arguments: _median(False, *arguments),
    aten.median.dim: lambda *arguments: _median(False, *arguments),
    aten.mode.default: _mode,
    aten.nanmedian.default: lambda *arguments: _median(True, *arguments),
    aten.nanmedian.dim: lambda *arguments: _median(True, *arguments),
    aten.nonzero_static.default: _nonzero_static,
    aten.put.default: _put,
    aten.round.decimals: _round,
    aten.rrelu.default: _rrelu,
    aten.searchsorted.Scalar: _searchsorted,
    aten.searchsorted.Tensor: _searchsorted,
}


def _operator(name: str) -> Any:
    family, _, overload = name.partition(".")
    return getattr(getattr(aten, family), overload or "default")


def decompose(program: ExportedProgram) -> ExportedProgram:
    defaults: Any = torch.export.default_decompositions()
    table = dict(defaults.items())
    table |= get_decompositions([_operator(name) for name in _MORE_OF_PYTORCHS.split()]) | _OURS
    # From its examples PyTorch would write checks of the inputs, only to trace them away again.
    program = copy.copy(program)
    program.example_inputs = None
    result: ExportedProgram = program.run_decompositions(
        {operator: rule for operator, rule in table.items() if operator.name() not in TRANSLATIONS}
    )
    return result
