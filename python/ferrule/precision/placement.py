"""Where a plan's roundings go, and which of them share a scale."""

from collections.abc import Container

from .graph import POINTWISE, STATIC, WEIGHTED, Graph, Op, Plan, Precision, Role

# The compiler fuses at most 64 operations into one integer layer, and a node may be several.
_LONGEST_CHAIN = 12

Site = tuple[str, Precision]
"""A tensor, rounded to a precision."""


class Placement:
    """A result is rounded once, to the widest precision that any of its readers wants.

    Args:
        rounds_layers: a convolution or product rounds to its own precision, whatever reads it.
        smoothed: operations that scale their input's channels before they round it.
    """

    def __init__(
        self, graph: Graph, plan: Plan, rounds_layers: bool, smoothed: Container[Op] = ()
    ) -> None:
        self._graph, self._plan, self._smoothed = graph, plan, smoothed
        self.results: dict[str, Precision] = {}
        """The tensors that are rounded for all of their readers."""
        self.operands: dict[tuple[Op, str], Precision] = {}
        """What a reader rounds, or rounds again, for itself."""
        self.continues: dict[Op, Op] = {}
        """The reader that forms one layer with an operation, with no rounding between them."""
        self._shares: dict[Site, Site] = {}
        self._find_chains()
        for op in graph.ops:
            if op not in self.continues:
                for tensor in op.outputs:
                    self._round_result(op, tensor, rounds_layers)
            self._round_operands(op)

    def scale_group(self, site: Site) -> Site:
        """The same value for all sites that must have one scale and zero point."""
        while site in self._shares:
            site = self._shares[site]
        return site

    def _find_chains(self) -> None:
        graph = self._graph
        chains: dict[Op, tuple[set[str], int]] = {}
        for op in graph.ops:
            sources, length = chains.get(op, (set(), 0))
            sources, reader = sources | set(op.inputs), graph.only_reader(op)
            if reader and length < _LONGEST_CHAIN and self._is_chain(op, reader, sources):
                self.continues[op] = reader
                others, longest = chains.get(reader, (set(), 0))
                chains[reader] = (others | sources, longest + length + 1)

    def _is_chain(self, op: Op, reader: Op, sources: set[str]) -> bool:
        def is_integer(x: Op) -> bool:
            return self._plan.get(x) in STATIC

        def is_pointwise(x: Op) -> bool:
            return x.role is Role.UNBOUNDED or (x.role in POINTWISE and is_integer(x))

        if op.role in WEIGHTED:
            return self._graph.clamped_layer(reader) is op and is_integer(op) and is_integer(reader)
        layer = self._graph.clamped_layer(op)
        if not (is_pointwise(op) and is_pointwise(reader)) or layer in self.continues:
            return False
        # x * sigmoid(x) is one function of x, but a sum of two branches starts a layer.
        is_unary = sources.issuperset(set(reader.inputs) - set(op.outputs))
        return is_unary or Role.UNBOUNDED in (op.role, reader.role)

    def _round_result(self, op: Op, tensor: str, rounds_layers: bool) -> None:
        own = self._plan.get(op)
        wanted = [
            own if reader in self._smoothed else self._plan.get(reader, own)
            for reader in self._graph.readers[tensor]
        ]
        if rounds_layers and (op.role in WEIGHTED or self._graph.clamped_layer(op)):
            wanted = [own] if own in STATIC else wanted
        if wanted and all(precision in STATIC for precision in wanted):
            self.results[tensor] = next(x for x in reversed(STATIC) if x in wanted)

    def _round_operands(self, op: Op) -> None:
        precision = self._plan.get(op, Precision.FLOAT)
        if precision is Precision.FLOAT:
            return
        for tensor in op.inputs:
            is_inside = self._graph.producer.get(tensor) in self.continues
            if not is_inside and (op in self._smoothed or self.results.get(tensor) != precision):
                self.operands[op, tensor] = precision
        if op.role is Role.MOVEMENT:
            groups = [self.scale_group((tensor, precision)) for tensor in op.inputs + op.outputs]
            self._shares |= {group: groups[0] for group in groups if group != groups[0]}
