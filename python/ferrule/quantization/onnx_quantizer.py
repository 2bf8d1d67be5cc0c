"""An ONNX model as the quantizer needs it. ONNX Runtime runs it."""

import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.helper import make_node

from ..errors import Error, RunError
from ..folder.interface import RANGE_KEY, marked_state
from ..precision.graph import Graph, Op
from ..tensors.files import Array
from . import onnx_graph
from .calibration import Sample, shape_text
from .network import Recipe, Runner, State, Watch, Weights
from .onnx_operators import Description, scopes_of
from .onnx_preparation import at_least, open_session, prepared, session_options
from .onnx_writer import Writer

_INT16_OPSET = 21
# Shape inference reads small tensors, and only from the model itself.
_LEAST_FED_ELEMENTS = 1024


class OnnxNetwork:
    """The large weights are kept outside the graph and fed to it, so a trial copies none."""

    def __init__(
        self, model: onnx.ModelProto, state: Mapping[str, str], constants: Mapping[str, Any]
    ) -> None:
        """`model` is used up."""
        self._state = marked_state(model) | dict(state)
        self.has_state = bool(self._state)
        folded = prepared(model, constants)
        nodes = (*model.graph.node, *folded.graph.node)
        self.scopes = {scope for node in nodes for scope in scopes_of(node.name)}
        self._outline, self._large = _without_large_weights(folded)
        graph = self._outline.graph
        specs = {
            x.name: x for x in onnx_graph.input_specs(self._outline) if x.name not in self._large
        }
        self._check_state(specs, onnx_graph.producers(graph))
        self._state_specs = [specs[name] for name in self._state]
        self.inputs = [spec for spec in specs.values() if spec.name not in self._state]
        self.output_names = [x.name for x in graph.output if x.name not in self._state.values()]
        if not (self.inputs and self.output_names):
            raise Error("the model needs an input and an output that are not its state")

        small = {tensor.name: tensor for tensor in graph.initializer}

        def constant(name: str) -> Array:
            return self._large[name] if name in self._large else numpy_helper.to_array(small[name])

        self._constant, self._constants = constant, small.keys() | self._large.keys()
        floats = self._float_tensors()
        described = Description(graph, floats, self._constants, constant)
        self._products = described.products
        results = dict.fromkeys([*(value.name for value in graph.output), *self._state.values()])
        self.graph = Graph(described.ops, [(f"output:{x}", x) for x in results if x in floats])
        self.scopes.update(op.name for op in self.graph.ops)
        self.advice = "only f32 layers are"
        if any(attribute.g.node for node in graph.node for attribute in node.attribute):
            self.advice = (
                "those inside a branch or a loop stay in float; if an input picks the branch, "
                "fix its value with --const"
            )

    def weights(self, op: Op) -> Weights | None:
        return self._products[op].weights if op in self._products else None

    def initial_state(self, sample: Sample) -> State:
        """Zeros. An open dimension is a cache's length if the state grows, and else the batch."""
        batch = len(sample[0]) if sample[0].ndim else 1
        producers = onnx_graph.producers(self._outline.graph) if self._state else {}
        states = []
        for spec in self._state_specs:
            node = producers[self._state[spec.name]]
            axes = [x.i % len(spec.shape) for x in node.attribute if x.name == "axis"]
            grows = node.op_type == "Concat" and spec.name in node.input
            shape = [
                size or (0 if grows and axis in axes else batch)
                for axis, size in enumerate(spec.shape)
            ]
            states.append(np.zeros(shape, spec.dtype))
        return states

    def runner(self, recipe: Recipe, watched: Collection[str] = ()) -> Runner:
        model, constants = self._rewritten(recipe, simulates=True)
        fixed = {name: self._constant(name) for name in watched if name in self._constants}
        fed = [*(spec.name for spec in self.inputs), *self._state]
        results = [*self.output_names, *self._state.values()]
        computed = (name for name in watched if name not in fed and name not in fixed)
        fetched = list(dict.fromkeys([*results, *computed]))
        wide = _widen_bfloat16(model.graph, self._state)
        asked = [wide.get(name, name) for name in fetched]
        session, weights = _session(model, constants, asked)

        def run(sample: Sample, state: State, watch: Watch | None) -> tuple[list[Array], State]:
            values = dict(zip(fed, [*sample, *state], strict=True))
            feed = {wide.get(k, k): x.astype("f4") if k in wide else x for k, x in values.items()}
            try:
                values |= zip(fetched, session.run(asked, feed | weights), strict=True)
            except Exception as error:  # Its exceptions have no common base. They name the node.
                reason = self._beyond_its_range(values) or error
                shapes = ", ".join(shape_text(array.shape) or "a scalar" for array in sample)
                message = f"the model fails on a calibration sample ({shapes}): {reason}"
                raise RunError(message) from None
            for name in watched if watch else ():
                assert watch
                watch(name, fixed[name] if name in fixed else values[name])
            outputs = [np.asarray(values[name]) for name in results]
            return outputs[: len(self.output_names)], outputs[len(self.output_names) :]

        return run

    def write(self, recipe: Recipe, example: Sample) -> onnx.ModelProto:
        model, constants = self._rewritten(recipe, simulates=False)
        model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in constants.items())
        return model

    def _beyond_its_range(self, values: Mapping[str, Array]) -> str | None:
        """Names an input that is larger than the model's metadata allows, or a full cache."""
        metadata = {entry.key: entry.value for entry in self._outline.metadata_props}
        fed = [value for value in self._outline.graph.input if value.name in values]
        # A cache may grow by as much as the other inputs are long.
        step = max(max(values[spec.name].shape, default=1) for spec in self.inputs)
        for value in fed:
            sizes = zip(value.type.tensor_type.shape.dim, values[value.name].shape, strict=True)
            for dim, size in sizes:
                most = metadata.get(RANGE_KEY + dim.dim_param, "").partition("..")[2]
                is_state = value.name in self._state
                if most.isdigit() and size + (step - 1) * is_state > int(most):
                    advice = "; each file starts from an empty state, so use several shorter ones"
                    return (
                        f"'{value.name}' has reached a {dim.dim_param} of {size}, of at most {most}"
                        + advice * is_state
                    )
        return None

    def _check_state(self, inputs: Collection[str], tensors: Collection[str]) -> None:
        for old, new in self._state.items():
            if old not in inputs:
                raise Error(f"state '{old}={new}': the model's inputs are {', '.join(inputs)}")
            if new not in tensors:
                outputs = ", ".join(value.name for value in self._outline.graph.output)
                raise Error(f"state '{old}={new}': the model's outputs are {outputs}")

    def _float_tensors(self) -> set[str]:
        """By ONNX Runtime's inference, which knows more operators than that of onnx."""
        model, constants = self._rewritten(Recipe(), simulates=True, ops=[])
        session, _ = _session(model, constants, list(onnx_graph.producers(model.graph)))
        values = (*session.get_inputs(), *session.get_outputs())
        floats = {value.name for value in values if value.type == "tensor(float)"}
        tensors = model.graph.initializer
        return floats | {x.name for x in tensors if x.data_type == onnx.TensorProto.FLOAT}

    @functools.cached_property
    def _outline_for_int16(self) -> onnx.ModelProto:
        return at_least(self._outline, _INT16_OPSET)

    def _rewritten(
        self, recipe: Recipe, simulates: bool, ops: list[Op] | None = None
    ) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """A graph, and the constants that it reads but does not yet declare."""
        scales = [*recipe.results.values(), *(x.scale for x in recipe.operands.values())]
        is_wide = any(scale and scale.dtype == np.int16 for scale in scales)
        model = onnx.ModelProto()
        model.CopyFrom(self._outline_for_int16 if is_wide else self._outline)
        constants, graph = dict(self._large), model.graph
        if ops is None:
            writer = Writer(model, self.graph.ops, self._products, recipe, simulates)
            writer.write()
            constants |= writer.constants
        read = {name for node in graph.node for name in onnx_graph.reads_of(node)}
        read.update(value.name for value in graph.output)
        onnx_graph.remove_if(graph.input, lambda value: value.name in constants)
        onnx_graph.remove_if(graph.initializer, lambda tensor: tensor.name not in read)
        del graph.value_info[:]
        return model, {name: array for name, array in constants.items() if name in read}


