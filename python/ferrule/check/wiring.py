"""How the nodes of an ONNX graph depend on one another."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import Any

import onnx

from ..quantization import onnx_graph
from .submodel import names_read

_SHAPE_ONLY = ("Shape", "Size")
_SIZED_BY_VALUES = ("Compress", "NonMaxSuppression", "NonZero", "Unique")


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
        nodes = self.upstream([name], skipping=_SHAPE_ONLY)
        return {name}.union(*(names_read(n) for n in nodes if n.op_type not in _SHAPE_ONLY))


class Influence:
    """Which tensors, in the graph or in its bodies at any depth, depend on some given ones."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._next: dict[str, set[str]] = defaultdict(set)
        self._sizes: set[str] = set()
        self._sized_by_values: set[str] = set()
        for node in nodes_in(graph):
            bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            self._link([*node.input, *(y.name for g in bodies for y in g.output)], node.output)
            if node.op_type in _SHAPE_ONLY:
                self._sizes.update(node.output)
            elif node.op_type in _SIZED_BY_VALUES:
                self._sized_by_values.update(node.output)
            elif node.op_type in ("Loop", "Scan"):
                self._link_body(node, bodies[0])

    def _link(self, sources: Iterable[str], targets: Iterable[str]) -> None:
        for source in filter(None, sources):
            self._next[source].update(filter(None, targets))

    def _link_body(self, node: onnx.NodeProto, body: onnx.GraphProto) -> None:
        inputs, results = [x.name for x in body.input], [y.name for y in body.output]
        for outer, inner in zip(node.input, inputs, strict=False):
            self._link([outer], [inner])
        is_loop = node.op_type == "Loop"
        carried = inputs[is_loop : len(inputs) - attributes_of(node).get("num_scan_inputs", 0)]
        for result, inner in zip(results, carried, strict=False):
            self._link([result], [inner])
        if is_loop:
            # The trip count and the condition decide how far the counter and the others get.
            self._link(inputs[:2], inputs)

    def of(self, names: Iterable[str], skipping: Container[str] = ()) -> set[str]:
        """The tensors that depend on the values or on the sizes of `names`."""
        reached = set(names)
        pending = list(reached)
        while pending:
            new = [x for x in self._next[pending.pop()] if x not in reached and x not in skipping]
            reached.update(new)
            pending += new
        return reached

    def of_values(self, names: Iterable[str]) -> set[str]:
        reached = self.of(names, self._sizes)
        return reached | self.of(reached & self._sized_by_values)
