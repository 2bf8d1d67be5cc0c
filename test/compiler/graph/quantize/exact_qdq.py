"""Evaluates a Q/DQ graph in float64, as the reference for the numerical contract.

ONNX Runtime evaluates such a graph in f32, which is too coarse for int16 and for large biases.
"""

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper


def _along(parameter, x, axis):
    shape = [-1 if i == axis % x.ndim else 1 for i in range(x.ndim)] if parameter.ndim else []
    return parameter.astype(np.float64).reshape(shape)


def _quantize(x, scale, zero, axis=1):
    limits = np.iinfo(zero.dtype)
    steps = np.rint(x / _along(scale, x, axis)) + _along(zero, x, axis)
    return np.clip(steps, limits.min, limits.max).astype(zero.dtype)


def _dequantize(x, scale, zero=None, axis=1):
    return (x - (0.0 if zero is None else _along(zero, x, axis))) * _along(scale, x, axis)


def _windows(x, kernel, border, strides=None, pads=None, dilations=None):
    """Shaped [batch, channel, position..., tap...]."""
    n = len(kernel)
    strides, dilations, pads = strides or [1] * n, dilations or [1] * n, pads or [0] * 2 * n
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:n], pads[n:], strict=True)], constant_values=border)
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    view = sliding_window_view(x, reach, axis=tuple(range(2, 2 + n)))
    return view[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]


def _add_bias(y, bias):
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def _conv(x, w, bias=None, group=1, **window):
    positions, taps = "yx"[: w.ndim - 2], "vu"[: w.ndim - 2]
    parts = [
        np.einsum(f"nc{positions}{taps},oc{taps}->no{positions}", windows, weights)
        for windows, weights in zip(
            np.split(_windows(x, w.shape[2:], 0, **window), group, 1),
            np.split(w, group),
            strict=True,
        )
    ]
    return _add_bias(np.concatenate(parts, 1), bias)


def _conv_transpose(x, w, bias=None, group=1, strides=(1, 1), pads=(0, 0, 0, 0)):
    rows, columns = ((n - 1) * s + 1 for n, s in zip(x.shape[2:], strides, strict=True))
    y = np.zeros((len(x), w.shape[1] * group, rows + w.shape[2] - 1, columns + w.shape[3] - 1))
    for inputs, weights, outputs in zip(
        np.split(x, group, 1), np.split(w, group), np.split(y, group, 1), strict=True
    ):
        for v, u in np.ndindex(w.shape[2:]):
            reached = outputs[..., v : v + rows : strides[0], u : u + columns : strides[1]]
            reached += np.einsum("ncyx,co->noyx", inputs, weights[..., v, u])
    cropped = y[..., pads[0] : y.shape[2] - pads[2], pads[1] : y.shape[3] - pads[3]]
    return _add_bias(cropped, bias)


def _average_pool(x, kernel_shape, count_include_pad=0, **window):
    windows = _windows(x, kernel_shape, 0 if count_include_pad else np.nan, **window)
    return np.nanmean(windows, axis=(-2, -1))


def _pad(x, pads, value=0):
    return np.pad(x, pads.reshape(2, -1).T, constant_values=value)


_OPERATORS = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MatMul": np.matmul,
    "Gemm": lambda a, b, c=0, transB=0: a @ (b.T if transB else b) + c,  # noqa: N803
    "MaxPool": lambda x, kernel_shape, **w: _windows(x, kernel_shape, -np.inf, **w).max((-2, -1)),
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
    "ReduceMean": lambda x, axes, keepdims=1: x.mean(tuple(axes), keepdims=bool(keepdims)),
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Relu": lambda x: np.maximum(x, 0),
    "Clip": np.clip,
    "Sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "Tanh": np.tanh,
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Reshape": np.reshape,
    "Transpose": lambda x, perm: x.transpose(perm),
    "Pad": _pad,
}


def _widened(array):
    return array.astype(np.float64) if array.dtype == np.float32 else array


def evaluate_exactly(model: onnx.ModelProto, inputs):
    """Each output, and the size of its quantisation step."""
    graph = model.graph
    values = {t.name: _widened(numpy_helper.to_array(t)) for t in graph.initializer}
    values |= {v.name: _widened(x) for v, x in zip(graph.input, inputs, strict=True)}
    units = {}
    for node in graph.node:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        operands = [values[name] for name in node.input]
        result = values[node.output[0]] = _OPERATORS[node.op_type](*operands, **attributes)
        dequantises = node.op_type == "DequantizeLinear"
        units[node.output[0]] = (
            _along(operands[1], result, attributes.get("axis", 1)) if dequantises else 1
        )
    return [(values[output.name], units[output.name]) for output in graph.output]


def assert_within_one_unit(model, inputs, outputs):
    for info, actual, (expected, unit) in zip(
        model.graph.output, outputs, evaluate_exactly(model, inputs), strict=True
    ):
        assert actual.shape == expected.shape, info.name
        steps = np.abs(actual.astype(np.float64) - expected) / unit
        assert steps.max() <= 1.01, f"{info.name} is off by {steps.max():.2f} units"
        # A formula that truncates, or adds half a unit, is also within one unit.
        assert np.sum(steps > 0.5) <= 2 + steps.size // 10, f"{info.name} is biased"
