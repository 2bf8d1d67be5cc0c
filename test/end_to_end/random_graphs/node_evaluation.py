"""Evaluates the nodes of random graphs, and rejects those on which correct programs may disagree.

A tensor is held as a `Trial`: its value, and two copies that take a little noise after every node.
A node is well conditioned if the copies hardly move from the value. Their noise is opposite, so
one of them breaks any tie. Noise is relative, so an exact zero stays one.

`onnx.reference` computes each node, in f64, and the result is rounded once. If, Loop and Scan are
interpreted here, so that every node of every iteration is held to the same test.
"""

import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

INPUT_NOISE = 1e-6
"""An input is exact. This stands for the rounding inside the first node that reads it."""

_NODE_NOISE = 1e-5
_MOST_DRIFT = 3e-4
_LEAST_MAGNITUDE = 1e-3
_LARGEST_FLOAT = 1e7
_LARGEST_INTEGER = 1e4
_FIRST_EVALUATED_OPSET = {"QuantizeLinear": 19, "DequantizeLinear": 19}
"""`onnx.reference` lacks earlier versions of these, which mean the same."""


class UnfitError(Exception):
    """The proposed node does not suit the values that there are."""


def require(condition):
    if not condition:
        raise UnfitError


class Trial(NamedTuple):
    exact: np.ndarray
    raised: np.ndarray
    lowered: np.ndarray

    @classmethod
    def of(cls, array):
        return cls(*[np.asarray(array)] * 3)

    def map(self, function):
        return Trial(*(np.asarray(function(array)) for array in self))

    def with_noise(self, random, size):
        if self.exact.dtype.kind != "f":
            return self
        noise = (random.random(self.exact.shape, np.float32) - 0.5) * (2 * size)
        copies = self.raised * (1 + noise), self.lowered * (1 - noise)
        return Trial(self.exact, *map(np.asarray, copies))


class Evaluator:
    def __init__(self, opset, random):
        self.opset, self.random = opset, random
        self.most_elements = 4000
        self._programs = {}

    def admit(self, node, types):
        """Prepares to run `node`. `types` has the TypeProto of each input, by name."""
        if node.op_type in _CONTROL_FLOW:
            return
        inputs = [helper.make_value_info(name, declared) for name, declared in types.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        graph = helper.make_graph([node], "node", inputs, outputs)
        opset = max(self.opset, _FIRST_EVALUATED_OPSET.get(node.op_type, 0))
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        try:
            # This holds the node to its opset's attributes and types, as the evaluator does not.
            schema = onnx.defs.get_schema(node.op_type, self.opset)
            onnx.shape_inference.infer_node_outputs(schema, node, types)
            self._programs[node.name] = ReferenceEvaluator(model)
        except Exception as error:  # onnx has no common base for its errors.
            raise UnfitError from error

    def run(self, node, scope, may_drift=False):
        """A `Trial` for each output. `scope` has those of the names that the node can see."""
        if interpret := _CONTROL_FLOW.get(node.op_type):
            attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            inputs = [scope[name] if name else None for name in node.input]
            results = interpret(
                lambda body, *given: self._call(body, given, scope), *inputs, **attributes
            )
        else:
            operands = {name: scope[name] for name in node.input if name}
            copies = [
                self._compute(node, {name: trial[i] for name, trial in operands.items()})
                for i in range(len(Trial._fields))
            ]
            results = [Trial(*arrays) for arrays in zip(*copies, strict=True)]
        for result in results:
            require(0 < result.exact.size <= self.most_elements and result.exact.ndim <= 6)
            require(may_drift or _is_tame(result))
        return [result.with_noise(self.random, _NODE_NOISE) for result in results]

    def _call(self, body, arguments, outer):
        scope = outer | {t.name: Trial.of(numpy_helper.to_array(t)) for t in body.initializer}
        scope.update(zip((value.name for value in body.input), arguments, strict=True))
        for node in body.node:
            scope.update(zip(node.output, self.run(node, scope), strict=True))
        return [scope[value.name] for value in body.output]

    def _compute(self, node, operands):
        wide = {
            k: x.astype(np.float64) if x.dtype == np.float32 else x for k, x in operands.items()
        }
        try:
            with warnings.catch_warnings(action="ignore"):
                results = [np.asarray(y) for y in self._programs[node.name].run(None, wide)]
                if node.op_type == "Cast":
                    require(_is_defined_cast(wide[node.input[0]], results[0].dtype))
                elif all(x.dtype != np.float64 for x in operands.values()):
                    return [y.astype(np.float32) if y.dtype == np.float64 else y for y in results]
                return results
        except Exception as error:  # The evaluator lets NumPy's own errors through.
            raise UnfitError from error


def _is_defined_cast(x, dtype):
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return True
    return np.iinfo(dtype).min <= x.min() and x.max() <= np.iinfo(dtype).max


def _is_tame(trial):
    if any(copy.shape != trial.exact.shape for copy in trial):
        return False
    is_float = trial.exact.dtype.kind == "f"
    exact = trial.exact if is_float else trial.exact.astype(np.float64)
    magnitude = np.max(np.abs(exact))
    largest = _LARGEST_FLOAT if is_float else _LARGEST_INTEGER
    return (magnitude == 0 or _LEAST_MAGNITUDE < magnitude < largest) and all(
        np.max(np.abs(exact - copy)) <= _MOST_DRIFT * magnitude * is_float for copy in trial[1:]
    )


def _stack(rows, axis=0):
    require(rows)
    return Trial(*(np.stack(copies, axis) for copies in zip(*rows, strict=True)))


def _if(call, condition, then_branch, else_branch):
    return call(then_branch if condition.exact.item() else else_branch)


def _loop(call, trips, goes_on, *carried, body):
    count = len(carried)
    goes_on = goes_on or Trial.of(True)
    stacks = [[] for _ in body.output[1 + count :]]
    for step in range(trips.exact.item()):
        if not goes_on.exact.item():
            break
        goes_on, *results = call(body, Trial.of(np.int64(step)), goes_on, *carried)
        carried = results[:count]
        for stack, row in zip(stacks, results[count:], strict=True):
            stack.append(row)
    return [*carried, *map(_stack, stacks)]


def _scan(call, *inputs, body, num_scan_inputs, scan_input_axes, scan_input_directions, **layout):
    """Of one sequence, into one stack."""
    *states, sequence = inputs
    ordered = sequence.map(lambda array: np.moveaxis(array, scan_input_axes[0], 0))
    slices = [Trial(*map(np.asarray, copies)) for copies in zip(*ordered, strict=True)]
    rows = []
    for element in slices[:: -1 if scan_input_directions[0] else 1]:
        *states, row = call(body, *states, element)
        rows.append(row)
    rows = rows[:: -1 if layout["scan_output_directions"][0] else 1]
    return [*states, _stack(rows, layout["scan_output_axes"][0])]


_CONTROL_FLOW = {"If": _if, "Loop": _loop, "Scan": _scan}
