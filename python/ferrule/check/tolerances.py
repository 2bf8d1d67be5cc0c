"""The numerical contract: how far a compiled model's outputs may be from a reference's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..folder.interface import format_shape
from ..tensors.element_types import epsilon, is_float
from ..tensors.files import Array

LAYER_TOLERANCE = 1e-4
MODEL_TOLERANCE = 1e-3
"""The largest error of a float result, as a fraction of the reference's largest magnitude."""

HALF_PRECISION_STEPS = 4
"""A 16-bit float is held to this many of its own steps at that magnitude; a smaller one to one."""

QUANTISED_DISTANCE_RATIO = 1.2
"""How much further from the float model a quantised one may be than its Q/DQ graph is."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    detail: str


def compare_float(
    actual: Sequence[Array], expected: Sequence[Array], tolerance: float = MODEL_TOLERANCE
) -> Verdict:
    """Judges one output of an unquantised model over several runs. Integers must be equal."""
    if mismatch := _compare_structure(actual, expected):
        return mismatch
    if not is_float(expected[0].dtype):
        differing = sum(int(np.sum(a != e)) for a, e in zip(actual, expected, strict=True))
        total = sum(e.size for e in expected)
        return Verdict(not differing, f"{differing} of {total} elements differ")
    if expected[0].itemsize < 4:
        steps = HALF_PRECISION_STEPS if expected[0].itemsize == 2 else 1
        tolerance = max(tolerance, steps * epsilon(expected[0].dtype))
    worst = max(_relative_error(a, e) for a, e in zip(actual, expected, strict=True))
    return Verdict(
        worst <= tolerance,
        f"largest error {worst:.1e} of the largest magnitude (limit {tolerance:.0e})",
    )


def compare_quantised(
    actual: Sequence[Array],
    expected: Sequence[Array],
    unquantised: Sequence[Array],
    unit: float | None,
) -> Verdict:
    """Judges one output of a quantised model over several runs.

    `expected` comes from the Q/DQ graph and `unquantised` from the float model. `unit` is the
    output's quantisation step, if it has one.
    """
    if mismatch := _compare_structure(actual, expected):
        return mismatch
    ours = _distance(actual, unquantised)
    theirs = _distance(expected, unquantised)
    if theirs > 0 and ours <= QUANTISED_DISTANCE_RATIO * theirs:
        return Verdict(True, _describe_ratio(ours / theirs))
    # An output that quantisation hardly moves, or one of few elements, has no meaningful ratio.
    closeness = compare_float(actual, expected)
    if closeness.passed:
        return closeness
    if unit:
        worst = max(_largest(_difference(a, e)) for a, e in zip(actual, expected, strict=True))
        if round(worst / unit, 2) <= 1:
            return Verdict(True, "within 1 unit of the Q/DQ graph")
    return Verdict(False, _describe_ratio(ours / theirs)) if theirs else closeness


def _describe_ratio(ratio: float) -> str:
    return (
        f"{ratio:.3f} times the Q/DQ graph's distance from the float model "
        f"(limit {QUANTISED_DISTANCE_RATIO})"
    )


def _compare_structure(actual: Sequence[Array], expected: Sequence[Array]) -> Verdict | None:
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.shape != theirs.shape:
            return Verdict(
                False, f"shape {format_shape(ours.shape)}, expected {format_shape(theirs.shape)}"
            )
        if ours.dtype != theirs.dtype:
            return Verdict(False, f"dtype {ours.dtype}, expected {theirs.dtype}")
        a, e = ours.astype(np.float64), theirs.astype(np.float64)
        special = ~(np.isfinite(a) & np.isfinite(e))
        if not np.array_equal(a[special], e[special], equal_nan=True):
            return Verdict(False, "NaN or infinity is not where the reference has it")
    return None


def _finite(array: Array) -> Array:
    return np.asarray(np.nan_to_num(array.astype(np.float64), nan=0, posinf=0, neginf=0))


def _difference(first: Array, second: Array) -> Array:
    return np.asarray(_finite(first) - _finite(second))


def _largest(array: Array) -> float:
    return float(np.max(np.abs(array), initial=0))


def _relative_error(actual: Array, expected: Array) -> float:
    error, magnitude = _largest(_difference(actual, expected)), _largest(_finite(expected))
    # Against all zeros there is no magnitude to be relative to.
    return error / magnitude if magnitude else error


def _distance(first: Sequence[Array], second: Sequence[Array]) -> float:
    pairs = zip(first, second, strict=True)
    return float(np.sqrt(sum(np.sum(np.square(_difference(a, b))) for a, b in pairs)))
