"""Finds the operations that must stay in float although they have an integer form."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch.fx import Node

from .operators import RANKINGS, SOFTMAXES, Role, name_of

Roles = dict[Node, Role | None]


def kept_in_float(nodes: Sequence[Node], roles: Roles) -> set[Node]:
    return _feeding_rankings(nodes, roles) | _masks(nodes, roles) | _written_through_views(nodes)


def _upstream(starts: Iterable[Node], passes: Callable[[Node], bool]) -> set[Node]:
    """The starts, and the operands of each node found for which `passes` holds."""
    found: set[Node] = set()
    pending = list(starts)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            if passes(node):
                pending.extend(node.all_input_nodes)
    return found


def _first_operands(nodes: Sequence[Node], names: frozenset[str]) -> list[Node]:
    return [node.all_input_nodes[0] for node in nodes if name_of(node) in names]


def _feeding_rankings(nodes: Sequence[Node], roles: Roles) -> set[Node]:
    """Rounded scores tie, and ties reorder a top-k: so back to the layers that compute them."""
    return _upstream(_first_operands(nodes, RANKINGS), lambda n: roles[n] is not Role.WEIGHTED)


def _masks(nodes: Sequence[Node], roles: Roles) -> set[Node]:
    """A mask added before a softmax is huge or infinite, and would take the whole range."""

    def is_light(node: Node) -> bool:
        return roles[node] in (Role.ELEMENTWISE, Role.MOVEMENT)

    before = _upstream(_first_operands(nodes, SOFTMAXES), is_light)
    affected: set[Node] = set()
    for node in nodes:
        if node in before and is_light(node):
            is_sum = name_of(node) in ("add", "sub") and len(node.all_input_nodes) > 1
            if is_sum or not affected.isdisjoint(node.all_input_nodes):
                affected.add(node)
    return affected


def _written_through_views(nodes: Sequence[Node]) -> set[Node]:
    """Quantising copies a tensor, after which a write to one view no longer shows in another."""
    position = {node: index for index, node in enumerate(nodes)}
    storage: dict[Node, list[Node]] = {}
    pinned: list[list[Node]] = []
    for node in nodes:
        aliases, writes = _effect_on_first_operand(node)
        views = storage[node.all_input_nodes[0]] if aliases else []
        if writes and any(position[user] > position[node] for v in views for user in v.users):
            pinned.append(views)
        views.append(node)
        storage[node] = views
    return {n for views in pinned for view in views for n in (view, *view.users)}


def _effect_on_first_operand(node: Node) -> tuple[bool, bool]:
    """Whether the result may share the first operand's memory, and whether that is written."""
    if name_of(node) == "getitem":
        return _effect_on_first_operand(node.all_input_nodes[0])[0], False
    if not isinstance(node.target, torch._ops.OpOverload) or not node.all_input_nodes:
        return False, False
    alias = node.target._schema.arguments[0].alias_info
    return alias is not None, alias is not None and alias.is_write
