"""Builds small ONNX models for tests.

g = Graph()
x = g.input("x", (1, 3, 8, 8))
y = g.Relu(g.Conv(x, g.weights(4, 3, 3, 3), pads=[1, 1, 1, 1], name="conv"))
model = g.model(y)
"""

import functools

import numpy as np
import onnx
from onnx import helper, numpy_helper

IR_VERSION = 10


class Graph:
    def __init__(self, opset=21, seed=0):
        self.opset = opset
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers = [], [], []
        self.nested = 0

    def input(self, name, shape, dtype=np.float32):
        """An extent is a number, or the name of a symbolic dimension."""
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value, dtype=None, name=None):
        """Python's floats become float32, and its integers int64."""
        array = np.asarray(value, dtype)
        if dtype is None and array.dtype == np.float64 and not hasattr(value, "dtype"):
            array = array.astype(np.float32)
        name = name or f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def weights(self, *shape):
        """Random floats, scaled so that a convolution's result is about as large as its input."""
        values = self.random.standard_normal(shape) / np.sqrt(max(np.prod(shape[1:]), 1))
        return self.constant(values, np.float32)

    def node(self, op, *inputs, name=None, outputs=1, domain=None, **attributes):
        """Adds a node; `g.Relu(x)` is short for `g.node("Relu", x)`.

        An input is a value's name, None if it is left out, or anything that `constant` takes.
        `outputs` is a count, or the names. Returns the output's name, or a list for several.
        """
        stem = f"{op.lower()}{len(self.nodes) + self.nested}"
        if isinstance(outputs, int):
            outputs = [f"{stem}_out{index or ''}" for index in range(outputs)]
        names = ["" if v is None else v if isinstance(v, str) else self.constant(v) for v in inputs]
        self.nodes.append(
            helper.make_node(op, names, outputs, name or stem, domain=domain, **attributes)
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.node, op)

    def subgraph(self, build, **inputs):
        """The nodes that `build` adds, as a graph. It gives the outputs, and `inputs` the types."""
        first = len(self.nodes)
        outputs = [helper.make_empty_tensor_value_info(self.Identity(name)) for name in build()]
        nodes, self.nodes = self.nodes[first:], self.nodes[:first]
        self.nested += len(nodes)
        values = [helper.make_value_info(name, kind) for name, kind in inputs.items()]
        return helper.make_graph(nodes, f"graph{self.nested}", values, outputs)

    def branch(self, condition, then, otherwise, **options):
        sides = {"then_branch": self.subgraph(then), "else_branch": self.subgraph(otherwise)}
        return self.If(condition, **sides, **options)

    def qdq(self, x, scale, zero_point=0, dtype=np.int8):
        """Quantises an activation per tensor, and dequantises it."""
        parameters = self.constant(scale, np.float32), self.constant(zero_point, dtype)
        return self.DequantizeLinear(self.QuantizeLinear(x, *parameters), *parameters)

    def quantised_weights(self, *shape, axis=0):
        """Like `weights`, but int8 behind a per-channel DequantizeLinear."""
        values = self.random.integers(-127, 128, shape, dtype=np.int8)
        scales = self.random.uniform(0.5, 1.5, shape[axis]) / 73
        scales /= np.sqrt(values.size / shape[axis])
        zeros = np.zeros(shape[axis], np.int8)
        return self.DequantizeLinear(values, scales.astype(np.float32), zeros, axis=axis)

    def model(self, *outputs):
        """The outputs get the types that ONNX can infer."""
        graph = helper.make_graph(self.nodes, "test", self.inputs, [], self.initializers)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid(domain, 1) for domain in domains]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        inferred = onnx.shape_inference.infer_shapes(model).graph
        known = {
            tensor.name: helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in self.initializers
        }
        known |= {value.name: value for value in (*inferred.input, *inferred.value_info)}
        model.graph.output.extend(
            known.get(name) or helper.make_empty_tensor_value_info(name) for name in outputs
        )
        return model
