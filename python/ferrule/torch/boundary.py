"""A program's inputs, weights, outputs and state, around the translation of its graph."""

from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from ..errors import CompileError
from ..folder.interface import BUFFER_KEY, STATE_KEY
from ..tensors.element_types import from_torch
from .aliases import identity, stored_value
from .conversion import convert
from .dimensions import Dimensions
from .guards import Guards
from .onnx_graph import Graph, UnsupportedError, Value, require
from .serialisation import Names, serialise
from .states import STATE_KINDS, State, written_by
from .translations.complex_numbers import Complex
from .translations.sizes import number_type


def translate_program(
    program: ExportedProgram, shared: Mapping[str, State] | None = None
) -> onnx.ModelProto:
    """`program` is decomposed already. A buffer that it writes is an input and an output.

    So is each target in `shared`, which gives the states of all entry points.
    """
    try:
        return _Boundary(program, shared or {}).translate()
    except UnsupportedError as error:
        raise CompileError(f"the model's inputs, weights and outputs: {error}") from None


class _Boundary:
    def __init__(self, program: ExportedProgram, shared: Mapping[str, State]) -> None:
        self.program, self.g, self.names = program, Graph(), Names()
        self.signature = program.graph_signature
        self.written = set(written_by(program))
        own = {target: State(target, stored_value(program, target)) for target in self.written}
        self.kept = own | dict(shared)
        self.states: dict[str, Value] = {}
        self.flags: dict[str, Value] = {}
        self.weights: dict[Any, Any] = {}
        self.metadata: dict[str, str] = {}

    def translate(self) -> onnx.ModelProto:
        g, graph = self.g, self.program.graph
        self._refuse_training()
        pairs = list(
            zip(self.signature.input_specs, graph.find_nodes(op="placeholder"), strict=True)
        )
        given = {n: self._input(s, n) for s, n in pairs if s.kind == InputKind.USER_INPUT}
        dimensions = Dimensions(self.program, [(self.names[v.name], v) for v in g.body.inputs])
        for node, value in given.items():
            if isinstance(value, Value):
                given[node] = dimensions.held_to_relations(g, value)
        inputs = [given[n] if n in given else self._weight(s, n) for s, n in pairs]

        results = convert(g, self.program.graph_module, inputs)
        specs = self.signature.output_specs
        computed = [n for n, result in enumerate(results) if isinstance(result, Value)]
        for n in sorted(computed, key=lambda n: specs[n].kind != OutputKind.USER_OUTPUT)[:1]:
            results[n] = Guards(g, self.program, list(given.values())).attached_to(results[n])
        outputs = list(zip(specs, results, strict=True))
        own = [(spec, result) for spec, result in outputs if spec.kind == OutputKind.USER_OUTPUT]
        for (spec, result), key in zip(own, output_keys(self.program, len(own)), strict=True):
            if result is not None:
                self._output(result, key or spec.arg.name or "output")
        for spec, result in outputs:
            if spec.kind in STATE_KINDS:
                self._next_state(self.states[str(spec.target)], result)
        for target, state in self.states.items():
            if target not in self.written:
                self._next_state(state, state)
        for target, flag in self.flags.items():
            is_set = g.constant(True, torch.bool).like(flag.example)
            self._next_state(flag, is_set if target in self.written else flag)
        return serialise(g, self.names, dimensions.names, self.metadata | dimensions.metadata)

    def _refuse_training(self) -> None:
        for node in self.program.graph.find_nodes(op="placeholder"):
            target = self.signature.inputs_to_buffers.get(node.name, "")
            if target not in self.written or not target.endswith("running_mean"):
                continue
            counter = target.replace("running_mean", "num_batches_tracked")
            origins = (x.target for user in node.users for x in user.meta.get("from_node", ()))
            if counter in self.written or any("_norm" in str(origin) for origin in origins):
                raise CompileError(
                    f"the model updates '{target}', as a batch norm does in training mode; "
                    "call eval() before exporting it"
                )

    def _new_input(self, name: str, dtype: torch.dtype, example: Any) -> Value:
        require(not dtype.is_complex, f"'{name}' is complex; pass it through view_as_real")
        value = self.g.new_value(dtype, example)
        self.g.body.inputs.append(value)
        self.names.give(value.name, name)
        return value

    def _input(self, spec: Any, node: Any) -> Any:
        if hasattr(spec.arg, "value"):
            return spec.arg.value
        example = node.meta["val"]
        dtype = example.dtype if torch.is_tensor(example) else number_type(example)
        return self._new_input(node.name, dtype, example)

    def _weight(self, spec: Any, node: Any) -> Any:
        stored = stored_value(self.program, spec.target)
        if not isinstance(stored, torch.Tensor):
            return stored
        require(not stored.is_meta, f"'{spec.target}' is on the meta device, so it has no values")
        require(stored.layout == torch.strided, f"'{spec.target}' is a sparse tensor")
        if spec.target not in self.kept:
            # Tied weights are stored once.
            key = identity(stored)
            if key not in self.weights:
                self.weights[key] = self._constant(stored, spec.target)
            return self.weights[key]
        if not node.users and spec.target not in self.written:
            return None
        name, stored = self.kept[spec.target]
        state = self.states[spec.target] = self._new_input(name, stored.dtype, node.meta["val"])
        name = self.names[state.name]
        self.metadata[BUFFER_KEY + name] = spec.target
        if not stored.any() and not stored.signbit().any():
            return state
        # State starts as zeros, so a second state says whether the first has been written.
        flag = self._new_input(f"{name}.is_set", torch.bool, torch.empty(()))
        self.flags[spec.target] = flag
        return self.g.Where(flag, state, self._constant(stored, f"{spec.target}.initial"))

    def _constant(self, tensor: torch.Tensor, name: str) -> Any:
        if tensor.is_complex():
            parts = ((tensor.real, "real"), (tensor.imag.resolve_neg(), "imag"))
            return Complex(*(self._constant(part, f"{name}.{role}") for part, role in parts))
        value = self.g.constant(from_torch(tensor.detach().cpu().contiguous()), tensor.dtype)
        self.names.give(value.name, name)
        return value

    def _output(self, result: Any, name: str) -> str:
        require(not isinstance(result, Complex), f"'{name}' is complex; return view_as_real of it")
        require(not isinstance(result, str), f"'{name}' is a string")
        if not isinstance(result, Value):
            result = self.g.constant(result, number_type(result)).like(result)
        if result.name in self.names or result.name in self.g.constants:
            self.g.place = None
            result = self.g.Identity(result).like(result.example)
        self.g.body.outputs.append(result)
        return self.names.give(result.name, name)

    def _next_state(self, state: Value, result: Value) -> None:
        name = self.names[state.name]
        self.metadata[STATE_KEY + name] = self._output(result.to(state.dtype), f"{name}.next")


def output_keys(program: ExportedProgram, count: int) -> list[str]:
    """For each output that lies in a dict or has a field's name, its path; otherwise ''."""
    stand_ins = [torch.empty(0) for _ in range(count)]
    try:
        tree = pytree.tree_unflatten(stand_ins, program.call_spec.out_spec)
        paths = {id(leaf): path for path, leaf in pytree.tree_flatten_with_path(tree)[0]}
    except ValueError:  # A class may be registered with no names for its parts.
        paths = {}

    def spell(path: Any) -> str:
        if all(isinstance(step, pytree.SequenceKey) for step in path):
            return ""
        return ".".join(
            str(getattr(s, "key", getattr(s, "name", getattr(s, "idx", s)))) for s in path
        )

    return [spell(paths.get(id(leaf), ())) for leaf in stand_ins]
