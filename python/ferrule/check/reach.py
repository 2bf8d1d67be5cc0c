"""Counts the branches and the table rows that samples reach in the source, and reports the rest."""

import functools
from collections.abc import Sequence

import numpy as np

from ..errors import RunError
from ..host.environment import log
from ..tensors.files import Array
from . import frameworks
from .domains import Tracer
from .probe import MOST_TRIPS, Kind, Probe, Site, may_have_sites
from .standard import Standard
from .verdicts import Finding, Outcome

# One sample may leave much of a branch idle, behind a Relu or a zero.
_SAMPLES_PER_BRANCH = 4


class Reach:
    """A slot is a row of a table, a branch, or a trip of a loop. See `Probe`."""

    def __init__(self, standard: Standard) -> None:
        self._standard = standard
        model = standard.model
        self._probe = Probe(model, Tracer(model)) if model and may_have_sites(model.graph) else None
        self.sites = self._probe.sites[::-1] if self._probe else []
        self._counts = np.zeros(self._probe.slot_count if self._probe else 0, np.int64)
        self._wanted = np.zeros_like(self._counts)
        self._from_start = np.arange(self._counts.size)
        self._is_blind = False
        for site in self.sites:
            if site.kind == Kind.TABLE:
                self._from_start[site.first - site.size : site.first] += site.size
                self._wanted[site.slots] = 1
            else:
                self._wanted[site.first] = _SAMPLES_PER_BRANCH
        self._is_body = self._wanted == _SAMPLES_PER_BRANCH

    @functools.cached_property
    def _run(self) -> frameworks.Reference:
        assert self._probe is not None
        if self._standard.name == "onnx.reference":
            return frameworks.onnx_evaluator(self._probe.model)
        return frameworks.any_onnx_reference(self._probe.model, "<reach>", warn=False)[1]

    def slots_of(self, feed: Sequence[Array]) -> Array:
        """An index outside its table gives a wrong slot, but the reference refuses that input."""
        return np.asarray(self._from_start.take(self._run(feed)[0].astype(np.intp), mode="clip"))

    def add(self, feed: Sequence[Array], slots: Array | None = None) -> None:
        """Counts a sample that the reference has run."""
        if self.sites and not self._is_blind:
            try:
                self._counts[self.slots_of(feed) if slots is None else slots] += 1
            except RunError as error:
                log.debug("%s", error)
                self._is_blind = True

    @property
    def has_open_loops(self) -> bool:
        """Whether values decide when some loop ends, so that other values may never end it."""
        return any(site.kind == Kind.LOOP for site in self.sites)

    def trips_in(self, slots: Array) -> int:
        """The length of the longest loop among those whose length the inputs decide."""
        trips = (slots - site.first for site in self.sites if site.kind == Kind.LOOP)
        return max((int(x[x < MOST_TRIPS].max(initial=-1)) + 1 for x in trips), default=0)

    def is_new(self, slots: Array, counts_rows: bool) -> bool:
        is_short = self._counts[slots] < self._wanted[slots]
        return bool(np.any(is_short & (counts_rows | self._is_body[slots])))

    def open_sites(self, tables: bool) -> list[Site]:
        """The tables, or else the branches and loops, of which other inputs may reach more."""
        return [
            site
            for site in self.sites
            if (site.kind == Kind.TABLE) == tables
            and not self._is_blind
            and (site.follows_values if tables else site.follows_inputs)
            and self._was_offered(site)
            and np.any(self._counts[site.slots] < self._wanted[site.slots])
        ]

    def _was_offered(self, site: Site) -> bool:
        """A branch inside one that was never taken is not to blame."""
        return site.parent is None or bool(self._counts[site.parent.first])

    def findings(self, is_drawn: bool) -> list[Finding]:
        """One for each site that was not reached, or not in full."""
        if self._is_blind:
            return [Finding(Outcome.PASS, "the branches and rows reached could not be measured")]
        findings = []
        for site in filter(self._was_offered, self.sites):
            count = int(np.count_nonzero(self._counts[site.slots]))
            if site.kind == Kind.TABLE and count < site.size:
                share = f"{1000 * count // site.size / 10:g}%"
                detail = f"{count} of the {site.size} rows of {site.label} were visited ({share})"
                findings.append(Finding(Outcome.PASS, detail))
            elif not count and (site.holds_weights or site.follows_values):
                is_gap = is_drawn and site.holds_weights and site.follows_values
                detail = (
                    f"no input took {site.label}" + ", which holds weights" * site.holds_weights
                )
                findings.append(Finding(Outcome.INCONCLUSIVE if is_gap else Outcome.PASS, detail))
        return findings
