"""The table of translations, and the rule by which one gets its arguments.

A translation is a function of the graph and of those arguments of its operator that it reads,
under their names in the operator's schema; `self` and `input` are called `x`. Any other argument
must have its default, or the operation is refused. So no argument is dropped in silence.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ..onnx_graph import Graph, Value, require

Function = TypeVar("Function", bound=Callable[..., Any])

# These say where a tensor lies, and not what it holds.
_PLACEMENT = frozenset({"device", "layout", "pin_memory", "memory_format", "non_blocking"})


@dataclass(frozen=True)
class Translation:
    function: Callable[..., Any]
    parameters: Mapping[str, inspect.Parameter]
    ignored: frozenset[str]

    def __call__(self, g: Graph, operator: Any, arguments: Mapping[str, Any]) -> Any:
        for declared in operator._schema.arguments:
            name = _parameter_name(declared)
            if name not in self.parameters and name not in self.ignored:
                is_default = declared.has_default_value() and (
                    arguments[name] == declared.default_value
                )
                require(is_default, f"its argument '{declared.name}' is not supported")
        read = {name: value for name, value in arguments.items() if name in self.parameters}
        x = read.get("x")
        if (
            "dim" in read
            and isinstance(x, Value)
            and x.rank == 0
            and "unsqueeze" not in str(operator)
        ):
            return self._on_vectors(g, read)
        return self.function(g, **read)

    def _on_vectors(self, g: Graph, read: Mapping[str, Any]) -> Any:
        """PyTorch lets a tensor of rank 0 have an axis 0, as if it had one element along it."""
        lifted = {
            name: g.Unsqueeze(value, [0]).like(torch.empty(1))
            if isinstance(value, Value) and torch.is_tensor(value.example) and value.rank == 0
            else value
            for name, value in read.items()
        }
        examples = g.result if isinstance(g.result, list | tuple) else [g.result]
        results = self.function(g, **lifted)
        listed = results if isinstance(results, list | tuple) else [results]
        shaped = [g.reshape(v, [-1] * e.dim()) for v, e in zip(listed, examples, strict=True)]
        return shaped if isinstance(results, list | tuple) else shaped[0]


TRANSLATIONS: dict[str, Translation] = {}
"""By the operator's full name, such as `aten::add.Tensor`."""


def translates(operators: str, ignores: str = "") -> Callable[[Function], Function]:
    """Enters a function for each of `operators`. `ignores` names arguments that change no value.

    A result is cast to the type that PyTorch traced, so `dtype` is often among them.
    """

    def enter(function: Function) -> Function:
        parameters = inspect.signature(function).parameters
        for name in operators.split():
            key = name if "::" in name else f"aten::{name}"
            assert key not in TRANSLATIONS, key
            TRANSLATIONS[key] = Translation(function, parameters, _PLACEMENT | set(ignores.split()))
        return function

    return enter


def bind(operator: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Every argument of the operator, by the name that a translation knows it by."""
    return {
        _parameter_name(declared): (
            args[index] if index < len(args) else kwargs.get(declared.name, declared.default_value)
        )
        for index, declared in enumerate(operator._schema.arguments)
    }


def _parameter_name(declared: Any) -> str:
    return "x" if declared.name in ("self", "input") else str(declared.name)


def working_type(dtype: torch.dtype) -> torch.dtype:
    """The type to compute in: ONNX has no arithmetic on bools, and PyTorch widens narrow floats."""
    if dtype == torch.bool:
        return torch.int32
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def promoted(g: Graph, *operands: Any) -> list[Any]:
    """Tensors and numbers in the type that the result is computed in. None stays None."""
    dtype = (g.result[0] if isinstance(g.result, list | tuple) else g.result).dtype

    def convert(value: Any) -> Value:
        is_tensor = isinstance(value, Value) and torch.is_tensor(value.example)
        # A tensor is rounded to the result's type first, but a number keeps its precision.
        rounded = g.operand(value, dtype) if is_tensor or dtype == torch.bool else value
        return g.operand(rounded, working_type(dtype))

    return [None if value is None else convert(value) for value in operands]


def per_axis(values: Any, count: int) -> list[Any]:
    """One number may stand for all of a window's axes."""
    listed = list(values) if isinstance(values, list | tuple) else [values]
    require(all(isinstance(value, int) for value in listed), "the window's sizes must be fixed")
    return listed * count if len(listed) == 1 else listed
