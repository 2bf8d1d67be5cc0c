"""Convolutions, matrix products, attention and norms, whole, as the passes want to see them."""

import math
from typing import Any

import torch

from ..onnx_graph import Graph, Value, require
from .elementwise import scaled
from .table import per_axis, promoted, translates
from .torchao_weights import as_weights


@translates("convolution")
def _convolution(
    g: Graph,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    count = weight.rank - 2
    window = {
        "strides": per_axis(stride, count),
        "pads": per_axis(padding, count) * 2,
        "dilations": per_axis(dilation, count),
        "group": groups,
    }
    if not transposed:
        return g.Conv(x, weight, bias, **window)
    extra = per_axis(output_padding, count)
    return g.ConvTranspose(x, weight, bias, output_padding=extra, **window)


@translates("linear")
def _linear(g: Graph, x: Value, weight: Value, bias: Value | None) -> Any:
    if x.rank == weight.rank == 2 and x.dtype.is_floating_point:
        return g.Gemm(x, weight, bias, transB=1)
    product = g.MatMul(x, g.permute(weight, range(weight.rank)[::-1]))
    return product if bias is None else product + bias


@translates("matmul mm bmm")
def _matmul(g: Graph, x: Value, other: Any = None, mat2: Any = None) -> Any:
    return g.MatMul(x, as_weights(g, mat2 if other is None else other))


@translates("addmm")
def _addmm(g: Graph, x: Value, mat1: Value, mat2: Value, beta: Any, alpha: Any) -> Any:
    if x.dtype.is_floating_point and beta != 0:
        return g.Gemm(mat1, mat2, x, alpha=float(alpha), beta=float(beta))
    product = scaled(g, g.MatMul(mat1, mat2), alpha)
    return product if beta == 0 else product + scaled(g, x, beta)


@translates("_linalg_det")
def _determinant(g: Graph, A: Value) -> Any:  # noqa: N803
    return [g.Det(A)]


def _shared_heads(g: Graph, x: Value, heads: Any) -> Any:
    """Repeats each head of the keys or values for the heads of the queries that share it."""
    *batch, own, length, size = x.sizes()
    repeated = g.Expand(g.Unsqueeze(x, [-3]), [*batch, own, heads // own, length, size])
    return g.reshape(repeated, [*batch, heads, length, size])


@translates("scaled_dot_product_attention")
def _attention(
    g: Graph,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
) -> Any:
    q, k, v = promoted(g, query, key, value)
    if enable_gqa:
        k, v = (
            x if x.shape[-3] == q.shape[-3] else _shared_heads(g, x, q.size(-3)) for x in (k, v)
        )
    if scale is None:
        size = query.size(-1)
        scale = size**-0.5 if isinstance(size, int) else g.Reciprocal(g.Sqrt(size.to(q.dtype)))
    turned = g.permute(k, [*range(key.rank - 2), key.rank - 1, key.rank - 2])
    scores = scaled(g, g.MatMul(q, turned), scale)
    visible = None
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        visible = attn_mask
    elif attn_mask is not None:
        scores = scores + attn_mask.to(q.dtype)
        visible = ~g.Equal(attn_mask, -math.inf)
    hides = attn_mask is not None and attn_mask.dtype == torch.bool
    if is_causal:
        past = g.Unsqueeze(g.arange(query.size(-2)), [1]) >= g.arange(key.size(-2))
        visible = past if visible is None else visible & past
    if hides or is_causal:
        scores = scores + g.Where(visible, g.constant(0, q.dtype), -math.inf)
    result = g.MatMul(g.Softmax(scores, axis=-1), v)
    if attn_mask is None or visible is None:
        return result
    # A query that may see no key gives zeros, where the softmax has given NaN.
    return g.Where(g.ReduceMax(visible.to(q.dtype), [-1]) > 0, result, 0)


def _affine(g: Graph, x: Value, sizes: Any, weight: Any, bias: Any) -> list[Any]:
    """A norm's input, weight and bias in one type, with those that are absent filled in."""
    x, weight, bias = promoted(g, x, weight, bias)

    def filled(value: float) -> Any:
        if all(isinstance(size, int) for size in sizes):
            return g.constant(torch.full(sizes, value).numpy(), x.dtype)
        return g.fill(sizes, value, x.dtype)

    return [x, filled(1.0) if weight is None else weight, filled(0.0) if bias is None else bias]


@translates("_native_batch_norm_legit_no_training", "momentum")
def _batch_norm(
    g: Graph, x: Value, weight: Any, bias: Any, running_mean: Value, running_var: Value, eps: float
) -> Any:
    operands = _affine(g, x, [x.size(1)], weight, bias) + promoted(g, running_mean, running_var)
    return [g.BatchNormalization(*operands, epsilon=float(eps))]


@translates("_native_batch_norm_legit.no_stats", "momentum")
def _norm_over_batch(g: Graph, x: Value, weight: Any, bias: Any, training: bool, eps: float) -> Any:
    """PyTorch also spells an instance norm so, with the batch merged into the channels."""
    require(training, "it has no statistics")
    data, *affine = _affine(g, x, [x.size(1)], weight, bias)
    if x.shape[0] == 1 and x.rank > 2:
        result = g.InstanceNormalization(data, *affine, epsilon=float(eps))
    else:
        order = [1, 0, *range(2, x.rank)]
        rows = g.Unsqueeze(g.permute(data, order), [0])
        normed = g.InstanceNormalization(rows, *affine, epsilon=float(eps))
        result = g.permute(g.Squeeze(normed, [0]), order)
    axes = [0, *range(2, x.rank)]
    centred = data - g.ReduceMean(data, axes)
    variance = g.ReduceMean(centred * centred, axes, keepdims=0)
    return result, g.ReduceMean(data, axes, keepdims=0), g.Reciprocal(g.Sqrt(variance + eps))


@translates("layer_norm", "cudnn_enable")
def _layer_norm(
    g: Graph, x: Value, normalized_shape: Any, weight: Any, bias: Any, eps: float
) -> Any:
    operands = _affine(g, x, normalized_shape, weight, bias)[: 2 if bias is None else 3]
    return g.LayerNormalization(*operands, axis=-len(normalized_shape), epsilon=float(eps))


@translates("group_norm", "cudnn_enabled")
def _group_norm(g: Graph, x: Value, num_groups: int, weight: Any, bias: Any, eps: float) -> Any:
    operands = _affine(g, x, [x.size(1)], weight, bias)
    return g.GroupNormalization(*operands, num_groups=num_groups, epsilon=float(eps))
