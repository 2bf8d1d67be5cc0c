"""Runs an ONNX model for its inner tensors, or with the compiled model's values in their place."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from ..folder.interface import TensorInfo
from ..quantization import onnx_graph
from ..tensors.files import Array
from . import frameworks
from .conversion import dequantise


def sign_shift(ours: np.dtype[np.generic], source: np.dtype[np.generic]) -> int:
    """The compiler may store a tensor with the other sign, which moves each value by a constant."""
    if ours.kind in "iu" and source.kind in "iu":
        return int(np.iinfo(source.name).min) - int(np.iinfo(ours.name).min)
    return 0


def stored_like(layer: TensorInfo, ours: Array, source: Array) -> Array:
    """The compiled model's value, in the form in which the source graph holds it."""
    if source.dtype.kind == "f":
        ours = dequantise(layer, ours)
    elif shift := sign_shift(ours.dtype, source.dtype):
        ours = ours.astype(np.int32) + shift
    return ours.astype(source.dtype).reshape(source.shape)


def _running_for(copy: onnx.ModelProto, tensors: Sequence[str]) -> frameworks.Reference:
    distinct = list(dict.fromkeys(tensors))
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in distinct)
    run = frameworks.any_onnx_reference(copy, "<layers>", warn=False)[1]

    def run_for_tensors(inputs: Sequence[Array]) -> list[Array]:
        values = dict(zip(distinct, run(inputs), strict=True))
        return [values[name] for name in tensors]

    return run_for_tensors


def with_outputs(model: onnx.ModelProto, tensors: Sequence[str]) -> frameworks.Reference:
    """Runs the model for these tensors, among which there may be repeats."""
    return _running_for(onnx_graph.load(model), tensors)


def with_constants_as_inputs(
    model: onnx.ModelProto, constants: Mapping[str, Array], tensors: Sequence[str]
) -> frameworks.Reference:
    """Runs the model for `tensors`. It takes values for these constants after its own inputs."""
    copy = onnx_graph.load(model)
    graph = copy.graph
    for values in graph.initializer, graph.input:
        for place in reversed(range(len(values))):
            if values[place].name in constants:
                del values[place]
    for place in reversed(range(len(graph.node))):
        if not constants.keys().isdisjoint(graph.node[place].output):
            del graph.node[place]
    for name, array in constants.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
    return _running_for(copy, tensors)


def cut_at(
    model: onnx.ModelProto,
    tensors: Sequence[str],
    examples: Sequence[Array],
    further: Sequence[str] = (),
) -> frameworks.Reference:
    """The model with each tensor's readers fed from a further input, so that no error travels.

    It returns what the model itself computes for `tensors`, and then the tensors in `further`.
    """
    copy = onnx_graph.load(model)
    own = {tensor: f"{tensor}/uncut" for tensor in tensors}
    for node in copy.graph.node:
        node.output[:] = [own.get(name, name) for name in node.output]
    for tensor, example in dict(zip(tensors, examples, strict=True)).items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(example.dtype)
        copy.graph.input.append(onnx.helper.make_tensor_value_info(tensor, kind, None))
    return _running_for(copy, [*(own[tensor] for tensor in tensors), *further])
