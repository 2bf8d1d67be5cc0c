"""Walks a decomposed program's graph, and translates each operation."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from . import locations, unsupported
from .onnx_graph import Graph, UnsupportedError, Value, require, shape_of
from .translations import TRANSLATIONS, complex_numbers, sizes
from .translations.complex_numbers import Complex
from .translations.table import bind

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def convert(g: Graph, module: GraphModule, inputs: Sequence[Any]) -> list[Any]:
    """Adds the module's operations to the graph, and returns the module's outputs."""
    values: dict[Node, Any] = {}
    remaining = iter(inputs)
    for node in module.graph.nodes:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "placeholder":
            values[node] = _as_traced(g, next(remaining), node.meta.get("val"))
        elif node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(module)
        elif node.op == "output":
            return list(args[0]) if isinstance(args[0], list | tuple) else [args[0]]
        elif node.target is operator.getitem:
            values[node] = args[0][args[1]]
        elif node.users:  # The rest are assertions, which the compiled model does not make.
            values[node] = _operation(g, node, args, kwargs)
    raise AssertionError("a graph ends with its output")


def _operation(g: Graph, node: Node, args: Any, kwargs: Any) -> Any:
    g.place, example = locations.place_of(node), node.meta.get("val")
    g.result = example
    try:
        if isinstance(example, _SYMBOLIC) and example.node.expr.is_number:
            return example.node.pytype(example.node.expr)
        if isinstance(example, int | float):
            return example
        examples = example if isinstance(example, list | tuple) else [example]
        if all(map(_is_empty, examples)):
            return pytree.tree_map(lambda e: _nothing(g, e), example)
        result = _translate(g, node.target, args, kwargs)
        if isinstance(example, list | tuple):
            result = [*result, *(_missing(g, node, e) for e in example[len(result) :])]
        return _as_traced(g, result, example)
    except UnsupportedError as error:
        operands = [v for v in pytree.tree_leaves((args, kwargs)) if isinstance(v, Value | Complex)]
        tensors = [v.real if isinstance(v, Complex) else v for v in operands]
        if isinstance(example, list | tuple):
            return unsupported.placeholder(g, node, tensors, example, str(error))
        return unsupported.placeholder(g, node, tensors, [example], str(error))[0]


def _is_empty(example: Any) -> bool:
    return 0 in shape_of(example) and all(isinstance(size, int) for size in shape_of(example))


def _missing(g: Graph, node: Node, example: torch.Tensor) -> Any:
    """A further result, which a translation may leave out since models seldom read it."""
    if _is_empty(example):
        return _nothing(g, example)
    return unsupported.placeholder(g, node, [], [example], "only its first result is supported")[0]


def _nothing(g: Graph, example: torch.Tensor) -> Any:
    empty = g.constant(np.zeros(shape_of(example)), example.dtype.to_real()).like(example)
    return Complex(empty, empty) if example.is_complex() else empty


def _translate(g: Graph, target: Any, args: Any, kwargs: Any) -> Any:
    name = unsupported.name_of(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        require(name in _CONTROL_FLOW and not kwargs, unsupported.NO_TRANSLATION)
        return _CONTROL_FLOW[name](g, *args)
    if not isinstance(target, torch._ops.OpOverload):
        result = sizes.arithmetic(g, target, args)
        require(result is not None, unsupported.NO_TRANSLATION)
        return result
    arguments = bind(target, args, kwargs)
    leaves = pytree.tree_leaves((arguments, g.result))
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]
    require(all(t.layout == torch.strided for t in tensors), "sparse tensors are not supported")
    if any(isinstance(v, Complex | complex) for v in leaves) or any(map(torch.is_complex, tensors)):
        return complex_numbers.translate(g, target, arguments)
    require(name in TRANSLATIONS, unsupported.NO_TRANSLATION)
    return TRANSLATIONS[name](g, target, arguments)


def _as_traced(g: Graph, result: Any, example: Any) -> Any:
    """The result, with the type that PyTorch traced for it, and with its example."""
    if isinstance(example, list | tuple):
        return [_as_traced(g, r, e) for r, e in zip(result, example, strict=True)]
    if isinstance(result, Complex):
        parts = (part.to(example.dtype.to_real()) for part in (result.real, result.imaginary))
        return Complex(*(part.like(example) for part in parts))
    if not isinstance(result, Value) or example is None:
        return result
    dtype = example.dtype if torch.is_tensor(example) else sizes.number_type(example)
    return result.to(dtype).like(example)


def _outputs(g: Graph, module: GraphModule, inputs: Sequence[Any]) -> list[Value]:
    results = convert(g, module, inputs)
    require(all(isinstance(r, Value | int) for r in results), "its body must give real tensors")
    return [result if isinstance(result, Value) else g.constant(result) for result in results]


def _condition(g: Graph, value: Any) -> Any:
    return g.reshape(g.operand(value, torch.bool), [])


def _cond(
    g: Graph, predicate: Any, then: GraphModule, otherwise: GraphModule, operands: Any
) -> Any:
    first = g.nested([], lambda: _outputs(g, then, operands))
    second = g.nested([], lambda: _outputs(g, otherwise, operands))
    types = [value.dtype for value in first.outputs]
    return g.If(_condition(g, predicate), then_branch=first, else_branch=second, dtype=types)


def _while_loop(g: Graph, test: GraphModule, step: GraphModule, carried: Any, others: Any) -> Any:
    def holds(values: Sequence[Value]) -> Any:
        return _condition(g, convert(g, test, [*values, *others])[0])

    def iteration(_count: Value, _condition: Value, *values: Value) -> list[Value]:
        following = _outputs(g, step, [*values, *others])
        return [holds(following), *following]

    starts = [value if isinstance(value, Value) else g.constant(value) for value in carried]
    types, place = [value.dtype for value in starts], g.place
    body = g.nested([g.new_value(t) for t in (torch.int64, torch.bool, *types)], iteration)
    first = holds(starts)
    g.place = place
    return g.Loop(None, first, *starts, body=body, dtype=types)


def _scan(g: Graph, step: GraphModule, starts: Any, sequences: Any, others: Any) -> Any:
    inputs = [g.new_value(value.dtype) for value in (*starts, *sequences)]
    body = g.nested(inputs, lambda *values: _outputs(g, step, [*values, *others]))
    types = [value.dtype for value in body.outputs]
    return g.Scan(*starts, *sequences, body=body, num_scan_inputs=len(sequences), dtype=types)


_CONTROL_FLOW: dict[str, Any] = {"cond": _cond, "while_loop": _while_loop, "scan": _scan}
