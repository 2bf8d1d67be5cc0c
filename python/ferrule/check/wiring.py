"""How the nodes of an ONNX graph depend on one another."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from typing import Any

import onnx

from ..boundary import names_read
from ..quantization import onnx_graph


def operators_named(names: str) -> frozenset[str]:
    return frozenset(names.split())


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies of its branches and loops at any depth."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for inner in graphs_in(graph) for node in inner.node)


def nodes_by_source(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """Each node under the name that the manifest gives it, unless several share that name."""
    names = [node.name or next(iter(node.output), "") for node in graph.node]
    counts = Counter(names)
    return {name: node for name, node in zip(names, graph.node, strict=True) if counts[name] == 1}


class Wiring:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.producers = onnx_graph.producers(graph)

    def upstream(
        self, names: Iterable[str], known: Container[str] = (), skipping: Container[str] = ()
    ) -> list[onnx.NodeProto]:
        """The nodes that compute `names` from the tensors in `known`, in an order that can run.

        What only operators of the types in `skipping` read is left out.
        """
        order: list[onnx.NodeProto] = []
        seen: set[str] = set()
        pending: list[str | onnx.NodeProto] = list(names)
        while pending:
            item = pending.pop()
            if not isinstance(item, str):
                order.append(item)
            elif item not in seen and item not in known and item in self.producers:
                node = self.producers[item]
                seen.update(node.output)
                pending.append(node)
                if node.op_type not in skipping:
                    pending += names_read(node)
        return order

    def values_read(self, name: str) -> set[str]:
        """The tensors on whose values, and not only on whose shapes, a tensor depends."""
        shape_only = ("Shape", "Size")
        nodes = self.upstream([name], skipping=shape_only)
        return {name}.union(*(names_read(n) for n in nodes if n.op_type not in shape_only))
