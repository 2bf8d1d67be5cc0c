"""Weights that the first samples do not reach: `check` finds a way to them, or says it did not."""

import copy
import re

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from ferrule.check.reach import Reach
from ferrule.check.samples import Sampler
from ferrule.check.standard import find_standard
from ferrule.driver.source import open_source
from ferrule.folder.interface import Interface
from graphs import Graph
from running import compile_for


def body(g, function, *inputs):
    """The nodes that `function` adds, as a subgraph. Each input is a name, a shape and a type."""
    first = len(g.nodes)
    results = function(*(name for name, _, _ in inputs))
    nodes, stem = g.nodes[first:], g.constant(0)
    del g.nodes[first:]
    own = {name: f"{stem}/{name}" for node in nodes for name in node.output}
    own = {name: new for name, new in own.items() if "/" not in name}
    graph = helper.make_graph(
        nodes,
        stem,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), shape)
            for name, shape, t in inputs
        ],
        [helper.make_empty_tensor_value_info(name) for name in np.atleast_1d(results).tolist()],
    )
    rename(graph, own)
    return graph


def rename(graph, names):
    for value in graph.output:
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            rename(attribute.g, names)


def rare(g, *shape):
    """The weights that `damaged` harms."""
    return g.constant(g.random.standard_normal(shape) / 2, np.float32, name="rare")


def damaged(model, where):
    model = copy.deepcopy(model)
    stored = next(tensor for tensor in model.graph.initializer if tensor.name == "rare")
    values = numpy_helper.to_array(stored).copy()
    values[where] = 0
    stored.CopyFrom(numpy_helper.from_array(values, "rare"))
    return model


def gate(g, condition, x, then=None, name="gate"):
    then = body(g, then or (lambda: g.MatMul(x, rare(g, 4, 4))))
    other = body(g, lambda: g.MatMul(x, g.weights(4, 4)))
    return g.If(condition, then_branch=then, else_branch=other, name=name)


def level(g, x):
    return g.ReduceMean(g.Abs(x), keepdims=0)


def loop(g, trips, x, step):
    inputs = ("i", (), np.int64), ("going", (), np.bool_), ("h", (1, 4), np.float32)
    steps = body(g, lambda i, going, h: [g.Identity(going), g.Tanh(step(i, h))], *inputs)
    return g.Loop(trips, None, x, body=steps)


def loud(g, x):
    return gate(g, g.Greater(g.ReduceMin(g.Mul(x, x), keepdims=0), 1e7), x)


def quiet(g, x):
    return gate(g, g.Less(level(g, g.Mul(x, x)), 1e-4), x)


def nested_flags(g, x):
    first, second = g.input("first", (), np.bool_), g.input("second", (), np.bool_)
    return gate(g, first, x, lambda: gate(g, g.Xor(first, second), x), name="outer")


def late_trip(g, x):
    trips = g.input("n", (), np.int64)
    return loop(g, trips, x, lambda i, h: g.Add(x, gate(g, g.Greater(i, 20), h)))


def experts(g, x):
    choice = g.ArgMax(g.MatMul(x, np.float32(np.c_[np.eye(4), -np.eye(4)])), axis=1, keepdims=0)
    return g.MatMul(x, g.Gather(rare(g, 8, 4, 4), choice))


def by_counter(g, x):
    trips, table = g.input("n", (), np.int64), rare(g, 37, 4, 4)
    return loop(g, trips, x, lambda i, h: g.Add(x, g.MatMul(h, g.Gather(table, i))))


def hashed(g, x):
    rows = g.Mod(g.input("ids", (4,), np.int64), 300)
    return g.Add(x, g.Gather(g.Transpose(rare(g, 4, 300)), rows))


def in_a_scan(g, x):
    table, ids = rare(g, 40, 4), g.input("ids", (3,), np.int64)

    def step(h, item):
        return g.Add(h, g.Gather(table, g.Mod(item, 40)))

    inputs = ("h", (1, 4), np.float32), ("item", (), np.int64)
    return g.Scan(x, ids, body=body(g, step, *inputs), num_scan_inputs=1)


