"""Random graphs agree with the references, and hold all that they are meant to hold."""

import functools
import shlex
import signal
from collections import Counter

import numpy as np
import pytest
from onnx import numpy_helper

import input_patterns
import random_sweep
from random_graphs import RUNS, all_nodes, bodies, joined, shapes_of
from random_sweep import MMA, DisagreementError, Module, judge, modules_of, run_module
from running import require_cpu

CONTROL_FLOW = ("If", "Loop", "Scan")
LAYERS = ("Conv", "MatMul", "Gemm")


@functools.cache
def batch():
    """Without the large graphs, every tenth, which take most of the time to make."""
    return [Module.of_graph(seed).graphs()[0] for seed in range(240) if seed % 10]


@pytest.mark.parametrize(
    ("seeds", "cpu", "kernels"),
    [
        (range(20), "x86-64-v3", ["winograd_conv", "+depthwise_conv"]),
        (range(20, 40), MMA, ["mmalib"]),
        (range(41, 60), "generic", []),
        (range(61, 70), "c7x", []),
        (range(105, 110), "x86-64-v3", ["block_matmul"]),
    ],
    ids=["vector", "mma", "generic", "c7x", "blocks"],
)
def test_a_module_agrees(seeds, cpu, kernels):
    require_cpu(cpu)
    outcome = run_module(*modules_of(seeds, cpu))
    assert not outcome.failures, "\n".join(outcome.failures)
    assert outcome.verdicts.total() == len(seeds)
    for kernel in kernels:
        assert any(kernel in name for name in outcome.kernels), outcome.kernels


def control_flow_features(graph):
    read = {name for node in all_nodes(graph.node) for name in node.input}
    subgraphs = [graph, *(body for node in all_nodes(graph.node) for body in bodies(node))]
    read |= {value.name for subgraph in subgraphs for value in subgraph.output}
    for outer in all_nodes(graph.node):
        for body in bodies(outer):
            own = {x.name for x in (*body.input, *body.initializer)}
            own |= {name for node in body.node for name in node.output}
            if any(name and name not in own for node in body.node for name in node.input):
                yield f"{outer.op_type} that captures"
            for inner in body.node:
                if inner.op_type in CONTROL_FLOW:
                    yield f"{inner.op_type} in {outer.op_type}"
                    if set() < read.intersection(inner.output) < set(inner.output):
                        yield "a nested result unused beside a used one"


def weight_features(graph):
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    makers = {name: node for node in graph.node for name in node.output}
    layers = [node for node in graph.node if node.op_type in LAYERS]
    for name, users in Counter(layer.input[1] for layer in layers).items():
        if users > 1:
            yield "shared weights"
        if name in constants and constants[name].size > 1 and np.ptp(constants[name]) == 0:
            yield "uniform weights" if constants[name].any() else "zero weights"
    for layer in layers:
        source, weights = (makers.get(name) for name in layer.input[:2])
        if not weights or weights.op_type != "DequantizeLinear" or weights.input[0] in makers:
            continue
        if source and source.op_type == "DequantizeLinear":
            yield f"quantised {layer.op_type}"
        elif (steps := constants.get(weights.input[0])) is not None:
            zero_points = constants[weights.input[2]].astype(int)
            yield f"weight-only {steps.dtype}"
            if not np.isin(zero_points, (0, 128)).all():
                yield f"weight-only {steps.dtype} with any zero point"
            if steps.size > 1 and np.ptp(steps.astype(int)) == 0:
                yield f"uniform {steps.dtype} weights"


def input_features(graph):
    for x in (array for value in graph.inputs for array in value.arrays):
        if x.dtype.kind == "f" and x.size >= 100:
            nonzero = np.count_nonzero(x)
            holds = {
                "flat": np.ptp(x) == 0,
                "sparse": 1 < nonzero < x.size / 4,
                "impulse": nonzero == 1,
                "outliers": np.abs(x).max() > 100 * np.median(np.abs(x)) > 0,
                "offset": abs(x.mean()) > 4 * x.std() > 0.1,
            }
            yield from (name for name, is_so in holds.items() if is_so)


def test_a_seeded_batch_has_every_feature():
    found = set()
    for graph in batch():
        proto = joined([graph]).graph
        found.update(control_flow_features(proto), weight_features(proto), input_features(graph))
    wanted = {f"{inner} in {outer}" for inner in CONTROL_FLOW for outer in CONTROL_FLOW}
    wanted |= {f"{op} that captures" for op in CONTROL_FLOW}
    wanted |= {"a nested result unused beside a used one", "quantised Conv", "quantised MatMul"}
    wanted |= {f"{kind} weights" for kind in ("shared", "uniform", "zero", "uniform uint8")}
    wanted |= {f"weight-only {dtype} with any zero point" for dtype in ("int8", "uint8")}
    wanted |= {pattern.__name__ for pattern in input_patterns.PATTERNS}
    assert sorted(wanted - found) == []


def test_a_module_leaves_dimensions_unbounded_and_runs_them_from_one():
    module = Module.numbered(0)
    graphs = module.graphs()
    extents = {
        extent for shape in shapes_of(graphs, module.is_unbounded).values() for extent in shape
    }
    assert {(1, None), (2, None)} <= extents
    open_inputs = [x for graph in graphs for x in graph.inputs if None in x.shape]
    assert {1, 11} <= {shape[x.shape.index(None)] for x in open_inputs for shape in x.shapes}


@pytest.mark.parametrize("is_quantised", [False, True])
def test_the_judge_sees_one_wrong_element_in_the_last_run(is_quantised):
    graph, output = next(
        (graph, y)
        for graph in batch()
        for y in graph.outputs
        if y.dtype == np.float32 and bool(y.unit) == is_quantised and y.arrays[-1].any()
    )
    runs = [{y.name: y.arrays[run].copy() for y in graph.outputs} for run in range(RUNS)]
    judge(graph, runs, units=1)
    last = runs[-1][output.name]
    last.flat[-1] += 2 * output.unit if is_quantised else 0.003 * np.abs(last).max()
    with pytest.raises(DisagreementError, match=f"{output.name} is wrong in run {RUNS - 1}"):
        judge(graph, runs, units=1)


def die_on_one_graph(module):
    if 47 in module.seeds:
        signal.raise_signal(signal.SIGKILL)
    return random_sweep.Outcome(Counter(agreed=len(module.seeds)), Counter(), [])


def test_a_crash_is_traced_to_a_command_that_makes_the_same_graph(monkeypatch):
    monkeypatch.setattr(random_sweep, "compile_and_judge", die_on_one_graph)
    outcome = run_module(Module.numbered(2, MMA))
    assert outcome.verdicts.total() == 19
    (failure,) = outcome.failures
    command = shlex.split(failure.splitlines()[-1])
    assert command == ["./dev", "sweep", "--first", "47", "--graphs", "1", "--cpu", MMA]
    (alone,) = modules_of(range(47, 48), MMA)
    assert joined(alone.graphs()) == joined([Module.numbered(2).graphs()[7]])
