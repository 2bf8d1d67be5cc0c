"""The ONNX graph that translations write, with arithmetic on its values."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import onnx
import torch

from ..tensors.element_types import dtype_named

OPSET = 21  # The first with int16 QuantizeLinear.

_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
_POSITIONS = {"Shape", "ArgMax", "ArgMin", "NonZero", "NonMaxSuppression"}


class UnsupportedError(Exception):
    """A translation cannot express this use of its operator. The text says why."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    try:
        return dtype_named(str(dtype).removeprefix("torch."))
    except TypeError:
        raise UnsupportedError(f"the type {dtype} is not supported") from None


def type_code(dtype: torch.dtype) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(numpy_type(dtype)))


def shape_of(example: Any) -> tuple[Any, ...]:
    """Each size as an int, or else as a SymPy expression, whose comparison constrains nothing."""
    sizes = (s if isinstance(s, int) else s.node.expr for s in getattr(example, "shape", ()))
    return tuple(s if isinstance(s, int) or not s.is_number else int(s) for s in sizes)


def _binary(operator: str, is_reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(value: "Value", other: Any) -> "Value":
        result: Value = value.graph.add(operator, *(value, other)[:: -1 if is_reflected else 1])
        return result

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph. A size or a number that is not known yet is one of rank 0."""

    graph: "Graph"
    name: str
    dtype: torch.dtype
    example: Any = None
    """What PyTorch traced in its place. The steps within a translation have none."""

    @functools.cached_property
    def shape(self) -> tuple[Any, ...]:
        assert self.example is not None
        return shape_of(self.example)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def size(self, axis: int) -> Any:
        """An int where the size is fixed, and otherwise a Value."""
        if isinstance(self.shape[axis], int):
            return self.shape[axis]
        return self.graph.Gather(self.graph.Shape(self), axis % self.rank)

    def sizes(self) -> list[Any]:
        return [self.size(axis) for axis in range(self.rank)]

    def like(self, example: Any) -> Self:
        return replace(self, example=example)

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        array = self.graph.constants.get(self.name)
        if array is not None and array.ndim <= 1:
            return self.graph.constant(array, dtype).like(self.example)
        cast: Value = self.graph.Cast(self, to=type_code(dtype), dtype=dtype)
        return cast.like(self.example)

    def __neg__(self) -> Any:
        return self.graph.Neg(self)

    def __invert__(self) -> Any:
        return self.graph.Not(self)

    def __abs__(self) -> Any:
        return self.graph.Abs(self)

    def __bool__(self) -> bool:
        raise UnsupportedError("an argument that must be fixed is known only at run time")

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    # Div rounds towards zero, so `//` is for integers that are not negative.
    __floordiv__, __rfloordiv__ = _binary("Div"), _binary("Div", True)
    __mod__, __rmod__ = _binary("Mod"), _binary("Mod", True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")


@dataclass(frozen=True)
class Place:
    """Where in the user's model an operation comes from."""

    name: str
    module: str
    frame: tuple[str, str] | None
    """The file and the line."""


@dataclass(eq=False)
class Node:
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    place: Place | None
    domain: str = ""
    name: str = ""

    @property
    def bodies(self) -> list["Body"]:
        return [value for value in self.attributes.values() if isinstance(value, Body)]


@dataclass(eq=False)
class Body:
    """The main graph, or a branch or a loop's body."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()

    def prune(self, needed: set[str]) -> None:
        """Drops the nodes that no output needs, and adds to `needed` what the others read."""
        needed.update(value.name for value in self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
                for body in node.bodies:
                    body.prune(needed)
        self.nodes = kept[::-1]


class Graph:
    """`graph.Relu(x)` adds a node, and returns its result.

    Among the inputs, a list becomes a vector of int64, and a number takes the type of the first
    Value. So does the result, unless the operator or `dtype=` says otherwise.
    """

    def __init__(self) -> None:
        self.body = Body()
        self.constants: dict[str, np.ndarray[Any, Any]] = {}
        self.place: Place | None = None
        self.result: Any = None
        """What PyTorch traced as the result of the operation that is being translated."""
        self._numbers = itertools.count()

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return functools.partial(self.add, operator)

    def new_value(self, dtype: torch.dtype, example: Any = None) -> Value:
        return Value(self, f"%{next(self._numbers)}", dtype, example)

    def add(
        self, operator: str, *inputs: Any, dtype: Any = None, domain: str = "", **attributes: Any
    ) -> Any:
        """With a list as `dtype`, the node has that many results."""
        typed = [v for v in inputs[operator == "Where" :] if isinstance(v, Value)]
        first = typed[0].dtype if typed else torch.int64
        if dtype is None:
            dtype = torch.bool if operator in _PREDICATES else first
            dtype = torch.int64 if operator in _POSITIONS else dtype
        names = [self._input(value, first) for value in inputs]
        while names and not names[-1]:
            names.pop()
        results = [self.new_value(t) for t in (dtype if isinstance(dtype, list) else [dtype])]
        outputs = [value.name for value in results]
        self.body.nodes.append(Node(operator, names, outputs, attributes, self.place, domain))
        return results if isinstance(dtype, list) else results[0]

    def _input(self, value: Any, dtype: torch.dtype) -> str:
        if value is None:
            return ""
        if isinstance(value, list | tuple):
            return self.vector(value).name
        return value.name if isinstance(value, Value) else self.constant(value, dtype).name

    def constant(self, data: Any, dtype: torch.dtype = torch.int64) -> Value:
        """Integers wrap and floats overflow, as PyTorch's do."""
        value = self.new_value(dtype)
        with np.errstate(all="ignore"):
            self.constants[value.name] = np.asarray(data).astype(numpy_type(dtype), copy=False)
        return value

    def operand(self, value: Any, dtype: torch.dtype = torch.int64) -> Value:
        """A tensor or a number, as a Value of that type."""
        return value.to(dtype) if isinstance(value, Value) else self.constant(value, dtype)

    def vector(self, sizes: Sequence[Any]) -> Value:
        if not any(isinstance(size, Value) for size in sizes):
            return self.constant(list(sizes))
        parts = [self.Unsqueeze(s, [0]) if isinstance(s, Value) else [s] for s in sizes]
        result: Value = self.Concat(*parts, axis=0)
        return result

    def reshape(self, x: Value, sizes: Any) -> Any:
        return self.Reshape(x, sizes, allowzero=int(not self._infers(sizes)))

    @staticmethod
    def _infers(sizes: Any) -> bool:
        return not isinstance(sizes, Value) and -1 in sizes and 0 not in sizes

    def permute(self, x: Value, order: Sequence[int]) -> Any:
        return x if list(order) == sorted(order) else self.Transpose(x, perm=list(order))

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Any:
        return self.Unsqueeze(x, list(axes)) if axes else x

    def fill(self, sizes: Any, value: Any, dtype: torch.dtype) -> Any:
        return self.Expand(self.operand(value, dtype), sizes)

    def arange(self, count: Any) -> Any:
        return self.Range(0, count, 1)

    def zero_if(self, test: Value, assumption: str) -> Any:
        """0 if the test holds. Otherwise it cannot be computed, so the run is refused.

        ONNX has no assertion, so this asks for one element of at most one.
        """
        place = self.place or Place("guard", "", None)
        kept = self.Slice([0], [0], [test.to(torch.int64)])
        self.place = replace(place, name=f"export assumed {assumption}")
        one = self.reshape(kept, [1])
        self.place = place
        return self.Gather(self.Shape(one), 0) - 1

    def after(self, x: Value, zero: Value) -> Any:
        """`x`, by way of a reshape to its own shape that needs `zero`."""
        return self.reshape(x, self.Shape(x) + zero).like(x.example)

    def nested(self, inputs: Sequence[Value], build: Callable[..., Sequence[Value]]) -> Body:
        """A body that takes `inputs`, and gives what `build` makes of them."""
        outer, result, place = self.body, self.result, self.place
        self.body = body = Body(list(inputs))
        try:
            outputs = build(*inputs)
            self.place = place
            # A body's outputs must be distinct, and its own.
            body.outputs = [self.Identity(value) for value in outputs]
        finally:
            self.body, self.result, self.place = outer, result, place
        return body
