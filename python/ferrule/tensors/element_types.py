"""Element types, of which NumPy lacks the narrow ones: those are the dtypes of `ml_dtypes`."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .type_table import BY_NAME

DType = np.dtype[Any]

DTYPE_NAMES = frozenset(name for name, row in BY_NAME.items() if row.in_models)
"""The types that an input or an output can have."""
_FOREIGN_NAMES = frozenset(name for name, row in BY_NAME.items() if not row.in_numpy)


def dtype_named(name: str) -> DType:
    return np.dtype(getattr(ml_dtypes, name) if name in _FOREIGN_NAMES else name)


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
    return BY_NAME[dtype.name].abi_code


def as_bits(array: NDArray[Any]) -> NDArray[Any]:
    """Views an array of a type that NumPy lacks as unsigned integers."""
    return array.view(f"u{array.itemsize}") if is_foreign(array.dtype) else array


def from_torch(tensor: Any) -> NDArray[Any]:
    """A view of a CPU tensor, whatever its type."""
    import torch

    name = str(tensor.dtype).removeprefix("torch.")
    if name not in _FOREIGN_NAMES:
        return np.asarray(tensor)
    bits = tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int8)
    return np.from_dlpack(bits).view(dtype_named(name))


def to_torch(array: NDArray[Any]) -> Any:
    """A copy of an array, whatever its type."""
    import torch

    tensor = torch.from_numpy(np.array(as_bits(array)))
    return tensor.view(getattr(torch, array.dtype.name)) if is_foreign(array.dtype) else tensor
