"""Sums of products in their rarer spellings, each on inputs of its own."""

import numpy as np

from node_evaluation import require
from node_recipes import require_varying
from weight_recipes import dequantised, weights

_BYTES = (np.uint8, np.int8)


def _extent(r, *sizes):
    return r.pick([*sizes, *sizes, None])


def _image(r, channels, rank, dtype=np.float32):
    sizes = [r.between(1, 8 - 2 * rank) + 1 for _ in range(rank)]
    shape = [r.between(1, 2), channels, *sizes]
    if r.between(0, 2) == 0:
        shape[r.pick([0, *range(2, rank + 2)])] = None
    return r.input(shape, dtype)


def _bytes(r, shape, dtype):
    return r.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def _zero_point(r, dtype, shape=()):
    kind = r.between(0, 3)
    return r.input(shape, dtype) if kind == 0 else None if kind == 1 else _bytes(r, shape, dtype)


def _finish(r, y):
    """Adds what can be an epilogue."""
    kind = r.between(0, 3)
    if kind == 0:
        r.node("Relu", y)
    elif kind == 1:
        r.node("Mul", y, r.sample([r.pick([size or 1, 1]) for size in y.shape], y.dtype))


def _exact_result(r, op, *inputs, **attributes):
    """Integer sums are exact however large they are."""
    r.results += r.private_node(op, *inputs, may_drift=True, **attributes)


def einsum(r, _):
    sizes = {label: r.pick([1, 2, 3, 5, 9, 17]) for label in "ijkl"} | {"n": _extent(r, 2)}
    terms = [r.random.choice(list(sizes), r.between(1, 3), False) for _ in range(r.between(2, 3))]
    labels = sorted({label for term in terms for label in term})
    kept = r.random.permutation(labels)[: r.between(0, len(labels) - 1)]
    operands = []
    for term in terms:
        shape = [sizes[label] for label in term]
        is_fixed = operands and None not in shape and r.between(0, 1)
        operands.append(weights(r, operands[0], *shape) if is_fixed else r.input(shape, np.float32))
    equation = ",".join(map("".join, terms)) + "->" + "".join(kept)
    _finish(r, r.node("Einsum", *operands, equation=equation))


def summed_product(r, _):
    depth = r.pick([3, 8, 19])
    a = r.input((_extent(r, 1, 4), 1, depth), np.float32)
    b = r.pick([weights(r, a, 7, depth), r.input((1, _extent(r, 1, 9), depth), np.float32)])
    r.node("ReduceSum", r.private_node("Mul", a, b)[0], *[[-1]] * (r.opset >= 13))


