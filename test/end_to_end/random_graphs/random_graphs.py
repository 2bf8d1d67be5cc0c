"""A seeded generator of graphs over most operators, element types and opsets.

A recipe proposes nodes, and each is evaluated at once on the inputs of every run. They are kept if
they run, stay small and finite, and are well conditioned (`node_evaluation.py`). So two correct
implementations agree on every graph, even one that rounds, compares or branches.
"""

import contextlib
from dataclasses import dataclass

from onnx import helper, numpy_helper

import block_recipes
import flow_recipes
import input_patterns
import large_recipes
import node_recipes
import product_recipes
import quantised_recipes
from graphs import Graph
from node_evaluation import INPUT_NOISE, Evaluator, Trial, UnfitError, require

OPSETS = (9, 11, 13, 17, 18, 21, 23)
RUNS = 3
"""A graph runs on noise, and then on two patterns of `input_patterns.py`."""
SYMBOLS = {"n": (2, 5, 3), "m": (1, 4, 11)}
"""The size of each symbolic dimension in each run. A graph has at most one of them."""

_RECIPES = node_recipes.RECIPES + flow_recipes.RECIPES + quantised_recipes.RECIPES
_LAYERS = [node_recipes.convolution, node_recipes.matrix_product] * 2 + [node_recipes.tied_layers]
_THEMES = (large_recipes.RECIPES, *[flow_recipes.RECIPES, _LAYERS, quantised_recipes.RECIPES] * 2)
_THEMES += (None,) * 3
"""Seeds take these in turn, so that any ten graphs have them all. A graph has one recipe of its
theme among those drawn from all."""
_ATTEMPTS_PER_STEP = 8
_MOST_LARGE_ELEMENTS = 1 << 21


@dataclass(eq=False)
class Value:
    name: str
    trials: list
    """One for each run."""
    is_rounded: bool = False
    """It depends on a quantised activation."""
    unit: float | None = None
    """The step of a quantised layer's result, which the contract lets be a step or two off."""

    @property
    def arrays(self):
        return [trial.exact for trial in self.trials]

    @property
    def dtype(self):
        return self.trials[0].exact.dtype

    @property
    def rank(self):
        return self.trials[0].exact.ndim

    @property
    def shapes(self):
        return [array.shape for array in self.arrays]

    @property
    def shape(self):
        """A size that varies is None."""
        return tuple(s[0] if len(set(s)) == 1 else None for s in zip(*self.shapes, strict=True))

    @property
    def least_shape(self):
        return self.trials[0].exact.shape

    @property
    def declaration(self):
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, element, self.shape)


