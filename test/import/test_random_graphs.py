"""Random graphs agree with ONNX Runtime and onnx.reference. Ten graphs share a compiled module."""

from collections import Counter

import pytest

import ferrule
from ferrule import reference
from ferrule.contract import MODEL_TOLERANCE, compare_float
from random_graphs import OPSETS, SYMBOL, SYMBOL_VALUES, RandomGraph, joined
from running import compile_for

GRAPHS_PER_MODULE = 10


def agree(first, second):
    return compare_float([first], [second], MODEL_TOLERANCE).passed


def run_together(graphs, cpu):
    """Each output by its name, at each value of the symbol."""
    inputs = [x for graph in graphs for x in graph.inputs]
    names = [y.name for graph in graphs for y in graph.outputs]
    shapes = {
        x.name: [size or SYMBOL_VALUES for size in x.shape] for x in inputs if None in x.shape
    }
    with ferrule.VirtualMachine(compile_for(joined(graphs), cpu, shapes=shapes).path) as vm:
        runs = [vm.run([x.arrays[i] for x in inputs]) for i in range(len(SYMBOL_VALUES))]
    return dict(zip(names, zip(*runs, strict=True), strict=True))


def judge(graph, results):
    """Where the references differ from each other, Ferrule must agree with one of them."""
    try:
        session = reference.onnx_runtime(joined([graph]))
        runs = [session([x.arrays[i] for x in graph.inputs]) for i in range(len(SYMBOL_VALUES))]
    except ferrule.RunError:
        runs = None
    verdict = "both references" if runs else "onnx.reference; ONNX Runtime lacks a kernel"
    for number, output in enumerate(graph.outputs):
        for i, (ours, expected) in enumerate(zip(results[output.name], output.arrays, strict=True)):
            theirs = runs[i][number] if runs else expected
            if not agree(ours, expected) and not agree(ours, theirs):
                return f"FAILED: {output.name} at {SYMBOL} = {SYMBOL_VALUES[i]}"
            if not agree(theirs, expected):
                verdict = "one reference; they differ"
    return verdict


def judge_together(graphs, cpu):
    try:
        results = run_together(graphs, cpu)
    except ferrule.Error as error:
        if len(graphs) == 1:
            return [f"FAILED: {error}"]
        alone = [verdict for graph in graphs for verdict in judge_together([graph], cpu)]
        return alone if any("FAILED" in verdict for verdict in alone) else [f"FAILED: {error}"]
    return [judge(graph, results) for graph in graphs]


def check(modules, cpu):
    verdicts, nodes = Counter(), Counter()
    for module in modules:
        seeds = range(module * GRAPHS_PER_MODULE, (module + 1) * GRAPHS_PER_MODULE)
        graphs = [RandomGraph(seed, OPSETS[module % len(OPSETS)]) for seed in seeds]
        nodes.update(node.op_type for graph in graphs for node in graph.g.nodes)
        verdicts.update(judge_together(graphs, cpu))
    print(f"{nodes.total()} nodes of {len(nodes)} operators; agreement with {dict(verdicts)}")
    assert not [verdict for verdict in verdicts if verdict.startswith("FAILED")]


def test_a_small_batch():
    check([4], "native")
    check([5], "generic")


@pytest.mark.slow
def test_two_thousand_graphs_as_portable_c():
    check(range(200), "generic")


@pytest.mark.slow
def test_two_hundred_more_on_the_vector_kernels():
    check(range(200, 220), "native")
