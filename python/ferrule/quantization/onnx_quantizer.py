"""Quantises an ONNX model with ONNX Runtime's static quantizer, set up for what Ferrule fuses."""

import contextlib
import difflib
import io
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization

from ..errors import CompileError, Error
from ..host.environment import scratch_folder
from ..tensors.files import Array
from ..tensors.onnx_files import is_large, save_model, serialised
from . import onnx_graph
from .calibration import Sample

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_CLAMPS = ("Relu", "Clip")
_ELEMENTWISE = ("Add", "Sub", "Mul", "Abs", "Neg", "BatchNormalization", *_CLAMPS)
_ACTIVATIONS = ("Sigmoid", "HardSigmoid", "Tanh", "LeakyRelu", "Elu", "Gelu")
_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean")
_MOVEMENT = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Pad")
_FUSED = (*_WEIGHTED, *_ELEMENTWISE, *_ACTIVATIONS, *_POOLS, *_MOVEMENT, "Concat", "Resize")

_PER_CHANNEL_OPSET = 13
_INT16_OPSET = 21
_ERRORS_ONLY = 3


def quantize_model(
    model: onnx.ModelProto,
    samples: Iterator[Sample],
    *,
    dtype: str,
    symmetric_activations: bool,
    overrides: Mapping[Any, str],
    observer: str,
) -> onnx.ModelProto:
    """The model in Q/DQ form. `model` is used up."""
    if any(node.op_type in (*onnx_graph.QDQ, "QLinearConv") for node in model.graph.node):
        raise CompileError("the model is quantised already")
    onnx_graph.name_every_node(model.graph)
    _expand_hard_swish(model.graph)
    in_float = _overridden(model.graph, overrides, dtype)
    names = [spec.name for spec in onnx_graph.input_specs(model)]
    locations = {node.name: list(node.metadata_props) for node in model.graph.node}
    integer = quantization.QuantType.QInt8 if dtype == "int8" else quantization.QuantType.QInt16
    methods = quantization.CalibrationMethod

    with scratch_folder() as folder, _reported():
        folded, output = Path(folder, "folded.onnx"), Path(folder, "quantised.onnx")
        _fold(_at_least(model, _PER_CHANNEL_OPSET if dtype == "int8" else _INT16_OPSET), folded)
        prepared = onnx.load(folded)
        graph = prepared.graph
        if _show_hidden_readers(graph):
            save_model(prepared, folded)
        quantization.quantize_static(
            folded,
            output,
            _Reader(names, samples),
            op_types_to_quantize=list(_FUSED),
            nodes_to_exclude=sorted(in_float | _feeding_top_k(graph) | _masks(graph)),
            per_channel=True,
            use_external_data_format=is_large(prepared),
            activation_type=integer,
            weight_type=integer,
            calibrate_method=methods.MinMax if observer == "minmax" else methods.Percentile,
            extra_options={
                "ActivationSymmetric": symmetric_activations,
                "ForceQuantizeNoInputCheck": True,
                # An int16 layer's bias needs 64 bits, which DequantizeLinear does not have.
                "QuantizeBias": dtype == "int8",
            },
        )
        result = onnx.load(output)
    _drop_rounding_inside_layers(result.graph)
    for node in result.graph.node:
        if not node.metadata_props:
            node.metadata_props.extend(locations.get(node.name, ()))
    _drop_unused_opsets(result)
    return result


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, names: list[str], samples: Iterator[Sample]) -> None:
        self._feeds = (dict(zip(names, sample, strict=True)) for sample in samples)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    """Turns ONNX Runtime's failures into ours, and silences its advice on how to call it."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    except Error:
        raise
    except Exception as error:  # Its exceptions have no common base.
        raise CompileError(f"ONNX Runtime cannot quantise the model: {error}") from error
    finally:
        logging.disable(previous)


def _at_least(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    if all(e.version >= opset for e in model.opset_import if e.domain in ("", "ai.onnx")):
        return model
    converted = onnx.version_converter.convert_version(model, opset)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    converted.ir_version = max(converted.ir_version, needed)
    return converted


def _fold(model: onnx.ModelProto, path: Path) -> None:
    """Folds constants and batch norms, which must happen before the weights are rounded."""
    weights = {tensor.name for tensor in model.graph.initializer}
    for index in reversed(range(len(model.graph.input))):
        if model.graph.input[index].name in weights:
            del model.graph.input[index]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    options.log_severity_level = _ERRORS_ONLY
    if is_large(model):
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", f"{path.name}.data"
        )
    with serialised(model) as source:
        onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _show_hidden_readers(graph: onnx.GraphProto) -> bool:
    """The quantizer narrows a tensor to the range of a clamp that seems to be its only reader.

    It counts neither the graph's outputs nor what a subgraph reads. Such a tensor gets an Identity
    for it to count, which goes with the other unused nodes. Returns whether there was one.
    """
    consumers, outputs = onnx_graph.consumers(graph), {value.name for value in graph.output}
    clamped = dict.fromkeys(node.input[0] for node in graph.node if node.op_type in _CLAMPS)
    shared = [
        name
        for name in clamped
        if name in outputs or any(name not in user.input for user in consumers[name])
    ]
    for name in shared:
        reader = f"{name}.ferrule_reader"
        graph.node.append(onnx.helper.make_node("Identity", [name], [reader], reader))
    return bool(shared)


def _overridden(graph: onnx.GraphProto, overrides: Mapping[Any, str], dtype: str) -> set[str]:
    """The nodes that the user keeps in float. The longest prefix that matches a node decides."""
    chosen: dict[str, str] = {}
    names = [node.name for node in graph.node]
    for prefix in sorted(overrides, key=lambda key: len(str(key))):
        if overrides[prefix] not in ("float", dtype):
            raise Error(
                f"override '{prefix}': in an ONNX model a node is either {dtype} or float; "
                "mixing int8 with int16 needs the PyTorch model"
            )
        children = (f"{prefix}.", f"{prefix}/", f"{prefix}@")
        matches = [name for name in names if name == prefix or name.startswith(children)]
        if not matches:
            nearest = difflib.get_close_matches(str(prefix), names, n=1)
            hint = f"; did you mean '{nearest[0]}'?" if nearest else ""
            raise Error(f"override '{prefix}': no node's name starts with it{hint}")
        chosen.update(dict.fromkeys(matches, overrides[prefix]))
    return {name for name, precision in chosen.items() if precision == "float"}


def _feeding_top_k(graph: onnx.GraphProto) -> set[str]:
    """Rounded scores tie, and ties reorder a top-k: so back to the layers that compute them."""
    producers = onnx_graph.producers(graph)
    found: set[str] = set()
    pending = [node.input[0] for node in graph.node if node.op_type == "TopK"]
    while pending:
        node = producers.get(pending.pop())
        if node is not None and node.name not in found:
            found.add(node.name)
            if node.op_type not in _WEIGHTED:
                pending += node.input
    return found


def _masks(graph: onnx.GraphProto) -> set[str]:
    """A mask added before a softmax is huge or infinite, and would take the whole range."""
    producers = onnx_graph.producers(graph)
    found: set[str] = set()
    pending = [node.input[0] for node in graph.node if node.op_type in ("Softmax", "LogSoftmax")]
    while pending:
        node = producers.get(pending.pop())
        if node and node.name not in found and node.op_type in (*_ELEMENTWISE, *_MOVEMENT):
            found.add(node.name)
            pending += node.input
    return found


def _drop_rounding_inside_layers(graph: onnx.GraphProto) -> None:
    """The quantizer rounds after every node: before a ReLU too, and inside x * sigmoid(x)."""
    producers, consumers = onnx_graph.producers(graph), onnx_graph.consumers(graph)
    outputs = {value.name for value in graph.output}

    def unrounded(tensor: str) -> onnx.NodeProto | None:
        """The node before the Q/DQ pair that gives the tensor, if nothing else reads any."""
        for op_type in ("DequantizeLinear", "QuantizeLinear", None):
            node = producers.get(tensor)
            if node is None or len(consumers[tensor]) > 1 or tensor in outputs:
                return None
            if op_type is None:
                return node
            if node.op_type != op_type:
                return None
            tensor = node.input[0]
        return None

    for node in graph.node:
        if node.op_type not in (*_CLAMPS, "Mul"):
            continue
        if any(user.op_type != "QuantizeLinear" for user in consumers[node.output[0]]):
            continue
        for index, tensor in enumerate(node.input):
            source = unrounded(tensor)
            if source is None:
                continue
            if node.op_type == "Mul":
                fuses = source.op_type in _ACTIVATIONS and source.input[0] == node.input[1 - index]
            else:
                fuses = source.op_type in (*_WEIGHTED, *_ELEMENTWISE)
            if fuses:
                node.input[index] = source.output[0]
    onnx_graph.remove_unused(graph)


def _expand_hard_swish(graph: onnx.GraphProto) -> None:
    """ONNX Runtime would do this as it folds, and lose the node's name."""
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type == "HardSwish":
            gate = f"{node.output[0]}.gate"
            node.op_type = "Mul"
            node.input.append(gate)
            sigmoid = onnx.helper.make_node(
                "HardSigmoid", node.input[:1], [gate], f"{node.name}.gate", alpha=1 / 6, beta=0.5
            )
            sigmoid.metadata_props.extend(node.metadata_props)
            graph.node.insert(index, sigmoid)


def _drop_unused_opsets(model: onnx.ModelProto) -> None:
    """ONNX Runtime imports all of its own domains into a model that it saves."""
    used = {"", "ai.onnx", *(node.domain for node in model.graph.node)}
    for index in reversed(range(len(model.opset_import))):
        if model.opset_import[index].domain not in used:
            del model.opset_import[index]
