"""Turns calibration data, in any of its forms, into checked inputs for one call each."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..host.environment import log
from ..tensors.files import Array, read_tensors
from ..units import plural

_SUFFIXES = (".npy", ".npz", ".pb")
_SHOWN_FILES = 20
_IN_MEMORY = "calibration data"

Sample = list[Array]


@dataclass(frozen=True)
class InputSpec:
    """A model's input. A dimension is None where it is symbolic."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]

    def takes(self, shape: Sequence[int]) -> bool:
        return len(shape) == len(self.shape) and all(
            want in (None, size) for want, size in zip(self.shape, shape, strict=True)
        )


def samples(data: Any, inputs: Sequence[InputSpec]) -> Iterator[Sample]:
    """Gives the inputs of each call in the model's order, reading files only as they are due."""
    label = str(data) if isinstance(data, str | os.PathLike) else _IN_MEMORY
    return _checked(_items(data), inputs, label)


def _checked(
    items: Iterable[tuple[str, Any]], inputs: Sequence[InputSpec], label: str
) -> Iterator[Sample]:
    count = 0
    for source, item in items:
        arrays = _by_input(item, inputs, source)
        columns = [_split(a, spec, source) for a, spec in zip(arrays, inputs, strict=True)]
        if len({len(column) for column in columns}) > 1:
            counts = ", ".join(
                f"{len(column)} for '{spec.name}'"
                for column, spec in zip(columns, inputs, strict=True)
            )
            raise InputError(f"{source}: the inputs differ in their number of samples: {counts}")
        for sample in zip(*columns, strict=True):
            count += 1
            yield list(sample)
    if count == 0:
        raise InputError(f"{label}: holds no samples")


def module_samples(data: Any) -> list[tuple[Array, ...]]:
    """The samples for a module that is yet to be exported, the first of which sets its shapes.

    Stacked samples give it a batch of 1; otherwise each item is the arguments of one call.
    """
    result: list[tuple[Array, ...]] = []
    for source, item in _items(data):
        parts = list(item.values()) if isinstance(item, Mapping) else _as_list(item)
        arrays = [_as_array(part, source) for part in parts]
        arrays = [a.astype(np.float32) if a.dtype == np.float64 else a for a in arrays]
        if item is data or source != _IN_MEMORY:
            result += zip(*(np.atleast_1d(array)[:, None] for array in arrays), strict=False)
        else:
            result.append(tuple(arrays))
    if not result:
        raise InputError(f"{_IN_MEMORY}: holds no samples")
    return result


def _items(data: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        return map(_read_item, _sample_files(path) if path.is_dir() else [path])
    if isinstance(data, Mapping) or hasattr(data, "shape"):
        return iter([(_IN_MEMORY, data)])
    if isinstance(data, Iterable):
        return ((_IN_MEMORY, item) for item in data)
    raise InputError(f"{_IN_MEMORY}: expected arrays or a path, but got {type(data).__name__}")


def _read_item(file: Path) -> tuple[str, Any]:
    tensors = read_tensors(file)
    unnamed = len(tensors) == 1 or all(name.startswith("arr_") for name, _ in tensors)
    return str(file), [array for _, array in tensors] if unnamed else dict(tensors)


def _sample_files(folder: Path) -> list[Path]:
    """Hidden files are not samples, whatever their extension: macOS adds `._a.npy` to `a.npy`."""
    files, skipped = [], []
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".") and not file.is_dir():
            files.append(file)
        else:
            skipped.append(f"'{file.name}'")
    if skipped:
        more = len(skipped) - _SHOWN_FILES
        names = ", ".join(skipped[:_SHOWN_FILES]) + f" and {more} more" * (more > 0)
        log.warning("%s: skipped %s: hidden, or not a .npy, .npz or .pb file", folder, names)
    return files


def _as_list(item: Any) -> list[Any]:
    return list(item) if isinstance(item, list | tuple) else [item]


def _as_array(value: Any, source: str) -> Array:
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{source}: expected arrays of numbers, but got {type(value).__name__}")
    return array


def _by_input(item: Any, inputs: Sequence[InputSpec], source: str) -> list[Array]:
    if isinstance(item, Mapping):
        if missing := [spec.name for spec in inputs if spec.name not in item]:
            present = ", ".join(f"'{name}'" for name in item)
            raise InputError(f"{source}: has no array for input '{missing[0]}'; it has {present}")
        item = [item[spec.name] for spec in inputs]
    values = _as_list(item)
    if len(values) != len(inputs):
        raise InputError(
            f"{source}: the model takes {plural(len(inputs), 'input')}, but a sample has "
            f"{plural(len(values), 'array')}"
        )
    return [_as_array(value, source) for value in values]


def _split(array: Array, spec: InputSpec, source: str) -> list[Array]:
    """Cuts stacked samples into arrays of the input's shape."""
    where = f"{source}: input '{spec.name}'"
    # Raw pixels for a float input are more often a missing normalisation than what was meant.
    if (array.dtype.kind == "f") != (spec.dtype.kind == "f"):
        raise InputError(f"{where} takes {spec.dtype}, but the samples are {array.dtype}")
    array = array.astype(spec.dtype, copy=False)
    if not np.isfinite(array).all():
        raise InputError(f"{where}: a sample holds NaN or infinity, which leaves no usable range")
    if array.ndim > 0 and spec.takes(array.shape[1:]):
        return [np.asarray(sample) for sample in array]
    if not spec.shape and array.ndim == 0:
        return [array]
    if spec.takes((1, *array.shape)):
        return [array[None]]
    batch = (spec.shape[0] or 1) if spec.shape else 1
    if array.ndim > 0 and spec.takes((batch, *array.shape[1:])) and not 0 < len(array) < batch:
        # A last batch that is short is filled with samples from the start.
        rows = np.arange(batch)
        return [array[(rows + start) % len(array)] for start in range(0, len(array), batch)]
    wanted = "x".join("?" if size is None else str(size) for size in spec.shape)
    raise InputError(
        f"{where} has shape {wanted}, but the samples have {'x'.join(map(str, array.shape))}"
    )
