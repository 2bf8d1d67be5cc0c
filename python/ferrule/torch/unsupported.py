"""Keeps what has no translation in the graph, so that one run can list all of it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import onnx
import torch

from ..errors import CompileError
from ..units import plural
from .locations import FILE, LINE, users_frame
from .onnx_graph import Graph, Value
from .translations.complex_numbers import Complex
from .translations.sizes import number_type

DOMAIN = "pytorch"
NO_TRANSLATION = "Ferrule has no verified translation for this operator"


def name_of(target: Any) -> str:
    """The name of an operator, or of a Python function."""
    return str(target.name() if hasattr(target, "name") else getattr(target, "__name__", target))


def placeholder(
    g: Graph, node: Any, inputs: Sequence[Value], examples: Sequence[Any], reason: str
) -> list[Any]:
    """A node that the compiler refuses with `reason`, if an output of the model needs it."""
    name = name_of(node.target)
    for origin in node.meta.get("from_node", ())[:1]:
        if origin.target != str(node.target):
            reason += f"; it is part of {origin.target}"
    types = [e.dtype.to_real() if torch.is_tensor(e) else number_type(e) for e in examples]
    results = g.add(name.partition(".")[0], *inputs, dtype=types, domain=DOMAIN, reason=reason)
    values = [result.like(example) for result, example in zip(results, examples, strict=True)]
    return [
        Complex(v, v) if torch.is_tensor(v.example) and v.example.is_complex() else v
        for v in values
    ]


def raise_if_any(model: onnx.ModelProto) -> None:
    """Lists the model's placeholders in a CompileError."""
    lines = []
    for node in _all_nodes(model.graph):
        if node.domain == DOMAIN:
            metadata = {entry.key: entry.value for entry in node.metadata_props}
            place = f" ({metadata[FILE]}:{metadata[LINE]})" if FILE in metadata else ""
            lines.append(f"  {node.op_type} '{node.name}'{place}: {node.attribute[0].s.decode()}")
    if lines:
        raise CompileError("\n".join([f"{plural(len(lines), 'unsupported operation')}:", *lines]))


def root_cause(error: BaseException) -> str:
    """The innermost error's first line and its list: PyTorch wraps each in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    first, *rest = str(error).strip().split("\n")
    items = [line for line in rest if line.startswith("  - ")]
    first = re.split(" For more information| See https:", first)[0]
    return "\n".join([first, *items]) or type(error).__name__


def place_in(trace: str) -> str:
    """The user's line in a stack trace, such as PyTorch quotes when a graph fails to run again."""
    frame = users_frame(trace)
    return f" ({':'.join(frame)})" if frame else ""


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)