def cells(g, x):
    places = g.Mod(g.input("places", (1, 2), np.int64), [5, 6])
    return g.Add(x, g.GatherND(rare(g, 5, 6, 4), places))


def many_words(g, x):
    return g.Add(x, g.Gather(rare(g, 1200, 4), g.input("id", (1,), np.int64)))


def never(g, x):
    return gate(g, g.Greater(level(g, g.Tanh(x)), 2.0), x)


def build(function):
    g = Graph()
    model = g.model(g.Add(function(g, g.input("x", (1, 4))), g.weights(1, 4)))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    return model


FAULTS = {
    loud: 2,
    quiet: ...,
    nested_flags: 1,
    late_trip: 3,
    experts: 6,
    by_counter: 36,
    hashed: np.s_[:, 171],
    in_a_scan: 23,
    cells: np.s_[3, 4],
}


SLOW = (quiet, late_trip, hashed, cells)


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind in SLOW)) for kind in FAULTS]
)
def test_rare_weights_are_reached(check, kind):
    model = build(kind)
    right = check(model)
    assert right.status == 0, right.out
    assert "(reach)" not in right.out
    assert check(model, compiled=damaged(model, FAULTS[kind])).status == 1


def draw(model, interface, macs):
    sampler = Sampler(find_standard(open_source(model), {}), interface, 0)
    return sampler.draw(None, macs), sampler.reach.findings(is_drawn=True)


def test_the_rows_visited_follow_the_cost_of_a_run():
    model = build(many_words)
    interface = Interface(compile_for(model, "generic").manifest)
    samples, unreached = draw(model, interface, macs=0)
    assert {int(ids[0]) % 1200 for _, ids in samples} == set(range(1200))
    assert not unreached
    samples, (note,) = draw(model, interface, macs=10**10)
    assert len(samples) == 256
    assert note.detail == "256 of the 1200 rows of 'rare' were visited (21.3%)"


def test_a_branch_that_a_state_opens_late(check):
    g = Graph()
    x, count = g.input("x", (1, 4)), g.input("count", (1,))
    following = g.Add(count, 1.0, outputs=["next"])
    model = g.model(g.Add(gate(g, g.Greater(following, 50.0), x), x), following)
    assert check(model, "--state", "count=next", compiled=damaged(model, 0)).status == 1


def test_a_branch_that_no_sample_takes_is_inconclusive(check):
    result = check(build(never))
    assert result.status == 3, result.out
    pattern = r"untested +no input took the then-branch of If 'gate'.*INCONCLUSIVE.*--input"
    assert re.search(pattern, result.out, re.DOTALL)


def test_with_a_given_input_it_is_only_a_note(check):
    result = check(build(never), "--input", np.float32([[1, 2, 3, 4]]))
    assert result.status == 0, result.out
    assert re.search(r"note +no input took the then-branch of If 'gate'", result.out)


def without_weights(g, x):
    return gate(g, g.Greater(level(g, g.Tanh(x)), 2.0), x, lambda: g.Neg(x))


def by_size(g, x):
    return gate(g, g.Greater(g.Size(x), 100), x)


def early_positions(g, x):
    return g.Add(x, g.Gather(rare(g, 50, 4), [0, 1, 2, -1, 49]))


@pytest.mark.parametrize(
    ("kind", "note"),
    [(without_weights, "then-branch"), (by_size, "then-branch"), (early_positions, r"4 of the 50")],
)
def test_other_gaps_leave_the_verdict_alone(check, kind, note):
    result = check(build(kind))
    assert result.status == 0, result.out
    assert re.search(rf"\(reach\) +note .*{note}", result.out), result.out


def test_a_gather_from_no_constant_is_not_watched():
    model = build(lambda g, x: g.Gather(x, [3, 2, 1, 0], axis=1))
    assert not Reach(find_standard(open_source(model), {})).sites
