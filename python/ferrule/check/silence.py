"""Finds the outputs whose values could not tell a right model from a wrong one."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from ..tensors.element_types import is_float
from ..tensors.files import Array
from .scales import own_scale
from .standard import Standard
from .wiring import Wiring, graphs_in, nodes_in

_LEAST_VARIATION = 0.05


def nan_share(array: Array) -> float:
    if not array.size or not is_float(array.dtype):
        return 0.0
    return float(np.isnan(array.astype(np.float64)).mean())


def _why_silent(values: Sequence[Array]) -> str:
    """`values` are one output's, on each sample. Gives '' if they say something."""
    filled = [array for array in values if array.size]
    if not filled:
        return "empty"
    numbers = [array.astype(np.float64) for array in filled if nan_share(array) <= 0.5]
    numbers = [array for array in numbers if np.isfinite(array).any()]
    if not numbers:
        return "NaN or infinite"
    finite = np.concatenate([array[np.isfinite(array)] for array in numbers])
    if len(values) == 1:
        return "constant" * bool(finite.size > 1 and finite.min() == finite.max())
    if finite.min() == finite.max():
        only_size_varies = len({array.shape for array in values}) > 1 and finite.any()
        return "" if only_size_varies else "constant"
    by_shape: dict[tuple[int, ...], Array] = {}
    for array in numbers:
        if not np.array_equal(by_shape.setdefault(array.shape, array), array, equal_nan=True):
            return ""
    return "constant" * (len(by_shape) < len(numbers))


def barely_varies(values: Sequence[Array]) -> bool:
    """Whether the inputs move an output so little that a fault near them might not move it."""
    alike = [x.astype(np.float64) for x in values if x.shape == values[0].shape]
    if len(alike) < 2:
        return False
    with np.errstate(all="ignore"):
        moves = np.ptp(alike, axis=0) / own_scale(alike[0], 1)
    return not np.any(moves > _LEAST_VARIATION)


def silent_outputs(standard: Standard, results: Sequence[Sequence[Array]]) -> dict[int, str]:
    """The outputs that leave part of the model untested, each with what it is: 'empty', say.

    An output that no input's values reach is fully tested by any input. One that is silent beside
    others that are not is left out, if those others depend on all the weights that it depends on.
    """
    columns = list(zip(*results, strict=True))
    reasons = {index: why for index, c in enumerate(columns) if (why := _why_silent(c))}
    if not reasons or standard.model is None:
        return reasons
    graph = standard.model.graph
    wiring = Wiring(graph)
    read = [wiring.values_read(name) for name in standard.output_names]
    live = {index for index, names in enumerate(read) if not names.isdisjoint(standard.input_names)}
    reasons = {index: why for index, why in reasons.items() if index in live}
    if live == set(reasons):
        return reasons
    weights = weight_names(graph).difference(*(read[index] for index in live - set(reasons)))
    return {index: why for index, why in reasons.items() if not read[index].isdisjoint(weights)}


def weight_names(graph: onnx.GraphProto) -> set[str]:
    names = {t.name for inner in graphs_in(graph) for t in inner.initializer if is_weight(t.dims)}
    constants = (node for node in nodes_in(graph) if node.op_type == "Constant")
    return names | {node.output[0] for node in constants if is_weight(node.attribute[0].t.dims)}


def is_weight(dims: Sequence[int]) -> bool:
    """A short list is more likely a shape, or some axes."""
    return math.prod(dims) > (1 if len(dims) > 1 else 8)
