"""A model's inputs and outputs as the manifest declares them, and the arrays that fit them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..errors import InputError
from ..tensors.element_types import dtype_named, from_torch, integer_range, is_float, is_foreign
from ..tensors.files import Array
from ..units import plural
from .artifact import Manifest
from .conditions import Condition, nearest_valid

Shape = tuple[int, ...]
Inputs = Sequence[object] | Mapping[str, object]
"""In graph order, or by name."""

STATE_KEY = "ferrule.state."
"""With an input's name, the key under which a model's metadata names that state's next value."""

RANGE_KEY = "ferrule.dim."
"""With a dimension's name, the key under which a model's metadata gives its range: `1..128`."""

BUFFER_KEY = "ferrule.buffer."
"""With a state's name, the key that names the PyTorch buffer which it stands for."""

# How far above its least a dimension with no bound goes in random inputs.
_UNBOUNDED_SPAN = 32


def marked_state(model: Any) -> dict[str, str]:
    """The states that an ONNX model's metadata names, each with the tensor of its next value."""
    marked = (entry for entry in model.metadata_props if entry.key.startswith(STATE_KEY))
    return {entry.key.removeprefix(STATE_KEY): entry.value for entry in marked}


def format_shape(shape: Sequence[object]) -> str:
    return "x".join(map(str, shape)) or "scalar"


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    """An extent that varies is an expression over the model's dimensions."""
    min_shape: Shape
    max_shape: Shape
    scale: float | None
    zero_point: int
    offset: int = 0
    """For a state: where it lies in the state block."""

    @classmethod
    def parse(cls, entry: dict[str, Any]) -> Self:
        shape = tuple(entry["shape"])
        return cls(
            entry["name"],
            dtype_named(entry["dtype"]),
            shape,
            tuple(entry.get("min_shape", shape)),
            tuple(entry.get("max_shape", shape)),
            entry.get("scale"),
            entry.get("zero_point", 0),
            entry.get("offset", 0),
        )

    @property
    def bounds(self) -> str:
        """The shape as --shape takes it, such as 1..4x3x32x32."""
        pairs = zip(self.min_shape, self.max_shape, strict=True)
        return format_shape([low if low == high else f"{low}..{high}" for low, high in pairs])

    def admits(self, shape: Shape) -> bool:
        return shape == self.max_shape or (
            len(shape) == len(self.shape)
            and all(
                low <= extent <= high
                for low, extent, high in zip(self.min_shape, shape, self.max_shape, strict=True)
            )
        )


