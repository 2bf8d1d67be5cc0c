"""Finds the cheapest precisions that keep every output within a loss.

Each layer is measured alone at each precision that it could have. Squared losses add up, more or
less, so the steps to a better precision are ranked by what they save for what they cost. Halving
then finds how many steps it takes, by running the whole model on the held-out samples.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from ..errors import Error
from ..precision.defaults import Policy
from ..precision.graph import Op, Plan, Precision, Role
from .layers import Layer
from .loss import OutputLoss
from .trials import Progress, Trials

# The time of a multiply-add on a processor with vectors. 16-bit layers sum in 64 bits.
_COSTS = {Precision.INT8: 1, Precision.PER_TOKEN: 1.2, Precision.FLOAT: 2.5, Precision.INT16: 6}
_WORK_TO_RANK = 1.5e12
_MARGIN = 1.4
"""Other inputs lose somewhat more or less than those held out."""
_MARGIN_FOR_STREAMS = 2
"""Their clips are held out of the very recordings that calibrate, and so are less unlike them."""
_TIME_FOR_SAFETY = 0.05
_LEAST_GAIN_FOR_SAFETY = 0.1
_ENOUGH_HELD_OUT = 16
"""With fewer clips than this, some of calibration's own must be within the bound too."""


class _Step(NamedTuple):
    layer: Layer
    precision: Precision
    gain: float = 0
    """Of the squared loss."""
    cost: float = 1

    @property
    def worth(self) -> float:
        return self.gain / self.cost


def search(
    trials: Trials,
    layers: list[Layer],
    policy: Policy,
    max_loss: float,
    plan_with: Callable[[dict[Op, Precision]], Plan],
    progress: Progress,
) -> tuple[dict[Op, Precision], list[OutputLoss]]:
    """The changes to the precisions of `layers`, and the losses with them on held-out samples."""
    held_out, fitted = trials.clips.held_out, trials.clips.fitted
    margin = _MARGIN_FOR_STREAMS if fitted[0].state else _MARGIN

    def attempt(steps: list[_Step]) -> tuple[float, list[OutputLoss]]:
        plan = plan_with(_changes(steps))
        losses = trials.losses(plan, trials.clips.judging)
        bound = _bound(losses, margin)
        if bound <= max_loss and trials.clips.few:
            bound = _bound(trials.on_every_sample(plan, losses), margin)
        elif bound <= max_loss and 0 < len(held_out) < _ENOUGH_HELD_OUT:
            bound = max(bound, _bound(trials.losses(plan, fitted), margin))
        return bound, losses

    progress("Measuring the loss")
    bound, losses = attempt([])
    if bound <= max_loss:
        return {}, losses
    bound, losses = attempt([_Step(x, _ladder(x, policy)[-1]) for x in layers])
    if bound > max_loss:
        worst = max(losses, key=lambda output: output.loss)
        limit = "with integers only" if policy.is_integer_only else "with these overrides"
        raise Error(
            f"a loss of {max_loss:g} is out of reach {limit}: at best, output '{worst.name}' loses "
            f"{worst.loss:.2g}, and the least bound that leaves a margin is {bound * 1.05:.2g}"
            + "; more samples may lower that"
            * bool(trials.clips.few)
        )
    steps = _ranked_steps(trials, layers, policy, progress)
    too_few, enough = 0, len(steps)
    while enough - too_few > 1:
        count = (too_few + enough) // 2
        progress(f"Trying the best {count} of {len(steps)} changes; {enough} are enough")
        bound, tried = attempt(steps[:count])
        if bound <= max_loss:
            enough, losses = count, tried
        else:
            too_few = count
    taken = steps[:enough]
    if more := _bargains(steps[enough:], _time_of(layers, taken) * _TIME_FOR_SAFETY):
        bound, tried = attempt(taken + more)
        if bound <= max_loss:
            taken, losses = taken + more, tried
    return _changes(taken), losses


def _time_of(layers: list[Layer], steps: list[_Step]) -> float:
    return sum(_COSTS[x.precision] * x.work for x in layers) + sum(step.cost for step in steps)


def _bargains(steps: list[_Step], allowance: float) -> list[_Step]:
    """Steps that the bound does not need, but that remove much of the loss for almost no time."""
    least, chosen = _LEAST_GAIN_FOR_SAFETY * sum(step.gain for step in steps), []
    for step in steps:
        if step.gain > least and step.cost <= allowance:
            chosen.append(step)
            allowance -= step.cost
    return chosen


def _bound(losses: list[OutputLoss], margin: float) -> float:
    """The least that other inputs can be expected to stay within."""
    return max(max(output.loss * margin, output.worst) for output in losses)


def _changes(steps: list[_Step]) -> dict[Op, Precision]:
    return {op: x for step in steps for op, x in step.layer.plan_at(step.precision).items()}


def _ladder(layer: Layer, policy: Policy) -> list[Precision]:
    """The layer's precision, and each better one that is worth its cost."""
    ladder = [layer.precision]
    if layer.main.role is Role.DENSE and policy.allows_per_token and ladder == [Precision.INT8]:
        ladder.append(Precision.PER_TOKEN)
    ladder.append(Precision.INT16 if policy.is_integer_only else Precision.FLOAT)
    return list(dict.fromkeys(ladder))


def _ranked_steps(
    trials: Trials, layers: list[Layer], policy: Policy, progress: Progress
) -> list[_Step]:
    """Each layer's steps come in the order of its ladder."""
    ladders = {layer: _ladder(layer, policy) for layer in layers}
    count = sum(len(ladder) - 1 for ladder in ladders.values())
    clips = trials.affordable(trials.clips.fitted, count, _WORK_TO_RANK)
    steps: list[_Step] = []
    for index, (layer, ladder) in enumerate(ladders.items()):
        progress(f"Measuring layer {index + 1} of {len(layers)}")
        errors = [trials.alone([layer], clips, precision) ** 2 for precision in ladder[:-1]] + [0]
        own: list[_Step] = []
        for (before, old), (after, new) in itertools.pairwise(zip(errors, ladder, strict=True)):
            cost = max(_COSTS[new] - _COSTS[old], 0.1) * max(layer.work, 1)
            own.append(_Step(layer, new, before - after, cost))
        if len(own) == 2 and own[1].worth >= own[0].worth:
            cost = (_COSTS[ladder[-1]] - _COSTS[ladder[0]]) * max(layer.work, 1)
            own = [_Step(layer, ladder[-1], errors[0], cost)]
        steps += own
    return sorted(steps, key=lambda step: -step.worth)
