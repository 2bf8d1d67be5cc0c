"""Judges a build of a .tflite model, which is held to its interpreter's very bits where it can be.

The interpreter keeps its own state, so the samples are one stream for it and for the build.
"""

from collections.abc import Sequence

import numpy as np

from .. import _native
from ..folder.artifact import Manifest
from ..folder.interface import Interface
from ..tensors.element_types import is_float
from ..tensors.files import Array
from .arbiter import Arbiter
from .comparison import MODEL_LIMIT, compare
from .conversion import dequantise
from .rounding import Latitude, Rounding
from .running import Samples
from .silence import silent_outputs
from .standard import Standard
from .tflite import MICRO, Interpreter
from .verdicts import Finding, Outcome, Report, over_samples

# With another rounding, as shares of the spread of the reference's values: the distance that
# passes, and the one that rounding cannot explain.
_NEAR, _FAR = 0.1, 0.5
_INEXACT = "not bit-exact with TensorFlow Lite Micro"


def judge_stream(
    standard: Standard,
    interface: Interface,
    manifest: Manifest,
    samples: Samples,
    results: Sequence[Sequence[Array]],
) -> Report:
    interpreter = standard.interpreter
    assert interpreter is not None
    feeds = [standard.feed(interface, sample, {}) for sample in samples]
    expected = interpreter.stream(feeds)
    why = _why_rounding_differs(interpreter, manifest)
    arbiters = [_arbiter(interpreter, feeds[: end + 1]) for end in range(len(feeds))]
    silent = silent_outputs(standard, expected)
    findings = []
    for index, info in enumerate(interface.outputs):
        theirs = [row[index] for row in expected]
        ours = [row[index] for row in results]
        if is_float(theirs[0].dtype):
            ours = [dequantise(info, array) for array in ours]
        # Micro gives a scalar an axis, and holds to a shape that the file leaves open.
        theirs = [
            x.reshape(y.shape) if x.size == y.size else x for x, y in zip(theirs, ours, strict=True)
        ]
        finding = over_samples(
            [_compare(*pair, index) for pair in zip(ours, theirs, arbiters, strict=True)]
        )
        if why and finding.outcome != Outcome.PASS and ours[0].shape == theirs[0].shape:
            finding = _compare_roughly(np.stack(ours), np.stack(theirs), why)
        if finding.outcome == Outcome.PASS and index in silent:
            finding = Finding(Outcome.INCONCLUSIVE, f"it is {silent[index]} on every input")
        findings.append((info.name, finding))
    return Report(findings)


def _why_rounding_differs(interpreter: Interpreter, manifest: Manifest) -> str:
    if not interpreter.is_quantised:
        return ""
    if interpreter.name != MICRO:
        return f"{interpreter.name} has its own rounding"
    if not _native.Target(manifest.get("target", "c_static")).keeps_tflite_rounding:
        return "the target has another rounding"
    for layer in manifest["layers"]:
        if any(_INEXACT in reason for reason in layer["declined"]):
            return f"'{layer['name']}' has another rounding"
        if layer["dtype"] == "f32" and layer["kernel"] not in ("quantize", "dequantize", "copy"):
            return f"'{layer['name']}' computes in float"
    return ""


def _arbiter(interpreter: Interpreter, feeds: Samples) -> Arbiter:
    """For the last of `feeds`. Noise on the inputs stands for the rounding of floats inside."""

    def evaluate(rounding: Rounding | None) -> list[Array]:
        shaken = [[rounding.shake(x) if rounding else x for x in feed] for feed in feeds]
        return interpreter.stream(shaken)[-1]

    return Arbiter(evaluate, Latitude())


def _compare(ours: Array, theirs: Array, arbiter: Arbiter, index: int) -> Finding:
    if ours.dtype == theirs.dtype and np.array_equal(ours, theirs):
        return Finding(Outcome.PASS, "equal, bit for bit")
    return compare(ours, theirs, MODEL_LIMIT, arbiter, index)


def _compare_roughly(ours: Array, theirs: Array, why: str) -> Finding:
    """A unit of difference in one layer grows in those after it, so no element has a bound."""
    errors = np.abs(ours.astype(np.float64) - theirs)
    share = float(np.sqrt(np.mean(errors**2)) / max(np.std(theirs.astype(np.float64)), 1e-30))
    detail = f"off by up to {errors.max():.3g}, and by {share:.1%} of its spread: {why}"
    if share <= _NEAR or (theirs.dtype.kind in "iu" and errors.max() <= 1):
        return Finding(Outcome.PASS, detail, share)
    if share <= _FAR:
        return Finding(Outcome.INCONCLUSIVE, detail, share)
    worst = int(np.argmax(errors.reshape(len(errors), -1).max(axis=1)))
    return Finding(Outcome.FAIL, detail, share, worst)
