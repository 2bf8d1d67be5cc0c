"""Layers that compute each element by itself."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from bench.layers.graph import Row, Shape, quantised, single, spell

_IMAGE = (1, 64, 56, 56)
_TOKENS = (1, 128, 1536)

_ON_ANY_NUMBER = (
    *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Erf", "Gelu", "HardSwish", "Mish", "Softplus"),
    *("Softsign", "Elu", "Selu", "Exp", "Sin", "Cos", "Atan", "Sinh", "Cosh", "Asinh"),
    *("Floor", "Round", "Sign", "Abs"),
)
_ON_FRACTIONS = ("Log", "Sqrt", "Reciprocal", "Tan", "Asin", "Acos", "Atanh")


def _binary(kind: str, left: Shape, right: Shape, dtype: str = "f4", **attributes: int) -> Row:
    return Row(
        f"{kind} {spell(left)} with {spell(right)} {np.dtype(dtype).name}",
        lambda g: g.node(
            kind, g.input(left, dtype, 1, 9), g.input(right, dtype, 1, 5), **attributes
        ),
    )


def rows() -> Iterator[Row]:
    for kind in _ON_ANY_NUMBER:
        yield single(kind, _IMAGE)
    for kind in _ON_FRACTIONS:
        yield single(kind, _IMAGE, low=0.01, high=0.99)
    yield single("Acosh", _IMAGE, low=1, high=9)
    yield single("Gelu", _TOKENS, note="tanh", approximate="tanh")
    yield single("Sin", _TOKENS, note="of phases to 1e5", low=0, high=1e5)
    yield single("Clip", _IMAGE, 0.0, 6.0)
    yield single("PRelu", _IMAGE, np.full((64, 1, 1), 0.2, "f4"))
    for power in (2.0, 0.5, 0.3):
        yield single("Pow", _TOKENS, power, note=f"to {power:g}", low=0.01)
    for kind in ("Add", "Div", "Max", "Pow", "Greater"):
        yield _binary(kind, _IMAGE, _IMAGE)
    yield _binary("Mod", _IMAGE, _IMAGE, fmod=1)
    yield _binary("Mul", _IMAGE, (1, 64, 1, 1))
    yield _binary("Mul", (1, 960, 7, 7), (1, 960, 1, 1))
    yield _binary("Sub", (300, 1, 4), (1, 300, 4))
    yield _binary("Add", (1, 224, 224, 3), (3,))
    for dtype in ("f2", "f8", "i4", "i8"):
        yield _binary("Add", _TOKENS, _TOKENS, dtype)
    yield _binary("Div", _TOKENS, _TOKENS, "i8")
    yield _binary("Equal", _TOKENS, _TOKENS, "i8")
    yield _binary("And", _TOKENS, _TOKENS, "?")
    yield Row(
        "Where 12x128x128, by a mask",
        lambda g: g.Where(g.input((1, 128, 128), bool), g.input((12, 128, 128)), -1e4),
    )
    for source, target in [
        ("u1", "FLOAT"),
        ("f4", "UINT8"),
        ("f4", "INT32"),
        ("f4", "INT64"),
        ("i8", "FLOAT"),
        ("f4", "FLOAT16"),
        ("f2", "FLOAT"),
        ("?", "FLOAT"),
    ]:
        to = TensorProto.DataType.Value(target)
        yield single(
            "Cast", _TOKENS, note=f"to {target.lower()}", dtype=source, low=0, high=99, to=to
        )

    yield single("QuantizeLinear", _IMAGE, 0.02, np.uint8(128))
    yield single("DequantizeLinear", _IMAGE, 0.02, np.uint8(128), dtype="u1", low=0, high=256)
    for shape in ((512, 1536), _IMAGE):
        yield single("DynamicQuantizeLinear", shape, outputs=3)
    for kind in ("Add", "Mul"):
        yield quantised(kind, _IMAGE, inputs=2)
    for kind in ("Sigmoid", "LeakyRelu", "HardSwish"):
        yield quantised(kind, _IMAGE)
