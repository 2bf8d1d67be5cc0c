"""Evaluates an ONNX model in f64, a node at a time: the arbiter between us and a reference."""

import functools
import warnings
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..errors import RunError
from ..tensors.element_types import epsilon, integer_range, is_float
from ..tensors.files import Array
from .operators import Operands, Operators
from .quantised_operators import QuantisedOperators
from .rounding import NOISE, Rounding
from .submodel import names_read
from .wiring import Wiring, attributes_of

_F32_LIMIT = float(np.finfo(np.float32).max)
_MOST_ITERATIONS = 100_000


def _widened(value: Any) -> Any:
    """f32 is held as f64. The narrower floats stay: their rounding is part of the model."""
    if isinstance(value, np.generic):
        value = np.asarray(value)
    is_f32 = isinstance(value, np.ndarray) and value.dtype == np.float32
    return value.astype(np.float64) if is_f32 else value


def _is_narrow(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and value.itemsize < 4


class ExactModel:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = model.graph
        self.operators = Operators(model)
        self._structures: dict[int, tuple[onnx.GraphProto, Wiring, dict[str, Any]]] = {}

    def structure(self, graph: onnx.GraphProto) -> tuple[Wiring, dict[str, onnx.TensorProto]]:
        if id(graph) not in self._structures:
            weights = {tensor.name: tensor for tensor in graph.initializer}
            self._structures[id(graph)] = graph, Wiring(graph), weights
        return self._structures[id(graph)][1:]


class Evaluation:
    """One run: exact, or with the noise of `rounding`, or with no quantising of activations."""

    def __init__(
        self, model: ExactModel, rounding: Rounding | None = None, quantises: bool = True
    ) -> None:
        self._model = model
        self._rounding = rounding
        self._quantised = QuantisedOperators(
            self._round_steps if quantises else None, model.operators.apply
        )
        self.undefined = ""
        """What ONNX gives no result for, if the run met such a thing."""
        self.left_range = ""
        """The first node that gave NaN, or a number too large for f32."""

    def run(self, known: Mapping[str, Array], wanted: Sequence[str]) -> list[Array]:
        """Computes no more than `wanted` needs. Any tensor may be among the `known`."""
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            try:
                return self._graph(self._model.graph, ChainMap({}, dict(known)), wanted)
            except (ValueError, IndexError, KeyError, TypeError) as error:
                raise RunError(f"the exact evaluation failed: {error}") from None

    def _graph(
        self, graph: onnx.GraphProto, values: ChainMap[str, Any], wanted: Sequence[str]
    ) -> list[Any]:
        wiring, weights = self._model.structure(graph)

        def read(name: str) -> Any:
            if name in weights and name not in values.maps[0]:
                return _widened(numpy_helper.to_array(weights[name]))
            return _widened(values[name]) if name else None

        is_top = graph is self._model.graph
        nodes = wiring.upstream(wanted, values if is_top else ())
        last_reader = {name: node for node in nodes for name in names_read(node)}
        for node in nodes:
            operands = [read(name) for name in node.input]
            if node.op_type in ("If", "Loop", "Scan"):
                captured = {name: read(name) for name in names_read(node) if name in weights}
                results = self._control_flow(node, operands, values.new_child(captured))
            else:
                results = self._node(node, operands)
                if self._rounding:
                    self._rounding.round_product(node, operands, results)
            pairs = zip(node.output, results, strict=False)
            values.update((name, y) for name, y in pairs if not (is_top and name in values))
            for name in node.input:
                if last_reader[name] is node and name not in wanted:
                    values.maps[0].pop(name, None)
        return [read(name) for name in wanted]

    def _round_steps(self, steps: Array, tensor: str) -> Array:
        return np.asarray(
            np.rint(self._rounding.shift_steps(steps, tensor) if self._rounding else steps)
        )

    def _node(self, node: onnx.NodeProto, operands: Operands) -> list[Any]:
        self._note_undefined(node, operands)
        if self._rounding and node.op_type == "DynamicQuantizeLinear":
            operands = [self._rounding.shake(operands[0], keep_integers=False)]
        if (results := self._quantised.evaluate(node, operands)) is not None:
            return results
        compute = functools.partial(self._compute, node)
        narrow = next((x.dtype for x in operands if _is_narrow(x)), None)
        if node.op_type in ("Cast", "CastLike", "BitCast", "QuantizeLinear"):
            return compute(operands)
        operands = [x.astype(np.float64) if _is_narrow(x) else x for x in operands]
        if self._rounding:
            size = NOISE if narrow is None else epsilon(narrow) / 2
            results = self._rounding.apply(node, operands, compute, size)
        else:
            results = compute(operands)
        results = [_widened(y) for y in results]
        for index, y in enumerate(results):
            if isinstance(y, np.ndarray) and y.dtype == np.float64:
                if not self.left_range and _leaves_range(y):
                    self.left_range = f"{node.op_type} '{node.name}' overflows or gives NaN"
                results[index] = y if narrow is None else y.astype(narrow)
        return results

    def _compute(self, node: onnx.NodeProto, operands: Operands) -> list[Any]:
        if node.op_type == "BitCast" and operands[0].dtype == np.float64:
            kind = helper.tensor_dtype_to_np_dtype(attributes_of(node)["to"])
            operands = [operands[0].astype(f"f{kind.itemsize}")]
        return [_widened(y) for y in self._model.operators.apply(node, operands)]

    def _note_undefined(self, node: onnx.NodeProto, operands: Operands) -> None:
        if node.op_type in ("Div", "Mod") and operands[1].dtype.kind in "iu":
            if not operands[1].all():
                self.undefined = f"{node.op_type} '{node.name}' divides an integer by 0"
        elif node.op_type == "Cast" and is_float(operands[0].dtype):
            dtype = helper.tensor_dtype_to_np_dtype(attributes_of(node)["to"])
            if "int" in dtype.name:
                low, high = integer_range(dtype)
                whole = np.trunc(operands[0].astype(np.float64))
                if not np.all((whole >= low) & (whole <= high)):
                    self.undefined = f"Cast '{node.name}' gets a value that {dtype} cannot hold"

    def _call(self, body: onnx.GraphProto, scope: ChainMap[str, Any], given: Operands) -> list[Any]:
        arguments: MutableMapping[str, Any] = {
            value.name: x for value, x in zip(body.input, given, strict=True)
        }
        return self._graph(body, scope.new_child(arguments), [value.name for value in body.output])

    def _control_flow(
        self, node: onnx.NodeProto, operands: Operands, scope: ChainMap[str, Any]
    ) -> list[Any]:
        options = attributes_of(node)
        if node.op_type == "If":
            return self._call(options["then_branch" if operands[0] else "else_branch"], scope, [])
        if node.op_type == "Scan":
            return self._scan(options, operands, scope)
        trips, condition, *carried = [*operands, None][: max(len(operands), 2)]
        going, steps = np.asarray(True) if condition is None else condition, []
        for trip in range(_MOST_ITERATIONS if trips is None else int(trips.item())):
            if condition is not None and not going:
                break
            going, *results = self._call(
                options["body"], scope, [np.asarray(trip), going, *carried]
            )
            carried, scanned = results[: len(carried)], results[len(carried) :]
            steps.append(scanned)
        if not steps and len(node.output) > len(carried):
            self.undefined = f"Loop '{node.name}' never runs, so its results have no shape"
            return [*carried, *[np.zeros(0)] * len(node.output)]
        return [*carried, *(np.stack(column) for column in zip(*steps, strict=True))]

    def _scan(
        self, options: dict[str, Any], operands: Operands, scope: ChainMap[str, Any]
    ) -> list[Any]:
        def setting(name: str, index: int) -> int:
            return int(options[f"scan_{name}"][index]) if f"scan_{name}" in options else 0

        count = len(operands) - options["num_scan_inputs"]
        carried, steps = list(operands[:count]), []
        sequences = [
            np.moveaxis(x, setting("input_axes", i), 0)[:: 1 - 2 * setting("input_directions", i)]
            for i, x in enumerate(operands[count:])
        ]
        for items in zip(*sequences, strict=True):
            results = self._call(options["body"], scope, [*carried, *map(np.asarray, items)])
            carried = results[:count]
            steps.append(results[count:])
        return carried + [
            np.stack(column[:: 1 - 2 * setting("output_directions", i)], setting("output_axes", i))
            for i, column in enumerate(zip(*steps, strict=True))
        ]


def _leaves_range(y: Array) -> bool:
    """An infinity that is exact, as a mask's or that of log(0), is in range."""
    largest = np.max(np.abs(y), initial=0)
    if largest <= _F32_LIMIT:
        return False
    # Two masks of the least f32 are often added.
    return bool(np.isnan(largest) or np.any(np.isfinite(y) & (np.abs(y) > 4 * _F32_LIMIT)))
