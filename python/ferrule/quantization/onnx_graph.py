"""Reads ONNX models, and answers questions about how their nodes connect."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..errors import CompileError
from ..tensors.onnx_files import load_model
from .calibration import InputSpec

QDQ = ("QuantizeLinear", "DequantizeLinear")


def load(model: Any) -> onnx.ModelProto:
    """A copy of the model that the caller may change."""
    if isinstance(model, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        return copy
    if not isinstance(model, str | os.PathLike):
        raise CompileError(f"expected a model or its path, but got {type(model).__name__}")
    try:
        loaded = load_model(Path(model))
    except OSError as error:
        raise CompileError(f"{model}: {error.strerror or error}") from None
    except Exception as error:  # From protobuf, or from a check of the external weights.
        raise CompileError(f"{model}: not a valid ONNX model: {error}") from None
    if not loaded.graph.output:
        raise CompileError(f"{model}: not a valid ONNX model: it has no outputs")
    return loaded


def input_specs(model: onnx.ModelProto) -> list[InputSpec]:
    """The inputs that a caller gives: not the weights, which some exporters list among them."""
    weights = {tensor.name for tensor in model.graph.initializer}
    specs = []
    for value in model.graph.input:
        tensor = value.type.tensor_type
        if value.name in weights:
            continue
        if not tensor.HasField("shape"):
            raise CompileError(f"input '{value.name}' is not a tensor of known rank")
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
        specs.append(InputSpec(value.name, dtype, shape))
    return specs


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """The node that computes each tensor."""
    return {name: node for node in graph.node for name in node.output if name}


def consumers(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    """The nodes that read each tensor; a node reads what its subgraphs read."""
    result: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in graph.node:
        for name in reads_of(node):
            result[name].append(node)
    return result


def reads_of(node: onnx.NodeProto) -> list[str]:
    """The node's inputs and all that its subgraphs read, each once."""
    captured = [name for attribute in node.attribute for name in consumers(attribute.g)]
    return list(dict.fromkeys([*node.input, *captured]))


def names_in(graph: onnx.GraphProto) -> set[str]:
    """Those of all nodes and tensors, in subgraphs too."""
    names = {value.name for value in (*graph.input, *graph.initializer, *graph.node)}
    for node in graph.node:
        names.update(node.output, *(names_in(x.g) for x in node.attribute if x.HasField("g")))
    return names


def remove_if(items: Any, is_unwanted: Callable[[Any], bool]) -> None:
    """From a repeated field."""
    for index in reversed(range(len(items))):
        if is_unwanted(items[index]):
            del items[index]


def name_every_node(graph: onnx.GraphProto) -> None:
    """Gives a name of its own to each node that has none, or shares one."""
    taken = {node.name for node in graph.node}
    seen = {""}
    for index, node in enumerate(graph.node):
        if node.name in seen:
            node.name = f"{node.name or node.op_type}_{index}"
            while node.name in taken:
                node.name += "_"
            taken.add(node.name)
        seen.add(node.name)


def remove_unused(graph: onnx.GraphProto) -> None:
    """Drops the nodes and weights on which no output depends."""
    by_output = producers(graph)
    needed: set[str] = set()
    pending = [value.name for value in graph.output]
    while pending:
        name = pending.pop()
        if name not in needed:
            needed.add(name)
            if node := by_output.get(name):
                pending += node.input
                pending += [read for attribute in node.attribute for read in consumers(attribute.g)]
    needed.update(value.name for value in graph.input)
    needed.discard("")
    remove_if(graph.node, lambda node: needed.isdisjoint(node.output))
    remove_if(graph.initializer, lambda tensor: tensor.name not in needed)


def packed_at_load(node: onnx.NodeProto) -> list[str]:
    """What must stay a constant: given these as inputs, ONNX Runtime computes wrong results."""
    return list(node.input[1:]) if node.op_type == "MatMulNBits" else []
