"""How far a quantised model's outputs are from the float model's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..tensors.files import Array
from .clips import Clip, play
from .network import Network, Recipe

LARGE_LOSS = 0.1
LEAST_ELEMENTS_OF_A_PART = 32
_LARGE_LOSS_OF_A_PART = 0.5
_SAMPLES_FOR_PARTS = 32
_LEAST_SHARE_OF_A_NORM = 1 / 3


@dataclass(frozen=True)
class OutputLoss:
    name: str
    loss: float
    """The L2 distance from the float model's values over their norm, on all samples together. For
    integers, such as classes, the share that differ."""
    by_clip: list[float] = field(repr=False)
    """The same on each sample, or clip of a stream. A norm counts as at least a third of the
    usual one, so that silence does not speak for all."""
    lost_share: float
    """The share of rows or channels that are off by over half, though the whole may be close."""

    @property
    def worst(self) -> float:
        return max(self.by_clip)

    @property
    def harmed_share(self) -> float:
        """The share of samples whose own loss is large."""
        return sum(loss > LARGE_LOSS for loss in self.by_clip) / len(self.by_clip)

    @property
    def is_large(self) -> bool:
        return max(self.loss, self.lost_share, self.harmed_share) > LARGE_LOSS


def finite(array: Array) -> Array:
    return np.asarray(np.nan_to_num(array.astype(np.float64), nan=0, posinf=0, neginf=0))


def share_of_lost_parts(ours: Sequence[Array], floats: Sequence[Array]) -> float:
    """The largest share, along any axis, of slices that are lost: scores beside boxes, say."""
    pairs = [
        (a, b) for a, b in zip(ours, floats, strict=True) if a.shape == b.shape == ours[0].shape
    ]
    if not pairs:
        return 0.0
    a, b = (finite(np.stack(arrays)) for arrays in zip(*pairs, strict=True))
    shares = [0.0]
    for axis in range(1, a.ndim):
        if a.size >= LEAST_ELEMENTS_OF_A_PART * a.shape[axis] > 0:
            others = tuple(set(range(a.ndim)) - {axis})
            errors, sizes = np.square(a - b).sum(others), np.square(b).sum(others)
            shares.append(float(np.mean((errors > _LARGE_LOSS_OF_A_PART**2 * sizes) & (sizes > 0))))
    return max(shares)


def measure(
    network: Network, recipe: Recipe, clips: Sequence[Clip], with_parts: bool = False
) -> list[OutputLoss]:
    """On a stream, the quantised model runs on its own state, so that errors add up as in use."""
    runner = network.runner(recipe)
    actual = [play(runner, clip.samples, clip.state)[0] for clip in clips]
    losses = []
    for index, name in enumerate(network.output_names):
        ours = [[outputs[index] for outputs in played] for played in actual]
        floats = [[outputs[index] for outputs in clip.expected] for clip in clips]
        sums = [np.sum(list(map(_squares, a, b)), 0) for a, b in zip(ours, floats, strict=True)]
        errors, norms = np.transpose(sums)
        usual = norms.mean() or errors.mean() or 1
        ratio = float(errors.mean() / usual)
        if floats[0][0].dtype.kind != "f":
            # One sample's class is right or wrong, which says nothing of the spread.
            losses.append(OutputLoss(name, ratio, [ratio] * len(clips), 0.0))
            continue
        first = ([x for clip in both for x in clip][:_SAMPLES_FOR_PARTS] for both in (ours, floats))
        lost = share_of_lost_parts(*first) if with_parts else 0.0
        by_clip = np.sqrt(errors / np.maximum(norms, usual * _LEAST_SHARE_OF_A_NORM**2)).tolist()
        losses.append(OutputLoss(name, math.sqrt(ratio), by_clip, lost))
    return losses


def _squares(ours: Array, floats: Array) -> tuple[float, float]:
    """Of the error, and of the float model's values."""
    if floats.dtype.kind != "f":
        differing = np.count_nonzero(ours != floats) if ours.shape == floats.shape else floats.size
        return float(differing), floats.size
    expected = finite(floats).ravel()
    error = finite(ours).ravel() - expected if ours.shape == floats.shape else expected
    return float(error @ error), float(expected @ expected)
