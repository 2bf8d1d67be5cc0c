"""A cut-down copy of an ONNX model that tells which branches and table rows an input reaches."""

import enum
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .domains import Tracer
from .frameworks import input_names
from .silence import is_weight, weight_names
from .submodel import names_read
from .wiring import Influence, attributes_of, nodes_in

MOST_TRIPS = 4096
"""A loop whose length the inputs decide is stopped here, since made-up values may never end it."""

_GATHERS = ("Gather", "GatherElements", "GatherND")

# The initializers that a graph can see: a number that tells graphs apart, and the extents.
_Scope = Mapping[str, tuple[int, Sequence[int]]]


class Kind(enum.Enum):
    BRANCH = enum.auto()
    LOOP = enum.auto()
    TABLE = enum.auto()


@dataclass
class Site:
    """Something to reach. Its `size` slots are a table's rows, a loop's trips, or one branch."""

    kind: Kind
    label: str
    first: int
    size: int
    parent: "Site | None"
    """The branch or the loop that holds it."""
    follows_values: bool = False
    """Whether the values of the inputs decide what is reached, and not only their sizes."""
    follows_inputs: bool = False
    holds_weights: bool = False

    @property
    def slots(self) -> slice:
        return slice(self.first, self.first + self.size)


class Probe:
    """`model` takes the source's inputs. Its one output lists the slots that the run reached.

    A negative index of a table gives a slot among the `size` before the table's `first`.
    """

    def __init__(self, source: onnx.ModelProto, tracer: Tracer) -> None:
        self.sites: list[Site] = []
        self.slot_count = 0
        self._tracer = tracer
        self._serial = itertools.count()
        self._tables: dict[object, Site] = {}
        self._opset = max(x.version for x in source.opset_import if x.domain in ("", "ai.onnx"))
        names, influence = input_names(source), Influence(source.graph)
        self._by_values, self._by_inputs = influence.of_values(names), influence.of(names)
        self._weights = influence.of_values(weight_names(source.graph)) - self._by_inputs

        graph = self._traced(source.graph, {}, None, keeps_outputs=False)
        zeros = numpy_helper.from_array(np.zeros(self.slot_count, np.float32))
        graph.node.insert(0, helper.make_node("Constant", [], ["probe/zeros"], value=zeros))
        self.model = helper.make_model(
            graph, opset_imports=source.opset_import, ir_version=max(source.ir_version, 4)
        )

    def _site(self, kind: Kind, label: str, size: int, parent: Site | None) -> Site:
        first = self.slot_count + size * (kind == Kind.TABLE)
        self.slot_count = first + size
        self.sites.append(Site(kind, label, first, size, parent))
        return self.sites[-1]

    def _note_deciders(self, site: Site, names: Sequence[str]) -> None:
        site.follows_values |= not self._by_values.isdisjoint(names)
        site.follows_inputs |= not self._by_inputs.isdisjoint(names)

    def _body_site(self, kind: Kind, label: str, body: onnx.GraphProto, at: Site | None) -> Site:
        site = self._site(kind, label, MOST_TRIPS if kind == Kind.LOOP else 1, at)
        read = [value.name for value in body.output]
        read += (name for node in body.node for name in names_read(node))
        site.holds_weights = not self._weights.isdisjoint(read)
        return site

    def _traced(
        self,
        graph: onnx.GraphProto,
        scope: _Scope,
        parent: Site | None,
        keeps_outputs: bool,
        own: Site | None = None,
    ) -> onnx.GraphProto:
        """A copy with the list of slots as its last output, and without what no output needs.

        `own` is the site that running this graph reaches.
        """
        number = next(self._serial)
        scope = {**scope, **{t.name: (number, t.dims) for t in graph.initializer}}
        outputs = list(graph.output) if keeps_outputs else []
        needed = {value.name for value in outputs}
        last = _Nodes(self._serial)
        lists = [last.constant([own.first] if own and own.kind == Kind.BRANCH else [])]
        if own and own.kind == Kind.LOOP:
            lists.append(last.slots(graph.input[0].name, own))
        backwards: list[onnx.NodeProto] = []
        for node in reversed(graph.node):
            is_needed, new = not needed.isdisjoint(node.output), _Nodes(self._serial)
            if node.op_type == "If":
                lists.append(self._trace_if(node, new, scope, own or parent, is_needed))
            elif self._is_watched_loop(node):
                lists.append(self._trace_loop(node, new, scope, own or parent))
            else:
                new.nodes += [node] * is_needed
                if self._reads_table(node):
                    lists += self._trace_table(node, new, scope)
            needed.update(name for each in new.nodes for name in names_read(each) if name)
            backwards += reversed(new.nodes)
        outputs.append(_vector(last.add("Concat", *lists, axis=0), TensorProto.INT64))
        weights = {tensor.name for tensor in graph.initializer}
        return helper.make_graph(
            [*reversed(backwards), *last.nodes],
            f"probe{number}",
            [value for value in graph.input if value.name not in weights],
            outputs,
            [tensor for tensor in graph.initializer if tensor.name in needed],
        )

    def _trace_if(
        self, node: onnx.NodeProto, new: "_Nodes", scope: _Scope, at: Site | None, is_needed: bool
    ) -> str:
        branches: dict[str, Any] = {}
        for key, body in attributes_of(node).items():
            label = f"the {key.replace('_', '-')} of {_name_of(node)}"
            site = self._body_site(Kind.BRANCH, label, body, at)
            self._note_deciders(site, node.input)
            branches[key] = self._traced(body, scope, at, is_needed, site)
        outputs = [*(node.output if is_needed else ()), new.name()]
        new.nodes.append(helper.make_node("If", node.input, outputs, **branches))
        return outputs[-1]

    def _reads_table(self, node: onnx.NodeProto) -> bool:
        is_moving_slice = node.op_type == "Slice" and not self._by_values.isdisjoint(
            node.input[1:2]
        )
        return (node.op_type in _GATHERS or is_moving_slice) and node.input[0] in self._weights

    def _is_open_ended(self, node: onnx.NodeProto) -> bool:
        return (
            node.op_type == "Loop" and attributes_of(node)["body"].input[0].name in self._by_values
        )

    def _is_watched_loop(self, node: onnx.NodeProto) -> bool:
        return node.op_type in ("Loop", "Scan") and any(
            inner.op_type == "If" or self._reads_table(inner) or self._is_open_ended(inner)
            for inner in (node, *nodes_in(attributes_of(node)["body"]))
        )

    def _trace_loop(
        self, node: onnx.NodeProto, new: "_Nodes", scope: _Scope, at: Site | None
    ) -> str:
        """A Scan's state cannot grow, so a loop carries a flag for each slot, and not a list."""
        options, inputs, site = attributes_of(node), list(node.input), None
        if self._is_open_ended(node):
            site = self._body_site(Kind.LOOP, f"the body of {_name_of(node)}", options["body"], at)
            self._note_deciders(site, inputs[:2])
            most = new.constant(MOST_TRIPS)
            trips = inputs[0] or most
            inputs[0] = new.add("Where", new.add("Less", trips, most), trips, most)
        body = options["body"] = self._traced(options["body"], scope, at, True, site)
        inner = _Nodes(self._serial)
        before, slots = inner.name(), body.output.pop().name
        one = numpy_helper.from_array(np.ones(1, np.float32))
        ones = inner.add("ConstantOfShape", inner.add("Shape", slots), value=one)
        after = inner.add("ScatterElements" if self._opset > 10 else "Scatter", before, slots, ones)
        body.node.extend(inner.nodes)

        is_loop = node.op_type == "Loop"
        place = len(body.input) - options.get("num_scan_inputs", 0)
        inputs += [""] * (place - len(inputs))
        inputs.insert(place, "probe/zeros")
        body.input.insert(place, _vector(before, TensorProto.FLOAT))
        body.output.insert(place - is_loop, _vector(after, TensorProto.FLOAT))
        outputs = list(node.output)
        outputs.insert(place - 2 * is_loop, flags := new.name())
        new.nodes.append(helper.make_node(node.op_type, inputs, outputs, **options))
        return new.add("Reshape", new.add("NonZero", flags), new.constant([-1]))

    def _trace_table(self, node: onnx.NodeProto, new: "_Nodes", scope: _Scope) -> list[str]:
        table, index = node.input[:2]
        owner, shape = scope.get(table) or (None, self._tracer.shape(table))
        if not is_weight(shape):
            return []
        options = attributes_of(node)
        axis = options.get("axis", options.get("batch_dims", 0)) % len(shape)
        if node.op_type == "Slice":
            has_axes = any(node.input[3:4])
            axes = self._tracer.constant(node.input[3]) if has_axes else np.zeros(1, np.int64)
            if axes is None or axes.size != 1 or self._tracer.shape(index) not in ((), (1,)):
                return []
            axis = int(axes.item()) % len(shape)
            numbers = new.constant(list(range(shape[axis])))
            index = new.add("Slice", numbers, *node.input[1:3], "", *node.input[4:])
        rows = shape[axis]
        if node.op_type == "GatherND":
            width = (self._tracer.shape(index) or (1,))[-1] or 1
            index, rows = new.flat_index(index, shape[axis : axis + width])
        if (key := (owner, table, axis, rows)) not in self._tables:
            self._tables[key] = self._site(Kind.TABLE, f"'{table}'", rows, None)
        self._note_deciders(self._tables[key], node.input[1:])
        return [new.slots(index, self._tables[key])]


