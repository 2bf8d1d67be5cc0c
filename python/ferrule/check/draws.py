"""Replaces a model's random operators, whose numbers no two runtimes draw alike."""

import dataclasses
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..driver.source import Source
from . import frameworks

# A prime, so that the table lines up with no axis.
_TABLE_LENGTH = 4093
_OPSET_WITH_RANGE = 11


def with_fixed_draws(source: Source) -> Source:
    """`source` itself unless it draws. The seed stays an input, which nothing reads."""
    if source.is_mlir or source.is_tflite or not frameworks.draws_random_numbers(_outline(source)):
        return source
    model = onnx.ModelProto()
    model.CopyFrom(frameworks.load_onnx(source))
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    replacer = _Replacer(opset)
    replacer.rewrite(model.graph)
    seed = "seed"
    while seed in replacer.names:
        seed += "_"
    model.graph.input.append(helper.make_tensor_value_info(seed, onnx.TensorProto.INT64, []))
    return dataclasses.replace(source, path=None, proto=model, exported=None)


def _outline(source: Source) -> onnx.ModelProto:
    if source.proto is not None:
        return source.proto
    try:
        return onnx.load(str(source.path), format="protobuf", load_external_data=False)
    except Exception:  # The compiler says what is wrong with the file.
        return onnx.ModelProto()


class _Replacer:
    def __init__(self, opset: int) -> None:
        self.names: set[str] = set()
        self._opset = opset
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._stem = ""

    def rewrite(self, graph: onnx.GraphProto) -> None:
        self.names.update(value.name for value in (*graph.input, *graph.initializer))
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            self.names.update(node.output)
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self.rewrite(attribute.g)
            nodes += self._replacement(node) if frameworks.is_random(node) else [node]
        graph.ClearField("node")
        graph.node.extend(nodes)

    def _add(self, op: str, *inputs: Any, **attributes: Any) -> str:
        names = [
            x if isinstance(x, str) else self._add("Constant", value=numpy_helper.from_array(x))
            for x in inputs
        ]
        output = f"{self._stem}/drawn{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, names, [output], **attributes))
        return output

    def _replacement(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        self._nodes, self._stem = [], node.output[0]
        given = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        if node.op_type == "Multinomial":
            likeliest = self._add("ArgMax", node.input[0], axis=1)
            result = self._add("Tile", likeliest, np.array([1, given.get("sample_size", 1)]))
            given.setdefault("dtype", onnx.TensorProto.INT32)
        elif not node.input:
            result = self._add("Identity", self._draw(node, given, given["shape"]))
        else:
            result = self._like(node.input[0], self._draw(node, given, [_TABLE_LENGTH]))
        if node.op_type == "Bernoulli":
            chances = self._add("Cast", node.input[0], to=onnx.TensorProto.FLOAT)
            result = self._add("Less", result, chances)
        if "dtype" in given:
            self._add("Cast", result, to=given["dtype"])
        elif node.input and self._opset >= 15:
            self._add("CastLike", result, node.input[0])
        self._nodes[-1].output[0] = node.output[0]
        return self._nodes

    def _draw(self, node: onnx.NodeProto, given: dict[str, Any], shape: list[int]) -> Any:
        if node.op_type.startswith("RandomNormal"):
            values = self._random.normal(given.get("mean", 0), given.get("scale", 1), shape)
        else:
            values = self._random.uniform(given.get("low", 0), given.get("high", 1), shape)
        return values.astype(np.float32)

    def _like(self, x: str, table: Any) -> str:
        """`table` over and over in the shape of `x`; in an opset with no Range, its first value."""
        shape = self._add("Shape", x)
        if self._opset < _OPSET_WITH_RANGE:
            return self._add("Expand", np.array(table[0]), shape)
        places = self._add("Range", np.array(0), self._add("Size", x), np.array(1))
        values = self._add("Gather", table, self._add("Mod", places, np.array(len(table))))
        return self._add("Reshape", values, shape)
