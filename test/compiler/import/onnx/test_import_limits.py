"""Past a limit, the refusal is quick and names the limit."""

import time

import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule
from graphs import Graph
from running import compile_for


def assert_quickly_refused(model, message):
    start = time.process_time()
    with pytest.raises(ferrule.CompileError, match=message):
        ferrule.compile(model)
    assert time.process_time() - start < 2


def chain_of_functions(depth, calls):
    """Each function calls the next `calls` times."""
    g = Graph()
    model = g.model(g.node("F0", g.input("x", (2,)), domain="local"))
    for level in range(depth):
        op, domain = ("Relu", "") if level == depth - 1 else (f"F{level + 1}", "local")
        body = [helper.make_node(op, [f"v{i}"], [f"v{i + 1}"], domain=domain) for i in range(calls)]
        model.functions.append(
            helper.make_function("local", f"F{level}", ["v0"], [f"v{calls}"], body, [])
        )
    return model


def test_functions_that_stand_for_too_many_nodes_or_nest_too_deeply():
    assert_quickly_refused(chain_of_functions(40, 2), "above the limit of 1000000 nodes")
    assert_quickly_refused(chain_of_functions(65, 1), "nested above the limit of 64 deep")
    assert compile_for(chain_of_functions(60, 1), "generic").manifest["layers"]


def test_a_file_that_is_too_large(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as sparse:
        sparse.truncate(2**31 + 1)
    assert_quickly_refused(tmp_path / "m.onnx", "above ONNX's limit of 2 GiB")


def test_a_shape_that_takes_too_long_to_compute():
    g = Graph()
    ones = g.ConstantOfShape([2**30], value=onnx.numpy_helper.from_array(np.int64([1])))
    model = g.model(g.Unsqueeze(g.input("x", (1,)), g.ReduceMax(ones)))
    assert_quickly_refused(model, "must be known at compile time.*above the limit")


def test_huge_computed_weights_are_not_folded():
    g = Graph()
    model = g.model(g.MatMul(g.input("x", (1, 2**17)), g.ConstantOfShape([2**17, 2**17])))
    start = time.process_time()
    with pytest.raises(ferrule.BudgetError):
        compile_for(model, "generic", max_arena=2**30)
    assert time.process_time() - start < 2