class RandomGraph:
    """Its names start with its seed, so that several can share a model."""

    def __init__(self, seed, opset):
        self.seed, self.opset = seed, opset
        self.g = Graph(opset, seed)
        self.random = self.g.random
        self.symbol = self.pick(list(SYMBOLS))
        self.depth = 0
        """How many bodies enclose the next node."""
        self.inputs, self.results = [], []
        """`results` are those of the nodes in sight that may become outputs."""
        self.values, self.weights = [], []
        """What recipes may build on, and the weights that they may share."""
        self._named, self._count = {}, 0
        self._evaluator = Evaluator(opset, self.random)
        self._patterns = [None, *(self.pick(input_patterns.PATTERNS) for _ in range(RUNS - 1))]

        turn, place = divmod(seed, len(_THEMES))
        theme = _THEMES[place]
        if theme is large_recipes.RECIPES:
            self._evaluator.most_elements = _MOST_LARGE_ELEMENTS
            while not self._attempt(theme[turn % len(theme)], None):
                pass
            self.grow(self.between(0, 2))
        elif theme:
            self.values.append(self._first_input([2, 2, 3, 4, 4], ["f4"]))
            self.grow(self.between(0, 2))
            self.grow(1, theme)
            self.grow(self.between(0, 3))
        else:
            dtypes = ["f4"] * 6 + ["f8", "i4", "i8", "u1"]
            self.values.append(self._first_input([1, 2, 3, 3, 4, 4, 4, 4, 5], dtypes))
            self.grow(self.between(3, 10))
        self.outputs = self._choose_outputs()
        if theme in (_LAYERS, None) and opset >= block_recipes.FIRST_OPSET:
            earlier = len(self.results)
            self.grow(1, [block_recipes.layers_in_blocks])
            self.outputs += self.results[earlier:]
        if theme in (_LAYERS, quantised_recipes.RECIPES):
            earlier = len(self.results)
            self.grow(1, product_recipes.RECIPES)
            self.outputs += self.results[earlier:][-1:]

    def _first_input(self, ranks, dtypes):
        rank = self.pick(ranks)
        shape = [self.pick([1, 2, 3, 4, 5, 6, 8, 9, 17][: 15 - 2 * rank]) for _ in range(rank)]
        if self.random.random() < 0.4:
            shape[self.pick([0, 0, rank - 1, self.between(0, rank - 1)])] = None
        return self.input(shape, self.pick(dtypes))

    def _choose_outputs(self):
        """Most results that nothing reads, and a few of the others."""
        read = {name for node in all_nodes(self.g.nodes) for name in node.input}
        chances = ((v, 0.1 if v.name in read else 0.85) for v in self.results)
        chosen = [v for v, chance in chances if v.unit or self.random.random() < chance]
        last = self.results[-1:] or self.inputs
        return list(dict.fromkeys(chosen + last))

    def pick(self, choices):
        require(len(choices))
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return self.pick(range(low, high + 1))

    def sample(self, shape, dtype):
        return input_patterns.noise(self.random, shape, dtype)

    def grow(self, steps, recipes=_RECIPES):
        """Applies that many recipes, if they can be found, mostly to the newest values."""
        for _ in range(steps * _ATTEMPTS_PER_STEP):
            if steps:
                x = self.pick(self.values[-2:] * 4 + self.values)
                steps -= self._attempt(self.pick(recipes), x)

    def _attempt(self, recipe, x):
        lists = (self.g.nodes, self.g.initializers, self.g.inputs)
        lists += (self.inputs, self.results, self.values, self.weights)
        lengths = [len(items) for items in lists]
        try:
            recipe(self, x)
        except UnfitError:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            return False
        return True

    def _name(self, role):
        self._count += 1
        return f"g{self.seed}_{role}{self._count}"

    def define(self, role, trials, **properties):
        value = Value(self._name(role), list(trials), **properties)
        self._named[value.name] = value
        return value

    def input(self, shape, dtype):
        """A new input of the model. A size of None is the symbolic dimension."""
        trials = []
        for size, pattern in zip(SYMBOLS[self.symbol], self._patterns, strict=True):
            array = self.sample([extent or size for extent in shape], dtype)
            if pattern:
                pattern(self.random, array)
            trials.append(Trial.of(array).with_noise(self.random, INPUT_NOISE))
        self.inputs.append(self.define("in", trials))
        self.g.input(self.inputs[-1].name, [size or self.symbol for size in shape], dtype)
        return self.inputs[-1]

    def constant(self, data):
        """Takes what `Graph.constant` takes."""
        value = self.define("c", [])
        self.g.constant(data, name=value.name)
        value.trials = [Trial.of(numpy_helper.to_array(self.g.initializers[-1]))] * RUNS
        return value

    def node(self, op, *inputs, **options):
        """As `Graph.node`, on `Value`s. Returns the first result. Recipes may build on all."""
        results = self.private_node(op, *inputs, **options)
        self.results += results
        self.values += results
        return results[0]

    def private_node(self, op, *inputs, outputs=1, may_drift=False, **attributes):
        """Returns all the results, which only the caller knows of."""
        operands = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
        results = [self.define("v", []) for _ in range(outputs)]
        given, names = [x and x.name for x in operands], [y.name for y in results]
        self.g.node(op, *given, name=self._name(op), outputs=names, **attributes)
        node = self.g.nodes[-1]
        self._evaluator.admit(node, {x.name: x.declaration.type for x in operands if x})
        seen = [self._named[name] for inner in all_nodes([node]) for name in inner.input if name]
        for run in range(RUNS):
            trials = self._evaluator.run(node, {x.name: x.trials[run] for x in seen}, may_drift)
            for result, trial in zip(results, trials, strict=True):
                result.trials.append(trial)
        for result in results:
            # With more, the size of a tensor at the limit of an unbounded dimension would overflow.
            require(result.shape.count(None) <= 2)
            result.is_rounded = op == "QuantizeLinear" or any(x.is_rounded for x in seen)
        return results

    @contextlib.contextmanager
    def body(self, *parameters):
        """Opens a subgraph. Yields a function that takes its results and returns the GraphProto."""
        lists = (self.g.nodes, self.g.initializers, self.results, self.values, self.weights)
        starts = [len(items) for items in lists]

        def close(results):
            own = {name for node in self.g.nodes[starts[0] :] for name in node.output}
            outputs = []
            for y in results:
                # ONNX Runtime wants each result to come from a node of the body, and only once.
                outputs.append(y if y.name in own else self.private_node("Identity", y)[0])
                own.discard(y.name)
            return helper.make_graph(
                self.g.nodes[starts[0] :],
                self._name("body"),
                [x.declaration for x in parameters],
                [y.declaration for y in outputs],
                self.g.initializers[starts[1] :],
            )

        self.depth += 1
        try:
            yield close
        finally:
            self.depth -= 1
            for items, start in zip(lists, starts, strict=True):
                del items[start:]


def bodies(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes):
    """With those of their bodies, at every depth."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from all_nodes(body.node)


def joined(graphs):
    """One model that holds all of `graphs`, which share an opset."""
    g = Graph(graphs[0].opset)
    for graph in graphs:
        g.nodes += graph.g.nodes
        g.inputs += graph.g.inputs
        g.initializers += graph.g.initializers
    return g.model(*(value.name for graph in graphs for value in graph.outputs))


def shapes_of(graphs, unbounded=False):
    """The `shapes` with which to compile `joined(graphs)`."""
    shapes = {}
    for graph in graphs:
        sizes = SYMBOLS[graph.symbol]
        extent = (min(sizes), None if unbounded else max(sizes))
        open_inputs = (x for x in graph.inputs if None in x.shape)
        shapes |= {x.name: [size or extent for size in x.shape] for x in open_inputs}
    return shapes
