"""Runs a .tflite model in TensorFlow Lite Micro, or in LiteRT where Micro refuses it."""

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError, RunError
from ..host.environment import log
from ..tensors.files import Array

MICRO = "TensorFlow Lite Micro"

# Pages that a model leaves untouched cost nothing.
_ARENA_BYTES = 256 << 20

Step = Callable[[Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class Interpreter:
    name: str
    start: Callable[[], Step]
    """Gives a function that runs the model, from its initial state on."""
    input_types: Sequence[Any]
    is_quantised: bool

    def stream(self, samples: Sequence[Sequence[Array]]) -> list[list[Array]]:
        try:
            step = self.start()
            return [step(sample) for sample in samples]
        except (RuntimeError, ValueError) as error:
            raise RunError(f"{self.name} cannot run it: {error}") from None


def open_interpreter(
    content: bytes,
    label: str,
    outputs: Sequence[str] = (),
    shapes: Sequence[str] = (),
    state: Sequence[str] = (),
) -> Interpreter:
    """The last three are the arguments of --outputs, --shape and --state."""
    try:
        from ai_edge_litert import schema_py_generated as schema
    except ImportError:
        raise RunError(
            f"{label}: checking a .tflite model needs its interpreters: "
            "pip install 'ferrule[tflite]'"
        ) from None
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = model.subgraphs[0]
    if shapes:
        _resize(content, graph, shapes)
    pairs = [[_find_tensor(graph, name) for name in text.split("=", 1)] for text in state]
    kept = {list(graph.inputs).index(old): _on_scale_of(model, new, old) for old, new in pairs}
    given = [_find_tensor(graph, name) for name in outputs] or [
        index for index in graph.outputs if all(index != new for _, new in pairs)
    ]
    if outputs or shapes or state:
        graph.outputs, model.signatureDefs = [*given, *kept.values()], None
        content = pack(model)
    names = {code: name for name, code in vars(schema.TensorType).items() if name.isupper()}
    zeros = [
        np.full(_shape(x), _zero_point(x), names[x.type].lower())
        for x in (graph.tensors[index] for index in graph.inputs)
    ]
    inputs = [x for place, x in enumerate(zeros) if place not in kept]
    types = [x.dtype for x in inputs]

    def with_states(step: Step) -> Step:
        states = {place: zeros[place] for place in kept}

        def run(sample: Sequence[Array]) -> list[Array]:
            rest = iter(sample)
            results = step([states[i] if i in states else next(rest) for i in range(len(zeros))])
            states.update(zip(kept, results[len(given) :], strict=True))
            return results[: len(given)]

        return run

    is_quantised = any(
        tensor.quantization is not None and np.any(tensor.quantization.scale)
        for subgraph in model.subgraphs
        for tensor in subgraph.tensors
    )
    count = len(graph.outputs)
    micro = Interpreter(MICRO, lambda: with_states(_micro(content, count)), types, is_quantised)
    try:
        # Some kernels refuse their types only when they run. Ones are valid divisors and roots.
        micro.stream([[np.ones_like(x) for x in inputs]])
    except (ImportError, RunError) as refusal:
        log.warning("%s: %s", label, refusal)
        return Interpreter("LiteRT", lambda: with_states(_litert(content)), types, is_quantised)
    return micro


def pack(model: Any) -> bytes:
    """The file for a `ModelT` of LiteRT's schema."""
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _shape(tensor: Any) -> tuple[int, ...]:
    return () if tensor.shape is None else tuple(tensor.shape)


def _zero_point(tensor: Any) -> int:
    points = tensor.quantization and tensor.quantization.zeroPoint
    return 0 if points is None or len(points) == 0 else int(points[0])


def _resize(content: bytes, graph: Any, shapes: Sequence[str]) -> None:
    """Micro takes every shape from the file, so LiteRT works out the new ones."""
    interpreter = _open_litert(content)
    for text in shapes:
        name, _, sizes = text.rpartition("=")
        index = _find_tensor(graph, name) if name else graph.inputs[0]
        shape = [int(size) for size in re.findall(r"(\d+)(?:\.\.\d*)?", sizes)]
        interpreter.resize_tensor_input(int(index), shape)
    try:
        interpreter.allocate_tensors()
        # Some shapes are known only after a run.
        for details in interpreter.get_input_details():
            interpreter.set_tensor(details["index"], np.ones(details["shape"], details["dtype"]))
        interpreter.invoke()
    except RuntimeError as error:
        raise RunError(f"LiteRT cannot run it with these shapes: {error}") from None
    for details in interpreter.get_tensor_details():
        if details["index"] < len(graph.tensors):
            tensor = graph.tensors[details["index"]]
            tensor.shape, tensor.shapeSignature = details["shape"], None


def _on_scale_of(model: Any, source: int, like: int) -> int:
    """`source`, through a QUANTIZE if `like` has another scale or zero point."""
    from ai_edge_litert import schema_py_generated as schema

    graph = model.subgraphs[0]
    old, new = graph.tensors[source], copy.copy(graph.tensors[like])
    scales = [x.quantization and x.quantization.scale for x in (old, new)]
    if np.array_equal(*scales) and _zero_point(old) == _zero_point(new):
        return source
    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.QUANTIZE
    operator.opcodeIndex = len(model.operatorCodes)
    operator.inputs, operator.outputs = [source], [len(graph.tensors)]
    model.operatorCodes.append(code)
    graph.operators.append(operator)
    graph.tensors.append(new)
    return len(graph.tensors) - 1


def _find_tensor(graph: Any, wanted: str) -> int:
    """As the importer names them."""
    names = [
        tensor.name.decode(errors="replace") if tensor.name else f"tensor{index}"
        for index, tensor in enumerate(graph.tensors)
    ]
    if wanted in names:
        return names.index(wanted)
    for operator in graph.operators:
        for index in operator.outputs:
            if names[index].partition(";")[0] == wanted:
                return int(index)
    raise InputError(f"the model has no tensor '{wanted}'")


def _micro(content: bytes, output_count: int) -> Step:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(content, arena_size=_ARENA_BYTES)

    def step(inputs: Sequence[Array]) -> list[Array]:
        for index, array in enumerate(inputs):
            interpreter.set_input(np.array(array, order="C"), index)
        interpreter.invoke()
        return [np.array(interpreter.get_output(index)) for index in range(output_count)]

    return step


def _open_litert(content: bytes) -> Any:
    from ai_edge_litert import interpreter as litert

    return litert.Interpreter(
        model_content=content, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF
    )


def _litert(content: bytes) -> Step:
    interpreter = _open_litert(content)
    interpreter.allocate_tensors()

    def step(inputs: Sequence[Array]) -> list[Array]:
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()]

    return step
