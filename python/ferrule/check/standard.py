"""What a compiled model is held to: its source, with the ways to run that."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx.inliner

from .. import ir
from ..driver.compiler import compile, state_arguments, text_list
from ..driver.shapes import shape_arguments
from ..driver.source import Source
from ..errors import InputError, RunError
from ..folder.interface import Interface, marked_state
from ..host.environment import log
from ..runtime.standalone import open_machine
from ..tensors.files import Array
from . import containers, frameworks, qdq, submodel
from .conversion import source_inputs
from .domains import Domain
from .exact import Evaluation, ExactModel
from .frameworks import Reference
from .ir_domains import ir_domains
from .tflite import Interpreter, open_interpreter
from .unordered import Sets, with_sorted_results
from .wiring import nodes_in


@dataclass
class Standard:
    """Here a state is one more input, and its next value one more output, after the others."""

    name: str
    run: Reference
    model: onnx.ModelProto | None = None
    """None where `run` takes the same inputs as the compiled model."""
    options: Mapping[str, Any] = field(default_factory=dict)
    run_float: Reference | None = None
    """For a quantised model, the float model or a stand-in for it."""
    has_float_model: bool = False
    """Whether `run_float` is the user's own."""
    run_precisely: Reference | None = None
    """For a PyTorch program, that program in f64: `model` is only a translation."""
    zero_states: Mapping[str, Array] = field(default_factory=dict)
    sets: Sets = field(default_factory=lambda: Sets(onnx.GraphProto(), ()))
    domains: Sequence[Domain] = ()
    """Of the inputs, where there is no `model` to trace them in."""
    interpreter: Interpreter | None = None
    """For a .tflite model. Each call of `run` then starts from the initial state."""
    counts: containers.Counts | None = None
    """For the sequences and optionals among the source's outputs."""

    @functools.cached_property
    def exact(self) -> ExactModel:
        assert self.model is not None
        return ExactModel(self.model)

    @functools.cached_property
    def input_names(self) -> list[str]:
        return frameworks.input_names(self.model) if self.model else []

    @functools.cached_property
    def output_names(self) -> list[str]:
        return [value.name for value in self.model.graph.output] if self.model else []

    @functools.cached_property
    def signature(self) -> onnx.ModelProto | None:
        """A model with only the inputs that a caller gives."""
        if self.interpreter is not None:
            codes = map(onnx.helper.np_dtype_to_tensor_dtype, self.interpreter.input_types)
            inputs = [
                onnx.helper.make_tensor_value_info(str(i), x, None) for i, x in enumerate(codes)
            ]
            return onnx.ModelProto(graph=onnx.GraphProto(input=inputs))
        if self.model is None:
            return None
        given = set(self.input_names) - set(self.zero_states)
        inputs = [value for value in self.model.graph.input if value.name in given]
        return onnx.ModelProto(graph=onnx.GraphProto(input=inputs))

    @functools.cached_property
    def rounds_activations(self) -> bool:
        return self.model is not None and qdq.rounds_activations(self.model)

    def start_from(self, states: Mapping[str, Array]) -> dict[str, Array]:
        """Takes those of `states` that it has in place of zeros, and returns them."""
        taken = {
            name: states[name]
            for name, zeros in self.zero_states.items()
            if name in states and states[name].shape == zeros.shape
        }
        self.zero_states = {**self.zero_states, **taken}
        return taken

    def feed(
        self, interface: Interface, sample: Sequence[Array], states: Mapping[str, Array]
    ) -> list[Array]:
        """The arguments of `run` for a sample of the compiled model's."""
        return self.with_states(
            source_inputs(self.signature, interface, sample, self.options), states
        )

    def with_states(self, given: Sequence[Array], states: Mapping[str, Array]) -> list[Array]:
        if not self.zero_states:
            return list(given)
        rest = iter(given)
        return [states[name] if name in states else next(rest) for name in self.input_names]

    def results_for(self, sample: Sequence[Array], feed: Sequence[Array]) -> list[Array]:
        """Runs on `feed`, unless that was done for this very `sample`, and no state matters."""
        if self.zero_states:
            return self.run(feed)
        if id(sample) not in self._results:
            self._results[id(sample)] = sample, self.run(feed)
        return self._results[id(sample)][1]

    @functools.cached_property
    def _results(self) -> dict[int, tuple[Sequence[Array], list[Array]]]:
        return {}

    def next_states(self, results: Sequence[Array]) -> dict[str, Array]:
        first = len(results) - len(self.zero_states)
        return dict(zip(self.zero_states, results[first:], strict=True))


