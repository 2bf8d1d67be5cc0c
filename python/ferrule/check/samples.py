"""Chooses the samples that a model is judged on, with the reference's results as the guide."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ..errors import InputError, RunError
from ..folder.interface import Interface, Shape
from ..tensors.element_types import is_float
from ..tensors.files import Array
from .conversion import source_values
from .domains import Domain, Tracer
from .inputs import Drawer, Style, Texture
from .probe import MOST_TRIPS, Kind, Site
from .reach import Reach
from .search import Recipe, Search
from .sensitivity import Sensitivity
from .silence import nan_share, silent_outputs
from .standard import Standard
from .wiring import nodes_in

# Each style, with where in their ranges the open dimensions lie. None lets them differ.
_PLAN: Sequence[tuple[Style, float | None]] = (
    (Style(Texture.NOISE), 1.0),
    (Style(Texture.UNIFORM, follows_model=True), 0.0),
    (Style(Texture.SMOOTH, follows_model=True), 0.5),
    (Style(Texture.SPARSE), None),
    (Style(Texture.OUTLIERS), 0.3),
    (Style(Texture.FLAT), 0.1),
    (Style(Texture.SMOOTH, gain=10), None),
    (Style(Texture.NOISE, gain=0.1, follows_model=True), 0.2),
)
# What to try where the reference refuses a sample or gives NaN, and where it says nothing.
_SAFER_INTERVALS = ((0.5, 2), (0, 1), (-0.1, 0.1), (2, 9), (-2, -0.5), (0.9, 1.1))
_WIDER_INTERVALS = ((0, 255), (-30, 30), (0, 1), (-1e3, 1e3), (-255, 0), (-0.01, 0.01), (0, 3e4))
_ATTEMPTS = 14
_MOST_SAMPLES = 1024
_WORK_FOR_TABLES = 2e9
"""Samples are added to cover a table while their multiplications and elements stay below this.

