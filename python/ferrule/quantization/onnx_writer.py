"""Writes a recipe's roundings into an ONNX graph, with standard operators only."""

from typing import Any, NamedTuple

import numpy as np
import onnx

from ..precision.graph import Op, Role
from ..tensors.files import Array
from . import onnx_graph
from .network import IntegerWeights, Operand, Recipe, Scale
from .onnx_operators import Product
from .onnx_preparation import opset_of
from .per_token import LEAST_TOKEN_HIGH, TOKEN_OFFSET, TOKEN_STEPS

_OPSET_WITH_AXES_AS_INPUT = 18


class _Read(NamedTuple):
    values: str
    scales: str = ""
    """Set, with `offsets`, if each row has its own."""
    offsets: str = ""


class Writer:
    """Rewrites `model` in place, and leaves the constants that it adds in `constants`.

    With `simulates`, a product of integers is written as one of floats with the same values, which
    ONNX Runtime computes faster.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        ops: list[Op],
        products: dict[Op, Product],
        recipe: Recipe,
        simulates: bool,
    ) -> None:
        self.constants: dict[str, Array] = {}
        self._model, self._recipe, self._products = model, recipe, products
        self._simulates = simulates
        self._ops = {op.name: op for op in ops if op.role is not Role.OUTPUT}
        graph = model.graph
        self._outputs = {value.name for value in graph.output}
        self._taken = onnx_graph.names_in(graph)
        self._nodes: list[onnx.NodeProto] = []
        self._rounded: dict[str, str] = {}
        self._operands: dict[Operand, _Read] = {}
        self._biases = {
            products[op].bias_node: (products[op], weights.bias)
            for op, weights in recipe.weights.items()
            if weights.bias is not None
        }
        self._origin = onnx.NodeProto()

    def write(self) -> None:
        graph = self._model.graph
        for node in graph.node:
            self._origin = node
            self._rewrite(node)
        nodes = onnx.GraphProto(node=self._nodes).node
        del graph.node[:]
        graph.node.extend(nodes)

    def _rewrite(self, node: onnx.NodeProto) -> None:
        op, results = self._ops.get(node.name), list(node.output)
        if node.name in self._biases:
            product, bias = self._biases[node.name]
            node.input[product.bias_index] = self._constant(
                bias.reshape(product.bias_shape), "bias"
            )
        if op and self._recipe.is_per_token(op):
            self._per_token_product(node, op)
        else:
            for index, name in enumerate(node.input):
                node.input[index] = self._read(op, name).values
            if op in self._recipe.weights:
                weights = self._dequantised(self._recipe.weights[op])
                node.input[self._products[op].weights_index] = weights
            self._nodes.append(node)
        for index, name in enumerate(results):
            if scale := self._recipe.results.get(name):
                # The caller's name must go to the rounded value.
                is_output = name in self._outputs
                node.output[index] = self._fresh(f"{name}.unrounded") if is_output else name
                self._rounded[name] = self._round(node.output[index], scale, name * is_output)

    def _read(self, op: Op | None, tensor: str) -> _Read:
        source = self._rounded.get(tensor, tensor)
        operand = self._recipe.operands.get((op, tensor)) if op else None
        if operand is None:
            return _Read(source)
        if operand not in self._operands:
            if operand.factors is not None:
                source = self._add("Mul", "smooth", source, operand.factors)
            self._operands[operand] = (
                _Read(self._round(source, operand.scale)) if operand.scale else self._rows(source)
            )
        return self._operands[operand]

    def _round(self, tensor: str, scale: Scale, result: str = "") -> str:
        step = self._constant(np.float32(scale.step), "scale")
        zero = self._constant(np.array(scale.zero_point, scale.dtype), "zero_point")
        integers = self._add("QuantizeLinear", "quantize", tensor, step, zero)
        return self._add("DequantizeLinear", "dequantize", integers, step, zero, result=result)

    def _dequantised(self, weights: IntegerWeights) -> str:
        axis: dict[str, Any] = {} if weights.axis is None else {"axis": weights.axis}
        zeros = np.zeros(weights.scales.shape, weights.values.dtype)
        return self._add(
            "DequantizeLinear", "weights", weights.values, weights.scales, zeros, **axis
        )

    def _rows(self, tensor: str) -> _Read:
        def end(reduction: str, role: str, bound: str, limit: float) -> str:
            if opset_of(self._model) >= _OPSET_WITH_AXES_AS_INPUT:
                found = self._add(reduction, role, tensor, np.array([-1], np.int64))
            else:
                found = self._add(reduction, role, tensor, axes=[-1])
            return self._add(bound, role, found, np.float32(limit))

        high = end("ReduceMax", "high", "Max", LEAST_TOKEN_HIGH)
        low = end("ReduceMin", "low", "Min", 0)
        width = self._add("Sub", "width", high, low)
        inverse = self._add("Div", "inverse", np.float32(TOKEN_STEPS), width)

        def in_steps(values: str) -> str:
            return self._add("Round", "round", self._add("Mul", "steps", values, inverse))

        offsets = self._add("Add", "offsets", in_steps(low), np.float32(TOKEN_OFFSET))
        integers = self._add("Sub", "centre", in_steps(tensor), offsets)
        if not self._simulates:
            integers = self._add("Cast", "quantize", integers, to=onnx.TensorProto.INT8)
        return _Read(integers, self._add("Div", "scales", width, np.float32(TOKEN_STEPS)), offsets)

    def _per_token_product(self, node: onnx.NodeProto, op: Op) -> None:
        """`node` becomes the last of the nodes that take its place."""
        weights = self._recipe.weights[op]
        rows, scales, offsets = self._read(op, node.input[0])
        matrix, totals = weights.as_columns()
        matrix, floats = np.ascontiguousarray(matrix), onnx.TensorProto.FLOAT
        if self._simulates:
            sums = self._add("MatMul", "", rows, self._add("Cast", "weights", matrix, to=floats))
        else:
            sums = self._add("MatMulInteger", "", rows, matrix)
            sums = self._add("Cast", "sums", sums, to=floats)
        sums = self._add("Add", "uncentre", sums, self._add("Mul", "totals", offsets, totals))
        by_row = self._add("Mul", "by_row", sums, scales)
        operands = [by_row, self._constant(weights.scales, "scale")]
        node.op_type = "Mul"
        if bias := "".join(node.input[2:]):
            operands = [self._add("Mul", "by_column", *operands), self._rounded.get(bias, bias)]
            node.op_type = "Add"
        node.name = self._fresh(f"{node.name}.dequantize")
        del node.input[:], node.attribute[:]
        node.input.extend(operands)
        self._nodes.append(node)

    def _add(
        self, operator: str, role: str, *inputs: Any, result: str = "", **attributes: Any
    ) -> str:
        """A node named after the one that is being rewritten; with no `role`, exactly so."""
        name = self._fresh(f"{self._origin.name}.{role}") if role else self._origin.name
        result = result or self._fresh(f"{name}.result")
        names = [x if isinstance(x, str) else self._constant(x, f"{role}.value") for x in inputs]
        node = onnx.helper.make_node(operator, names, [result], name, **attributes)
        node.metadata_props.extend(self._origin.metadata_props)
        self._nodes.append(node)
        return result

    def _constant(self, value: Any, role: str) -> str:
        name = self._fresh(f"{self._origin.name}.{role}")
        self.constants[name] = np.asarray(value)
        return name

    def _fresh(self, stem: str) -> str:
        name, count = stem, 0
        while name in self._taken:
            count += 1
            name = f"{stem}@{count}"
        self._taken.add(name)
        return name
