"""Element types, of which NumPy lacks the narrow ones: those are the dtypes of `ml_dtypes`."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType = np.dtype[Any]

_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
_NARROW_ABI_CODES = {
    "int2": 0x002,
    "int4": 0x004,
    "uint2": 0x102,
    "uint4": 0x104,
    "bfloat16": 0x410,
    "float8_e4m3fn": 0xA08,
    "float8_e4m3fnuz": 0xB08,
    "float8_e5m2": 0xC08,
    "float8_e5m2fnuz": 0xD08,
    "float8_e8m0fnu": 0xE08,
    "float6_e2m3fn": 0xF06,
    "float6_e3m2fn": 0x1006,
    "float4_e2m1fn": 0x1104,
}
DTYPE_NAMES = frozenset(
    {"bool", "float16", "float32", "float64", *_NARROW_ABI_CODES}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
"""The types that an input or an output can have."""


def dtype_named(name: str) -> DType:
    return np.dtype(getattr(ml_dtypes, name) if name in _NARROW_ABI_CODES else name)


def is_foreign(dtype: DType) -> bool:
    """Whether NumPy itself lacks the type, so that its files and DLPack cannot name it."""
    return dtype.type.__module__ == "ml_dtypes"


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def epsilon(dtype: DType) -> float:
    """The step from 1 to the next float."""
    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]


def integer_range(dtype: DType) -> tuple[int, int]:
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def abi_code(dtype: DType) -> int:
    """The `ferrule_dtype` of ferrule_abi.h."""
    if is_foreign(dtype):
        return _NARROW_ABI_CODES[dtype.name]
    return _DLPACK_CODES[dtype.kind] * 256 + dtype.itemsize * 8


def as_bits(array: NDArray[Any]) -> NDArray[Any]:
    """Views an array of a type that NumPy lacks as unsigned integers."""
    return array.view(f"u{array.itemsize}") if is_foreign(array.dtype) else array


def from_torch(tensor: Any) -> NDArray[Any]:
    """A view of a CPU tensor, whatever its type."""
    import torch

    name = str(tensor.dtype).removeprefix("torch.")
    if name not in _NARROW_ABI_CODES:
        return np.asarray(tensor)
    bits = tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int8)
    return np.from_dlpack(bits).view(dtype_named(name))


def to_torch(array: NDArray[Any]) -> Any:
    """A copy of an array, whatever its type."""
    import torch

    tensor = torch.from_numpy(np.array(as_bits(array)))
    return tensor.view(getattr(torch, array.dtype.name)) if is_foreign(array.dtype) else tensor
