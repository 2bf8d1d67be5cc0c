"""What the judge finds."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field


class Outcome(enum.IntEnum):
    """The worst of several is their maximum."""

    PASS = 0
    INCONCLUSIVE = 1
    FAIL = 2


@dataclass(frozen=True)
class Finding:
    """About one tensor: on one sample, or on all."""

    outcome: Outcome
    detail: str = ""
    error: float = 0.0
    """The largest difference from the reference, as a fraction of its element's own scale."""
    sample: int = 0
    """For a failure, the sample that shows it."""


@dataclass(frozen=True)
class Loss:
    """How far an output of a quantised model is from the float model's."""

    output: str
    detail: str
    is_large: bool = False


@dataclass
class Report:
    outputs: list[tuple[str, Finding]]
    layers: Finding | None = None
    """None if the outputs gave no reason to look at the layers."""
    losses: list[Loss] = field(default_factory=list)
    judged_tensors: Sequence[str] = ()
    """The source's names for the results of the layers that were judged."""
    unreached: list[Finding] = field(default_factory=list)
    """The branches, rows of tables and weights that no sample reached."""

    @property
    def worst(self) -> Finding:
        findings = [*filter(None, [self.layers]), *(finding for _, finding in self.outputs)]
        findings += self.unreached
        return max(findings, key=lambda finding: finding.outcome, default=Finding(Outcome.PASS))


def over_samples(findings: Sequence[Finding]) -> Finding:
    """One failure decides. Samples that could not be judged are overlooked while they are few."""
    for index, finding in enumerate(findings):
        if finding.outcome == Outcome.FAIL:
            return Finding(Outcome.FAIL, finding.detail, finding.error, index)
    judged = [finding for finding in findings if finding.outcome == Outcome.PASS]
    error = max((finding.error for finding in findings), default=0.0)
    reason = next((f.detail for f in findings if f.outcome == Outcome.INCONCLUSIVE), "")
    aside = f"{len(findings) - len(judged)} of {len(findings)} inputs cannot be judged: {reason}"
    if 2 * len(judged) < len(findings):
        return Finding(Outcome.INCONCLUSIVE, aside, error)
    detail = max(judged, key=lambda finding: finding.error).detail if judged else ""
    return Finding(Outcome.PASS, f"{detail}; {aside}" if reason else detail, error)