def find_standard(
    source: Source,
    options: Mapping[str, Any],
    float_model: Source | None = None,
    interface: Interface | None = None,
) -> Standard:
    """`options` are those that `source` is compiled with, and `interface` is what that gives."""
    if source.is_mlir:
        # The user's own passes are on trial too.
        plain = {**options, "passes": (), "reference_after": "import"}
        run = open_machine(compile(source, **plain)).run
        return Standard("the reference lowering", run, domains=ir_domains(ir.load(source)))
    if source.is_tflite:
        return _of_tflite(source, options, float_model)
    standard = _of_source(source, options, interface)
    assert standard.model is not None
    if float_model is not None and qdq.is_quantised(standard.model):
        floats = _of_source(float_model, options, interface)
        if len(floats.output_names) != len(standard.output_names):
            raise InputError(f"{float_model.label}: has not the same outputs as {source.label}")
        standard.run_float, standard.has_float_model = floats.run, True
    elif standard.rounds_activations:
        standard.run_float = _stand_in(standard, source.label)
    return standard


def _of_tflite(source: Source, options: Mapping[str, Any], float_model: Source | None) -> Standard:
    assert source.path is not None
    if float_model is not None:
        raise InputError(f"{source.label}: --float-model does not apply to a .tflite model")
    interpreter = open_interpreter(
        source.path.read_bytes(),
        source.label,
        text_list("outputs", options.get("outputs")),
        shape_arguments(options.get("shapes")),
        state_arguments(options.get("state")),
    )
    return Standard(
        interpreter.name,
        lambda inputs: interpreter.stream([inputs])[0],
        options=options,
        interpreter=interpreter,
    )


def model_as_compiled(
    source: Source, options: Mapping[str, Any], interface: Interface | None
) -> tuple[onnx.ModelProto, dict[str, Array], containers.Counts | None]:
    """The source with the compiled model's inputs and outputs, and the zeros of its states."""
    model, states, counts = frameworks.load_onnx(source), {}, None
    if has_containers := containers.has_containers(model, bool(options.get("outputs"))):
        interface = interface or Interface(compile(source, **options).manifest)
        model, options = containers.with_tensor_inputs(model, options, interface)
    if marked := state_arguments(marked_state(model)):
        states_given = state_arguments(options.get("state"))
        options = {**options, "state": [*dict.fromkeys([*states_given, *marked])]}
    if options.get("outputs") or options.get("state") or options.get("constants"):
        part = submodel.Part(model, options)
        model, states = part.with_states_last(), part.zero_states()
    if has_containers and interface:
        model, counts = containers.with_tensor_outputs(model, interface)
    return model, states, counts


def _of_source(source: Source, options: Mapping[str, Any], interface: Interface | None) -> Standard:
    """PyTorch has no names for the tensors inside a program, so a part of one runs as ONNX."""
    model, states, counts = model_as_compiled(source, options, interface)
    is_part = any(options.get(key) for key in ("outputs", "state", "constants"))
    exported = None if is_part else source.exported
    if frameworks.draws_random_numbers(model):
        raise InputError(
            f"{source.label}: draws random numbers, which no reference draws alike; check the "
            "part before them with --outputs"
        )
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    sets = Sets(model.graph, [value.name for value in model.graph.output])
    model = with_sorted_results(model)
    if exported is None:
        name, run = _reference_for(model, source.label)
        return Standard(name, run, model, options, zero_states=states, sets=sets, counts=counts)
    run, precisely = (
        frameworks.pytorch_with_states(exported, source.label, model, list(states), in_f64)
        if states
        else frameworks.pytorch(exported, source.label, in_f64)
        for in_f64 in (False, True)
    )
    return Standard(
        "PyTorch", run, model, options, run_precisely=precisely, zero_states=states, sets=sets
    )


def _reference_for(model: onnx.ModelProto, label: str) -> tuple[str, Reference]:
    """Where neither runtime takes the whole model, onnx.reference runs it a node at a time."""
    try:
        return frameworks.any_onnx_reference(model, label)
    except RunError as refusal:
        log.warning("%s", refusal)
    exact, names, outputs = ExactModel(model), frameworks.input_names(model), model.graph.output

    def run(inputs: Sequence[Array]) -> list[Array]:
        known = dict(zip(names, inputs, strict=True))
        results = Evaluation(exact).run(known, [value.name for value in outputs])
        return [
            y.astype("f") if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT else y
            for y, value in zip(results, outputs, strict=True)
        ]

    return "onnx.reference", run


def _stand_in(standard: Standard, label: str) -> Reference:
    """The model with activations that saturate, but are not rounded."""
    assert standard.model is not None
    model = qdq.without_rounding(standard.model)
    read = {name for node in nodes_in(model.graph) for name in node.input}
    if not any(qdq.rounds(n) and n.output[0] in read for n in nodes_in(model.graph)):
        return _reference_for(model, label)[1]

    def run(inputs: Sequence[Array]) -> list[Array]:
        known = dict(zip(standard.input_names, inputs, strict=True))
        return Evaluation(standard.exact, quantises=False).run(known, standard.output_names)

    return run
