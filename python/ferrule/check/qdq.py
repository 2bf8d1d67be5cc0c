"""Reads a Q/DQ graph, and derives a stand-in for the float model that it was made from."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..tensors.files import Array

_ROUNDING_OPERATORS = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm")


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)


def rounds(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(_ROUNDING_OPERATORS)


def is_quantised(model: onnx.ModelProto) -> bool:
    return any(rounds(n) or n.op_type == "DequantizeLinear" for n in _all_nodes(model.graph))


def rounds_activations(model: onnx.ModelProto) -> bool:
    """False for a model of which only the weights are quantised."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return any(rounds(n) and n.input[0] not in weights for n in _all_nodes(model.graph))


def without_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each per-tensor quantise and dequantise pair only saturates.

    The saturation must stay: quantisers drop a ReLU whose work the range already does. Weights keep
    their rounding, so the Q/DQ graph is nearer to this than to the true float model, and a bound
    relative to that distance is the stricter for it.
    """
    result = onnx.ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    scalars = _scalars(graph)
    producers = _producers(graph)
    nodes = []
    for node in graph.node:
        quantise = producers[node.input[0]] if node.op_type == "DequantizeLinear" else None
        limits = quantise and _range_of_pair(quantise, node, scalars)
        if not quantise or not limits:
            nodes.append(node)
            continue
        low, high, floored = (f"{node.output[0]}/unrounded/{part}" for part in ("lo", "hi", "max"))
        graph.initializer.extend(map(numpy_helper.from_array, limits, (low, high)))
        nodes.append(helper.make_node("Max", [quantise.input[0], low], [floored]))
        nodes.append(helper.make_node("Min", [floored, high], node.output))
    rewritten = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(rewritten.node)
    return result


def output_units(model: onnx.ModelProto) -> list[float | None]:
    """The quantisation step of each output that has one."""
    scalars = _scalars(model.graph)
    producers = _producers(model.graph)
    units: list[float | None] = []
    for output in model.graph.output:
        node = producers[output.name]
        if node.op_type == "DequantizeLinear" and node.input[1] in scalars:
            units.append(float(scalars[node.input[1]]))
        else:
            quantises = node.op_type == "QuantizeLinear" or node.op_type.startswith("QLinear")
            units.append(1.0 if quantises else None)
    return units


def _producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """Gives an empty node for a value that no node produces."""
    return defaultdict(onnx.NodeProto, {name: node for node in graph.node for name in node.output})


def _scalars(graph: onnx.GraphProto) -> dict[str, Array]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    return {
        name: numpy_helper.to_array(tensor).reshape(())
        for name, tensor in tensors.items()
        if all(extent == 1 for extent in tensor.dims)
    }


def _range_of_pair(
    quantise: onnx.NodeProto, dequantise: onnx.NodeProto, scalars: dict[str, Array]
) -> tuple[Array, Array] | None:
    """The least and greatest value that come through, if the two nodes undo each other."""
    if quantise.op_type != "QuantizeLinear":
        return None
    parameters = _parameters(quantise, scalars)
    if parameters is None or parameters != _parameters(dequantise, scalars):
        return None
    scale, zero_point = parameters
    stored = zero_point.dtype
    for attribute in quantise.attribute:
        if attribute.name == "output_dtype" and attribute.i:
            stored = helper.tensor_dtype_to_np_dtype(attribute.i)
    if stored.kind not in "iu":
        return None
    limits = np.iinfo(stored)
    return (
        np.asarray((limits.min - int(zero_point)) * float(scale), scale.dtype),
        np.asarray((limits.max - int(zero_point)) * float(scale), scale.dtype),
    )


def _parameters(node: onnx.NodeProto, scalars: dict[str, Array]) -> tuple[Array, Array] | None:
    names = [name for name in node.input[1:] if name]
    if any(name not in scalars for name in names):
        return None
    return scalars[names[0]], scalars[names[1]] if len(names) > 1 else np.zeros((), np.uint8)
