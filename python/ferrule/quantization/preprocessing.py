"""Does to calibration data what the same options of `compile` do to a caller's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from ..errors import Error, InputError
from ..tensors.files import Array

_BRIGHTEST_PIXEL = 255
_PIXEL_TYPES = ("uint8", "int8", "uint16", "int16")


def type_hint(samples: Array) -> str:
    """For the end of a message that refuses the samples' type."""
    hint = f"; for pixels, give --input-type {samples.dtype}, with --mean and --std"
    return hint * (samples.dtype.name in _PIXEL_TYPES)


@dataclass(frozen=True)
class Preprocessing:
    input_type: str | None = None
    input_layout: str | None = None
    mean: Sequence[float] = ()
    std: Sequence[float] = ()

    @classmethod
    def of(cls, input_type: Any, input_layout: Any, mean: Any, std: Any) -> "Preprocessing":
        try:
            numbers = [() if x is None else tuple(map(float, np.ravel(x))) for x in (mean, std)]
            _native.preprocessing(input_type, input_layout, *numbers)
        except (TypeError, ValueError) as error:
            raise Error(f"cannot read the preprocessing options: {error}") from None
        return cls(input_type, input_layout, *numbers)

    def __bool__(self) -> bool:
        return self != Preprocessing()

    def of_pixels(self, pixels: Array, channel_axis: int, where: str) -> Array:
        """`pixels` are 0 to 255. They first become what a caller would pass."""
        values = pixels.astype(np.float32)
        if self.input_type == "int8":
            values -= 128
        elif self.input_type in ("uint16", "int16"):
            values = values * 257 + np.iinfo(self.input_type).min
        elif self.input_type != "uint8" and any(0 < x < 1 for x in (*self.mean, *self.std)):
            values /= _BRIGHTEST_PIXEL  # Such statistics are of pixels from 0 to 1.
        return self._normalised(values, channel_axis, where)

    def of_array(self, array: Array, rank: int, where: str) -> Array:
        """`array` is one input of that rank, a stack of them, or one without its batch axis."""
        passed = np.dtype(self.input_type or "float32")
        if (array.dtype.kind == "f") != (passed.kind == "f"):
            raise InputError(
                f"{where} is passed as {passed}, but the samples are {array.dtype}"
                + type_hint(array)
            )
        channel_axis = min(1 - rank, -1)
        if array.ndim < -channel_axis:
            raise InputError(f"{where} has rank {rank}, but the samples have rank {array.ndim}")
        if self.input_layout == "nhwc":
            array = np.moveaxis(array, -1, channel_axis)
        elif array.shape[channel_axis] != array.shape[-1] == max(len(self.mean), len(self.std)):
            channel_axis = -1  # The model itself takes its channels last.
        return self._normalised(array.astype(np.float32), channel_axis, where)

    def _normalised(self, values: Array, axis: int, where: str) -> Array:
        mean, std = (
            np.array(numbers or [default], np.float32).reshape(-1, *[1] * (-1 - axis))
            for numbers, default in ((self.mean, 0), (self.std, 1))
        )
        for name, numbers in (("mean", mean), ("std", std)):
            if len(numbers) not in (1, values.shape[axis]):
                raise InputError(
                    f"{where}: {name} has {len(numbers)} values, but the samples have "
                    f"{values.shape[axis]} channels"
                )
        return np.ascontiguousarray((values - mean) / std)
