"""Brings an ONNX model to the form that is quantised: named, and with its constants folded."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from ..errors import CompileError, Error
from ..host.environment import scratch_folder
from ..tensors.onnx_files import is_large, serialised
from . import onnx_graph

_PER_CHANNEL_OPSET = 13
_FATAL_ONLY = 4
# The first wraps a product of rows in reshapes. The second is wrong for a pool of negative values.
_UNWANTED_REWRITES = ["MatMulAddFusion", "Pad_Fusion"]
_QUANTISED = (*onnx_graph.QDQ, "QLinearConv", "QLinearMatMul", "MatMulInteger", "ConvInteger")


def prepared(model: onnx.ModelProto, constants: Mapping[str, Any]) -> onnx.ModelProto:
    """Folds constants and batch norms, which must precede rounding. `model` is used up."""
    if quantised := next((x for x in model.graph.node if x.op_type in _QUANTISED), None):
        raise CompileError(
            f"the model is quantised already: it has the {quantised.op_type} '{quantised.name}'"
        )
    onnx_graph.name_every_node(model.graph)
    _expand_hard_swish(model.graph)
    _fix_inputs(model, constants)
    with scratch_folder() as folder:
        _fold(at_least(model, _PER_CHANNEL_OPSET), folder / "folded.onnx")
        result = onnx.load(folder / "folded.onnx")
    onnx_graph.name_every_node(result.graph)
    restore_metadata(result, model)
    _drop_unused_opsets(result)
    return result


def session_options(level: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.log_severity_level = _FATAL_ONLY
    return options


def open_session(source: bytes | str, options: Any) -> Any:
    try:
        return onnxruntime.InferenceSession(
            source, options, ["CPUExecutionProvider"], disabled_optimizers=_UNWANTED_REWRITES
        )
    except Exception as error:  # Its exceptions have no common base.
        raise CompileError(
            f"ONNX Runtime, which calibrates, cannot load the model: {error}"
        ) from None


def opset_of(model: onnx.ModelProto) -> int:
    return max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0)


def at_least(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    if opset_of(model) >= opset:
        return model
    try:
        converted = onnx.version_converter.convert_version(model, opset)
    except Exception as error:  # From an adapter's assertion, or from shape inference.
        raise CompileError(f"cannot bring the model to opset {opset}: {error}") from None
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    converted.ir_version = max(converted.ir_version, needed)
    restore_metadata(converted, model)
    return converted


def restore_metadata(model: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """A node's metadata has its place in the source, and the model's its ranges and states."""
    places = {node.name: node.metadata_props for node in original.graph.node}
    for node in model.graph.node:
        if not node.metadata_props:
            node.metadata_props.extend(places.get(node.name, ()))
    if not model.metadata_props:
        model.metadata_props.extend(original.metadata_props)


def _fix_inputs(model: onnx.ModelProto, constants: Mapping[str, Any]) -> None:
    specs = {spec.name: spec for spec in onnx_graph.input_specs(model)}
    for name, value in constants.items():
        if name not in specs:
            raise Error(f"constant '{name}': the model's inputs are {', '.join(specs)}")
        shape = [-1 if size is None else size for size in specs[name].shape]
        try:
            exact = np.asarray(json.loads(f"[{value}]") if isinstance(value, str) else value)
            array = exact.astype(specs[name].dtype)
            if array.dtype.kind != "f" and np.any(array != exact):
                raise ValueError(f"the input is {array.dtype}")
            fills = array.size == 1 and -1 not in shape
            array = np.full(shape, array.item(), array.dtype) if fills else array.reshape(shape)
        except json.JSONDecodeError:
            raise Error(
                f"constant '{name}': {value!r} is not a number or a list, such as 16000 or 1,-1"
            ) from None
        except (TypeError, ValueError) as error:
            raise Error(f"constant '{name}': cannot take {value!r}: {error}") from None
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))


def _fold(model: onnx.ModelProto, path: Path) -> None:
    weights = {tensor.name for tensor in model.graph.initializer}
    for index in reversed(range(len(model.graph.input))):
        if model.graph.input[index].name in weights:
            del model.graph.input[index]
    options = session_options(onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC)
    options.optimized_model_filepath = str(path)
    options.add_session_config_entry("session.disable_prepacking", "1")
    if is_large(model):
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", f"{path.name}.data"
        )
    try:
        with serialised(model) as source:
            open_session(source, options)
    except CompileError as error:  # Of an operator that it lacks, ONNX Runtime gives only the type.
        for node in model.graph.node:
            if f"{node.domain}:{node.op_type}(" in str(error):
                raise CompileError(f"{node.op_type} '{node.name}': {error}") from None
        raise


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