As much again may go into the search for branches.
"""
_WORK_OF_AN_OUTPUT = 100
_LEAST_TABLE_COVER = 256
_WORK_OF_A_NODE = 5e3
_WORK_OF_A_VALUE_DRAWN = 20
_LEAST_WORK = 5e4
# A try that is not kept runs once and in part. A sample runs in two builds and two references.
_TRIES_PER_SAMPLE = 4
_USUAL_TRIPS = 6
_LEAST_TRIES_FOR_WEIGHTS = 64
# A search ends after so many tries in a row have reached nothing new.
_PATIENCE_WITH_VALUES = 2000
_PATIENCE_WITH_SIZES = 32
_PATIENCE_WITH_GATES = 200
_STEPS_FOR_A_STATE = 256
# One sample may wake few of a layer's units.
_SAMPLES_PER_GATE = 4
_SATURATING = ("Clip", "HardSigmoid", "HardSwish", "Min")
_GAIN_TO_SATURATE = 300

Sample = list[Array]


class Sampler:
    """`results` holds the reference's outputs for each of `samples`."""

    def __init__(self, standard: Standard, interface: Interface, seed: int) -> None:
        self._standard, self._interface = standard, interface
        self._random = np.random.default_rng(seed)
        self._drawers = [Drawer(info.dtype, self._random) for info in interface.inputs]
        self._tracer = Tracer(standard.model) if standard.model else None
        self._domains: dict[tuple[tuple[Shape, ...], int | None], list[Domain]] = {}
        self._states = dict(standard.zero_states)
        self._intervals: list[tuple[float, float] | None] = [None] * len(interface.inputs)
        self._refusal: RunError | None = None
        self._largest = [array.shape for array in interface.random_inputs(0)]
        self.reach = Reach(standard)
        self._feeds: list[Sample] = []
        self.sensitivity: Sensitivity | None = None
        self.samples: list[Sample] = []
        self.results: list[list[Array]] = []

    def draw(self, count: int | None, macs: int = 0) -> list[Sample]:
        """With no `count`, as many as it takes. `macs` is the work of one run."""
        for index in range(count or (len(_PLAN) if self._interface.inputs else 1)):
            self._add(*_PLAN[index % len(_PLAN)])
        if not self.samples:
            raise self._refusal or RunError("no input could be drawn")
        work = self._work_of_a_run(macs)
        if count is None:
            self._cover_tables(work)
            self._seek_calibration()
            self._seek_saturation()
            self._break_silence()
            self._extend_reach(work, tables=False)
            self._extend_reach(work, tables=True)
        if self._standard.model and not self.reach.has_open_loops:
            self.sensitivity = Sensitivity(self._standard, self._work_of_a_try(work))
            self.sensitivity.add(self._feeds)
            if count is None:
                self._open_gates(self.sensitivity, self._work_of_a_try(work))
        return self.samples

    def _largest_sample(self) -> Sample:
        return max(self.samples, key=lambda sample: sum(array.size for array in sample))

    def _work_of_a_run(self, macs: int) -> float:
        # `macs` is for the largest shapes, which are vast where a dimension has no bound.
        bound = sum(math.prod(info.max_shape) for info in self._interface.inputs)
        work = macs * sum(array.size for array in self._largest_sample()) / max(bound, 1)
        return work + _WORK_OF_AN_OUTPUT * sum(array.size for array in self.results[0])

    def _work_of_a_try(self, work_of_a_run: float) -> float:
        assert self._standard.model is not None
        work = _WORK_OF_A_NODE * sum(1 for _ in nodes_in(self._standard.model.graph))
        work += _WORK_OF_A_VALUE_DRAWN * sum(array.size for array in self._largest_sample())
        return max(work_of_a_run + work, _LEAST_WORK)

    def _cover_tables(self, work: float) -> None:
        """Sweeps each input that is itself an index. That needs no measuring."""
        largest = self._largest_sample()
        domains = self._domains_of(tuple(array.shape for array in largest))
        tables = [
            (drawer, domain.high - domain.low + 1)
            for drawer, domain, array in zip(self._drawers, domains, largest, strict=True)
            if domain.is_index and array.size and not domain.components
        ]
        for index in range(_MOST_SAMPLES):
            cover = math.inf if index * work < _WORK_FOR_TABLES else _LEAST_TABLE_COVER
            if all(drawer.indices_drawn >= min(rows, cover) for drawer, rows in tables):
                return
            self._add(_PLAN[index % 3][0], 1.0)

    def _seek_calibration(self) -> None:
        """A float layer before the first quantiser hides what range the model was made for."""
        pairs = zip(self._interface.inputs, next(iter(self._domains.values())), strict=True)
        is_unknown = any(is_float(info.dtype) and not domain.calibrated for info, domain in pairs)
        if is_unknown and self._standard.rounds_activations:
            for interval in _WIDER_INTERVALS[:4]:
                self._add(Style(Texture.SMOOTH, interval=interval), 0.2)

    def _seek_saturation(self) -> None:
        """A model for pixels up to 255 reaches the upper bound of a Relu6 on no input near 1."""
        model = self._standard.model
        if model is None or self._standard.rounds_activations:
            return
        if any(node.op_type in _SATURATING for node in nodes_in(model.graph)):
            self._add(Style(Texture.NOISE, gain=_GAIN_TO_SATURATE), 0.2)

    def _break_silence(self) -> None:
        for index, interval in enumerate(_WIDER_INTERVALS * 2):
            if not silent_outputs(self._standard, self.results):
                return
            texture = Texture.UNIFORM if index < len(_WIDER_INTERVALS) else Texture.SMOOTH
            self._add(Style(texture, interval=interval), 1.0)

    def _extend_reach(self, work: float, tables: bool) -> None:
        """Keeps the tries that reach new branches or, with `tables`, new rows too."""
        model, reach = self._standard.model, self.reach
        if model is None or not (sites := reach.open_sites(tables)):
            return
        work = self._work_of_a_try(work)
        spent = work * len(self.samples) * tables
        sizes = [site.size for site in reach.sites if site.kind == Kind.TABLE]
        search, tries = Search(len(self._drawers), sizes, self._random), 0
        while search.misses < self._patience(sites):
            is_owed = any(site.holds_weights and site.follows_values for site in sites)
            if spent >= _WORK_FOR_TABLES and not (is_owed and tries < _LEAST_TRIES_FOR_WEIGHTS):
                return
            count = len(self.samples)
            is_new, trips = self._try(search.recipe, tables)
            # A state may need many steps, none of them new, before it opens a branch.
            if self._states and not (is_new or tables) and tries < _STEPS_FOR_A_STATE:
                self._add(*_PLAN[tries % len(_PLAN)])
            has_grown = len(self.samples) > count
            share = 1 if has_grown else 1 / _TRIES_PER_SAMPLE
            spent += work * share * max(1, trips / _USUAL_TRIPS)
            search.note(is_new)
            sites, tries = reach.open_sites(tables) if has_grown else sites, tries + 1

    def _open_gates(self, sensitivity: Sensitivity, work: float) -> None:
        """Keeps the tries on which damage would show in weights that the samples left untested."""
        wanted = dict.fromkeys(sensitivity.unseen, _SAMPLES_PER_GATE)
        search, spent = Search(len(self._drawers), (), self._random), 0.0
        while wanted and search.misses < _PATIENCE_WITH_GATES and spent < _WORK_FOR_TABLES:
            spent += work * (1 + len(wanted))
            sample, shown = self._follow(search.recipe), []
            if feed := self._feed_if_new(sample):
                shown = sensitivity.shows(feed, [*wanted])
            has_grown = bool(shown) and self._keep_if_sound(sample, feed)
            if has_grown:
                sensitivity.add([feed])
                wanted = {x: n - (x in shown) for x, n in wanted.items() if n > (x in shown)}
            search.note(has_grown)

    def _patience(self, sites: Sequence[Site]) -> int:
        if any(site.follows_values for site in sites):
            return _PATIENCE_WITH_VALUES
        return _PATIENCE_WITH_SIZES if sites and self._interface.dims else 0

    def _try(self, recipe: Recipe, counts_rows: bool) -> tuple[bool, int]:
        """Whether a sample that reaches something new was added, and how long its loops ran."""
        sample, trips = self._follow(recipe), recipe.trips or 0
        if not (feed := self._feed_if_new(sample)):
            return False, 0
        try:
            slots = self.reach.slots_of(feed)
        except RunError:
            return False, trips
        is_new, trips = self.reach.is_new(slots, counts_rows), self.reach.trips_in(slots)
        return is_new and trips != MOST_TRIPS and self._keep_if_sound(sample, feed, slots), trips

    def _feed_if_new(self, sample: Sample) -> Sample:
        """Empty for a repeat of a recent sample, and for one that the model does not take."""
        is_repeat = any(all(map(np.array_equal, sample, x)) for x in self.samples[-len(_PLAN) :])
        if is_repeat or not all(np.isfinite(array).all() for array in sample):
            return []
        try:
            self._interface.accept(sample)
        except InputError:
            return []
        return self._standard.feed(self._interface, sample, self._states)

    def _keep_if_sound(self, sample: Sample, feed: Sample, slots: Array | None = None) -> bool:
        """Unless the reference refuses it, or gives more NaN than on the first sample."""
        try:
            results = self._standard.results_for(sample, feed)
        except RunError:
            return False
        if sum(map(nan_share, results)) > sum(map(nan_share, self.results[0])):
            return False
        self._keep(sample, results, slots)
        return True

    def _follow(self, recipe: Recipe) -> Sample:
        # Where the model has refused sizes before, every other try takes round ones.
        shapes = self._shapes(recipe.size, int(self._random.integers(2)) if self._refusal else 0)
        domains = self._domains_of(shapes, recipe.trips)
        earlier = self.samples[-1 - self._random.integers(min(len(self.samples), len(_PLAN)))]
        sample = []
        for index, (shape, domain) in enumerate(zip(shapes, domains, strict=True)):
            if index in recipe.borrowed and earlier[index].shape == shape:
                sample.append(earlier[index])
                continue
            style = recipe.styles[index]
            cure = None if style.interval or style.gain != 1 else self._intervals[index]
            style = self._styled(style, cure, domain)
            sample.append(self._drawers[index].draw(shape, domain, style))
        return sample

    def _keep(self, sample: Sample, results: list[Array], slots: Array | None = None) -> None:
        self._feeds.append(self._standard.feed(self._interface, sample, self._states))
        self.reach.add(self._feeds[-1], slots)
        self.samples.append(sample)
        self.results.append(results)
        self._states = self._standard.next_states(results)

    def _add(self, style: Style, size: float | None) -> None:
        """Keeps the first attempt that the reference runs without NaN, or else the best."""
        best: tuple[float, Sample, list[Array]] | None = None
        for attempt in range(1 if style.interval else _ATTEMPTS):
            intervals = self._intervals_for(attempt)
            shapes = self._shapes(size, attempt if best is None else 0)
            sample = [
                drawer.draw(shape, domain, self._styled(style, interval, domain))
                for drawer, shape, domain, interval in zip(
                    self._drawers, shapes, self._domains_of(shapes), intervals, strict=True
                )
            ]
            try:
                self._interface.accept(sample)
                feed = self._standard.feed(self._interface, sample, self._states)
                results = self._standard.results_for(sample, feed)
            except (RunError, InputError) as refusal:
                self._refusal = RunError(str(refusal))
                continue
            share = sum(map(nan_share, results))
            if best is None or share < best[0]:
                best = share, sample, results
            if not share:
                # What cured NaN or a refusal once is tried second from then on.
                self._intervals = intervals if any(intervals) else self._intervals
                break
        if best:
            self._keep(best[1], best[2])

    def _styled(self, style: Style, interval: tuple[float, float] | None, domain: Domain) -> Style:
        """A known table is always covered, whatever else the model objects to."""
        if style.interval and domain.is_index:
            return dataclasses.replace(style, interval=None)
        if interval and not (domain.is_index and interval != (0, 1)):
            return dataclasses.replace(style, interval=interval)
        return style

    def _intervals_for(self, attempt: int) -> list[tuple[float, float] | None]:
        """The first attempts change only the sizes, and the last ones mix the intervals."""
        count = len(self._drawers)
        if attempt == 1 and any(self._intervals):
            return self._intervals
        if attempt < 4:
            return [None] * count
        if attempt - 4 < len(_SAFER_INTERVALS):
            return [_SAFER_INTERVALS[attempt - 4]] * count
        return [
            _SAFER_INTERVALS[i] for i in self._random.integers(len(_SAFER_INTERVALS), size=count)
        ]

    def _shapes(self, size: float | None, attempt: int) -> tuple[Shape, ...]:
        """After a refusal, sizes that a model is likelier to take: round ones, and the largest."""
        places: dict[int | str, float] = {}
        shapes = []
        for info, largest in zip(self._interface.inputs, self._largest, strict=True):
            shape = []
            for dim, low, high in zip(info.shape, info.min_shape, largest, strict=True):
                place = places.setdefault(dim, self._random.random() / 2) if size is None else size
                extent = low + round((high - low) * place)
                if attempt % 4 == 1:
                    extent = max(low, min(-(-extent // 8) * 8, high // 8 * 8) or high)
                elif attempt % 4 == 2:
                    extent = max(low, high // 32 * 32 or high)
                elif attempt:
                    extent = high
                shape.append(extent)
            shapes.append(tuple(shape))
        return self._interface.valid_shapes(shapes)

    def _domains_of(self, shapes: tuple[Shape, ...], trips: int | None = None) -> list[Domain]:
        if (shapes, trips) not in self._domains:
            self._domains[shapes, trips] = self._trace(shapes, trips)
        return self._domains[shapes, trips]

    def _trace(self, shapes: tuple[Shape, ...], trips: int | None) -> list[Domain]:
        standard, inputs = self._standard, self._interface.inputs
        if self._tracer is None or standard.signature is None:
            is_known = len(standard.domains) == len(inputs)
            return list(standard.domains) if is_known else [Domain() for _ in inputs]
        zeros = [np.zeros(shape, info.dtype) for shape, info in zip(shapes, inputs, strict=True)]
        fed = standard.feed(self._interface, zeros, standard.zero_states)
        sizes = {name: x.shape for name, x in zip(standard.input_names, fed, strict=True)}
        names = [value.name for value in standard.signature.graph.input]
        maps = source_values(standard.signature, self._interface, standard.options)
        longest = max((extent for shape in shapes for extent in shape), default=1)
        domains = []
        for name, start, info, shape in zip(names, maps, inputs, shapes, strict=True):
            domain = self._tracer.domain(name, start, sizes, trips)
            domain.is_mask |= (
                "mask" in name.lower() and info.dtype.itemsize > 2 and not is_float(info.dtype)
            )
            domain.may_count_from_end &= (
                not standard.run_precisely and standard.exact.operators.opset > 10
            )
            is_short = len(shape) < 2 or shape[-1] == 1
            if (
                (domain.is_length or "len" in name.lower())
                and is_short
                and not is_float(info.dtype)
            ):
                domain.calibrated = domain.calibrated or (1, longest)
            domains.append(domain)
        return domains