class Interface:
    def __init__(self, manifest: Manifest) -> None:
        self.inputs = [TensorInfo.parse(entry) for entry in manifest["inputs"]]
        self.outputs = [TensorInfo.parse(entry) for entry in manifest["outputs"]]
        self.states = [TensorInfo.parse(entry) for entry in manifest.get("states", [])]
        self.state_bytes: int = manifest["memory"]["state_bytes"] if self.states else 0
        self.dims: dict[str, tuple[int, int]] = {
            dim["name"]: (dim["min"], dim["max"])
            for dim in manifest.get("dims", [])
            if not dim.get("room")
        }
        self.unbounded = {dim["name"] for dim in manifest.get("dims", []) if dim.get("unbounded")}
        self.conditions = [Condition.parse(entry) for entry in manifest.get("conditions", [])]

    def in_order(self, first: Sequence[object], named: Mapping[str, object]) -> list[object]:
        """The first inputs, and then the others, which are given by name."""
        names = [info.name for info in self.inputs]
        others = names[len(first) :]
        problems = [
            *(f"the model has no input '{name}'" for name in named if name not in names),
            *(f"input '{name}' is given twice" for name in named if name in names[: len(first)]),
            *(f"input '{name}' is missing" for name in others if name not in named),
        ]
        if problems:
            raise InputError(f"{problems[0]}; the inputs are: {', '.join(names)}")
        return [*first, *(named[name] for name in others)]

    def accept(self, values: Inputs) -> list[Array]:
        """Checks a caller's tensors, and makes them dense and aligned. Nothing is ever cast."""
        if isinstance(values, Mapping):
            values = self.in_order((), values)
        if len(values) != len(self.inputs):
            names = ", ".join(f"'{info.name}'" for info in self.inputs)
            raise InputError(
                f"the model takes {plural(len(self.inputs), 'input')} ({names}), "
                f"but got {len(values)}"
            )
        arrays = [_accept(info, value) for info, value in zip(self.inputs, values, strict=True)]
        shapes = [array.shape for array in arrays]
        if broken := self._broken(shapes, in_branches=False):
            raise InputError(broken[0])
        for info, shape in zip(self.inputs, shapes, strict=True):
            if not info.admits(shape):
                raise InputError(
                    f"input '{info.name}' has shape {format_shape(shape)}, "
                    f"but the model was compiled for {info.bounds}"
                )
        if self.dims:
            self._check_agreement(arrays)
        return arrays

    def with_sizes(self, reported: str, arrays: Sequence[Array]) -> str:
        """The condition that a run found broken, and the sizes that it is about."""
        broken = self._broken([array.shape for array in arrays], in_branches=True)
        return next((text for text in broken if text.startswith(f"{reported}; ")), reported)

    def _sizes(self, shapes: Sequence[Shape]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for info, shape in zip(self.inputs, shapes, strict=True):
            if len(shape) == len(info.shape):
                for dim, extent in zip(info.shape, shape, strict=True):
                    if isinstance(dim, str):
                        sizes.setdefault(dim, extent)
        return sizes

    def _broken(self, shapes: Sequence[Shape], in_branches: bool) -> list[str]:
        sizes = self._sizes(shapes) if self.conditions else {}
        return [
            condition.complaint(sizes)
            for condition in self.conditions
            if bool(condition.branch) == in_branches
            and sizes.keys() >= self.dims.keys()
            and condition.shortfall(sizes)
        ]

    def valid_shapes(self, shapes: Sequence[Shape]) -> tuple[Shape, ...]:
        """The nearest shapes for the inputs that meet the conditions of every run."""
        conditions = [condition for condition in self.conditions if not condition.branch]
        if not conditions:
            return tuple(shapes)
        sizes = nearest_valid(self._sizes(shapes), self.dims, conditions)
        return tuple(
            tuple(sizes[dim] if isinstance(dim, str) else dim for dim in info.shape)
            for info in self.inputs
        )

    def state_views(self, block: Array) -> dict[str, Array]:
        """Each state, as a view of the bytes of a state block."""
        return {
            info.name: np.ndarray(info.max_shape, info.dtype, block.data, info.offset)
            for info in self.states
        }

    def _check_agreement(self, arrays: Sequence[Array]) -> None:
        seen: dict[int | str, tuple[int, str]] = {}
        for info, array in zip(self.inputs, arrays, strict=True):
            for axis, (dim, extent) in enumerate(zip(info.shape, array.shape, strict=True)):
                place = f"axis {axis} of input '{info.name}'"
                first, first_place = seen.setdefault(dim, (extent, place))
                if extent != first:
                    raise InputError(
                        f"dimension '{dim}' is {first} on {first_place}, but {extent} on {place}"
                    )

    def random_inputs(self, seed: int, size: float = 1.0) -> list[Array]:
        """Inputs with each dimension at `size` of its range: 0 is its least, 1 its greatest."""
        random = np.random.default_rng(seed)
        shapes = []
        for info in self.inputs:
            bounds = zip(info.shape, info.min_shape, info.max_shape, strict=True)
            shape = tuple(
                low
                + round(min(high - low, _UNBOUNDED_SPAN if dim in self.unbounded else high) * size)
                for dim, low, high in bounds
            )
            shapes.append(shape)
        pairs = zip(self.inputs, self.valid_shapes(shapes), strict=True)
        return [_random_array(random, info, shape) for info, shape in pairs]


def _accept(info: TensorInfo, value: object) -> Array:
    array = value if isinstance(value, np.ndarray) else _to_array(info, value)
    # A .npy file holds the types that NumPy lacks as plain bytes.
    if is_foreign(info.dtype) and array.dtype == np.dtype(f"V{info.dtype.itemsize}"):
        array = array.view(info.dtype)
    if array.dtype != info.dtype and array.dtype.newbyteorder() != info.dtype:
        raise InputError(
            f"input '{info.name}' has dtype {array.dtype}, but the model takes {info.dtype}"
        )
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, dtype=info.dtype, order="C")


def _to_array(info: TensorInfo, value: Any) -> Array:
    if isinstance(value, np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise InputError(
            f"input '{info.name}' is a {type(value).__name__}; "
            "expected a NumPy array or a DLPack tensor"
        )
    if getattr(value, "requires_grad", False):
        value = value.detach()
    try:
        if is_foreign(info.dtype) and type(value).__module__.startswith("torch"):
            return from_torch(value)
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(f"input '{info.name}' cannot be read as a CPU tensor: {error}") from None


def _random_array(random: np.random.Generator, info: TensorInfo, shape: Shape) -> Array:
    if is_float(info.dtype):
        return np.asarray(random.standard_normal(shape)).astype(info.dtype)
    if is_foreign(info.dtype):
        low, high = integer_range(info.dtype)
        return random.integers(low, high, shape, endpoint=True).astype(info.dtype)
    if info.dtype.kind != "b" and info.dtype.itemsize <= 2:
        limits = np.iinfo(info.dtype)
        return random.integers(limits.min, limits.max, shape, info.dtype, endpoint=True)
    # Wide integers are usually indices or masks, where little but 0 and 1 is sure to be valid.
    return np.asarray(random.integers(0, 2, shape)).astype(info.dtype)
