"""Runs a .tflite model in TensorFlow Lite Micro, or in LiteRT where Micro refuses it."""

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


def open_interpreter(content: bytes, label: str, outputs: Sequence[str] = ()) -> Interpreter:
    """`outputs` names tensors to give instead of the model's outputs."""
    try:
        from ai_edge_litert import schema_py_generated as schema
    except ImportError:
        raise RunError(
            f"{label}: checking a .tflite model needs its interpreters: "
            "pip install 'ferrule[tflite]'"
        ) from None
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = model.subgraphs[0]
    if outputs:
        graph.outputs = [_find_tensor(graph, name) for name in outputs]
        model.signatureDefs = None
        content = pack(model)
    names = {code: name for name, code in vars(schema.TensorType).items() if name.isupper()}
    inputs = [graph.tensors[index] for index in graph.inputs]
    types = [np.dtype(names[tensor.type].lower()) for tensor in inputs]
    is_quantised = any(
        tensor.quantization is not None and np.any(tensor.quantization.scale)
        for subgraph in model.subgraphs
        for tensor in subgraph.tensors
    )
    micro = Interpreter(MICRO, lambda: _micro(content, len(graph.outputs)), types, is_quantised)
    try:
        # Some kernels refuse their types only when they run. Ones are valid divisors and roots.
        micro.stream([[np.ones(_shape(x), dtype) for x, dtype in zip(inputs, types, strict=True)]])
    except (ImportError, RunError) as refusal:
        log.warning("%s: %s", label, refusal)
        return Interpreter("LiteRT", lambda: _litert(content), types, is_quantised)
    return micro


def pack(model: Any) -> bytes:
    """The file for a `ModelT` of LiteRT's schema."""
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _shape(tensor: Any) -> tuple[int, ...]:
    return () if tensor.shape is None else tuple(tensor.shape)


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


def _litert(content: bytes) -> Step:
    from ai_edge_litert import interpreter as litert

    interpreter = litert.Interpreter(
        model_content=content, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()

    def step(inputs: Sequence[Array]) -> list[Array]:
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()]

    return step
