"""What the float model's tensors hold as it runs on the calibration samples."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..precision.graph import Op, Role
from ..tensors.files import Array
from .network import Network, Weights
from .ranges import Range

_KEPT_ROWS = 1024
_LONGEST_SLICED_AXIS = 4096


class RowSample:
    """A uniform sample of the rows that a layer multiplies by its weights, in random order."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._keys = np.empty(0)
        self._rows: Array = np.empty((0, 0), np.float32)

    def add(self, rows: Array, leading: int) -> None:
        """The first `leading` axes of `rows` count them. Only those that are kept are copied."""
        keys = self._random.random(int(np.prod(rows.shape[:leading])))
        held = len(self._keys)
        kept = np.argsort(np.concatenate([self._keys, keys]))[:_KEPT_ROWS]
        new = kept[kept >= held] - held
        if not len(new):
            return
        picked = rows[np.unravel_index(new, rows.shape[:leading])].reshape(len(new), -1)
        if not held:
            self._rows = np.empty((_KEPT_ROWS, picked.shape[1]), np.float32)
        free = np.setdiff1d(np.arange(len(kept)), kept[kept < held])
        self._keys = np.resize(self._keys, len(kept))
        self._keys[free], self._rows[free] = keys[new], picked

    def __len__(self) -> int:
        return len(self._keys)

    def rows(self) -> Array:
        return self._rows[np.argsort(self._keys)]


class Observations:
    def __init__(self, network: Network, ops: Collection[Op], with_histograms: bool) -> None:
        """`ops` are those that may be quantised."""
        self._with_histograms = with_histograms
        self._layers: dict[str, list[tuple[Op, Weights]]] = defaultdict(list)
        for op in ops:
            weights = network.weights(op)
            if weights and (op.role is Role.DENSE or weights.window):
                self._layers[op.inputs[0]].append((op, weights))
        self._outputs = {op.inputs[0] for op in network.graph.ops if op.role is Role.OUTPUT}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.fitted: dict[str, Range] = defaultdict(Range)
        """Over the samples that are not held out."""
        self.all: dict[str, Range] = defaultdict(Range)
        self.reached_twice: dict[str, Range] = defaultdict(Range)
        """For the sample that sets an end of `all`, this is the range of the other samples."""
        self.fitted_channels: dict[tuple[str, int], Array] = {}
        """The least and the greatest value of each channel, by a layer's input and its axis."""
        self.all_channels: dict[tuple[str, int], Array] = {}
        self.slices: dict[str, dict[int, Array]] = defaultdict(dict)
        """For an output and each of its axes, the largest magnitude at each index."""
        self.counts: dict[str, int] = defaultdict(int)
        """How many values each output has shown."""
        self._rows: dict[object, RowSample] = defaultdict(RowSample)

    def watch_held_out(self, name: str, values: Array) -> None:
        self._watch(name, values, is_held_out=True)

    def watch(self, name: str, values: Array) -> None:
        self._watch(name, values, is_held_out=False)

    def rows(self, op: Op) -> Array:
        """For a convolution, a row has each input channel's window in turn."""
        return self._rows[_rows_key(op)].rows()

    def has_rows(self, op: Op) -> bool:
        return len(self._rows[_rows_key(op)]) > 0

    def _watch(self, name: str, values: Array, is_held_out: bool) -> None:
        self.shapes.setdefault(name, values.shape)
        if not values.size:
            return
        seen = Range.of(values, self._with_histograms)
        twice = self.reached_twice[name] | (self.all[name] & seen)
        self.all[name] |= seen
        self.reached_twice[name] = Range(twice.low, twice.high, self.all[name].counts)
        if name in self._outputs:
            self._watch_output(name, values)
        layers = {_rows_key(op): (op, weights) for op, weights in self._layers[name]}
        for axis in {channel_axis(op) for op, _ in layers.values()}:
            others = tuple(set(range(values.ndim)) - {axis % values.ndim})
            ends = np.stack([values.min(others), values.max(others)])
            for table in [self.all_channels] + [self.fitted_channels] * (not is_held_out):
                low, high = table.get((name, axis), ends)
                table[name, axis] = np.stack([np.minimum(low, ends[0]), np.maximum(high, ends[1])])
        if is_held_out:
            return
        self.fitted[name] |= seen
        for key, (_, weights) in layers.items():
            self._rows[key].add(*_rows_in(values, weights))

    def _watch_output(self, name: str, values: Array) -> None:
        magnitudes, slices = np.abs(values), self.slices[name]
        is_first = not self.counts[name]
        self.counts[name] += values.size
        for axis, size in enumerate(values.shape):
            known = slices.pop(axis, np.zeros(size if is_first else 0))
            if len(known) == size and 1 < size <= _LONGEST_SLICED_AXIS:
                others = tuple(set(range(values.ndim)) - {axis})
                slices[axis] = np.maximum(known, magnitudes.max(others))


def channel_axis(op: Op) -> int:
    return -1 if op.role is Role.DENSE else 1


def _rows_key(op: Op) -> object:
    """Dense layers with one input, such as the three projections of an attention, share rows."""
    return op.inputs[0] if op.role is Role.DENSE else op


def _rows_in(values: Array, weights: Weights) -> tuple[Array, int]:
    """A view whose leading axes count the rows, and how many those axes are."""
    if (window := weights.window) is None:
        return np.atleast_2d(values), max(values.ndim - 1, 1)
    kernel = weights.values.shape[2:]
    values = values if values.ndim == weights.values.ndim else values[None]
    padded = np.pad(values, [(0, 0), (0, 0), *window.pads]) if np.any(window.pads) else values
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, window.dilations, strict=True)]
    windows = sliding_window_view(padded, spans, tuple(range(2, values.ndim)))
    steps = (slice(None, None, step) for step in (1, 1, *window.strides, *window.dilations))
    return np.moveaxis(windows[tuple(steps)], 1, values.ndim - 1), values.ndim - 1
