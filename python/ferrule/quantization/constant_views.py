"""Follows a constant through the nodes that only rearrange it, without reading its values.

A layer's matrix may be a transposed one, a third of an attention's projections, or one expert of a
stack.
"""

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..tensors.files import Array
from . import onnx_graph

_REARRANGING = ("Identity", "Cast", "Transpose", "Reshape", "Squeeze", "Gather", "Slice", "Split")
_FLOATS_WITHIN_F32 = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)

Step = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class View:
    """A stored tensor as a node sees it."""

    tensor: onnx.TensorProto
    element_type: int
    shape: tuple[int, ...]
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, tensor: onnx.TensorProto) -> Self:
        return cls(tensor, tensor.data_type, tuple(tensor.dims))

    def then(self, step: Step) -> Self:
        shape = np.shape(step(np.broadcast_to(False, self.shape)))
        return replace(self, shape=shape, steps=(*self.steps, step))


class Reader:
    """Keeps the tensor that it decoded last, since the views of one come in a row."""

    def __init__(self) -> None:
        self._last: tuple[onnx.TensorProto, Array] | None = None

    def values(self, view: View) -> Array:
        if not self._last or self._last[0] is not view.tensor:
            self._last = view.tensor, numpy_helper.to_array(view.tensor)
        array = functools.reduce(lambda x, step: step(x), view.steps, self._last[1])
        return np.asarray(array, helper.tensor_dtype_to_np_dtype(view.element_type), order="C")


def views_of(node: onnx.NodeProto, known: Mapping[str, View]) -> list[View]:
    """One for each result of the node, or none if they are not views of a constant."""
    options = onnx_graph.attributes_of(node)
    if node.op_type == "Constant":
        return [View.of(options["value"])] if "value" in options else []
    if node.op_type not in _REARRANGING or any(x and x not in known for x in node.input):
        return []
    try:
        view = known[node.input[0]]
        if node.op_type == "Cast":
            widens = options["to"] == onnx.TensorProto.FLOAT
            is_exact = widens and view.element_type in _FLOATS_WITHIN_F32
            return [replace(view, element_type=options["to"])] if is_exact else []
        given = [Reader().values(known[x]).tolist() if x else None for x in node.input[1:]]
        return [view.then(step) for step in _steps(node, view.shape, options, given)]
    except (LookupError, TypeError, ValueError):  # The compiler says what is wrong with the node.
        return []


def _steps(
    node: onnx.NodeProto, shape: tuple[int, ...], options: dict[str, Any], given: list[Any]
) -> list[Step]:
    """`given` are the inputs after the first, which older opsets have as attributes."""
    given = [*given, None, None, None, None]
    axis = options.get("axis", 0)
    match node.op_type:
        case "Identity":
            return [lambda x: x]
        case "Transpose":
            return [lambda x: x.transpose(options.get("perm"))]
        case "Reshape":
            return [lambda x: x.reshape([size or shape[i] for i, size in enumerate(given[0])])]
        case "Squeeze":
            axes = given[0] or options.get("axes")
            return [lambda x: x.squeeze(tuple(axes) if axes else None)]
        case "Gather" if isinstance(given[0], int) and len(shape) > 2:  # Else it reads a table.
            return [_indexing(shape, {axis: given[0]})]
        case "Slice":
            names = ("starts", "ends", "axes", "steps")
            starts, ends, axes, strides = (
                options.get(name, value) or [] for name, value in zip(names, given, strict=False)
            )
            ranges = map(slice, starts, ends, strides or itertools.repeat(1))
            picked = dict(zip(axes or range(len(shape)), ranges, strict=False))
            return [_indexing(shape, picked)] * all(x.step > 0 for x in picked.values())
        case "Split":
            count = len(node.output)
            sizes = given[0] or options.get("split") or [-(-shape[axis] // count)] * count
            bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
            return [_indexing(shape, {axis: slice(*pair)}) for pair in bounds]
    return []


def _indexing(shape: tuple[int, ...], by_axis: Mapping[int, int | slice]) -> Step:
    index: list[int | slice] = [slice(None)] * len(shape)
    for axis, part in by_axis.items():
        index[axis] = part
    return lambda x: x[tuple(index)]
