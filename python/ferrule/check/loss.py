"""A quantised model's distance from the float model: the user's loss, and the compiler's share."""

import statistics
from collections.abc import Sequence

import numpy as np

from ..contract import QUANTISED_DISTANCE_RATIO, compare_quantised
from ..element_types import is_float
from ..tensor_files import Array
from .verdicts import Finding, Loss, Outcome

LARGE_LOSS = 0.1

# Over fewer elements, two honest roundings often differ by more than the ratio allows.
_LEAST_ELEMENTS_FOR_RATIO = 256
_LEAST_ELEMENTS_OF_A_PART = 32
_LARGE_LOSS_OF_A_PART = 0.5


def _finite(array: Array) -> Array:
    return np.asarray(np.nan_to_num(array.astype(np.float64), nan=0, posinf=0, neginf=0))


def distance(first: Array, second: Array) -> float:
    return float(np.linalg.norm(_finite(first) - _finite(second)))


def _relative_distance(ours: Array, floats: Array) -> float:
    if ours.shape != floats.shape:
        return 1.0
    if not is_float(floats.dtype):
        return float(np.mean(ours != floats))
    apart = distance(ours, floats)
    return apart / (float(np.linalg.norm(_finite(floats))) or apart or 1)


def _share_of_lost_parts(ours: Sequence[Array], floats: Sequence[Array]) -> float:
    """The largest share, along any axis, of slices that are lost: scores beside boxes, say."""
    pairs = [
        (a, b) for a, b in zip(ours, floats, strict=True) if a.shape == b.shape == ours[0].shape
    ]
    if not pairs:
        return 0.0
    a, b = (_finite(np.stack(arrays)) for arrays in zip(*pairs, strict=True))
    shares = [0.0]
    for axis in range(1, a.ndim):
        if a.size >= _LEAST_ELEMENTS_OF_A_PART * a.shape[axis] * len(a):
            others = tuple(set(range(a.ndim)) - {axis})
            errors, sizes = np.square(a - b).sum(others), np.square(b).sum(others)
            shares.append(float(np.mean((errors > _LARGE_LOSS_OF_A_PART**2 * sizes) & (sizes > 0))))
    return max(shares)


def measure_loss(name: str, ours: Sequence[Array], floats: Sequence[Array], against: str) -> Loss:
    """The median over the samples, so that one with outliers does not speak for all."""
    losses = [_relative_distance(a, b) for a, b in zip(ours, floats, strict=True) if b.size]
    if not losses:
        return Loss(name, "not measured: the output is empty")
    if not is_float(floats[0].dtype):
        share = statistics.fmean(losses)
        return Loss(name, f"{share:.1%} of the elements differ from {against}", share > LARGE_LOSS)
    loss = statistics.median(losses)
    detail = f"{loss:.2g} of its norm (L2) from {against}"
    if loss <= LARGE_LOSS and (lost := _share_of_lost_parts(ours, floats)) > LARGE_LOSS:
        return Loss(name, f"{detail}, but over half in {lost:.0%} of its rows or channels", True)
    return Loss(name, detail, loss > LARGE_LOSS)


def judge_ratio(
    ours: Sequence[Array], expected: Sequence[Array], floats: Sequence[Array], unit: float | None
) -> Finding | None:
    """The contract's bound on a whole model. It can only condemn: zeros may meet it.

    It fails only an excess that is no accident of rounding: one that nearly every sample shows.
    """
    triples = [
        t for t in zip(ours, expected, floats, strict=True) if len({x.shape for x in t}) == 1
    ]
    if sum(a.size for a, _, _ in triples) < _LEAST_ELEMENTS_FOR_RATIO or ours[0].dtype.kind != "f":
        return None
    ours, expected, floats = ([_finite(x) for x in column] for column in zip(*triples, strict=True))
    verdict = compare_quantised(ours, expected, floats, unit)
    further = sum(distance(a, f) > QUANTISED_DISTANCE_RATIO * distance(e, f) for a, e, f in triples)
    if verdict.passed:
        return Finding(Outcome.PASS, verdict.detail) if "times" in verdict.detail else None
    return Finding(Outcome.FAIL, verdict.detail) if further >= 0.85 * len(triples) else None
