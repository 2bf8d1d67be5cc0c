"""Between a compiled model's inputs and outputs, and those of the source that they stand for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from ..folder.interface import Interface, TensorInfo
from ..tensors.files import Array
from . import frameworks
from .domains import Affine

_PREPROCESSING_OPTIONS = ("input_type", "input_layout", "mean", "std")


def _float_inputs(
    model: onnx.ModelProto, interface: Interface, options: Mapping[str, Any]
) -> dict[int, bool]:
    """For the place of each input that is f32 in the source, whether it is preprocessed."""
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    names = frameworks.input_names(model)
    floats = [index for index, name in enumerate(names) if types[name] == onnx.TensorProto.FLOAT]
    # The compiler preprocesses the one float input, or among several the one image.
    preprocessed = any(options.get(key) is not None for key in _PREPROCESSING_OPTIONS)
    return {
        index: preprocessed and (len(floats) == 1 or len(interface.inputs[index].shape) == 4)
        for index in floats
    }


def source_inputs(
    model: onnx.ModelProto | None,
    interface: Interface,
    inputs: Sequence[Array],
    options: Mapping[str, Any],
) -> list[Array]:
    """The inputs of `model` that those of its compiled form stand for."""
    converted = list(inputs)
    for index, is_image in (_float_inputs(model, interface, options) if model else {}).items():
        info, array = interface.inputs[index], inputs[index]
        converted[index] = (
            _preprocess(array, info, options) if is_image else dequantise(info, array)
        )
    return converted


def source_values(
    model: onnx.ModelProto, interface: Interface, options: Mapping[str, Any]
) -> list[Affine]:
    """What `source_inputs` does to the values of each input."""
    maps = [Affine() for _ in interface.inputs]
    for index, is_image in _float_inputs(model, interface, options).items():
        info = interface.inputs[index]
        if info.scale is not None and not (is_image and _is_raw(options)):
            maps[index] = maps[index].then(info.scale, -info.zero_point * info.scale)
        if is_image:
            mean, std = _statistics(options)
            maps[index] = maps[index].then(1, -mean).then(1 / std, 0)
    return maps


def dequantise(info: TensorInfo, array: Array) -> Array:
    if info.scale is None:
        return array
    return np.asarray((array.astype(np.float32) - info.zero_point) * np.float32(info.scale))


def _is_raw(options: Mapping[str, Any]) -> bool:
    return options.get("input_type") not in (None, "float32")


def _statistics(options: Mapping[str, Any]) -> tuple[Array, Array]:
    mean, std = options.get("mean"), options.get("std")
    return np.float32(0 if mean is None else mean), np.float32(1 if std is None else std)  # type: ignore[return-value]


def _preprocess(array: Array, info: TensorInfo, options: Mapping[str, Any]) -> Array:
    if not _is_raw(options):
        array = dequantise(info, array)
    if options.get("input_layout") == "nhwc":
        array = np.moveaxis(array, -1, 1)
    mean, std = (np.reshape(v, (-1, *[1] * (array.ndim - 2))) for v in _statistics(options))
    return np.ascontiguousarray((array.astype(np.float32) - mean) / std)
