"""Turns calibration data, in any of its forms, into checked inputs for one call each."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..host.environment import log
from ..tensors.files import Array, read_tensors
from ..units import plural
from . import images
from .preprocessing import Preprocessing, type_hint

_SUFFIXES = (".npy", ".npz", ".pb")
_SHOWN_FILES = 20
_IN_MEMORY = "calibration data"
_STATE_HINT = (
    "An input needs no samples if it is state (--state IN=OUT) or fixed (--const NAME=VALUE)"
)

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
    """Gives the inputs of each call in the model's order."""
    return itertools.chain.from_iterable(samples_by_item(data, inputs, Preprocessing()))


def samples_by_item(
    data: Any, inputs: Sequence[InputSpec], preprocessing: Preprocessing
) -> Iterator[list[Sample]]:
    """The samples of each file or array in turn, reading files only as they are due."""
    label = str(data) if isinstance(data, str | os.PathLike) else _IN_MEMORY
    items = _items(data, inputs, preprocessing)
    return _checked(items, inputs, label)


def _checked(
    items: Iterable[tuple[str, Any]], inputs: Sequence[InputSpec], label: str
) -> Iterator[list[Sample]]:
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
        if found := [list(sample) for sample in zip(*columns, strict=True)]:
            count += len(found)
            yield found
    if count == 0:
        raise InputError(f"{label}: holds no samples")


def module_samples(
    data: Any, parameters: Collection[str], preprocessing: Preprocessing
) -> list[tuple[Array, ...] | dict[str, Array]]:
    """The samples for a module that is yet to be exported, the first of which sets its shapes.

    Stacked samples give it a batch of 1; otherwise each item is the arguments of one call. A dict
    stays one if its keys are among the module's `parameters`.
    """
    result: list[tuple[Array, ...] | dict[str, Array]] = []
    for source, item in _items(data, None, preprocessing):
        parts = list(item.values()) if isinstance(item, Mapping) else _as_list(item)
        arrays = [_as_array(part, source) for part in parts]
        arrays = [a.astype(np.float32) if a.dtype == np.float64 else a for a in arrays]
        calls: Iterable[tuple[Array, ...]] = [tuple(arrays)]
        if source != _IN_MEMORY or _is_stacked(data):
            calls = zip(*(np.atleast_1d(array)[:, None] for array in arrays), strict=False)
        is_named = isinstance(item, Mapping) and all(key in parameters for key in item)
        result += [dict(zip(item, call, strict=True)) if is_named else call for call in calls]
    if not result:
        raise InputError(f"{_IN_MEMORY}: holds no samples")
    return result


def _is_stacked(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "shape")


def _items(
    data: Any, inputs: Sequence[InputSpec] | None, preprocessing: Preprocessing
) -> Iterator[tuple[str, Any]]:
    """Each item, preprocessed, and where it is from. With no `inputs`, the samples decide."""
    items: Iterable[tuple[str, Any]]
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        files = _sample_files(path) if path.is_dir() else [path]
        if files and files[0].suffix.lower() in images.SUFFIXES:
            return _image_items(files, inputs, preprocessing)
        items = map(_read_item, files)
    elif _is_stacked(data):
        items = [(_IN_MEMORY, data)]
    elif isinstance(data, Iterable):
        items = ((_IN_MEMORY, item) for item in data)
    else:
        raise InputError(f"{_IN_MEMORY}: expected arrays or a path, but got {type(data).__name__}")
    if preprocessing:
        return ((source, _preprocessed(x, inputs, preprocessing, source)) for source, x in items)
    return iter(items)


def _preprocessed(
    item: Any, inputs: Sequence[InputSpec] | None, preprocessing: Preprocessing, source: str
) -> list[Array]:
    if inputs is None:
        arrays = _by_input(item, [InputSpec("x", np.dtype("float32"), ())], source)
        return [preprocessing.of_array(arrays[0], arrays[0].ndim, f"{source}: the input")]
    arrays = _by_input(item, inputs, source)
    floats = [index for index, spec in enumerate(inputs) if spec.dtype.kind == "f"]
    found = floats if len(floats) == 1 else [i for i in floats if len(inputs[i].shape) == 4]
    if len(found) != 1:
        raise InputError("preprocessing needs a model with one float input, or one of rank 4")
    spec = inputs[found[0]]
    where = f"{source}: input '{spec.name}'"
    arrays[found[0]] = preprocessing.of_array(arrays[found[0]], len(spec.shape), where)
    return arrays


