"""Keeps values of very different ranges from sharing 8 bits, as boxes and scores would."""

import numpy as np

from ..precision.graph import NEVER_INTEGER, Graph, Op, Plan, Precision, Role, reached
from .network import Network
from .observations import Observations
from .weight_rounding import as_matrix

# How many times wider than the narrowest part a shared range may be.
_WIDEST_IN_AN_OUTPUT = 8
_WIDEST_INSIDE = 32
_WIDEST_IN_16_BITS = 128

_LEAST_SHARE_OF_SLICES = 0.2
_LEAST_VALUES_IN_A_SLICE = 32
_LARGE_ERROR_OF_A_LAYER = 0.05


def separated(network: Network, plan: Plan, seen: Observations) -> Plan:
    """`plan`, with 16 bits for what holds unlike values, or with no rounding where none follows."""
    graph, plan = network.graph, dict(plan)
    for op in graph.ops:
        if op.role is Role.MOVEMENT and plan.get(op) is Precision.INT8:
            _separate_parts(op, network, plan, seen)
        elif op.role is Role.OUTPUT and op not in plan and _has_small_slices(op.inputs[0], seen):
            _widen_output(op, graph, plan)
    return plan


def _separate_parts(join: Op, network: Network, plan: Plan, seen: Observations) -> None:
    widths = [width for tensor in join.inputs if (width := seen.fitted[tensor].width)]
    ratio = max(widths, default=1) / min(widths, default=1)
    if ratio <= _WIDEST_IN_AN_OUTPUT:
        return
    following = reached([join], network.graph.after, lambda op: op.role is Role.MOVEMENT)
    moves = {op for op in following if op.role is Role.MOVEMENT and plan[op] is Precision.INT8}
    readers = [op for op in following if op.role is not Role.MOVEMENT]
    integer = [op for op in readers if plan.get(op) is Precision.INT8]
    takes_floats = NEVER_INTEGER | {Role.OUTPUT}
    if all(op.role in takes_floats or plan.get(op) is Precision.FLOAT for op in readers):
        if ratio > _WIDEST_IN_16_BITS:
            # Each part is dequantised by its own scale, and the floats are joined.
            for op in moves:
                del plan[op]
            return
    elif ratio <= _WIDEST_INSIDE and all(op.role is not Role.OUTPUT for op in readers):
        return
    hurt = [op for op in integer if _needs_small_values(op, network, seen)]
    if hurt or len(integer) < len(readers):
        plan |= dict.fromkeys([*moves, *hurt], Precision.INT16)


def _needs_small_values(op: Op, network: Network, seen: Observations) -> bool:
    """A layer that gives the small part small weights too loses nothing with it."""
    weights = network.weights(op)
    if not weights or not seen.has_rows(op) or (weights.window and weights.window.groups > 1):
        return True
    matrix = as_matrix(weights.values, weights.axis or 0)
    step = seen.fitted[op.inputs[0]].width / 255
    noise = np.square(matrix).sum(1) * step**2 / 12
    signal = np.square(seen.rows(op) @ matrix.T).mean(0)
    return bool(np.mean(noise > _LARGE_ERROR_OF_A_LAYER**2 * signal) >= _LEAST_SHARE_OF_SLICES)


def _has_small_slices(tensor: str, seen: Observations) -> bool:
    """Probabilities do not count: a class that calibration never met looks small too."""
    for largest in seen.slices[tensor].values():
        if seen.counts[tensor] >= _LEAST_VALUES_IN_A_SLICE * len(largest) and largest.max() > 1:
            is_small = (largest > 0) & (largest < largest.max() / _WIDEST_INSIDE)
            if is_small.mean() >= _LEAST_SHARE_OF_SLICES:
                return True
    return False


def _widen_output(output: Op, graph: Graph, plan: Plan) -> None:
    if all(plan.get(op) is Precision.INT8 for op in graph.before(output) or [output]):
        before = reached(graph.before(output), graph.before, lambda op: op.role is Role.MOVEMENT)
        moves = [op for op in before if op.role is Role.MOVEMENT and plan.get(op) is Precision.INT8]
        plan |= dict.fromkeys([*moves, output], Precision.INT16)
