"""Q/DQ for random graphs.

The contract lets a quantised layer be a unit or two off, and no bound says what that does to a
later layer. So such a layer reads bytes that are certain, and after it come only operators that
cannot widen an error. Its result is an output, and is judged in units.
"""

import numpy as np

from node_evaluation import require
from node_recipes import convolution, matrix_product, pooling
from weight_recipes import dequantised


def rounding_to_bytes(r, x):
    """The rounding is certain, since it must stand noise and no quantised layer comes before it."""
    require(_can_round(x))
    parameters = _parameters(r, x)
    return r.node("DequantizeLinear", r.node("QuantizeLinear", x, *parameters), *parameters)


def quantised_layer(r, x):
    require(r.depth == 0 and r.opset >= 10)
    x = _certain_bytes(r, x)
    kind = r.pick(
        ["product"] * 4
        + ["binary", "unary"]
        + ["convolution", "convolution", "pool"] * (x.rank - 2)
    )
    if kind == "convolution":
        convolution(r, x, _symmetric_weights)
    elif kind == "product":
        matrix_product(r, x, _symmetric_weights)
    elif kind == "pool":
        pooling(r, x)
    elif kind == "binary":
        r.node(r.pick(["Add", "Mul"]), x, _certain_bytes(r, x))
    else:
        r.node(r.pick(["Sigmoid", "Tanh", "LeakyRelu"]), x)
    y = r.node("Relu", r.values[-1]) if r.between(0, 1) else r.values[-1]

    parameters = _parameters(r, y)

    def rounded(value):
        steps = r.private_node("QuantizeLinear", value, *parameters, may_drift=True)[0]
        return r.private_node("DequantizeLinear", steps, *parameters, may_drift=True)[0]

    y = rounded(y)
    if y.rank == 4 and min(y.least_shape[2:]) > 1 and r.between(0, 2) == 0:
        y = rounded(r.private_node("MaxPool", y, kernel_shape=[2, 2], may_drift=True)[0])
    y.unit = float(parameters[0])
    r.results.append(y)


RECIPES = [rounding_to_bytes, *[quantised_layer] * 4]


def _can_round(x):
    """Among more elements, some would lie too near a tie."""
    return x.dtype == np.float32 and not x.is_rounded and x.arrays[1].size < 200


def _parameters(r, x):
    """A scale and a zero point that cover most of the run on noise. The other runs may saturate."""
    dtype = r.pick([np.int8, np.int8, np.uint8])
    middle = 128 if dtype == np.uint8 else 0
    scale = np.max(np.abs(x.arrays[0])) / r.random.uniform(80, 160)
    require(scale > 0)
    return np.float32(scale), dtype(middle + r.pick([0, 0, -128, r.between(-128, 127)]))


def _certain_bytes(r, x):
    """`x` rounded, or a new input of bytes of its shape."""
    if _can_round(x) and r.between(0, 1):
        return rounding_to_bytes(r, x)
    require(x.dtype == np.float32)
    scale, zero_point = _parameters(r, x)
    y = r.node("DequantizeLinear", r.input(x.shape, zero_point.dtype), scale, zero_point)
    require(y.shapes == x.shapes)
    y.is_rounded = True
    return y


def _symmetric_weights(r, x, *shape):
    """As a quantizer writes them. A bias stays float."""
    require(None not in shape)
    if len(shape) == 1:
        return r.sample(shape, np.float32)
    axis = r.pick([None, 0, 0] if len(shape) > 2 else [None, 0, 1]) if r.opset >= 13 else None
    channels = () if axis is None else (shape[axis],)
    scales = r.random.uniform(0.5, 1.5, channels) / 73 / np.sqrt(np.prod(shape[1:]))
    steps = r.random.integers(-127, 128, shape, np.int8)
    return dequantised(r, steps, scales, np.zeros(channels, np.int8), axis)
