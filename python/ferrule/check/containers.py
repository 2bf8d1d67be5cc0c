"""Gives a reference model the tensors that stand for its sequences and optionals once compiled."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..driver.compiler import constant_arguments
from ..folder.interface import Interface
from ..tensors.files import Array
from ..tensors.onnx_files import is_large
from ..units import plural
from . import frameworks
from .verdicts import Finding, Outcome
from .wiring import nodes_in

_WHOLE = "/whole"
"""Ends the name of an input's sequence or optional, whose own name passes to the tensor."""


def _is_container(kind: onnx.TypeProto) -> bool:
    return kind.WhichOneof("value") in ("sequence_type", "optional_type")


def has_containers(model: onnx.ModelProto, chooses_outputs: bool) -> bool:
    """Whether a sequence or an optional may cross the model's interface."""
    graph = model.graph
    if any(_is_container(value.type) for value in (*graph.input, *graph.output)):
        return True
    is_open = chooses_outputs or not all(value.HasField("type") for value in graph.output)
    return is_open and any(
        "Sequence" in node.op_type or "Optional" in node.op_type for node in nodes_in(graph)
    )


class _Nodes:
    def __init__(self, stem: str) -> None:
        self._names = (f"{stem}/flat{serial}" for serial in itertools.count())
        self.nodes: list[onnx.NodeProto] = []

    def name(self) -> str:
        return next(self._names)

    def add(self, op: str, *inputs: str | int, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [self.name()], **attributes))
        return str(self.nodes[-1].output[0])

    def constant(self, value: int) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))

    def graph(self, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> onnx.GraphProto:
        """Its inputs and outputs are scalars of the given types."""
        given, results = (
            [helper.make_tensor_value_info(name, kind, []) for name, kind in values.items()]
            for values in (inputs, outputs)
        )
        return helper.make_graph(self.nodes, self.name(), given, results)


def _item_names(sequence: str, names: Sequence[str]) -> list[str]:
    candidates = (f"{sequence}.{place}" for place in itertools.count())
    return [] if sequence in names else list(itertools.takewhile(names.__contains__, candidates))


def _rename_reads(graph: onnx.GraphProto, old: str, new: str) -> None:
    for value in graph.output:
        value.name = new if value.name == old else value.name
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            if all(value.name != old for value in (*body.input, *body.initializer)):
                _rename_reads(body, old, new)


def with_tensor_inputs(
    model: onnx.ModelProto, options: Mapping[str, Any], interface: Interface
) -> tuple[onnx.ModelProto, Mapping[str, Any]]:
    """Also returns `options` without the constants that only say that an optional is empty."""
    model, constants = copy.deepcopy(model), constant_arguments(options.get("constants"))
    graph, names = model.graph, [info.name for info in interface.inputs]
    declared, nodes = [copy.deepcopy(value) for value in graph.input], []
    del graph.input[:]
    for value in declared:
        if not _is_container(value.type):
            graph.input.append(value)
            continue
        name, new = value.name, _Nodes(value.name)
        is_optional = value.type.HasField("optional_type")
        kind = value.type.optional_type.elem_type if is_optional else value.type
        empties = [
            x for x in constants if x[: len(name)] + x[len(name) :].lower() == f"{name}=none"
        ]
        if is_optional and empties:
            constants = [text for text in constants if text not in empties]
            new.add("Optional", type=kind)
        else:
            content = _add_content(graph, new, helper.make_value_info(name, kind), names)
            if is_optional:
                new.add("Optional", content)
        new.nodes[-1].output[0] = name + _WHOLE
        _rename_reads(graph, name, name + _WHOLE)
        nodes += new.nodes
    for node in reversed(nodes):
        graph.node.insert(0, node)
    return model, {**options, "constants": constants}


def _add_content(
    graph: onnx.GraphProto, new: _Nodes, value: onnx.ValueInfoProto, names: Sequence[str]
) -> str:
    """Adds the inputs for a tensor or a sequence, and returns the name of what they make up."""
    if not value.type.HasField("sequence_type"):
        graph.input.append(value)
        return str(value.name)
    element = value.type.sequence_type.elem_type.tensor_type.elem_type
    items = _item_names(value.name, names)
    graph.input.extend(
        helper.make_tensor_value_info(name, element, None) for name in items or [value.name]
    )
    if items:
        return new.add("SequenceConstruct", *items)
    return new.add("SplitToSequence", value.name, keepdims=0)


@dataclass(frozen=True)
class Counts:
    """How many tensors the compiler found in each output, where it took that to be fixed."""

    model: onnx.ModelProto
    """Its outputs are those numbers as the source has them, in the order of `claims`."""
    claims: Mapping[str, int]

    def findings(self, feed: Sequence[Array]) -> list[tuple[str, Finding]]:
        counted = frameworks.any_onnx_reference(self.model, "<counts>", warn=False)[1](feed)
        return [
            (name, Finding(Outcome.FAIL, f"holds {plural(ours, 'tensor')}, not {int(theirs)}"))
            for (name, ours), theirs in zip(self.claims.items(), counted, strict=True)
            if ours != theirs
        ]


def with_tensor_outputs(
    source: onnx.ModelProto, interface: Interface
) -> tuple[onnx.ModelProto, Counts | None]:
    """The outputs that are tensors already keep their places among the new ones."""
    model, names = copy.deepcopy(source), [info.name for info in interface.outputs]
    counting, claims = {}, {}
    del model.graph.output[:]
    for value in _typed_outputs(source):
        if not _is_container(value.type):
            model.graph.output.append(value)
            continue
        name, new = value.name.removesuffix(_WHOLE), _Nodes(f"{value.name}/out")
        tensors = _add_parts(new, value, name, names)
        model.graph.node.extend(new.nodes)
        model.graph.output.extend(onnx.ValueInfoProto(name=tensor) for tensor in tensors)
        if name not in names or not _content_type(value).HasField("sequence_type"):
            new = _Nodes(f"{value.name}/count")
            claims[name] = len(tensors)
            counting[name] = _add_count(new, value), new.nodes
    if not claims:
        return model, None
    counter = copy.deepcopy(source)
    del counter.graph.output[:]
    for count, nodes in counting.values():
        counter.graph.node.extend(nodes)
        counter.graph.output.append(onnx.ValueInfoProto(name=count))
    return model, Counts(counter, claims)


def _typed_outputs(model: onnx.ModelProto) -> Iterator[onnx.ValueInfoProto]:
    """Those that --outputs has chosen have no declared type."""
    outputs, known = model.graph.output, {}
    if not all(value.HasField("type") for value in outputs) and not is_large(model):
        graph = onnx.shape_inference.infer_shapes(model).graph
        known = {x.name: x for x in (*graph.value_info, *graph.output) if _is_container(x.type)}
    return (value if value.HasField("type") else known.get(value.name, value) for value in outputs)


def _content_type(value: onnx.ValueInfoProto) -> onnx.TypeProto:
    is_optional = value.type.HasField("optional_type")
    return value.type.optional_type.elem_type if is_optional else value.type


def _add_parts(
    new: _Nodes, value: onnx.ValueInfoProto, name: str, names: Sequence[str]
) -> list[str]:
    """The tensors among the compiled model's outputs `names` that stand for `value`."""
    items, whole = _item_names(name, names), value.name
    if not items and name not in names:
        return []
    if value.type.HasField("optional_type"):
        whole = new.add("OptionalGetElement", whole)
    if not _content_type(value).HasField("sequence_type"):
        return [whole]
    if items:
        # An item too many must not stop the run, since `Counts` reports it.
        length = new.add("SequenceLength", whole)
        places = (new.add("Where", new.add("Less", i, length), i, 0) for i in range(len(items)))
        return [new.add("SequenceAt", whole, place) for place in places]
    for axis in (x.removeprefix(f"{name}.ends") for x in names if x.startswith(f"{name}.ends")):
        if axis.isdecimal():
            joined = new.add("ConcatFromSequence", whole, axis=int(axis))
            return [joined, _add_ends(new, whole, int(axis))]
    return [new.add("ConcatFromSequence", whole, axis=0, new_axis=1)]


def _add_ends(new: _Nodes, sequence: str, axis: int) -> str:
    body = _Nodes(new.name())
    place, going, start = body.name(), body.name(), body.name()
    shape = body.add("Shape", body.add("SequenceAt", sequence, place))
    end = body.add("Add", start, body.add("Gather", shape, axis))
    integer, flag = TensorProto.INT64, TensorProto.BOOL
    results = {body.add("Identity", going): flag, end: integer, body.add("Identity", end): integer}
    graph = body.graph({place: integer, going: flag, start: integer}, results)
    new.add("Loop", new.add("SequenceLength", sequence), "", 0, body=graph)
    new.nodes[-1].output.append(ends := new.name())
    return ends


def _add_count(new: _Nodes, value: onnx.ValueInfoProto) -> str:
    if not value.type.HasField("optional_type"):
        return new.add("SequenceLength", value.name)
    is_filled = new.add("OptionalHasElement", value.name)
    if not _content_type(value).HasField("sequence_type"):
        return new.add("Cast", is_filled, to=TensorProto.INT64)
    filled, empty = _Nodes(new.name()), _Nodes(new.name())
    length = filled.add("SequenceLength", filled.add("OptionalGetElement", value.name))
    return new.add(
        "If",
        is_filled,
        then_branch=filled.graph({}, {length: TensorProto.INT64}),
        else_branch=empty.graph({}, {empty.constant(0): TensorProto.INT64}),
    )
