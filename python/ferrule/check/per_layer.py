"""Tells, layer by layer, the loss that quantisation causes from the compiler's own error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from ..folder.interface import TensorInfo
from ..quantization import onnx_graph
from ..tensors.files import Array
from . import frameworks, qdq
from .cutting import cut_at, sign_shift, stored_like, with_outputs


@dataclass(frozen=True)
class LayerReport:
    """Distances are L2 norms over all samples, as fractions of the second operand's norm."""

    name: str
    dtype: str
    loss: float | None
    """The Q/DQ graph against the float model, where that has the same tensor."""
    drift: float
    """The compiled model against the Q/DQ graph, with all that earlier layers contributed."""
    own_error: float
    """The largest error of this layer alone: in units if it is integer, else as a fraction."""
    own_share: float
    """The fraction of elements on which this layer alone differs from the graph."""
    is_integer: bool


def compare_layers(
    model: onnx.ModelProto,
    float_model: onnx.ModelProto | None,
    layers: Sequence[TensorInfo],
    samples: Sequence[Sequence[Array]],
    results: Sequence[Sequence[Array]],
) -> list[LayerReport]:
    """`results` holds, for each of the source model's `samples`, the value of each of `layers`."""
    graph = _Graph(model)
    found = [i for i, layer in enumerate(layers) if layer.name in graph.nodes]
    tensors = [graph.nodes[layers[index].name].output[0] for index in found]
    if float_model is None:
        float_model = qdq.without_rounding(model)
        counterparts = [graph.dequantised(tensor) for tensor in tensors]
    else:
        floats = _Graph(float_model)
        counterparts = [floats.counterpart(tensor, graph) for tensor in tensors]

    shared = list(dict.fromkeys(name for name in counterparts if name))
    run_float = with_outputs(float_model, shared) if shared else lambda _: []
    run_whole = with_outputs(model, tensors)
    run_isolated = None
    tallies = [_Tally(layers[index]) for index in found]
    for sample, result in zip(samples, results, strict=True):
        whole = run_whole(sample)
        ours = [
            stored_like(layers[i], result[i], like) for i, like in zip(found, whole, strict=True)
        ]
        run_isolated = run_isolated or cut_at(model, tensors, whole)
        isolated = run_isolated([*sample, *dict(zip(tensors, ours, strict=True)).values()])
        exact = dict(zip(shared, run_float(sample), strict=True))
        for at, tally in enumerate(tallies):
            shift = sign_shift(result[found[at]].dtype, whole[at].dtype)
            tally.add(ours[at], whole[at], isolated[at], exact.get(counterparts[at]), shift)
    return [
        tally.report(graph.operation(tensor).name or tally.layer.name)
        for tally, tensor in zip(tallies, tensors, strict=True)
    ]


class _Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes = {node.name: node for node in model.graph.node}
        self._producers = onnx_graph.producers(model.graph)
        self._consumers = onnx_graph.consumers(model.graph)
        self._inputs = set(frameworks.input_names(model))

    def operation(self, tensor: str) -> onnx.NodeProto:
        """The node that computes a tensor, before any rounding. An input has an empty node."""
        while (node := self._producers.get(tensor)) and node.op_type in onnx_graph.QDQ:
            tensor = node.input[0]
        return node or onnx.NodeProto(output=[tensor])

    def dequantised(self, tensor: str) -> str:
        """The tensor itself if it is float; else the float that it stands for, or ''."""
        for node in self._consumers[tensor]:
            if node.op_type == "DequantizeLinear":
                return str(node.output[0])
        return "" if self._producers[tensor].op_type == "QuantizeLinear" else tensor

    def counterpart(self, tensor: str, quantised: "_Graph") -> str:
        """This float graph's name for a tensor of the quantised one, or ''."""
        operation = quantised.operation(tensor)
        if operation.output[0] in self._inputs:
            return str(operation.output[0])
        node = self.nodes.get(operation.name)
        if node is None:
            # A quantizer may rename a node. If it kept this one, the tensors only share a name.
            node = self._producers.get(operation.output[0])
            if node is None or node.name in quantised.nodes:
                return ""
        # Quantisers fold a batch norm, a bias or a ReLU into the node before it.
        while len(users := self._consumers[node.output[0]]) == 1:
            foldable = users[0].op_type in ("BatchNormalization", "Add", "Mul", "Relu", "Clip")
            if not foldable or users[0].name in quantised.nodes:
                break
            node = users[0]
        return str(node.output[0])


class _Tally:
    """One layer's sums over the samples."""

    def __init__(self, layer: TensorInfo) -> None:
        self.layer = layer
        self._loss, self._drift, self._differing = np.zeros(2), np.zeros(2), np.zeros(2)
        self._own_error = 0.0

    def add(self, ours: Array, whole: Array, alone: Array, exact: Array | None, shift: int) -> None:
        def real(array: Array) -> Array:
            values = array.astype(np.float64)
            if self.layer.scale is None or array.dtype.kind == "f":
                return values
            return (values - shift - self.layer.zero_point) * self.layer.scale

        ours, whole, alone = real(ours), real(whole), real(alone)
        if exact is not None and exact.shape == whole.shape and exact.dtype.kind == "f":
            self._loss += np.sum(np.square(whole - exact)), np.sum(np.square(exact, dtype=float))
        self._drift += np.sum(np.square(ours - whole)), np.sum(np.square(whole))
        unit = self.layer.scale or np.max(np.abs(alone), initial=0) or 1
        errors = np.abs(ours - alone) / unit
        errors = errors if self.layer.scale is None else np.round(errors)
        self._own_error = float(np.max(errors, initial=self._own_error))
        self._differing += np.count_nonzero(errors), errors.size

    def report(self, name: str) -> LayerReport:
        return LayerReport(
            name,
            self.layer.dtype.name,
            loss=float(np.sqrt(_ratio(self._loss))) if self._loss[1] else None,
            drift=float(np.sqrt(_ratio(self._drift))),
            own_error=self._own_error,
            own_share=_ratio(self._differing),
            is_integer=self.layer.scale is not None,
        )


def _ratio(pair: Array) -> float:
    return float(pair[0] / (pair[1] or 1))
