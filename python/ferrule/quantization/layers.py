"""The parts of a model whose precision can change by itself, and what each costs to run."""

import math
from collections import defaultdict
from dataclasses import dataclass

from ..precision.graph import WEIGHTED, Op, Plan, Precision, Role
from ..precision.placement import Placement
from .network import Network
from .observations import Observations

# In multiply-adds: an element of light work, and a weight that is fetched and stored.
_WORK_OF_AN_ELEMENT = 8
_WORK_OF_A_WEIGHT = 8


@dataclass(frozen=True, eq=False)
class Layer:
    """A chain of operations with no rounding between them, or movements that share one scale."""

    ops: list[Op]
    precision: Precision
    work: float

    @property
    def main(self) -> Op:
        return self.ops[0]

    def plan_at(self, precision: Precision) -> Plan:
        """A layer with scales per token writes floats, so the clamp that ends it takes those."""
        rest = Precision.FLOAT if precision is Precision.PER_TOKEN else precision
        return dict.fromkeys(self.ops, rest) | {self.main: precision}


def layers_of(network: Network, plan: Plan, seen: Observations) -> list[Layer]:
    """Those that round anything, in the order in which they start."""
    placement = Placement(network.graph, plan, rounds_layers=False)
    members: dict[object, list[Op]] = defaultdict(list)
    for op in network.graph.ops:
        if plan.get(op, Precision.FLOAT) is Precision.FLOAT:
            continue
        end = op
        while end in placement.continues:
            end = placement.continues[end]
        is_shared = op.role is Role.MOVEMENT and op.outputs
        members[placement.scale_group((op.outputs[0], plan[op])) if is_shared else end].append(op)
    return [
        Layer(ops, plan[ops[0]], sum(_work(op, network, seen) for op in ops))
        for ops in members.values()
    ]


def _work(op: Op, network: Network, seen: Observations) -> float:
    first, result = (seen.shapes.get(x[0], ()) if x else () for x in (op.inputs, op.outputs))
    if op.role not in WEIGHTED:
        return math.prod(first) * _WORK_OF_AN_ELEMENT
    weights = network.weights(op)
    if weights is None or weights.axis is None:
        return math.prod(result) * (first[-1] if first else 1)
    size, outputs = weights.values.size, weights.values.shape[weights.axis]
    if op.role is Role.DENSE:
        products = math.prod(first) * outputs
    elif op.role is Role.CONVOLUTION and not weights.window:
        products = math.prod(first) * size // len(weights.values)
    else:
        products = math.prod(result) * size // outputs
    return float(products + size * _WORK_OF_A_WEIGHT)