class _Nodes:
    """New nodes, in order. Each method returns the name of a tensor."""

    def __init__(self, serial: "itertools.count[int]") -> None:
        self._serial = serial
        self.nodes: list[onnx.NodeProto] = []

    def name(self) -> str:
        return f"probe/{next(self._serial)}"

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name := self.name()], **attributes))
        return name

    def constant(self, value: int | list[int]) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))

    def slots(self, index: str, site: Site) -> str:
        flat = self.add("Reshape", index, self.constant([-1]))
        wide = self.add("Cast", flat, to=TensorProto.INT64)
        return self.add("Add", wide, self.constant(site.first))

    def flat_index(self, indices: str, extents: Sequence[int]) -> tuple[str, int]:
        """GatherND's indices as those of one axis, and the extent of that axis."""
        flat, rows = self.constant(0), 1
        for place, extent in enumerate(extents):
            size = self.constant(extent)
            part = self.add("Mod", self.add("Gather", indices, self.constant(place), axis=-1), size)
            flat, rows = self.add("Add", self.add("Mul", flat, size), part), rows * extent
        return flat, rows


def _vector(name: str, element_type: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, [None])


def _name_of(node: onnx.NodeProto) -> str:
    return f"{node.op_type} '{node.name or node.output[0]}'"


def may_have_sites(graph: onnx.GraphProto) -> bool:
    return any(node.op_type in ("If", "Loop", "Slice", *_GATHERS) for node in nodes_in(graph))
