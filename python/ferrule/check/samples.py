"""Chooses the samples that a model is judged on, with the reference's results as the guide."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ..element_types import is_float
from ..errors import InputError, RunError
from ..interface import Interface, Shape
from ..tensor_files import Array
from .conversion import source_values
from .domains import Domain, Tracer
from .inputs import Drawer, Style, Texture
from .silence import nan_share, silent_outputs
from .standard import Standard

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
"""Samples are added to cover a table while their multiplications and elements stay below this."""
_WORK_OF_AN_OUTPUT = 100
_LEAST_TABLE_COVER = 256

Sample = list[Array]


class Sampler:
    """`results` holds the reference's outputs for each of `samples`."""

    def __init__(self, standard: Standard, interface: Interface, seed: int) -> None:
        self._standard, self._interface = standard, interface
        self._random = np.random.default_rng(seed)
        self._drawers = [Drawer(info.dtype, self._random) for info in interface.inputs]
        self._tracer = Tracer(standard.model) if standard.model else None
        self._domains: dict[tuple[Shape, ...], list[Domain]] = {}
        self._states = dict(standard.zero_states)
        self._intervals: list[tuple[float, float] | None] = [None] * len(interface.inputs)
        self._refusal: RunError | None = None
        self._largest = [array.shape for array in interface.random_inputs(0)]
        self.samples: list[Sample] = []
        self.results: list[list[Array]] = []

    def draw(self, count: int | None, macs: int = 0) -> list[Sample]:
        """With no `count`, as many as it takes. `macs` is the work of one run."""
        for index in range(count or (len(_PLAN) if self._interface.inputs else 1)):
            self._add(*_PLAN[index % len(_PLAN)])
        if not self.samples:
            raise self._refusal or RunError("no input could be drawn")
        if count is None:
            self._cover_tables(macs)
            self._seek_calibration()
            self._break_silence()
        return self.samples

    def _cover_tables(self, macs: int) -> None:
        largest = max(self.samples, key=lambda sample: sum(array.size for array in sample))
        domains = self._domains_of(tuple(array.shape for array in largest))
        tables = [
            (drawer, domain.high - domain.low + 1)
            for drawer, domain, array in zip(self._drawers, domains, largest, strict=True)
            if domain.is_index and array.size and not domain.components
        ]
        # `macs` is for the largest shapes, which are vast where a dimension has no bound.
        bound = sum(math.prod(info.max_shape) for info in self._interface.inputs)
        work = macs * sum(array.size for array in largest) / max(bound, 1)
        work += _WORK_OF_AN_OUTPUT * sum(array.size for array in self.results[0])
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

    def _break_silence(self) -> None:
        for index, interval in enumerate(_WIDER_INTERVALS * 2):
            if not silent_outputs(self._standard, self.results):
                return
            texture = Texture.UNIFORM if index < len(_WIDER_INTERVALS) else Texture.SMOOTH
            self._add(Style(texture, interval=interval), 1.0)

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
            self.samples.append(best[1])
            self.results.append(best[2])
            self._states = self._standard.next_states(best[2])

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
        return tuple(shapes)

    def _domains_of(self, shapes: tuple[Shape, ...]) -> list[Domain]:
        if shapes not in self._domains:
            self._domains[shapes] = self._trace(shapes)
        return self._domains[shapes]

    def _trace(self, shapes: tuple[Shape, ...]) -> list[Domain]:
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
            domain = self._tracer.domain(name, start, sizes)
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
