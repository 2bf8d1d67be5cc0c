"""Returns to float the few layers of a transformer that cause most of its loss.

One layer often loses more than all the others together, and no structure gives it away. Such a
model computes in float between its layers anyway, so a layer in float costs only its own time.
"""

import math

from ..precision.defaults import Defaults
from ..precision.graph import WEIGHTED, Plan, Precision
from .layers import Layer
from .loss import OutputLoss
from .trials import Progress, Trials

_TOLERATED_LOSS = 0.04
"""On any held-out sample. Unlike inputs may lose twice as much, which is near a large loss."""
_LEAST_SHARE_OF_THE_LOSS = 0.4
_MOST_LOSS_LEFT = 0.9
_MOST_WORK_IN_FLOAT = 0.15
_MOST_ROUNDS = 3


def repaired(
    plan: Plan, layers: list[Layer], defaults: Defaults, trials: Trials, progress: Progress
) -> Plan:
    work = sum(layer.work for layer in layers)
    if sum(x.work for x in layers if x.precision is Precision.PER_TOKEN) <= work / 2:
        return plan
    progress("Measuring the loss")
    clips = trials.clips.judging
    losses = trials.losses(defaults.settled(plan), clips)
    allowance = _MOST_WORK_IN_FLOAT * work
    for _ in range(_MOST_ROUNDS):
        if max(output.worst for output in losses) <= _TOLERATED_LOSS:
            break
        blamed, total = trials.blame(layers, clips, losses, progress)
        culprits = []
        for layer, loss in blamed.items():
            is_affordable = layer.main.role in WEIGHTED and layer.work <= allowance
            if is_affordable and loss >= _LEAST_SHARE_OF_THE_LOSS * total:
                culprits.append(layer)
                allowance -= layer.work
        better = plan | {layer.main: Precision.FLOAT for layer in culprits}
        left = trials.losses(defaults.settled(better), clips)
        if _overall(left) > _MOST_LOSS_LEFT * _overall(losses):
            break
        plan, losses, layers = better, left, [x for x in layers if x not in culprits]
    return plan


def _overall(losses: list[OutputLoss]) -> float:
    return math.hypot(*(output.loss for output in losses))
