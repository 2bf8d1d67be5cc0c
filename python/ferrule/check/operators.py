"""Evaluates one ONNX node in f64, with no help from Ferrule's compiler."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..errors import RunError
from ..tensors.files import Array
from . import frameworks
from .wiring import attributes_of, operators_named

Operands = Sequence[Any]
"""Arrays, lists of arrays for sequences, and None for what is left out."""

# onnx.reference ignores some of their attributes, or takes them in another sense.
_MISREAD = frozenset({"LRN", "LSTM", "GRU", "RNN", "MaxPool", "LpNormalization"})
# onnx.reference visits each element in Python. None of these has a long sum.
_SLOW = operators_named("""
    AveragePool Col2Im ConvTranspose DeformConv Erf Gelu GatherND GridSample LpPool MaxUnpool
    NonMaxSuppression Resize RoiAlign ScatterElements ScatterND Upsample
""")
_ROUNDS_TO_BYTES = 4
"""The `accuracy_level` that lets a product quantise its input."""
_MOST_SLOW_ELEMENTS = 600


def convolve(x: Array, w: Array, bias: Array | None, attributes: dict[str, Any]) -> Array:
    """One matrix product for each tap of the kernel."""
    kernel, rank = w.shape[2:], w.ndim - 2
    strides = attributes.get("strides", [1] * rank)
    dilations = attributes.get("dilations", [1] * rank)
    reach = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
    pads = np.reshape(attributes.get("pads", [0] * 2 * rank), (2, rank)).T
    if (mode := attributes.get("auto_pad", b"")).startswith(b"SAME"):
        sizes = np.array(x.shape[2:])
        total = np.maximum((-(-sizes // strides) - 1) * strides + reach - sizes, 0)
        before = (total + (mode == b"SAME_LOWER")) // 2
        pads = np.stack([before, total - before], 1)
    x = np.pad(x, [(0, 0), (0, 0), *pads])
    windows: Any = np.lib.stride_tricks.sliding_window_view(x, reach, tuple(range(2, x.ndim)))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    groups, extents = attributes.get("group", 1), windows.shape[2 : 2 + rank]
    y = np.zeros((len(x), groups, len(w) // groups, int(np.prod(extents))))
    taps: Any = w
    for tap in itertools.product(*map(range, kernel)):
        weights = np.ascontiguousarray(taps[:, :, *tap]).reshape(groups, -1, w.shape[1])
        pixels = np.ascontiguousarray(windows[(..., *tap)])
        pixels = pixels.reshape(len(x), groups, w.shape[1], y.shape[-1])
        y += weights * pixels if w.shape[1] == 1 else weights @ pixels
    result = y.reshape(len(x), len(w), *extents)
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)


def softmax_family(op: str, x: Array, axis: int | None, opset: int) -> Array:
    """Before opset 13, all the axes from `axis` on count as one."""
    shape = x.shape
    if opset < 13:
        x, axis = x.reshape(*shape[: 1 if axis is None else axis], -1), -1
    axis = -1 if axis is None else axis
    if op == "Hardmax":
        y = np.zeros_like(x)
        np.put_along_axis(y, np.argmax(x, axis, keepdims=True), 1, axis)
        return y.reshape(shape)
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return np.asarray(logs if op == "LogSoftmax" else np.exp(logs)).reshape(shape)


def _batch_norm(operands: Operands, epsilon: float) -> Array:
    x, *parameters = operands
    scale, bias, mean, variance = (p.reshape(-1, *[1] * (x.ndim - 2)) for p in parameters)
    return np.asarray((x - mean) / np.sqrt(variance + epsilon) * scale + bias)


class Operators:
    """onnx.reference, apart from what it gets wrong or does too slowly.

    That is computed here, or else by ONNX Runtime: in f64 where it has the kernel, and else in f32.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self._imports = list(model.opset_import)
        self._ir_version = model.ir_version
        self.opset = max(
            (i.version for i in self._imports if i.domain in ("", "ai.onnx")), default=1
        )
        self._sessions: dict[tuple[Any, ...], Any] = {}

    def apply(self, node: onnx.NodeProto, operands: Operands) -> list[Any]:
        if node.op_type.startswith("Optional"):
            # An optional is held as its content, or as None.
            content = next(iter(operands), None)
            is_test = node.op_type == "OptionalHasElement"
            return [np.asarray(content is not None) if is_test else content]
        if node.op_type == "Identity":
            return list(operands)
        if (result := self._directly(node, operands)) is not None:
            return [np.asarray(result)]
        size = max((np.size(x) for x in operands if isinstance(x, np.ndarray)), default=0)
        is_slow = node.op_type in _SLOW and size > _MOST_SLOW_ELEMENTS
        narrowed = [x.astype(np.float32) if _is_f64(x) else x for x in operands]
        ways = [(frameworks.runtime_session, operands), (frameworks.runtime_session, narrowed)]
        is_last = is_slow or node.op_type in _MISREAD
        ways.insert(len(ways) * is_last, (_evaluator_session, operands))
        failure: Exception | None = None
        for start, given in ways:
            try:
                return self._run(start, node, given)
            except Exception as error:  # Both let the errors of their insides through.
                failure = error
        raise RunError(f"{node.op_type} '{node.name}' cannot be evaluated: {failure}")

    def _directly(self, node: onnx.NodeProto, operands: Operands) -> Any:
        match node.op_type:
            case "Conv":
                bias = operands[2] if len(operands) > 2 else None
                return convolve(operands[0], operands[1], bias, attributes_of(node))
            case "Softmax" | "LogSoftmax" | "Hardmax":
                axis = attributes_of(node).get("axis")
                return softmax_family(node.op_type, operands[0], axis, self.opset)
            case "BatchNormalization":
                return _batch_norm(operands, attributes_of(node).get("epsilon", 1e-5))
            case "MatMulNBits" if attributes_of(node).get("accuracy_level") == _ROUNDS_TO_BYTES:
                return self._with_constant_weights(node, operands)
            case "Sigmoid":
                return np.exp(-np.logaddexp(0, -operands[0]))
            case "Softplus":
                return np.logaddexp(0, operands[0])
            case "GlobalAveragePool" | "GlobalMaxPool":
                reduce = np.mean if node.op_type == "GlobalAveragePool" else np.max
                return reduce(operands[0], tuple(range(2, operands[0].ndim)), keepdims=True)
        return None

    def _with_constant_weights(self, node: onnx.NodeProto, operands: Operands) -> Any:
        """ONNX Runtime's integer kernel is right only on weights that it packs as it loads them."""
        x, *rest = (x.astype(np.float32) if _is_f64(x) else x for x in operands)
        model = self._model_of(node, {"in0": x})
        model.graph.initializer.extend(
            numpy_helper.from_array(weights, f"in{index}")
            for index, weights in enumerate(rest, 1)
            if weights is not None
        )
        return frameworks.runtime_session(model).run(None, {"in0": x})[0]

    def _run(
        self, start: Callable[[onnx.ModelProto], Any], node: onnx.NodeProto, operands: Operands
    ) -> list[Any]:
        feeds = {f"in{index}": x for index, x in enumerate(operands) if x is not None}
        types = tuple((name, getattr(x, "dtype", None)) for name, x in feeds.items())
        key = (start, node.op_type, tuple(node.output), id(node), types)
        if key not in self._sessions:
            # Holding the node keeps its id from being used again.
            self._sessions[key] = node, None
            self._sessions[key] = node, start(self._model_of(node, feeds))
        if (session := self._sessions[key][1]) is None:
            raise RunError("it has no kernel for these types")
        results = iter(session.run(None, feeds))
        return [next(results) if name else None for name in node.output]

    def _model_of(self, node: onnx.NodeProto, feeds: dict[str, Any]) -> onnx.ModelProto:
        alone = onnx.NodeProto()
        alone.CopyFrom(node)
        alone.input[:] = [name and f"in{index}" for index, name in enumerate(node.input)]
        alone.output[:] = [name and f"out{index}" for index, name in enumerate(node.output)]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            if isinstance(x, np.ndarray)
            else onnx.ValueInfoProto(name=name)
            for name, x in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in alone.output if name]
        graph = helper.make_graph([alone], "node", inputs, outputs)
        return helper.make_model(graph, opset_imports=self._imports, ir_version=self._ir_version)


def _is_f64(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float64


def _evaluator_session(model: onnx.ModelProto) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model)
