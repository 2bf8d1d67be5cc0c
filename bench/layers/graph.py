"""Builds the small ONNX model of a row, and its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

_OPSET = 21
_IR_VERSION = 10

Shape = Sequence[int]


class Graph:
    """`g.Relu(x)` adds a node and gives its output's name. An operand that is no name is data."""

    def __init__(self) -> None:
        self.feeds: dict[str, NDArray[Any]] = {}
        self.random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def feed(self, values: NDArray[Any]) -> str:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = values
        return name

    def input(self, shape: Shape, dtype: DTypeLike = "f4", low: float = -2, high: float = 2) -> str:
        if np.dtype(dtype) == bool:
            return self.feed(self.random.random(shape) < 0.5)
        return self.feed(np.asarray(self.random.uniform(low, high, shape), dtype))

    def bytes(self, shape: Shape) -> str:
        return self.input(shape, "u1", 0, 256)

    def weights(self, *shape: int, dtype: DTypeLike = "f4") -> NDArray[Any]:
        """Integers keep to 7 bits, since ONNX Runtime's sums saturate without VNNI."""
        if np.dtype(dtype).kind == "i":
            return self.random.integers(-63, 64, shape).astype(dtype)
        return (self.random.standard_normal(shape) * 0.05).astype(dtype)

    def quantised_input(self, shape: Shape, dtype: DTypeLike = "u1") -> str:
        limits = np.iinfo(np.dtype(dtype).name)
        stored = self.input(shape, dtype, limits.min, limits.max + 1)
        return self.DequantizeLinear(stored, *_parameters(dtype, 2))

    def quantised_weights(self, *shape: int) -> str:
        codes = self.random.integers(-127, 128, shape).astype("i1")
        return self.DequantizeLinear(codes, np.float32(5e-4), np.int8(0))

    def quantise(self, value: str, dtype: DTypeLike = "u1", limit: float = 4) -> str:
        return self.QuantizeLinear(value, *_parameters(dtype, limit))

    def node(
        self, kind: str, *operands: str | ArrayLike, outputs: int = 1, **keys: Any
    ) -> list[str]:
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        names = [f"{kind}{len(self._nodes)}_{number}" for number in range(outputs)]
        self._nodes.append(helper.make_node(kind, inputs, names, **keys))
        return names

    def __getattr__(self, kind: str) -> Callable[..., str]:
        return lambda *operands, **attributes: self.node(kind, *operands, **attributes)[0]

    def model(self, outputs: str | Sequence[str]) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        names = [outputs] if isinstance(outputs, str) else outputs
        results = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(self._nodes, "layer", inputs, results, self._constants)
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _constant(self, data: ArrayLike) -> str:
        array = np.asarray(data)
        if array.dtype == np.float64 and not isinstance(data, np.ndarray):
            array = array.astype(np.float32)
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name


def _parameters(dtype: DTypeLike, limit: float) -> tuple[ArrayLike, ArrayLike]:
    """The scale and the zero point that cover -limit to limit."""
    limits = np.iinfo(np.dtype(dtype).name)
    middle = (limits.min + limits.max + 1) // 2
    return np.float32(limit / (limits.max - middle)), np.array(middle, dtype)


@dataclass(frozen=True)
class Row:
    title: str
    build: Callable[[Graph], str | Sequence[str]]
    """Adds the layer to an empty graph, and returns its outputs."""


def spell(shape: Shape) -> str:
    return "x".join(map(str, shape))


def single(
    kind: str,
    shape: Shape,
    *operands: ArrayLike,
    note: str = "",
    dtype: str = "f4",
    low: float = -2,
    high: float = 2,
    **attributes: Any,
) -> Row:
    """One operator on one input, whose other operands are constants."""
    words = [kind, note, spell(shape), "" if dtype == "f4" else np.dtype(dtype).name]
    return Row(
        " ".join(filter(None, words)),
        lambda g: g.node(kind, g.input(shape, dtype, low, high), *operands, **attributes),
    )


def quantised(
    kind: str,
    shape: Shape,
    *operands: ArrayLike,
    note: str = "",
    inputs: int = 1,
    **attributes: Any,
) -> Row:
    """One operator between Q/DQ pairs of uint8, whose output has its inputs' range."""

    def build(g: Graph) -> str:
        values = [g.quantised_input(shape) for _ in range(inputs)]
        return g.quantise(g.node(kind, *values, *operands, **attributes)[0], limit=2)

    return Row(" ".join(filter(None, [kind, note, spell(shape), "Q/DQ"])), build)
