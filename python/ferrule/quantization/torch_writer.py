"""Writes a recipe's roundings into a PyTorch graph, with the operators that PT2E writes."""

import copy
import operator
from typing import Any

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # Registers the operators.
from torch.fx import GraphModule, Node

from ..precision.graph import Op
from ..tensors.files import Array
from ..torch import operators
from ..torch.program_view import ProgramView
from .network import IntegerWeights, Operand, Recipe, Scale
from .per_token import LEAST_TOKEN_HIGH, TOKEN_OFFSET, TOKEN_STEPS

_QUANTISED = torch.ops.quantized_decomposed
_SOURCE_KEYS = ("stack_trace", "nn_module_stack")


Rows = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""Integers, and each row's step and offset."""


def quantised_rows(x: torch.Tensor) -> Rows:
    high = x.amax(-1, keepdim=True).clamp_min(LEAST_TOKEN_HIGH)
    low = x.amin(-1, keepdim=True).clamp_max(0)
    width = high - low
    inverse = width.reciprocal() * TOKEN_STEPS
    offsets = (low * inverse).round() + TOKEN_OFFSET
    return ((x * inverse).round() - offsets).to(torch.int8), width / TOKEN_STEPS, offsets


def product_of_rows(
    rows: Rows, matrix: torch.Tensor, totals: torch.Tensor, scales: torch.Tensor, simulates: bool
) -> torch.Tensor:
    integers, steps, offsets = rows
    if simulates:
        sums = integers.float() @ matrix.float()
    else:
        sums = torch._int_mm(integers.reshape(-1, matrix.shape[0]), matrix)
        sums = sums.reshape(*integers.shape[:-1], matrix.shape[1]).float()
    return (sums + offsets * totals) * steps * scales


class Writer:
    """The functions above stay calls in the graph, until an export traces them.

    With `simulates`, a product of integers is one of floats with the same values, which PyTorch
    computes faster on most processors.
    """

    def __init__(
        self, module: GraphModule, view: ProgramView, recipe: Recipe, simulates: bool
    ) -> None:
        self._module, self._view, self._recipe, self._simulates = module, view, recipe, simulates
        self._graph = copy.deepcopy(module.graph)
        self._nodes = {
            old.name: new for old, new in zip(module.graph.nodes, self._graph.nodes, strict=True)
        }
        self._constants: dict[str, torch.Tensor] = {}
        self._rounded: dict[str, Node] = {}
        self._operands: dict[Operand, Node] = {}
        self._origin: Any = None

    def write(self) -> GraphModule:
        for op, original in self._view.nodes.items():
            self._origin = self._nodes[original.name]
            with self._graph.inserting_before(self._origin):
                self._rewrite(op, self._origin)
            for name in op.outputs:
                if scale := self._recipe.results.get(name):
                    self._round_result(name, scale)
        for node in reversed(self._module.graph.nodes):
            if node in self._view.constants and node.users and not self._nodes[node.name].users:
                self._graph.erase_node(self._nodes[node.name])
        root = {
            node.target: operator.attrgetter(node.target)(self._module)
            for node in self._graph.nodes
            if node.op in ("get_attr", "call_module") and node.target not in self._constants
        } | self._constants
        return GraphModule(root, self._graph)

    def _rewrite(self, op: Op, node: Node) -> None:
        weights = self._recipe.weights.get(op)
        if weights and weights.bias is not None:
            bias = operators.bias_of(node)
            assert bias
            node.replace_input_with(bias, self._constant(weights.bias, "bias"))
        if weights and self._recipe.is_per_token(op):
            self._per_token_product(op, node, weights)
            return
        for name in op.inputs:
            if (op, name) in self._recipe.operands:
                node.replace_input_with(self._current(name), self._read(op, name))
        if weights:
            (factor,) = self._view.weights(op)
            node.replace_input_with(self._nodes[factor.name], self._dequantised(weights))

    def _current(self, name: str) -> Node:
        return self._rounded.get(name, self._nodes[name])

    def _round_result(self, name: str, scale: Scale) -> None:
        result = self._nodes[name]
        readers = list(result.users)
        with self._graph.inserting_before(result.next):
            self._rounded[name] = self._round(result, scale)
        for reader in readers:
            reader.replace_input_with(result, self._rounded[name])

    def _read(self, op: Op, name: str) -> Node:
        operand, source = self._recipe.operands[op, name], self._current(name)
        if operand not in self._operands:
            if operand.factors is not None:
                factors = self._constant(operand.factors, "smoothing")
                source = self._call(torch.ops.aten.mul.Tensor, source, factors)
            scale = operand.scale
            rounded = self._round(source, scale) if scale else self._call(quantised_rows, source)
            self._operands[operand] = rounded
        return self._operands[operand]

    def _round(self, tensor: Node, scale: Scale) -> Node:
        parameters = scale.step, scale.zero_point, *_limits(scale.dtype)
        integers = self._call(_QUANTISED.quantize_per_tensor.default, tensor, *parameters)
        return self._call(_QUANTISED.dequantize_per_tensor.default, integers, *parameters)

    def _dequantised(self, weights: IntegerWeights) -> Node:
        values, limits = self._constant(weights.values, "weights"), _limits(weights.values.dtype)
        if weights.axis is None:
            operation = _QUANTISED.dequantize_per_tensor.default
            return self._call(operation, values, float(weights.scales), 0, *limits)
        scales = self._constant(weights.scales, "scales")
        zeros = self._constant(np.zeros(weights.scales.shape, np.int64), "zero_points")
        operation = _QUANTISED.dequantize_per_channel.default
        return self._call(operation, values, scales, zeros, weights.axis, *limits)

    def _per_token_product(self, op: Op, node: Node, weights: IntegerWeights) -> None:
        matrix, totals = weights.as_columns()
        result = self._call(
            product_of_rows,
            self._read(op, op.inputs[0]),
            self._constant(matrix if self._simulates else np.ascontiguousarray(matrix), "weights"),
            self._constant(totals, "totals"),
            self._constant(weights.scales, "scales"),
            self._simulates,
        )
        if bias := operators.bias_of(node):
            result = self._call(torch.ops.aten.add.Tensor, result, bias)
        node.replace_all_uses_with(result)
        self._graph.erase_node(node)
        self._nodes[op.outputs[0]] = result

    def _call(self, function: Any, *arguments: Any) -> Node:
        node = self._graph.call_function(function, arguments)
        node.meta.update({key: x for key, x in self._origin.meta.items() if key in _SOURCE_KEYS})
        return node

    def _constant(self, value: Array, role: str) -> Node:
        name = f"quantised_{self._origin.name}_{role}"
        self._constants[name] = torch.from_numpy(value)
        return self._graph.create_node("get_attr", name)


def _limits(dtype: np.dtype[Any]) -> tuple[int, int, torch.dtype]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max, getattr(torch, dtype.name)
