"""Compares one tensor of one sample with the reference's, and asks the arbiter if they differ."""

from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from ..folder.interface import format_shape
from ..tensors.element_types import DType, epsilon, is_float
from ..tensors.files import Array
from .arbiter import Arbiter
from .scales import own_scale
from .tolerances import HALF_PRECISION_STEPS, LAYER_TOLERANCE, MODEL_TOLERANCE
from .verdicts import Finding, Outcome

NOISE_MARGIN = 4
"""An element may be this many times as far off as the noisy runs put it."""

# An element that the noise moves by this many tolerances has jumped, and not drifted.
_JUMP = 30
# The search for a rounding that explains a difference ends after so many pairs with no progress.
_PATIENCE = 2
_UNDERFLOW = 1e-35
_MOST_STRAYS = 1e-3


@dataclass(frozen=True)
class Limit:
    """An element may be off by `tolerance` of its `own_scale` at this `quantile`."""

    tolerance: float
    quantile: float


MODEL_LIMIT = Limit(MODEL_TOLERANCE, 0.1)
LAYER_LIMIT = Limit(LAYER_TOLERANCE, 1.0)


def compare(ours: Array, expected: Array, limit: Limit, arbiter: Arbiter, index: int) -> Finding:
    """`index` is the tensor's place in the arbiter's results."""
    if ours.dtype != expected.dtype:
        return Finding(Outcome.FAIL, f"dtype {ours.dtype}, expected {expected.dtype}", np.inf)
    with np.errstate(all="ignore"):
        if ours.shape != expected.shape:
            return _compare_shapes(ours, expected, limit, arbiter, index)
        if is_float(ours.dtype):
            return _compare_floats(ours, expected, limit, arbiter, index)
        return _compare_integers(ours, expected, arbiter, index)


