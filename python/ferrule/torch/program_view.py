"""Describes an exported program's graph in the terms that `ferrule.precision` reasons in."""

from collections import Counter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..precision.graph import WEIGHTED, Graph, Op, Role, Trait
from . import operators
from .float_regions import written_in_place
from .locations import place_of

_READ_NO_VALUES = ("sym_size", "sym_numel", "_assert_tensor_metadata", "getitem")


class ProgramView:
    """A tensor has its node's name. Each result of an operation with several has a `getitem`."""

    def __init__(self, module: GraphModule) -> None:
        nodes = list(module.graph.nodes)
        self.written = written_in_place(nodes)
        self.constants = operators.constants_in(nodes, self.written)
        self.tensors = {node.name: node for node in nodes if _is_float_tensor(node)}
        self.nodes: dict[Op, Node] = {}
        self._names: Counter[str] = Counter()
        for node in nodes:
            is_computed = node.op == "call_function" and node not in self.constants
            if is_computed and operators.name_of(node) not in _READ_NO_VALUES:
                self.nodes[self._describe(node)] = node
        self.results: list[Any] = list(module.graph.output_node().args[0])  # type: ignore[arg-type]
        """What the program returns, flattened."""
        names = dict.fromkeys(x.name for x in self.results if _is_float_tensor(x))
        self.graph = Graph(list(self.nodes), [(f"output:{name}", name) for name in names])
        self.scopes = {scope for op in self.graph.ops for scope in op.scopes}
        self.scopes.update(scope for node in nodes for scope in _scopes(node))

    def weights(self, op: Op) -> list[Node]:
        """The constant factors of a convolution or a product."""
        factors = operators.product_operands(self.nodes[op]) if op.role in WEIGHTED else ()
        return [factor for factor in factors if factor in self.constants]

    def _describe(self, node: Node) -> Op:
        role = operators.role_of(node, self.constants)
        operands = operators.product_operands(node) if role in WEIGHTED else node.all_input_nodes
        inputs = [
            operand.name
            for operand in dict.fromkeys(operands)
            if operand.name in self.tensors
            and (role is Role.MOVEMENT or operand not in self.constants)
        ]
        parts = [user for user in node.users if operators.name_of(user) == "getitem"]
        outputs = [result.name for result in parts or [node] if result.name in self.tensors]
        traits = operators.traits_of(node)
        if not self.written.isdisjoint([node, *node.all_input_nodes]):
            traits.add(Trait.PINNED)
        place = place_of(node)
        stem = place.name if place and place.name else node.name
        name = f"{stem}@{self._names[stem]}" if self._names[stem] else stem
        self._names[stem] += 1
        kind = operators.name_of(node) or str(node.target)
        return Op(name, kind, role, inputs, outputs, [name, *_scopes(node)], frozenset(traits))


def _is_float_tensor(node: Any) -> bool:
    value = node.meta.get("val") if isinstance(node, Node) else None
    return isinstance(value, torch.Tensor) and value.dtype == torch.float32


def _scopes(node: Node) -> list[str]:
    """The path and the class of each module around the node, innermost first."""
    scopes = [""]
    for path, kind in node.meta.get("nn_module_stack", {}).values():
        # A ModuleList is never called, so it has no entry of its own.
        parts = path.split(".")
        parents = (".".join(parts[:length]) for length in range(1, len(parts)))
        scopes += [parent for parent in parents if parent not in scopes]
        scopes += [kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__qualname__}"]
        scopes += [path]
    return scopes[::-1]
