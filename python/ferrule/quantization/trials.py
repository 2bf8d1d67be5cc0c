"""Runs a model with some of its layers quantised, to see what they lose."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..precision.graph import Plan, Precision
from .clips import Clip, Clips
from .layers import Layer
from .loss import OutputLoss, measure
from .network import Network
from .recipes import Recipes

# Effort is counted in multiply-adds, and not in seconds, so that a result does not depend on the
# machine. A core does some 3e10 in a second.
_WORK_TO_BLAME = 4e11
_WORK_OF_AN_OPERATION = 2e5
_WORK_TO_SET_UP_AN_OPERATION = 3e6
_LEAST_TRIALS_TO_BLAME = 16
_MOST_CLIPS_IN_A_TRIAL = 8
_MOST_RUNS_IN_A_TRIAL = 64

Progress = Callable[[str], None]


class Trials:
    def __init__(
        self, network: Network, recipes: Recipes, clips: Clips, layers: list[Layer], plan: Plan
    ) -> None:
        self._network, self._recipes, self.clips = network, recipes, clips
        self._in_float = dict.fromkeys(plan, Precision.FLOAT)
        self._losses: dict[object, list[OutputLoss]] = {}
        self._alone: dict[object, float] = {}
        operations = len(network.graph.ops)
        self._work_of_a_run = sum(x.work for x in layers) + operations * _WORK_OF_AN_OPERATION
        self._work_to_set_up = operations * _WORK_TO_SET_UP_AN_OPERATION

    def losses(self, plan: Plan, clips: Sequence[Clip]) -> list[OutputLoss]:
        """The written model's ranges cover the held-out samples too, which flatters it on those.

        So it is also measured with the ranges that it had before, and the worse figure counts.
        """
        key = frozenset(plan.items()), tuple(map(id, clips))
        if key not in self._losses:
            self._losses[key] = self._measure(plan, clips)
        return self._losses[key]

    def on_every_sample(self, plan: Plan, held_out: list[OutputLoss]) -> list[OutputLoss]:
        """Adds to the losses on a few held-out samples that of each sample on the others' ranges.

        With n samples, one new input in n + 1 passes each end of a range, and is clipped.
        """
        if not self.clips.few:
            return held_out
        recipe = self._recipes.make(plan, covers_held_out=True, leaves_one_out=True)
        losses = []
        for a, b in zip(held_out, measure(self._network, recipe, self.clips.few), strict=True):
            known = dict(zip(map(id, self.clips.judging), a.by_clip, strict=True))
            pairs = zip(self.clips.few, b.by_clip, strict=True)
            by_clip = [max(loss, known.get(id(clip), 0)) for clip, loss in pairs]
            losses.append(replace(a, loss=max(a.loss, b.loss), by_clip=by_clip))
        return losses

    def unclipped(self, plan: Plan) -> list[OutputLoss]:
        """The losses that remain where every sample is within the ranges."""
        recipe = self._recipes.make(plan, covers_held_out=True)
        return measure(self._network, recipe, self.clips.few or self.clips.judging, with_parts=True)

    def _measure(self, plan: Plan, clips: Sequence[Clip]) -> list[OutputLoss]:
        narrow, wide = (self._recipes.make(plan, covers) for covers in (False, True))
        losses = measure(self._network, wide, clips, with_parts=True)
        operands = zip(narrow.operands.values(), wide.operands.values(), strict=True)
        if narrow.results == wide.results and all(a.scale == b.scale for a, b in operands):
            return losses
        return [
            replace(a, loss=max(a.loss, b.loss), by_clip=list(map(max, a.by_clip, b.by_clip)))
            for a, b in zip(losses, measure(self._network, narrow, clips), strict=True)
        ]

    def alone(
        self, layers: Iterable[Layer], clips: Sequence[Clip], precision: Precision | None = None
    ) -> float:
        """The loss, over all outputs, with the rest of the model in float."""
        plan = {
            op: x
            for layer in layers
            for op, x in layer.plan_at(precision or layer.precision).items()
        }
        key = frozenset(plan.items()), tuple(id(x) for clip in clips for x in clip.samples)
        if key not in self._alone:
            recipe = self._recipes.make(self._in_float | plan, covers_held_out=False)
            self._alone[key] = math.hypot(*(x.loss for x in measure(self._network, recipe, clips)))
        return self._alone[key]

    def affordable(self, clips: Sequence[Clip], trials: int, work: float) -> list[Clip]:
        """As much of the clips as that many trials can run on, and at least one sample."""
        runs = min(max(int(work / (trials * self._work_of_a_run)), 1), _MOST_RUNS_IN_A_TRIAL)
        chosen = clips[: min(runs, _MOST_CLIPS_IN_A_TRIAL)]
        return [clip.first(runs // len(chosen)) for clip in chosen]

    def blame(
        self,
        layers: list[Layer],
        clips: Sequence[Clip],
        losses: list[OutputLoss],
        progress: Progress,
    ) -> tuple[dict[Layer, float], float]:
        """What each layer loses alone, most first; and what all of them lose.

        That is on the clips where the whole model's `losses` are largest.
        Where that takes too long, the model is halved again and again, the worst part first, and
        only the layers that this reaches are given.
        """
        worst_output = max(losses, key=lambda output: output.worst)
        clips = [clips[index] for index in np.argsort(worst_output.by_clip, kind="stable")[::-1]]
        trial = self._work_of_a_run + self._work_to_set_up
        trials = max(int(_WORK_TO_BLAME / trial), _LEAST_TRIALS_TO_BLAME)
        clips = self.affordable(clips, min(trials, len(layers)), _WORK_TO_BLAME)
        pending = [[x] for x in layers] if len(layers) <= trials else _halves(layers)
        parts: list[tuple[list[Layer], float]] = []
        while pending:
            progress("Finding the layers that lose most")
            parts += [(part, self.alone(part, clips)) for part in pending]
            trials -= len(pending)
            divisible = [part for part in parts if len(part[0]) > 1]
            is_done = trials < 2 and len(divisible) < len(parts)
            if is_done or not divisible:
                break
            # Squared losses add up, so this is the mean of a part's layers.
            worst = max(divisible, key=lambda part: part[1] ** 2 / len(part[0]))
            parts.remove(worst)
            pending = _halves(worst[0])
        parts.sort(key=lambda part: -part[1])
        total = math.hypot(*(loss for _, loss in parts))
        return {part[0]: loss for part, loss in parts if len(part) == 1}, total


def _halves(layers: list[Layer]) -> list[list[Layer]]:
    return [layers[: len(layers) // 2], layers[len(layers) // 2 :]]
