"""Writes a translated graph as an ONNX model."""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper, numpy_helper

from . import locations, unsupported
from .onnx_graph import OPSET, Body, Graph, Node, Value, type_code

_IR_VERSION = 10


class Names:
    """The name that each tensor has in the model. No two are the same."""

    def __init__(self) -> None:
        self._names = {"": ""}
        self._taken: set[str] = set()

    def give(self, tensor: str, wanted: str) -> str:
        name, count = wanted, 0
        while name in self._taken:
            count += 1
            name = f"{wanted}_{count}"
        self._taken.add(name)
        self._names[tensor] = name
        return name

    def __contains__(self, tensor: str) -> bool:
        return tensor in self._names

    def __getitem__(self, tensor: str) -> str:
        return self._names[tensor] if tensor in self else self.give(tensor, f"value{tensor[1:]}")


def serialise(
    g: Graph, names: Names, dimensions: Mapping[Any, str], metadata: Mapping[str, str]
) -> onnx.ModelProto:
    needed: set[str] = set()
    g.body.prune(needed)
    locations.fill_in_places(g.body)
    locations.name_nodes(g.body)
    nodes = list(g.body.all_nodes())
    for node in nodes:
        for index, tensor in enumerate(node.outputs):
            if tensor not in names:
                names.give(tensor, f"{node.name}:{index}")

    def describe(value: Value) -> onnx.ValueInfoProto:
        shape = None
        if value.example is not None:
            shape = [
                size if isinstance(size, int) else dimensions.get(size) for size in value.shape
            ]
        return helper.make_tensor_value_info(names[value.name], type_code(value.dtype), shape)

    def write_node(node: Node) -> onnx.NodeProto:
        attributes = {
            key: write_body(value, f"{node.name}.{key}") if isinstance(value, Body) else value
            for key, value in node.attributes.items()
        }
        inputs, outputs = ([names[name] for name in side] for side in (node.inputs, node.outputs))
        proto = helper.make_node(
            node.operator, inputs, outputs, node.name, domain=node.domain or None, **attributes
        )
        helper.set_metadata_props(proto, locations.metadata(node.place))
        return proto

    def write_body(body: Body, name: str) -> onnx.GraphProto:
        inputs, outputs = (list(map(describe, side)) for side in (body.inputs, body.outputs))
        return helper.make_graph(list(map(write_node, body.nodes)), name, inputs, outputs)

    domains = [("", OPSET)] + [(unsupported.DOMAIN, 1)] * any(node.domain for node in nodes)
    model = helper.make_model(
        write_body(g.body, "main"),
        opset_imports=[helper.make_opsetid(*domain) for domain in domains],
        ir_version=_IR_VERSION,
        producer_name="ferrule",
    )
    for tensor, array in g.constants.items():
        if tensor in needed:
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, names[tensor]))
    helper.set_metadata_props(model, dict(metadata))

    # The copy of an input belongs to the first line that reads it, and of an output to its own.
    placed = [node for node in nodes if node.place and node.place.frame]
    places = {names[name]: node.place for node in reversed(placed) for name in node.inputs}
    places |= {names[name]: node.place for node in placed for name in node.outputs}
    for value in (*model.graph.input, *model.graph.output):
        helper.set_metadata_props(value, locations.metadata(places.get(value.name)))
    return model
