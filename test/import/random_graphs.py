"""A seeded generator of small graphs over most operators, element types and opsets.

A recipe proposes a node, and `onnx.reference` evaluates it at once. The node is kept if it runs,
stays small and finite, and is well conditioned: with a little noise after every node its result
must hardly move. So two correct implementations agree on every graph, even one that rounds or
compares.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from graphs import Graph
from node_recipes import RECIPES, UnfitError

OPSETS = (9, 11, 13, 17, 18, 21, 23)
SYMBOL = "n"
SYMBOL_VALUES = (2, 5)
"""The bounds of the symbolic dimension, at both of which a graph is run."""

_MOST_ELEMENTS = 4000
_LARGEST_MAGNITUDE = 1e4
_NOISE = 1e-5
_MOST_DRIFT = 3e-4
_ATTEMPTS = 60


@dataclass(eq=False)
class Value:
    name: str
    arrays: list
    """At each value of the symbol."""
    noisy: list

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shape(self):
        """A size that varies is None."""
        sizes = zip(*(array.shape for array in self.arrays), strict=True)
        return tuple(first if first == last else None for first, last in sizes)

    @property
    def least_shape(self):
        return self.arrays[0].shape


class RandomGraph:
    """Its names start with its seed, so that several can share a model."""

    def __init__(self, seed, opset):
        self.seed, self.opset = seed, opset
        self.g = Graph(opset, seed)
        self.random = self.g.random
        self.is_symbolic = self.random.random() < 0.4
        self.inputs, self.values, self._read = [], [], set()
        rank = self.pick([1, 2, 3, 3, 4, 4, 4, 4, 5])
        shape = [self.pick([1, 2, 3, 4, 5, 6, 8, 9, 17][: 15 - 2 * rank]) for _ in range(rank)]
        if self.is_symbolic:
            shape[self.pick([0, 0, rank - 1, self.between(0, rank - 1)])] = None
        self.values.append(self.input(shape, self.pick(["f4"] * 10 + ["f8", "i4", "i8", "u1"])))
        wanted = self.between(3, 12)
        for _ in range(_ATTEMPTS):
            if len(self.g.nodes) < wanted:
                self._attempt(self.pick(RECIPES))
        made = [value for value in self.values if value not in self.inputs]
        self.outputs = [v for v in made if v.name not in self._read or self.random.random() < 0.15]
        self.outputs = self.outputs or self.inputs

    def pick(self, choices):
        if not len(choices):
            raise UnfitError
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return self.pick(range(low, high + 1))

    def sample(self, shape, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return np.asarray(self.random.standard_normal(shape), dtype)
        low, high = {"b": (0, 2), "u": (0, 12), "i": (-9, 10)}[dtype.kind]
        return np.asarray(self.random.integers(low, high, shape), dtype)

    def input(self, shape, dtype):
        name = f"g{self.seed}_in{len(self.inputs)}"
        self.g.input(name, [SYMBOL if size is None else size for size in shape], dtype)
        arrays = [self.sample([n if s is None else s for s in shape], dtype) for n in SYMBOL_VALUES]
        self.inputs.append(Value(name, arrays, arrays))
        return self.inputs[-1]

    def node(self, op, *inputs, outputs=1, **attributes):
        """As `Graph.node`, on `Value`s."""
        stem = f"g{self.seed}_{len(self.g.nodes)}"
        operands = [self._operand(x, f"{stem}_c{i}") for i, x in enumerate(inputs)]
        names = [f"{stem}_{i}" for i in range(outputs)]
        given = [x.name if x else None for x in operands]
        self.g.node(op, *given, name=f"{stem}_{op}", outputs=names, **attributes)
        exact, noisy = self._evaluate([x for x in operands if x])
        results = []
        for name, arrays, drifted in zip(names, exact, noisy, strict=True):
            for array, other in zip(arrays, drifted, strict=True):
                _require_tame(array, other)
            results.append(Value(name, list(arrays), [self._with_noise(x) for x in drifted]))
        self.values += results
        self._read.update(given)
        return results[0]

    def _operand(self, x, name):
        if x is None or isinstance(x, Value):
            return x
        self.g.constant(x, name=name)
        arrays = [onnx.numpy_helper.to_array(self.g.initializers[-1])] * len(SYMBOL_VALUES)
        return Value(name, arrays, arrays)

    def _evaluate(self, operands):
        """Each output at each value of the symbol, without noise and with it."""
        node = self.g.nodes[-1]
        declared = {
            x.name: helper.make_tensor_value_info(
                x.name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for x in operands
        }
        results = [helper.make_empty_tensor_value_info(name) for name in node.output]
        graph = helper.make_graph([node], "node", list(declared.values()), results)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opset)
            types = {name: value.type for name, value in declared.items()}
            # This holds the node to its opset's attributes and types, as the evaluator does not.
            onnx.shape_inference.infer_node_outputs(schema, node, types)
            evaluator = ReferenceEvaluator(model)

            def run(feeds):
                runs = [evaluator.run(None, {k: v[i] for k, v in feeds.items()}) for i in (0, 1)]
                return [[np.asarray(y) for y in output] for output in zip(*runs, strict=True)]

            with warnings.catch_warnings(action="ignore"):
                exact = run({x.name: x.arrays for x in operands})
                return exact, run({x.name: x.noisy for x in operands})
        except Exception as error:  # The evaluator lets NumPy's own errors through.
            raise UnfitError from error

    def _with_noise(self, array):
        if array.dtype.kind != "f":
            return array
        noise = self.random.uniform(-_NOISE, _NOISE, array.shape)
        return np.asarray(array * (1 + noise), array.dtype)

    def _attempt(self, recipe):
        lists = (self.g.nodes, self.g.initializers, self.g.inputs, self.inputs, self.values)
        lengths, read = [len(items) for items in lists], set(self._read)
        try:
            recipe(self, self.pick(self.values[-3:] * 3 + self.values))
        except UnfitError:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            self._read = read


def _require_tame(array, noisy):
    if not 0 < array.size <= _MOST_ELEMENTS or array.ndim > 6 or array.shape != noisy.shape:
        raise UnfitError
    if not np.isfinite(array).all():
        raise UnfitError
    magnitude = np.max(np.abs(array.astype(np.float64)))
    drift = np.max(np.abs(array.astype(np.float64) - noisy))
    allowed = _MOST_DRIFT * magnitude if array.dtype.kind == "f" else 0
    if not (drift <= allowed and (magnitude == 0 or 1e-3 < magnitude < _LARGEST_MAGNITUDE)):
        raise UnfitError


def joined(graphs):
    """One model that holds all of `graphs`, which share an opset."""
    g = Graph(graphs[0].opset)
    for graph in graphs:
        g.nodes += graph.g.nodes
        g.inputs += graph.g.inputs
        g.initializers += graph.g.initializers
    return g.model(*(value.name for graph in graphs for value in graph.outputs))
