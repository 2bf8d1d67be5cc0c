"""Runs the float model over the calibration data, and holds some of that out."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError
from ..host.environment import log
from ..tensors.files import Array
from .calibration import Sample
from .network import Network, Recipe, Runner, State, Watch
from .observations import Observations

_FIRST_STRIDE = 4
_HELD_OUT_PER_STRIDE = 8
"""After this many, clips are held out half as often, so that much data takes little memory."""
_CLIPS_IN_ALL_STREAMS = 16
_LONGEST_CLIP = 256
_FEW_SAMPLES = _FIRST_STRIDE * _HELD_OUT_PER_STRIDE


@dataclass(frozen=True)
class Clip:
    """Consecutive runs of a model that has state, or a single run of one that has none."""

    samples: list[Sample]
    state: State
    """The float model's, as the clip starts."""
    expected: list[list[Array]]
    """The float model's outputs for each sample."""

    def first(self, count: int) -> "Clip":
        return Clip(self.samples[:count], self.state, self.expected[:count])


@dataclass
class Clips:
    held_out: list[Clip] = field(default_factory=list)
    fitted: list[Clip] = field(default_factory=list)
    """Some of the rest: the first few, and the one before each that is held out."""
    few: list[Clip] = field(default_factory=list)
    """Every sample, if those held out are too few to speak for the rest. Empty for a stream."""
    sample_count: int = 0

    @property
    def judging(self) -> list[Clip]:
        return self.held_out or self.fitted


def play(
    runner: Runner, samples: list[Sample], state: State, watch: Watch | None = None
) -> tuple[list[list[Array]], State]:
    outputs = []
    for sample in samples:
        results, state = runner(sample, state, watch)
        outputs.append(results)
    return outputs, state


def calibrate(
    network: Network, items: Iterable[list[Sample]], seen: Observations, watched: Collection[str]
) -> Clips:
    """Each item is the samples of one file or array."""
    runner, clips = network.runner(Recipe(), watched), Clips()
    state: State = []
    next_held_out = _FIRST_STRIDE - 1
    are_alike = are_flat = True
    for index, (samples, starts_stream) in enumerate(_cut(items, network.has_state)):
        start = network.initial_state(samples[0]) if starts_stream else state
        is_held_out = index == next_held_out
        watch = seen.watch_held_out if is_held_out else seen.watch
        expected, state = play(runner, samples, start, watch)
        clip = Clip(samples, start, expected)
        if any(np.isnan(x).any() for outputs in expected for x in outputs if x.dtype.kind == "f"):
            raise InputError(_origin_of_nan(network, clip))
        clips.sample_count += len(samples)
        if is_held_out:
            clips.held_out.append(clip)
            next_held_out += _FIRST_STRIDE << (len(clips.held_out) // _HELD_OUT_PER_STRIDE)
        elif index < _FIRST_STRIDE or index + 1 == next_held_out:
            clips.fitted.append(clip)
        if index < _FEW_SAMPLES:
            clips.few.append(clip)
        first = clips.fitted[0].samples[0]
        are_alike = are_alike and all(all(map(np.array_equal, x, first)) for x in samples)
        are_flat = are_flat and all(map(_is_flat, samples))
    if network.has_state or not 1 < clips.sample_count < _FEW_SAMPLES:
        clips.few = []
    if are_flat or (are_alike and clips.sample_count > 1):
        log.warning(
            "%s, so neither the ranges nor the loss will hold for other inputs; give typical ones",
            "each calibration sample holds one value throughout"
            if are_flat
            else f"all {clips.sample_count} calibration samples are the same",
        )
    return clips


def _is_flat(sample: Sample) -> bool:
    several = [array for array in sample if array.size > 1]
    return bool(several) and all(array.min() == array.max() for array in several)


def _cut(items: Iterable[list[Sample]], has_state: bool) -> Iterator[tuple[list[Sample], bool]]:
    """Each clip's samples, and whether the state starts afresh before them."""
    if not has_state:
        yield from (([sample], True) for samples in items for sample in samples)
        return
    streams: list[list[Sample]] = []
    was_single = False
    for samples in items:
        if len(samples) == 1 and was_single:
            streams[-1] += samples
        else:
            streams.append(samples)
        was_single = len(samples) == 1
    length = min(-(-sum(map(len, streams)) // _CLIPS_IN_ALL_STREAMS), _LONGEST_CLIP)
    for stream in streams:
        count = max(round(len(stream) / length), 1)
        for index in range(count):
            start, end = (len(stream) * place // count for place in (index, index + 1))
            yield stream[start:end], index == 0


def _origin_of_nan(network: Network, clip: Clip) -> str:
    producer = network.graph.producer
    found: list[str] = []

    def watch(name: str, values: Array) -> None:
        if np.isnan(values).any():
            found.append(name)

    play(network.runner(Recipe(), list(producer)), clip.samples, clip.state, watch)
    where = f"{producer[found[0]].kind} '{producer[found[0]].name}'" if found else "an output"
    return f"{where}: the float model gives NaN here on a calibration sample"