def _declaration(name: str, array: Array) -> onnx.ValueInfoProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.helper.make_tensor_value_info(name, element, array.shape)


def _without_large_weights(model: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The large f32 weights become inputs. `model` is used up."""
    packed = {name for node in model.graph.node for name in onnx_graph.packed_at_load(node)}
    large = {
        tensor.name: numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
        if tensor.data_type == onnx.TensorProto.FLOAT
        and np.prod(tensor.dims) >= _LEAST_FED_ELEMENTS
        and tensor.name not in packed
    }
    onnx_graph.remove_if(model.graph.initializer, lambda tensor: tensor.name in large)
    onnx_graph.remove_if(model.graph.input, lambda value: value.name in large)
    model.graph.input.extend(_declaration(name, array) for name, array in large.items())
    # Before version 4, every weight must be an input too.
    model.ir_version = max(model.ir_version, 4)
    # A message keeps the memory of what was deleted from it.
    return onnx.ModelProto.FromString(model.SerializeToString()), large


def _widen_bfloat16(graph: onnx.GraphProto, state: Mapping[str, str]) -> dict[str, str]:
    """Gives each bf16 state, and its next value, a stand-in that ONNX Runtime can pass: an f32."""
    types = onnx.TensorProto
    wide: dict[str, str] = {}
    for value in graph.input:
        if value.name in state and value.type.tensor_type.elem_type == types.BFLOAT16:
            old, new = value.name, state[value.name]
            wide |= {old: f"{old}.as_f32", new: f"{new}.as_f32"}
            value.name, value.type.tensor_type.elem_type = wide[old], types.FLOAT
            graph.node.insert(0, make_node("Cast", [wide[old]], [old], to=types.BFLOAT16))
            graph.node.append(make_node("Cast", [new], [wide[new]], to=types.FLOAT))
    return wide


def _session(
    model: onnx.ModelProto, constants: dict[str, Array], outputs: list[str]
) -> tuple[Any, dict[str, Array]]:
    """A session that runs the graph as it is written, and the weights to feed it."""
    graph = model.graph
    fed = {name: x for name, x in constants.items() if x.size >= _LEAST_FED_ELEMENTS}
    graph.input.extend(_declaration(name, array) for name, array in fed.items())
    graph.initializer.extend(
        numpy_helper.from_array(x, n) for n, x in constants.items() if n not in fed
    )
    declared = {value.name for value in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name not in declared)
    options = session_options(onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)
    # Between two runs NumPy needs the cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return open_session(model.SerializeToString(), options), fed
