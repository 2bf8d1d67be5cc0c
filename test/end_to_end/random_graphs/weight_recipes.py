"""The weights of random graphs: noise, but also uniform, pruned, shared and quantised ones."""

import ml_dtypes
import numpy as np
from onnx import numpy_helper

from node_evaluation import require

_QUANTISED_TYPES = ((10, np.int8), (10, np.uint8)) * 3 + (
    (21, ml_dtypes.int4),
    (21, ml_dtypes.uint4),
)
"""Each with the first opset that has it."""


def weights(r, x, *shape):
    """A `Value` of the type of `x`, scaled so that a layer's result is about as large as `x`."""
    require(None not in shape and x.dtype.kind == "f")
    earlier = [w for w in r.weights if (w.shape, w.dtype) == (shape, x.dtype)]
    if earlier and r.between(0, 1):
        return r.pick(earlier)
    if len(shape) > 1 and x.dtype == np.float32 and r.opset >= 10 and r.random.random() < 0.4:
        w = _weight_only(r, shape)
    else:
        w = _floats(r, shape, x.dtype)
    r.weights.append(w)
    return w


def _floats(r, shape, dtype):
    values = r.sample(shape, dtype) / dtype.type(np.sqrt(np.prod(shape[1:])))
    kind = r.pick(["noise"] * 9 + ["uniform", "filled", "zero", "pruned", "positive"])
    if kind == "filled":
        value = numpy_helper.from_array(values.ravel()[:1])
        return r.private_node("ConstantOfShape", np.int64(shape), value=value)[0]
    if kind in ("uniform", "zero"):
        values.flat = values.flat[0] * (kind == "uniform")
    elif kind == "pruned":
        values[r.random.random(shape[0]) < 0.5] = 0
    elif kind == "positive":
        values = np.abs(values)
    return r.constant(values)


def _weight_only(r, shape):
    dtype = r.pick([dtype for since, dtype in _QUANTISED_TYPES if r.opset >= since])
    low, high = int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
    axis = r.pick([None, 0, len(shape) - 1]) if r.opset >= 13 else None
    channels = () if axis is None else (shape[axis],)
    usual = r.pick([0, (low + high + 1) // 2, low, high])
    zero_points = r.pick([np.full(channels, usual), r.random.integers(low, high + 1, channels)])
    kind = r.pick(["noise", "noise", "uniform", "near the zero point"])
    if kind == "near the zero point":
        centres = zero_points.reshape([size if i == axis else 1 for i, size in enumerate(shape)])
        steps, spread = np.clip(centres + r.random.integers(-1, 2, shape), low, high), 1
    else:
        steps, spread = r.random.integers(low, high + 1, shape), (high - low) / 3
    if kind == "uniform":
        steps.flat = steps.flat[0]
    scales = r.random.uniform(0.5, 1.5, channels) / spread / np.sqrt(np.prod(shape[1:]))
    return dequantised(r, steps.astype(dtype), scales, zero_points.astype(dtype), axis)


def dequantised(r, steps, scales, zero_points, axis=None):
    options = {} if axis is None else {"axis": axis}
    return r.private_node("DequantizeLinear", steps, np.float32(scales), zero_points, **options)[0]
