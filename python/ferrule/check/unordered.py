"""Gives one order to the results whose order ONNX leaves open: those of an unsorted TopK."""

import copy
from collections.abc import Sequence

import numpy as np
import onnx

from ..tensors.files import Array
from .wiring import attributes_of, nodes_in


def _is_unsorted(node: onnx.NodeProto) -> bool:
    return node.op_type == "TopK" and not attributes_of(node).get("sorted", 1)


def with_sorted_results(model: onnx.ModelProto) -> onnx.ModelProto:
    """Ferrule sorts, so what is computed from such a result agrees if the reference sorts too."""
    if not any(map(_is_unsorted, nodes_in(model.graph))):
        return model
    model = copy.deepcopy(model)
    for node in filter(_is_unsorted, nodes_in(model.graph)):
        next(attribute for attribute in node.attribute if attribute.name == "sorted").i = 1
    return model


class Sets:
    """Sorts the outputs that are sets. An index moves with its value."""

    def __init__(self, graph: onnx.GraphProto, outputs: Sequence[str]) -> None:
        self._sets = [
            (attributes_of(node).get("axis", -1), places)
            for node in filter(_is_unsorted, graph.node)
            if (places := [outputs.index(name) for name in node.output if name in outputs])
        ]

    def __call__(self, results: Sequence[Array]) -> list[Array]:
        arranged = list(results)
        for axis, places in self._sets:
            order = np.lexsort([results[place] for place in reversed(places)], axis)
            for place in places:
                arranged[place] = np.take_along_axis(results[place], order, axis)
        return arranged
