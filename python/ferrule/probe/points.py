"""One small model for each point that only a board can settle.

Each rests on its own point and on as few others as can be. One that tests a geometry has sums that
need no rounding, and one that tests a rounding has a geometry that TI has run, and no bias.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx

from .networks import Example, Network

# The MMA has this ratio exactly, and it leaves ties of both signs.
_TIES = 3 / 8
_CENTRED: dict[str, Any] = {"pads": [1] * 4}


@dataclass(frozen=True)
class Point:
    name: str
    """As `-avoid=` takes it."""
    claim: str
    build: Callable[[], Example]
    avoids: tuple[str, ...] = ("vector-code", "l2")
    slack: int = 0
    """The difference that float arithmetic around the call may make on a board."""


def _conv(
    image: tuple[int, ...],
    weights: tuple[int, ...],
    dtype: Any = np.int8,
    scale: float = 1,
    **attributes: Any,
) -> Example:
    n = Network(dtype)
    reach = 1 if scale == 1 else 4 * np.dtype(dtype).itemsize ** 4
    x = n.real(n.input(n.integers((1, *image), reach)))
    y = n.node("Conv", x, n.real(n.integers(weights, reach), scale), **attributes)
    return n.model(n.quantised(y)), n.inputs


def _matmul(dtype: Any, has_bias: bool = False) -> Example:
    n = Network(dtype)
    reach = 1 if has_bias else 4 * np.dtype(dtype).itemsize ** 4
    x = n.real(n.input(n.integers((8, 64), reach)))
    weights = n.real(n.integers((64, 64), reach), 1 if has_bias else _TIES)
    bias = [n.integers([64], 90).astype(np.float32)] * has_bias
    return n.model(n.quantised(n.node("Gemm", x, weights, *bias))), n.inputs


def _wide_product() -> Example:
    n = Network()
    sums = n.node("MatMulInteger", n.input(n.integers((64, 64), 127)), n.integers((64, 64), 127))
    return n.model(n.node("Cast", sums, to=onnx.TensorProto.FLOAT)), n.inputs


def _vector_code() -> Example:
    """Tails, strides, tables, widening, narrowing, division and roots."""
    n = Network()
    x, other = (n.real(n.input(n.integers((1, 3, 9, 45), 127)), 0.05, z) for z in (-7, 4))
    floats = n.input(n.random.uniform(0.1, 9, (1, 3, 9, 45)).astype(np.float32))
    pooled = n.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], **_CENTRED)
    outputs = (
        n.quantised(pooled, 0.05, -7),
        n.quantised(n.node("Tanh", x), 1 / 127),
        n.quantised(n.node("Add", x, other), 0.08, 3),
        n.quantised(n.node("GlobalAveragePool", other), 0.01),
        n.quantised(floats, 0.04, -120),
        n.node("Div", n.node("Sqrt", floats), n.node("Add", floats, floats)),
    )
    return n.model(*outputs), n.inputs


def _streams() -> Example:
    n = Network()
    a, b = (n.input(n.integers((1, 4096), 127)) for _ in range(2))
    total = n.quantised(n.node("Add", n.real(a), n.real(b)), 2)
    return n.model(total, n.node("Max", a, b)), n.inputs


_DENSE = partial(_conv, (8, 8, 8), (64, 8, 3, 3))
_DEPTHWISE = partial(_conv, (8, 8, 64), (8, 1, 3, 3), group=8, scale=_TIES, **_CENTRED)

POINTS = (
    Point(
        "vector-code",
        "TI's intrinsics do what their names say",
        _vector_code,
        avoids=("streaming-engine", "l2"),
    ),
    Point("streaming-engine", "a stream gives the run that it was opened on", _streams, ("l2",)),
    Point("conv-i8", "it rounds ties upward", partial(_DENSE, scale=_TIES, **_CENTRED)),
    Point("conv-i16", "it rounds ties upward", partial(_DENSE, np.int16, _TIES, **_CENTRED)),
    Point("depthwise-i8", "it rounds ties upward", _DEPTHWISE),
    Point("depthwise-i16", "it rounds ties upward", partial(_DEPTHWISE, np.int16)),
    Point("matmul-i8", "it rounds ties upward", partial(_matmul, np.int8)),
    Point("matmul-i16", "it rounds ties upward", partial(_matmul, np.int16)),
    Point("wide-products", "mmalib_matmul_i16 sums and rounds exactly", _wide_product, slack=1),
    Point("matmul-bias", "the bias is added exactly", partial(_matmul, np.int8, has_bias=True)),
    Point(
        "unpadded", "a convolution may have no padding", partial(_conv, (8, 10, 10), (64, 8, 3, 3))
    ),
    Point(
        "channel-counts",
        "output channels need not be a multiple of 64",
        partial(_conv, (8, 8, 8), (24, 8, 3, 3), **_CENTRED),
    ),
    Point(
        "large-kernels",
        "a dilated kernel may be made dense",
        partial(_conv, (8, 16, 16), (64, 8, 3, 3), dilations=[4, 4], pads=[4] * 4),
    ),
    Point(
        "group-alignment",
        "groups may start at any address",
        partial(_conv, (6, 7, 7), (128, 3, 3, 3), group=2, **_CENTRED),
    ),
    # The one layer that TI has published cycles for, from both memories.
    Point(
        "l2",
        "operands in L2 give the same result, and sooner",
        partial(_conv, (64, 56, 56), (64, 64, 3, 3), **_CENTRED),
        avoids=("vector-code",),
    ),
)
