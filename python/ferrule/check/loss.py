"""A quantised model's distance from the float model: the user's loss, and the compiler's share."""

import statistics
from collections.abc import Sequence

import numpy as np

from ..errors import InputError, RunError
from ..folder.artifact import Manifest
from ..folder.interface import Interface
from ..host.environment import log
from ..quantization.loss import LARGE_LOSS, LEAST_ELEMENTS_OF_A_PART, finite, share_of_lost_parts
from ..tensors.element_types import is_float
from ..tensors.files import Array
from . import qdq
from .conversion import dequantise
from .running import Row
from .standard import Standard
from .tolerances import QUANTISED_DISTANCE_RATIO, compare_quantised
from .verdicts import Finding, Loss, Outcome

LARGE_LOSS_ON_DRAWN_INPUTS = 0.2
"""These are not what the model was calibrated on, so a sound one loses more on them."""

# Over fewer elements, two honest roundings often differ by more than the ratio allows.
_LEAST_ELEMENTS_FOR_RATIO = 256
_RATIO_FOR_FEW_ELEMENTS = 4
_NEARLY_ALL = 0.85


def distance(first: Array, second: Array) -> float:
    return float(np.linalg.norm(finite(first) - finite(second)))


def _relative_distance(ours: Array, floats: Array) -> float:
    if ours.shape != floats.shape:
        return 1.0
    if not is_float(floats.dtype):
        return float(np.mean(ours != floats))
    apart = distance(ours, floats)
    return apart / (float(np.linalg.norm(finite(floats))) or apart or 1)


def _measure_loss(
    name: str, ours: Sequence[Array], floats: Sequence[Array], against: str, limit: float
) -> Loss:
    """The median over the samples, so that one with outliers does not speak for all."""
    losses = [_relative_distance(a, b) for a, b in zip(ours, floats, strict=True) if b.size]
    if not losses:
        return Loss(name, "not measured: the output is empty")
    if not is_float(floats[0].dtype):
        share = statistics.fmean(losses)
        return Loss(name, f"{share:.1%} of the elements differ from {against}", share > limit)
    loss = statistics.median(losses)
    detail = f"{loss:.2g} of its norm (L2) from {against}"
    if loss <= limit and (lost := share_of_lost_parts(ours, floats)) > LARGE_LOSS:
        return Loss(name, f"{detail}, but over half in {lost:.0%} of its rows or channels", True)
    return Loss(name, detail, loss > limit)


def _judge_ratio(
    triples: Sequence[tuple[Array, Array, Array]], unit: float | None, is_pytorch: bool
) -> Finding | None:
    """The contract's bound on a whole model. It can only condemn: zeros may meet it.

    Each triple is one sample's output from us, from the reference and from the float model. Only an
    excess that nearly every sample shows is no accident of rounding.
    """
    triples = [t for t in triples if len({x.shape for x in t}) == 1 and t[1].dtype.kind == "f"]
    limit, size = QUANTISED_DISTANCE_RATIO, sum(ours.size for ours, _, _ in triples)
    if size < _LEAST_ELEMENTS_FOR_RATIO:
        # The layers of a PyTorch program are judged against its translation, so that has no other
        # test than this one.
        if not is_pytorch or size < LEAST_ELEMENTS_OF_A_PART:
            return None
        limit = _RATIO_FOR_FEW_ELEMENTS
    ours, expected, floats = ([finite(x) for x in column] for column in zip(*triples, strict=True))
    verdict = compare_quantised(ours, expected, floats, unit)
    if verdict.passed:
        return Finding(Outcome.PASS, verdict.detail) if "times" in verdict.detail else None
    further = sum(distance(a, f) > limit * distance(e, f) for a, e, f in triples)
    return Finding(Outcome.FAIL, verdict.detail) if further >= _NEARLY_ALL * len(triples) else None


def _ratio_applies(standard: Standard, manifest: Manifest) -> bool:
    """The MMA's coarse scales add an error of their own.

    That is small beside the rounding of 8-bit weights, but a stand-in does not have that.
    """
    offloaded = [layer for layer in manifest["layers"] if layer.get("offloaded")]
    is_8_bit = all(layer["dtype"] == "i8" for layer in offloaded)
    return not offloaded or (is_8_bit and standard.has_float_model)


def weigh(
    standard: Standard,
    interface: Interface,
    manifest: Manifest,
    rows: Sequence[Row],
    findings: list[Finding],
    is_drawn: bool,
) -> list[Loss]:
    """Gives the loss of each output, and adds the contract's ratio to its place in `findings`."""
    if standard.model is None or not qdq.is_quantised(standard.model):
        return []
    unmeasured = [Loss(x.name, "not measured: it needs --float-model") for x in interface.outputs]
    if standard.run_float is None:
        return unmeasured
    try:
        floats = [standard.sets(standard.run_float(row.feed)) for row in rows]
    except RunError as error:
        if standard.has_float_model:
            raise
        log.debug("%s", error)
        return unmeasured
    against = "the float model" if standard.has_float_model else "itself, activations unrounded"
    limit = LARGE_LOSS_ON_DRAWN_INPUTS if is_drawn else LARGE_LOSS
    units, losses = qdq.output_units(standard.model), []
    for index, info in enumerate(interface.outputs):
        ours, exact = [row.ours[index] for row in rows], [results[index] for results in floats]
        expected = [row.expected[index] for row in rows]
        if info.min_shape == info.max_shape and exact[0].shape != expected[0].shape:
            raise InputError(f"the float model's output '{info.name}' has another shape")
        if units[index] and not is_float(ours[0].dtype):
            ours = [dequantise(info, array.astype(np.float32)) for array in ours]
            # The stand-in gives such an output in steps too.
            if not (standard.has_float_model and is_float(exact[0].dtype)):
                exact = [dequantise(info, array.astype(np.float32)) for array in exact]
        losses.append(_measure_loss(info.name, ours, exact, against, limit))
        if findings[index].outcome == Outcome.PASS and _ratio_applies(standard, manifest):
            triples = list(zip(ours, expected, exact, strict=True))
            if ratio := _judge_ratio(triples, units[index], standard.run_precisely is not None):
                detail = f"{findings[index].detail}; {ratio.detail}"
                findings[index] = Finding(ratio.outcome, detail)
    return losses
