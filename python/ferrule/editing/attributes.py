"""Types and attributes, to and from plain Python values. None of them refers to a module."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import IRError
from ..tensors.element_types import dtype_named
from ..tensors.type_table import BY_MLIR, BY_NAME

Tree = tuple[str, str, bytes, list[str], list[Any]]
"""The kind, type, data, keys and children of compiler/editing's `AttributeTree`."""

_SHAPED = re.compile(r"(?:tensor|memref|vector)<((?:(?:\d+|\?)x)*)([\w.!]+(?:<[^<>]*>)?)")


class Type(str):
    """A type is its text, such as `memref<4x?xf32>`. Any string will do where one is expected."""

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """None for a scalar. A dimension is None if it is symbolic."""
        shaped = _SHAPED.match(self)
        return shaped and tuple(None if n == "?" else int(n) for n in shaped[1].split("x")[:-1])

    @property
    def element_type(self) -> "Type":
        """A scalar is its own."""
        shaped = _SHAPED.match(self)
        return Type(shaped[2]) if shaped else self

    @property
    def is_float(self) -> bool:
        return re.match(r"b?f\d", self.element_type) is not None


@dataclass(frozen=True)
class Attribute:
    """An attribute in MLIR's syntax, for one that no Python value stands for: `3 : i8`."""

    text: str

    def __str__(self) -> str:
        return self.text


UNIT = Attribute("unit")
"""The value of an attribute that only marks its operation, as `loop.unroll` does."""


def _dtype(element: str) -> np.dtype[Any] | None:
    row = BY_MLIR.get("i64" if element == "index" else element)
    return dtype_named(row.name) if row else None


def _element_name(dtype: np.dtype[Any]) -> str:
    """Empty for a type that the IR's constants cannot have."""
    row = BY_NAME.get(dtype.name)
    return (row and row.mlir) or ""


def decode(tree: Tree) -> Any:
    kind, type_text, data, keys, children = tree
    if kind in ("array", "numbers"):
        return [decode(child) for child in children]
    if kind == "dictionary":
        return {key: decode(child) for key, child in zip(keys, children, strict=True)}
    if kind == "elements":
        if (dtype := _dtype(Type(type_text).element_type)) is None:
            return Attribute(f'dense<"0x{data.hex().upper()}"> : {type_text}')
        return np.frombuffer(data, dtype).reshape([n or 0 for n in Type(type_text).shape or ()])
    text = data.decode(errors="surrogateescape")
    if kind == "bool":
        return text != "0"
    return {"integer": int, "float": float, "string": str, "type": Type}.get(kind, Attribute)(text)


def spell(value: object, like: Tree | None = None) -> str:
    """`value` in MLIR's syntax. Numbers keep the type of those that they replace."""
    kind, type_text, _, keys, children = like or ("", "", b"", [], [])
    if isinstance(value, np.generic):
        type_text = type_text or _element_name(value.dtype)
        value = value.item()
    if isinstance(value, Attribute | Type):
        return str(value)
    if isinstance(value, str):
        data = value.encode(errors="surrogateescape")
        plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)
        return f'"{"".join(plain)}"'
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        if kind == "elements":
            return f"dense<{literal(value, Type(type_text).element_type)}> : {type_text}"
        if kind in ("numbers", "bool") or not type_text:
            type_text = "i64" if isinstance(value, int) else "f32"
        return f"{literal(value, type_text)} : {type_text}"
    if isinstance(value, np.ndarray):
        return _spell_array(value, type_text if kind == "elements" else "")
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        old = dict(zip(keys, children, strict=False))
        return f"{{{', '.join(f'{spell(k)} = {spell(v, old.get(k))}' for k, v in value.items())}}}"
    if isinstance(value, list | tuple):
        if kind == "numbers":
            numbers = ", ".join(literal(item, type_text) for item in value)
            return f"array<{type_text}: {numbers}>" if value else f"array<{type_text}>"
        likes = [*children, *children[-1:] * len(value), *[None] * len(value)]
        return f"[{', '.join(map(spell, value, likes))}]"
    raise IRError(f"an attribute cannot hold {value!r}")


def literal(number: object, element: str) -> str:
    """A number as a scalar of the type `element` is written."""
    number = number.item() if isinstance(number, np.generic) else number
    if not isinstance(number, int | float):
        raise IRError(f"expected a number of type {element}, not {number!r}")
    if not Type(element).is_float:
        if isinstance(number, float) and not number.is_integer():
            raise IRError(f"{number} is no value of the type {element}")
        return str(bool(number)).lower() if element == "i1" else str(int(number))
    if math.isfinite(number) or (dtype := _dtype(element)) is None:
        return f"{number:.17e}"
    return f"0x{np.array(number, dtype).tobytes()[::-1].hex().upper()}"


def _spell_array(array: np.ndarray[Any, Any], old_type: str) -> str:
    """Constant data keeps its element type, and must keep its shape."""
    element = _element_name(array.dtype).replace("ui", "i")
    if old_type:
        dtype = _dtype(Type(old_type).element_type)
        if array.shape != Type(old_type).shape or dtype is None:
            raise IRError(f"an array of shape {array.shape} cannot be a {old_type}")
        if not Type(old_type).is_float and array.dtype.kind not in "iub":
            raise IRError(f"an array of {array.dtype} cannot be a {old_type}")
        array = array.astype(dtype)
    elif not element:
        raise IRError(f"an attribute cannot hold an array of {array.dtype}")
    type_text = old_type or f"tensor<{''.join(f'{n}x' for n in array.shape)}{element}>"
    if array.size == 0:
        return f"dense<> : {type_text}"
    if array.dtype == bool:
        return f"dense<{str(array.tolist()).lower()}> : {type_text}"
    little = array.astype(array.dtype.newbyteorder("<")) if array.dtype.byteorder == ">" else array
    return f'dense<"0x{little.tobytes().hex()}"> : {type_text}'