def _image_items(
    files: list[Path], inputs: Sequence[InputSpec] | None, preprocessing: Preprocessing
) -> Iterator[tuple[str, Array]]:
    if inputs is None:
        first = images.read_image(files[0], (3, None, None), -3)
        inputs = [InputSpec("x", np.dtype("float32"), (1, *first.shape))]
    if len(inputs) != 1 or (axis := images.channel_axis_of(inputs[0].shape)) is None:
        described = ", ".join(f"'{spec.name}' ({shape_text(spec.shape)})" for spec in inputs)
        raise InputError(
            f"{files[0]}: images need a model whose only input has 1, 3 or 4 channels, a height "
            f"and a width, but it takes {described}; save the samples as a .npz file"
        )
    spec = inputs[0]
    if spec.dtype.kind != "f" and preprocessing:
        raise InputError(
            f"input '{spec.name}' takes {spec.dtype}, and only a float input can be preprocessed"
        )
    if spec.dtype.kind == "f" and not preprocessing:
        log.warning(
            "the images' pixels reach the model as they are, from 0 to 255; if it expects others, "
            "give --mean and --std"
        )
    batch = (spec.shape[0] or 1) if len(spec.shape) == 4 else 1
    for start in range(0, len(files), batch):
        chosen = [files[(start + index) % len(files)] for index in range(batch)]
        first = images.read_image(chosen[0], spec.shape, axis)
        pixels = np.stack([first, *(images.read_image(x, first.shape, axis) for x in chosen[1:])])
        if spec.dtype.kind == "f":
            pixels = preprocessing.of_pixels(pixels, axis, f"{chosen[0]}: input '{spec.name}'")
        elif spec.dtype == np.int8:
            pixels = pixels.astype(np.int16) + np.iinfo(np.int8).min
        yield str(chosen[0]), pixels


def _read_item(file: Path) -> tuple[str, Any]:
    tensors = read_tensors(file)
    unnamed = len(tensors) == 1 or all(name.startswith("arr_") for name, _ in tensors)
    return str(file), [array for _, array in tensors] if unnamed else dict(tensors)


def _sample_files(folder: Path) -> list[Path]:
    """The folder's tensor files; or if it has none, its images and those of the folders in it.

    Hidden files are not samples, whatever their extension: macOS adds `._a.npy` to `a.npy`.
    """

    def is_sample(file: Path, suffixes: Collection[str]) -> bool:
        is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        return file.suffix.lower() in suffixes and not is_hidden and not file.is_dir()

    found = sorted(folder.iterdir())
    files = [file for file in found if is_sample(file, _SUFFIXES)]
    if not files:
        found = sorted(_files_under(folder, ()))
        files = [file for file in found if is_sample(file, images.SUFFIXES)]
    if skipped := [f"'{file.relative_to(folder)}'" for file in sorted(set(found) - set(files))]:
        more = len(skipped) - _SHOWN_FILES
        names = ", ".join(skipped[:_SHOWN_FILES]) + f" and {more} more" * (more > 0)
        log.warning(
            "%s: skipped %s: samples are the .npy, .npz and .pb files that are not hidden, or else "
            "the images",
            folder,
            names,
        )
    return files


def _files_under(folder: Path, around: tuple[Path, ...]) -> Iterator[Path]:
    """Follows a link to a folder, unless that is one of the folders `around` the link."""
    if (real := folder.resolve()) not in around:
        for entry in folder.iterdir():
            yield from _files_under(entry, (*around, real)) if entry.is_dir() else [entry]


def shape_text(shape: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape)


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
            raise InputError(
                f"{source}: has no array for input '{missing[0]}'; it has {present}. {_STATE_HINT}"
            )
        item = [item[spec.name] for spec in inputs]
    values = _as_list(item)
    if len(values) != len(inputs):
        raise InputError(
            f"{source}: the model takes {plural(len(inputs), 'input')}, but a sample has "
            f"{plural(len(values), 'array')}" + f". {_STATE_HINT}" * (len(values) < len(inputs))
        )
    return [_as_array(value, source) for value in values]


def _split(array: Array, spec: InputSpec, source: str) -> list[Array]:
    """Cuts stacked samples into arrays of the input's shape."""
    where = f"{source}: input '{spec.name}'"
    # Raw pixels for a float input are more often a missing normalisation than what was meant.
    if (array.dtype.kind == "f") != (spec.dtype.kind == "f"):
        raise InputError(
            f"{where} takes {spec.dtype}, but the samples are {array.dtype}{type_hint(array)}"
        )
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
    is_channels_last = array.ndim == 4 and spec.takes((batch, array.shape[3], *array.shape[1:3]))
    raise InputError(
        f"{where} has shape {shape_text(spec.shape)}, but the samples have "
        f"{shape_text(array.shape)}" + "; for these, give --input-layout nhwc" * is_channels_last
    )