def transposed_convolution(r, _):
    rank, channels = r.pick([1, 2, 2, 3]), r.pick([1, 4, 19])
    x, filters = _image(r, channels, rank), r.pick([1, 3, 9])
    kernel, strides = ([r.between(1, 7 - 2 * rank) + 1 - i for _ in range(rank)] for i in (1, 0))
    strides[r.between(0, rank - 1)] -= r.between(0, 1)
    options = {
        "strides": strides,
        "dilations": [r.pick([1, 1, 2]) for _ in kernel],
        "pads": [r.between(0, (size - 1) // 2) for size in kernel * 2],
    }
    w, bias = weights(r, x, channels, filters, *kernel), r.pick([None, weights(r, x, filters)])
    _finish(r, r.node("ConvTranspose", x, w, bias, **options))


def _convolution_options(r, rank, most_dilation):
    kernel = [r.pick([1, 2, 3, 3]) for _ in range(rank)]
    dilations = [r.between(1, most_dilation) for _ in kernel]
    reaches = [(size - 1) * step for size, step in zip(kernel, dilations, strict=True)]
    before = [r.between(0, reach) for reach in reaches]
    after = [reach - pad for reach, pad in zip(reaches, before, strict=True)]
    strides = [r.pick([1, 1, 2]) for _ in kernel]
    return kernel, {"dilations": dilations, "pads": before + after, "strides": strides}


def wide_convolution(r, _):
    """On a volume, with taps that only read padding, or with few filters for its depth."""
    rank, channels = r.between(1, 3), r.pick([2, 6, 42])
    x, groups = _image(r, channels, rank), r.pick([1, 1, 2, channels])
    filters = groups * r.pick([1, 1, 2, 5])
    kernel, options = _convolution_options(r, rank, r.pick([1, 6]))
    w, bias = weights(r, x, filters, channels // groups, *kernel), weights(r, x, filters)
    y = r.node("Conv", x, w, r.pick([None, bias]), group=groups, **options)
    require_varying(x, y, range(2, x.rank))
    _finish(r, y)


def convolution_of_long_rows(r, _):
    channels = r.pick([1, 3, 6])
    shape = r.between(1, 2), channels, r.between(1, 3), _extent(r, 24, 33, 50)
    x, groups = r.input(shape, np.float32), r.pick([1, channels])
    filters = groups * r.pick([1, 1, 2, 13] if groups > 1 else [1, 3, 14])
    kernel, options = _convolution_options(r, 2, 2)
    w, bias = weights(r, x, filters, channels // groups, *kernel), weights(r, x, filters)
    y = r.node("Conv", x, w, r.pick([None, bias]), group=groups, **options)
    require_varying(x, y, (2, 3))
    _finish(r, y)


def integer_convolution(r, _):
    rank, channels = r.pick([1, 2, 2, 3]), r.pick([2, 6, 42])
    x, groups = _image(r, channels, rank, np.uint8), r.pick([1, 1, 2, channels])
    kernel, options = _convolution_options(r, rank, 2)
    shape = (groups * r.pick([1, 2, 9]), channels // groups, *kernel)
    w = r.pick([_bytes(r, shape, np.uint8)] * 2 + [r.input(shape, np.uint8)])
    zeros = _zero_point(r, np.uint8), _zero_point(r, np.uint8)
    _exact_result(r, "ConvInteger", x, w, *zeros, group=groups, **options)
    require_varying(x, r.results[-1], range(2, x.rank))


def integer_product(r, _):
    left, right = r.pick(_BYTES), r.pick(_BYTES)
    batch, depth = r.pick([(), (2,)]), _extent(r, 1, 3, 8, 45)
    a = r.input((*batch, _extent(r, 1, 7), depth), left)
    shape = (*r.pick([(), batch]), depth, _extent(r, 1, 9, 27))
    b = r.input(shape, right) if None in shape or r.between(0, 1) else _bytes(r, shape, right)
    per_column = shape[-1:] if len(shape) == 2 and shape[-1] and r.between(0, 1) else ()
    _exact_result(r, "MatMulInteger", a, b, _zero_point(r, left), _zero_point(r, right, per_column))


def run_time_scales(r, _):
    """Bytes whose scale and zero point are inputs, dequantised as PyTorch does it."""

    def dynamic(x, axis=None):
        shape, options = ((), {}) if axis is None else ((x.shape[axis],), {"axis": axis})
        scale = r.private_node("Sigmoid", r.input(shape, np.float32))[0]
        return r.private_node("DequantizeLinear", x, scale, r.input(shape, x.dtype), **options)[0]

    def fixed(shape, axis):
        dtype = r.pick(_BYTES)
        zeros = r.pick([np.zeros(shape[axis], dtype), _bytes(r, shape[axis], dtype)])
        scales = r.random.uniform(0.5, 1.5, shape[axis]) / 100
        return dequantised(r, _bytes(r, shape, dtype), scales, zeros, axis)

    require(r.opset >= 13)
    dtype, depth, columns = r.pick(_BYTES), r.pick([3, 8, 45]), r.pick([1, 9])
    if r.between(0, 1):
        x, (kernel, options) = _image(r, depth, 2, dtype), _convolution_options(r, 2, 2)
        y = r.node("Conv", dynamic(x), fixed((columns, depth, *kernel), 0), **options)
        require_varying(x, y, (2, 3))
    else:
        x = dynamic(r.input((_extent(r, 2), 5, depth), dtype), r.pick([None, 1, 1, 2]))
        other = dynamic(r.input((depth, columns), r.pick(_BYTES)), r.pick([None, 0, 1]))
        y = r.node("MatMul", x, r.pick([other, fixed((depth, columns), r.pick([0, 1, 1]))]))
    _finish(r, y)


def spectrum(r, _):
    require(r.opset >= 20)
    parts = r.between(1, 2)
    x = r.input((_extent(r, 1, 2), r.pick([1, 6, 49, 64, 101, 150]), parts), np.float32)
    options = {"onesided": r.between(0, 1)} if parts == 1 else {"inverse": r.between(0, 1)}
    r.node("DFT", x, **options)


RECIPES = [einsum, einsum, summed_product, spectrum, integer_convolution, integer_product]
RECIPES += [transposed_convolution, wide_convolution, convolution_of_long_rows, run_time_scales] * 2
