"""Finds the memory that a program writes in place, around which it must stay in float."""

from collections.abc import Sequence

import torch
from torch.fx import Node

from .operators import name_of


def written_in_place(nodes: Sequence[Node]) -> set[Node]:
    """Every view of memory whose new value is read through another view, or by the next run.

    Quantising copies a tensor, after which a write to one view no longer shows in another.
    """
    position = {node: index for index, node in enumerate(nodes)}
    storage: dict[Node, list[Node]] = {}
    buffers: dict[object, list[Node]] = {}
    pinned: list[list[Node]] = []
    for node in nodes:
        aliases, writes = _effect_on_first_operand(node)
        views = storage[node.all_input_nodes[0]] if aliases else []
        if node.op == "get_attr":
            views = buffers.setdefault(node.target, [])
        if writes and (
            views[0].op == "get_attr"
            or any(position[user] > position[node] for view in views for user in view.users)
        ):
            pinned.append(views)
        views.append(node)
        storage[node] = views
    return {view for views in pinned for view in views}


def _effect_on_first_operand(node: Node) -> tuple[bool, bool]:
    """Whether the result may share the first operand's memory, and whether that is written."""
    if name_of(node) == "getitem":
        return _effect_on_first_operand(node.all_input_nodes[0])[0], False
    if not isinstance(node.target, torch._ops.OpOverload) or not node.all_input_nodes:
        return False, False
    alias = node.target._schema.arguments[0].alias_info
    return alias is not None, alias is not None and alias.is_write
