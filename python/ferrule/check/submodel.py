"""The part of an ONNX model that --outputs, --state and --const select, for a reference to run."""

import copy
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from ..driver.compiler import constant_arguments, state_arguments, text_list
from ..driver.shapes import shape_arguments
from ..errors import InputError
from ..tensors.files import Array
from .frameworks import Reference, input_names


class Part:
    """`options` are those that the compiler has accepted for `whole`."""

    def __init__(self, whole: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self.model = copy.deepcopy(whole)
        graph = self.model.graph
        for text in constant_arguments(options.get("constants")):
            _fix_input(graph, text)
        self._shapes = shape_arguments(options.get("shapes"))
        self._states = dict(_split(graph, text) for text in state_arguments(options.get("state")))
        chosen = [_tensor(graph, name) for name in text_list("outputs", options.get("outputs"))]
        self._outputs = chosen or [
            value.name for value in graph.output if value.name not in self._states.values()
        ]
        self._returned = list(dict.fromkeys([*self._outputs, *self._states.values()]))
        _set_outputs(graph, self._returned)
        if chosen:
            _drop_needless(graph, {*self._returned, *self._states})

    def as_callers_see_it(self) -> onnx.ModelProto:
        """With the compiled model's inputs and outputs. It describes them, but does not run."""
        model = copy.deepcopy(self.model)
        _keep(model.graph.input, [value.name not in self._states for value in model.graph.input])
        _set_outputs(model.graph, self._outputs)
        return model

    def with_states_last(self) -> onnx.ModelProto:
        """A model that returns the compiled model's outputs, and then each state's next value."""
        model = copy.deepcopy(self.model)
        _set_outputs(model.graph, self._outputs)
        for old, new in self._states.items():
            # A tensor may be both an output and a state's next value.
            model.graph.node.append(onnx.helper.make_node("Identity", [new], [f"{old}/next"]))
            model.graph.output.append(onnx.ValueInfoProto(name=f"{old}/next"))
        return model

    def zero_states(self) -> dict[str, Array]:
        inputs = {value.name: value for value in self.model.graph.input}
        return {name: self._zeros(inputs[name]) for name in self._states}

    def keeping_state(self, run: Reference) -> Reference:
        """`run` is a reference for `self.model`. Each call of the result continues the last."""
        names = input_names(self.model)
        values = self.zero_states()

        def step(inputs: Sequence[Array]) -> list[Array]:
            values.update(zip((n for n in names if n not in self._states), inputs, strict=True))
            results = dict(zip(self._returned, run([values[n] for n in names]), strict=True))
            values.update({old: results[new] for old, new in self._states.items()})
            return [results[name] for name in self._outputs]

        return step

    def _zeros(self, state: onnx.ValueInfoProto) -> Array:
        # --shape may fix a state's shape through a dimension that another input shares.
        sizes: dict[str, str] = {}
        for value in self.model.graph.input:
            for name, _, shape in (text.rpartition("=") for text in self._shapes):
                dims = value.type.tensor_type.shape.dim if name == value.name else []
                least = re.findall(r"(\d+)(?:\.\.\d*)?", shape)
                for axis, (dim, size) in enumerate(zip(dims, least, strict=False)):
                    sizes[dim.dim_param or f"{name}_dim{axis}"] = size
                if len(least) == 1:
                    sizes.setdefault(name, least[0])
        tensor = state.type.tensor_type
        extents = [
            int(sizes.get(dim.dim_param or f"{state.name}_dim{axis}", dim.dim_value))
            for axis, dim in enumerate(tensor.shape.dim)
        ]
        return np.zeros(extents, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))


def _fix_input(graph: onnx.GraphProto, text: str) -> None:
    name, _, literal = text.rpartition("=")
    value = next((value for value in graph.input if value.name == name), None)
    if value is None:
        raise InputError(f"--const {name}: the reference model has no such input")
    declared = value.type.tensor_type
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))
    element = re.compile(r"[^\[\],\s]+")
    words = [{"true": "1", "false": "0"}.get(w, w) for w in element.findall(literal.lower())]
    array = np.array([(int if dtype.kind in "biu" else float)(word) for word in words], dtype)
    shape = [d.dim_value if d.HasField("dim_value") else -1 for d in declared.shape.dim]
    if literal.count("[") > 1 or not declared.HasField("shape"):
        zeros = element.sub("0", literal)
        shape = list(
            np.shape(json.loads(f"[{zeros}]" if "," in zeros and "[" not in zeros else zeros))
        )
    array = array.reshape(shape) if -1 in shape else np.resize(array, shape)
    _keep(graph.input, [value.name != name for value in graph.input])
    _keep(graph.initializer, [tensor.name != name for tensor in graph.initializer])
    graph.initializer.append(onnx.numpy_helper.from_array(array, name))


def _split(graph: onnx.GraphProto, text: str) -> tuple[str, str]:
    names = sorted(value.name for value in graph.input if text.startswith(f"{value.name}="))
    if not names:
        raise InputError(f"--state {text}: the reference model has no such input")
    return names[0], _tensor(graph, text.removeprefix(f"{names[0]}="))


def _tensor(graph: onnx.GraphProto, name: str) -> str:
    """A node's name stands for its first output, unless a tensor has it too."""
    if any(name in node.output for node in graph.node):
        return name
    return next((node.output[0] for node in graph.node if node.name == name), name)


def _set_outputs(graph: onnx.GraphProto, names: Sequence[str]) -> None:
    declared = {value.name: copy.deepcopy(value) for value in graph.output}
    del graph.output[:]
    graph.output.extend(declared.get(name, onnx.ValueInfoProto(name=name)) for name in names)


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """A node reads what its subgraphs read."""
    yield from node.input
    for attribute in node.attribute:
        yield from (value.name for value in attribute.g.output)
        for nested in attribute.g.node:
            yield from names_read(nested)


def _drop_needless(graph: onnx.GraphProto, needed: set[str]) -> None:
    producers = {name: node for node in graph.node for name in node.output if name}
    pending = list(needed)
    while pending:
        if node := producers.get(pending.pop()):
            new = set(names_read(node)) - needed - {""}
            needed |= new
            pending += new
    _keep(graph.node, [not needed.isdisjoint(node.output) for node in graph.node])
    _keep(graph.input, [value.name in needed for value in graph.input])


def _keep(items: Any, flags: Sequence[bool]) -> None:
    for index in reversed(range(len(flags))):
        if not flags[index]:
            del items[index]
