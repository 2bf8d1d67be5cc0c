"""Lets export look into the dataclasses among a module's arguments and results."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from torch.utils import _pytree as pytree


def register_dataclasses(tree: Any) -> None:
    """PyTorch takes an object apart only if its class is registered, for the whole process."""
    for leaf in pytree.tree_leaves(tree):
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            if type(leaf) not in pytree.SUPPORTED_NODES:
                _register(type(leaf))
            register_dataclasses(list(_fields(leaf).values()))


def _fields(value: Any) -> dict[str, Any]:
    """With what `__post_init__` or later code has added."""
    names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    return {name: getattr(value, name) for name in names} | getattr(value, "__dict__", {})


def _register(kind: type) -> None:
    def flatten(value: Any) -> tuple[list[Any], list[str]]:
        fields = _fields(value)
        return list(fields.values()), list(fields)

    def flatten_with_keys(value: Any) -> tuple[list[Any], list[str]]:
        fields = _fields(value)
        return [(pytree.GetAttrKey(name), x) for name, x in fields.items()], list(fields)

    def unflatten(parts: Iterable[Any], names: list[str]) -> Any:
        # The constructor would run `__post_init__` on values that have been through it already.
        value: Any = object.__new__(kind)
        for name, part in zip(names, parts, strict=True):
            object.__setattr__(value, name, part)
        return value

    pytree.register_pytree_node(kind, flatten, unflatten, flatten_with_keys_fn=flatten_with_keys)