def _distance(first: Array, second: Array) -> Array:
    """0 between two NaNs or equal infinities, and infinite from one of those to anything else."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    distance = np.asarray(np.abs(a - b))
    if np.isfinite(distance).all():
        return distance
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isnan(distance), np.inf, distance))


def _scale(expected: Array, limit: Limit, dtype: DType) -> Array:
    least = max(_UNDERFLOW, float(ml_dtypes.finfo(dtype).smallest_normal))  # type: ignore[no-untyped-call]
    return np.asarray(own_scale(expected.astype(np.float64), limit.quantile) + least)


def _tolerance(limit: Limit, dtype: DType) -> float:
    steps = {1: 1, 2: HALF_PRECISION_STEPS}.get(dtype.itemsize, 0)
    return max(limit.tolerance, steps * epsilon(dtype))


def _of_shape(results: Sequence[Array] | None, index: int, ours: Array) -> Array | None:
    is_usable = results is not None and np.shape(results[index]) == ours.shape
    return results[index] if results and is_usable else None


def _compare_floats(
    ours: Array, expected: Array, limit: Limit, arbiter: Arbiter, index: int
) -> Finding:
    tolerance, scale = _tolerance(limit, ours.dtype), _scale(expected, limit, ours.dtype)
    errors = _distance(ours, expected) / scale
    error = float(errors.max(initial=0))
    if error <= tolerance:
        detail = f"largest error {error:.1e} of its part's scale (limit {tolerance:.0e})"
        return Finding(Outcome.PASS, detail, error)

    # For each element, by how much it misses the nearer of the reference and the exact result.
    excess, best = (errors - tolerance) * scale, expected
    if (truth := _of_shape(arbiter.truth, index, ours)) is not None:
        best = truth.astype(ours.dtype)
        scale = _scale(best, limit, ours.dtype)
        excess = np.minimum(excess, _distance(ours, best) - tolerance * scale)
    if not (excess > 0).any():
        return Finding(
            Outcome.PASS, "the reference is off; an f64 evaluation agrees with us", error
        )

    spread = _spread(arbiter, index, excess)
    wrong = excess > NOISE_MARGIN * spread
    if not wrong.any():
        return Finding(Outcome.PASS, "differs only where rounding decides the result", error)
    errors = np.where(wrong, _distance(ours, best) / scale, 0)
    at = np.unravel_index(np.argmax(errors), errors.shape)
    detail = _describe(wrong, at, f"{float(ours[at]):.6g}", f"{float(best[at]):.6g}")
    jumped = np.count_nonzero(spread > _JUMP * tolerance * scale)
    return _blame(detail, error, arbiter, bool(2 * np.count_nonzero(wrong) <= jumped))


def _spread(arbiter: Arbiter, index: int, excess: Array) -> Array:
    """How far noise moves each element. Runs are added while they explain more of `excess`."""
    spread = np.zeros(excess.shape)
    if (exact := _of_shape(arbiter.exact, index, excess)) is None:
        return spread
    left, idle = np.count_nonzero(excess > 0), 0
    for pair in arbiter.noisy_pairs(index):
        for run in pair:
            if run.shape == exact.shape:
                spread = np.maximum(spread, _distance(run, exact))
        now = np.count_nonzero(excess > NOISE_MARGIN * spread)
        # Where only a few elements are left, they may wait for a lucky run.
        idle = idle + 1 if now > 0.9 * left and now > _MOST_STRAYS * excess.size else 0
        left = now
        if not left or idle == _PATIENCE + 2 * (excess.size < 100):
            break
    return np.asarray(np.where(np.isinf(spread), np.finfo(np.float64).max, spread))


def _compare_integers(ours: Array, expected: Array, arbiter: Arbiter, index: int) -> Finding:
    wrong, best = np.asarray(ours != expected), expected
    if not wrong.any():
        return Finding(Outcome.PASS, "equal")
    if (truth := _of_shape(arbiter.truth, index, ours)) is not None:
        wrong, best = wrong & (ours != truth), truth
    tied = np.zeros(ours.shape, bool)
    if wrong.any() and (exact := _of_shape(arbiter.exact, index, ours)) is not None:
        reached = ours == exact
        for pair in arbiter.noisy_pairs(index):
            for run in (run for run in pair if run.shape == ours.shape):
                tied, reached = tied | (run != exact), reached | (run == ours)
            wrong = wrong & ~(tied & reached)
            if not wrong.any():
                break
    if not wrong.any():
        return Finding(Outcome.PASS, "equal, apart from near ties", np.inf)
    at = np.unravel_index(np.argmax(wrong.astype(int) + (wrong & ~tied)), ours.shape)
    detail = _describe(wrong, at, str(ours[at]), str(best[at]))
    is_close = 2 * np.count_nonzero(wrong & ~tied) <= np.count_nonzero(tied)
    return _blame(detail, np.inf, arbiter, bool(is_close))


def _compare_shapes(
    ours: Array, expected: Array, limit: Limit, arbiter: Arbiter, index: int
) -> Finding:
    """A size that the data decides may hang on a near tie too."""
    if (truth := _of_shape(arbiter.truth, index, ours)) is not None:
        return compare(ours, truth.astype(ours.dtype), limit, arbiter, index)
    shapes = {run.shape for pair in arbiter.noisy_pairs(index) for run in pair}
    detail = f"shape {format_shape(ours.shape)}, expected {format_shape(expected.shape)}"
    return _blame(detail, np.inf, arbiter, len(shapes) > 1)


def compare_units(
    ours: Array, expected: Array, unit: float, most: float | None, arbiter: Arbiter
) -> Finding:
    """Judges a quantised layer, which may differ only where its exact value is close to a tie.

    It may never be more than `most` units off. That is None where the layer rounds more than once,
    since a later scale can magnify an earlier unit.
    """

    def units_between(first: Array, second: Array) -> Array:
        return np.asarray(np.rint(_distance(first, second) / unit))

    errors = units_between(ours, expected)
    error = float(errors.max(initial=0))
    if error == 0 or (error == 1 and _are_rare(errors)):
        return Finding(Outcome.PASS, error=error)
    if (exact := _of_shape(arbiter.exact, 0, ours)) is None:
        exact, allowed = expected, np.asarray(most or 1)
    else:
        excess = units_between(ours, exact) * unit * (1 if most is None else NOISE_MARGIN)
        spread = np.rint(_spread(arbiter, 0, excess * 0.99) / unit)
        allowed = NOISE_MARGIN * spread if most is None else np.minimum(spread, most)
    errors = units_between(ours, exact)
    wrong, error = errors > allowed, float(errors.max())
    strays = np.count_nonzero(wrong)
    if not strays or (
        most is None and (errors - allowed).max() <= 1 and strays <= 1 + _MOST_STRAYS * ours.size
    ):
        return Finding(Outcome.PASS, error=error)
    detail = f"{strays} of {ours.size} elements are off, by up to {errors[wrong].max():.0f}"
    return _blame(f"{detail} in units of its scale, with no tie near", error, arbiter, False)


def _are_rare(errors: Array) -> bool:
    """Whether so few differ, in every channel, that near ties are cause enough."""
    axes = {axis % errors.ndim for axis in (1, -1)} if errors.ndim else set()
    shares = (errors.mean(tuple(set(range(errors.ndim)) - {axis})).max() for axis in axes)
    return bool(max(shares, default=1) <= 1 / 32)


def _describe(wrong: Array, at: Sequence[np.intp], ours: str, expected: str) -> str:
    place = f"[{', '.join(map(str, at))}]"
    count = f"{np.count_nonzero(wrong)} of {wrong.size} elements differ"
    return f"{count}: {place} is {ours}, not {expected}"


def _blame(detail: str, error: float, arbiter: Arbiter, hangs_on_ties: bool) -> Finding:
    if arbiter.exact is not None and arbiter.undefined:
        return Finding(Outcome.INCONCLUSIVE, arbiter.undefined, error)
    if hangs_on_ties:
        return Finding(Outcome.INCONCLUSIVE, "the result hangs on near ties", error)
    return Finding(Outcome.FAIL, detail, error)
