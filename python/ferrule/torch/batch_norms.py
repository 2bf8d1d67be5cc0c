"""Rewrites the batch norms that no convolution absorbed as a multiply and an add.

If any is left, `convert_pt2e` searches the graph for the patterns of quantisation-aware training,
which takes about half a minute however small the model is.
"""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

_SOURCE_KEYS = ("stack_trace", "nn_module_stack")


def expand_batch_norms(model: GraphModule) -> GraphModule:
    graph = model.graph
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.batch_norm.default):
        args: Any = node.args
        x, operands, (training, _, epsilon) = args[0], args[1:5], args[5:8]
        if training or any(n is not None and n.op != "get_attr" for n in operands):
            continue
        weight, bias, mean, variance = (
            default if n is None else operator.attrgetter(n.target)(model).detach()
            for n, default in zip(operands, (1.0, 0.0, 0.0, 1.0), strict=True)
        )
        scale = weight * torch.rsqrt(torch.as_tensor(variance) + epsilon)
        with graph.inserting_before(node):
            x = _apply(model, node, torch.ops.aten.mul.Tensor, x, "scale", scale)
            x = _apply(model, node, torch.ops.aten.add.Tensor, x, "shift", bias - mean * scale)
        node.replace_all_uses_with(x)
        graph.erase_node(node)
    graph.eliminate_dead_code()
    model.recompile()
    return model


def _apply(
    model: GraphModule, norm: Node, operation: Any, x: Node, role: str, per_channel: torch.Tensor
) -> Node:
    example = norm.meta["val"]
    values = per_channel.reshape(-1, *[1] * (example.dim() - 2))
    model.register_buffer(f"{norm.name}_{role}", values)
    constant = model.graph.get_attr(f"{norm.name}_{role}")
    constant.meta["val"] = example.fake_mode.from_tensor(values, static_shapes=True)
    result = model.graph.call_function(operation, (x, constant))
    result.meta.update({key: norm.meta[key] for key in ("val", *_SOURCE_KEYS) if key in norm.meta})
    return result
