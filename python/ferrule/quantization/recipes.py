"""Turns a plan of precisions into scales and integer weights."""

import functools
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..errors import CompileError
from ..precision.defaults import Defaults, Policy
from ..precision.graph import STATIC, WEIGHTED, Op, Plan, Precision, Role
from ..precision.placement import Placement, Site
from ..tensors.files import Array
from .network import IntegerWeights, Network, Operand, Recipe, Scale, Weights
from .observations import Observations, channel_axis
from .ranges import Range
from .smoothing import smoothing_divisors
from .weight_rounding import as_matrix, round_weights

_HEADROOM = 2
"""A tensor that gets 16 bits where the rest have 8 can spare one, for values beyond those seen."""


class Recipes:
    """Rounds each layer's weights once, however many plans ask for them."""

    def __init__(
        self, network: Network, seen: Observations, defaults: Defaults, policy: Policy, usual: Plan
    ) -> None:
        """`usual` is the plan whose scales the weights are fitted to."""
        self._network, self._seen, self._policy = network, seen, policy
        self._normalised = defaults.normalised
        self._weights = functools.cache(self._round)
        self._divisors = functools.cache(self._find_divisors)
        self._step_ratios = self._find_step_ratios(usual)

    def make(self, plan: Plan, covers_held_out: bool, leaves_one_out: bool = False) -> Recipe:
        """With `leaves_one_out`, no range owes an end to one sample alone."""
        weights = {
            op: self._weights(op, precision)
            for op, precision in plan.items()
            if precision is not Precision.FLOAT and self._network.weights(op)
        }
        return replace(self._scales(plan, covers_held_out, leaves_one_out), weights=weights)

    def _find_step_ratios(self, plan: Plan) -> dict[tuple[Op, Precision], float]:
        """The step of a layer's input over that of its result, where both are fixed."""
        graph, recipe = self._network.graph, self._scales(plan, covers_held_out=True)
        ratios = {}
        for op in (x for x in plan if x.role in WEIGHTED and plan[x] in STATIC and x.inputs):
            reader, operand = graph.only_reader(op), recipe.operands.get((op, op.inputs[0]))
            before = operand.scale if operand else recipe.results.get(op.inputs[0])
            after = recipe.results.get(op.outputs[0])
            if not after and reader and graph.clamped_layer(reader) is op:
                after = recipe.results.get(reader.outputs[0])
            if before and after:
                ratios[op, plan[op]] = before.step / after.step
        return ratios

    def _scales(self, plan: Plan, covers_held_out: bool, leaves_one_out: bool = False) -> Recipe:
        graph = self._network.graph
        smoothed = {op for op in plan if self._divisors_of(op, plan[op]) is not None}
        placement = Placement(graph, plan, self._policy.is_symmetric, smoothed)
        ranges = self._seen.all if covers_held_out else self._seen.fitted
        ranges = self._seen.reached_twice if leaves_one_out else ranges
        sites = {(tensor, precision) for (_, tensor), precision in placement.operands.items()}
        shared: dict[Site, Range] = defaultdict(Range)
        for site in sites.union(placement.results.items()):
            if site[1] in STATIC:
                shared[placement.scale_group(site)] |= ranges[site[0]].clipped(site[1])

        @functools.cache
        def operand(tensor: str, precision: Precision, axis: int | None) -> Operand:
            if axis is not None:
                return self._smoothed(tensor, precision, axis, covers_held_out)
            if precision is Precision.PER_TOKEN:
                return Operand(None)
            return Operand(scale((tensor, precision)))

        def scale(site: Site) -> Scale:
            return self._scale(shared[placement.scale_group(site)], site[1])

        return Recipe(
            {site[0]: scale(site) for site in placement.results.items()},
            {
                (op, tensor): operand(
                    tensor, precision, channel_axis(op) if op in smoothed else None
                )
                for (op, tensor), precision in placement.operands.items()
            },
        )

    def _scale(self, covered: Range, precision: Precision) -> Scale:
        room = 1 if precision is self._policy.dtype or precision is Precision.INT8 else _HEADROOM
        return covered.times(room).scale(precision, self._policy.is_symmetric)

    def _smoothed(
        self, tensor: str, precision: Precision, axis: int, covers_held_out: bool
    ) -> Operand:
        divisors = self._divisors(tensor, axis, precision)
        assert divisors is not None
        trailing = 0 if axis < 0 else len(self._seen.shapes[tensor]) - axis - 1
        factors = (1 / divisors).reshape(-1, *[1] * trailing)
        if precision is Precision.PER_TOKEN:
            return Operand(None, factors)
        channels = self._seen.all_channels if covers_held_out else self._seen.fitted_channels
        covered = Range.of(channels[tensor, axis] / divisors, with_histogram=False)
        return Operand(self._scale(covered, precision), factors)

    def _can_smooth(self, op: Op) -> bool:
        """The multiplication needs a layer to join, and channels that every output sums over."""
        weights = self._network.weights(op)
        if not weights or self._network.graph.producer.get(op.inputs[0]) not in self._normalised:
            return False
        rank = len(self._seen.shapes.get(op.inputs[0], ()))
        is_full = weights.window and weights.window.groups == 1 and rank == weights.values.ndim
        return bool(op.role is Role.DENSE or is_full) and self._seen.has_rows(op)

    def _divisors_of(self, op: Op, precision: Precision) -> Array | None:
        if precision not in (Precision.INT8, Precision.PER_TOKEN) or not self._can_smooth(op):
            return None
        return self._divisors(op.inputs[0], channel_axis(op), precision)

    def _find_divisors(self, tensor: str, axis: int, precision: Precision) -> Array | None:
        layers = [
            (self._seen.rows(op), as_matrix(weights.values, weights.axis or 0))
            for op in self._network.graph.readers[tensor]
            if (weights := self._network.weights(op))
            and channel_axis(op) == axis
            and self._can_smooth(op)
        ]
        ends = self._seen.fitted_channels[tensor, axis]
        return smoothing_divisors(ends, layers, precision is Precision.PER_TOKEN)

    def _round(self, op: Op, precision: Precision) -> IntegerWeights:
        weights = self._network.weights(op)
        assert weights
        if not np.isfinite(weights.values).all():
            raise CompileError(f"{op.kind} '{op.name}': its weights hold NaN or infinity")
        ratio = self._step_ratios.get((op, precision))
        if precision is Precision.INT16:
            return round_weights(weights, "int16", step_ratio=ratio)
        rows = self._seen.rows(op) if op.role is Role.DENSE or weights.window else None
        if rows is not None and (divisors := self._divisors_of(op, precision)) is not None:
            rows = rows / np.repeat(divisors, rows.shape[1] // len(divisors))
            weights = _times_input_channels(weights, divisors)
        step = None
        if precision is Precision.INT8 and op.inputs:
            step = self._scale(self._seen.fitted[op.inputs[0]], precision).step
        return round_weights(weights, "int8", rows, step, precision is Precision.PER_TOKEN, ratio)


def _times_input_channels(weights: Weights, factors: Array) -> Weights:
    shape = [1] * weights.values.ndim
    shape[0 if weights.axis else 1] = -1
    return replace(weights, values=weights.values * factors.reshape(shape))
