"""Works out, from the nodes that read an input, which of its values exercise the model."""

import copy
import functools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..tensors.element_types import integer_range, is_float
from ..tensors.files import Array
from .wiring import attributes_of, graphs_in, nodes_in, operators_named

_VIEWS = operators_named("""
    CastLike Compress DepthToSpace Dropout Expand Flatten Gather GatherElements GatherND Identity
    MaxPool AveragePool GlobalAveragePool GlobalMaxPool Pad ReduceMax ReduceMean ReduceMin Reshape
    Resize Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze Relu Abs Floor Round
    ConcatFromSequence Optional OptionalGetElement SequenceAt SequenceErase SplitToSequence
""")
_INTERVALS = {
    "Log": (1e-3, math.inf),
    "ReduceLogSum": (1e-3, math.inf),
    "Log1p": (-0.999, math.inf),
    "Sqrt": (0, math.inf),
    "Asin": (-1, 1),
    "Acos": (-1, 1),
    "Atanh": (-0.999, 0.999),
    "Acosh": (1, math.inf),
    "Exp": (-math.inf, 20),
    "Cosh": (-20, 20),
    "Sinh": (-20, 20),
}
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_INDEXED = ("Gather", "GatherElements", "Scatter", "ScatterElements")
_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
_LEAST_MASK_FACTOR = 1e4
_FEW_TRIPS = (1, 6)
_LARGEST_KEPT_CONSTANT = 4096


@dataclass
class Domain:
    low: float = -math.inf
    high: float = math.inf
    """Outside these, some operator has no result."""
    calibrated: tuple[float, float] | None = None
    """What a quantiser that reads the input can represent."""
    normal: tuple[float, float] | None = None
    """The mean and the deviation that the model's own preprocessing turns into 0 and 1."""
    marks: list[float] = field(default_factory=list)
    """The constants that the input is compared with."""
    is_index: bool = False
    components: tuple[int, ...] = ()
    """For indices of several axes at once: the extents of those axes."""
    may_count_from_end: bool = True
    is_length: bool = False
    is_mask: bool = False
    is_divisor: bool = False


@dataclass(frozen=True)
class Affine:
    """A tensor's values as `scale * x + offset` of the input's: for all channels, or for each."""

    scale: Array = field(default_factory=lambda: np.ones(1))
    offset: Array = field(default_factory=lambda: np.zeros(1))

    def then(self, scale: Array | float, offset: Array | float) -> "Affine":
        size = max(self.scale.size, self.offset.size)
        a, b = (np.asarray(v, np.float64).ravel() for v in (scale, offset))
        if size > 1:
            a, b = (v if v.size in (1, size) else v.mean(keepdims=True) for v in (a, b))
        return Affine(self.scale * a, self.offset * a + b)

    def inputs_for(self, low: float, high: float) -> tuple[Array, Array]:
        ends = (low - self.offset) / self.scale, (high - self.offset) / self.scale
        return np.minimum(*ends), np.maximum(*ends)


class Tracer:
    """Follows an input through views, casts and arithmetic with constants, and into subgraphs."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self._producers = {name: node for node in nodes_in(model.graph) for name in node.output}
        self._weights = {t.name: t for graph in graphs_in(model.graph) for t in graph.initializer}
        self._inputs: Mapping[str, tuple[int, ...]] = {}
        self._trips = _FEW_TRIPS
        self._inferred: dict[object, dict[str, tuple[int, ...]]] = {}
        # The tensor that a subgraph's result becomes.
        self._aliases: dict[str, list[str]] = defaultdict(list)
        for node in nodes_in(model.graph):
            for place, name in enumerate(node.input):
                self._readers[name].append((node, place))
            for body in (attribute.g for attribute in node.attribute):
                results = body.output[node.op_type == "Loop" :]
                for inner, outer in zip(results, node.output, strict=False):
                    self._aliases[inner.name].append(outer)

    def domain(
        self,
        name: str,
        start: Affine,
        shapes: Mapping[str, tuple[int, ...]],
        trips: int | None = None,
    ) -> Domain:
        """`shapes` are those of the model's inputs, which may decide the size of a table.

        An input that is a loop's trip count is held to `trips`, or else to a few.
        """
        self._inputs = shapes
        self._trips = _FEW_TRIPS if trips is None else (trips, trips)
        domain = Domain()
        seen, pending = set(), [(name, start)]
        with np.errstate(all="ignore"):
            while pending:
                tensor, affine = pending.pop()
                if tensor in seen or not np.all(np.isfinite(affine.scale) & (affine.scale != 0)):
                    continue
                seen.add(tensor)
                pending += [(alias, affine) for alias in self._aliases[tensor]]
                for node, place in self._readers[tensor]:
                    self._constrain(domain, node, place, affine)
                    onward = self._onward(node, place, affine)
                    pending += onward
                    if not onward and node.op_type not in ("Shape", "Size"):
                        _note_preprocessing(domain, affine)
        return domain

    def constant(self, name: str) -> Array | None:
        tensor, node = self._weights.get(name), self._producers.get(name)
        if node and node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
            if not isinstance(value, onnx.TensorProto):
                return np.asarray(value) if isinstance(value, int | float | list) else None
            tensor = value
        elif node and node.op_type in ("Cast", "CastLike", "Identity", "Reshape", "Unsqueeze"):
            return self.constant(node.input[0])
        if tensor is None or not 0 < math.prod(tensor.dims) <= _LARGEST_KEPT_CONSTANT:
            return None
        return numpy_helper.to_array(tensor)

    def _operand(self, node: onnx.NodeProto, place: int) -> Array | None:
        value = self.constant(node.input[place]) if 0 <= place < len(node.input) else None
        return None if value is None else value.astype(np.float64)

    def _onward(self, node: onnx.NodeProto, place: int, affine: Affine) -> list[tuple[str, Affine]]:
        op = node.op_type
        if op in ("Loop", "Scan"):
            return [(attributes_of(node)["body"].input[place].name, affine)]
        if (
            (op in _VIEWS and place == 0)
            or (op in ("Cast", "Clip") and place == 0)
            or op in ("Concat", "Max", "Min", "SequenceConstruct")
            or (op == "Where" and place)
        ):
            return [(name, affine) for name in (node.output if op == "Split" else node.output[:1])]
        if op == "Neg":
            return [(node.output[0], affine.then(-1, 0))]
        other = self._operand(node, 1 - place) if op in ("Add", "Sub", "Mul", "Div") else None
        if other is None or (op == "Div" and place):
            return []
        steps: dict[str, tuple[Array | float, Array | float]] = {
            "Add": (1, other),
            "Sub": (-1, other) if place else (1, -other),
            "Mul": (other, 0),
            "Div": (1 / other, 0),
        }
        return [(node.output[0], affine.then(*steps[op]))]

    def _constrain(self, domain: Domain, node: onnx.NodeProto, place: int, affine: Affine) -> None:
        op, other = node.op_type, self._operand(node, 1 - place)
        limit = functools.partial(_limit, domain, affine)
        if op in _INTERVALS and place == 0:
            limit(*_INTERVALS[op])
        elif op == "Pow" and place == 0:
            if other is None or np.any(other % 1):
                limit(1e-3, math.inf)
            domain.is_divisor |= other is None or bool(np.any(other < 0))
        elif op == "Pow" or (op == "BitShift" and place):
            limit(0, 4)
        elif op == "Reciprocal" or (op in ("Div", "Mod") and place):
            domain.is_divisor = True
        elif op == "Mul" and other is not None:
            domain.is_mask |= bool(
                np.abs(other).min() >= _LEAST_MASK_FACTOR and affine.offset.any()
            )
        elif op in (*_COMPARISONS, "Clip"):
            bounds = [other, self._operand(node, 2)]
            for bound in (b for b in bounds if b is not None):
                for value in {bound.min(), bound.max()}:
                    domain.marks.append(float(affine.inputs_for(value, value)[0].mean()))
            domain.is_length |= other is None and op not in ("Equal", "Clip")
        elif op == "Cast":
            dtype = helper.tensor_dtype_to_np_dtype(attributes_of(node)["to"])
            if dtype == np.bool_:
                domain.marks.append(0)
            elif dtype.kind in "iu" and dtype.itemsize < 4:
                limit(*integer_range(dtype))
        elif op == "Loop" and place == 0:
            limit(*self._trips)
        elif op == "GridSample" and place == 1:
            _calibrate(domain, affine, -1.1, 1.1)
        elif op == "QuantizeLinear" and place == 0:
            self._note_quantiser(domain, node, affine)
        elif extents := self._indexed_extents(node, place):
            is_length = op in ("LSTM", "GRU", "RNN", "ReverseSequence")
            limit(is_length, max(extents) - (not is_length))
            domain.is_index = True
            domain.components = extents if len(extents) > 1 else domain.components
            domain.may_count_from_end &= op == "Gather" and not affine.offset.any()

    def _note_quantiser(self, domain: Domain, node: onnx.NodeProto, affine: Affine) -> None:
        scale = self._operand(node, 1)
        kind = attributes_of(node).get("output_dtype") or onnx.TensorProto.UINT8
        zero = self.constant(node.input[2]) if len(node.input) > 2 else None
        zero = np.zeros((), helper.tensor_dtype_to_np_dtype(kind)) if zero is None else zero
        if scale is not None and not is_float(zero.dtype):
            low, high = ((end - zero.astype(float)) * scale for end in integer_range(zero.dtype))
            _calibrate(domain, affine, float(np.min(low)), float(np.max(high)))

    def _indexed_extents(self, node: onnx.NodeProto, place: int) -> tuple[int, ...]:
        """The extents that this operand indexes, or counts along, if it does and they are known."""
        op = node.op_type
        if op == "OneHot" and place == 0:
            depth = self._operand(node, 1)
            return () if depth is None else (int(depth.max()),)
        options = attributes_of(node) if place else {}
        if op in _INDEXED and place == 1:
            axes = [options.get("axis", 0)]
        elif op in ("GatherND", "ScatterND") and place == 1:
            first = options.get("batch_dims", 0)
            axes = list(range(first, first + (self.shape(node.input[1]) or (1,))[-1]))
        elif op in _LOSSES and place == 1:
            axes = [1]
        elif op in ("LSTM", "GRU", "RNN") and place == 4:
            axes = [options.get("layout", 0)]
        elif op == "ReverseSequence" and place == 1:
            axes = [options.get("time_axis", 0)]
        elif op == "RoiAlign" and place == 2:
            axes = [0]
        else:
            return ()
        shape = self.shape(node.input[0])
        extents = tuple(shape[axis] for axis in axes if -len(shape) <= axis < len(shape))
        return extents if all(extents) else ()

    def shape(self, name: str) -> tuple[int, ...]:
        """With 0 for an extent that is not known."""
        if name in self._weights:
            return tuple(self._weights[name].dims)
        key = tuple(self._inputs.items())
        if key not in self._inferred:
            self._inferred[key] = self._infer_shapes()
        return self._inferred[key].get(name, ())

    def _infer_shapes(self) -> dict[str, tuple[int, ...]]:
        source = self._model.graph
        graph = onnx.GraphProto(name="shapes", node=source.node)
        for value in (copy.deepcopy(v) for v in source.input if v.name not in self._weights):
            if value.name in self._inputs:
                kind = value.type.tensor_type.elem_type
                value = helper.make_tensor_value_info(value.name, kind, self._inputs[value.name])
            graph.input.append(value)
        for t in source.initializer:
            if math.prod(t.dims) <= _LARGEST_KEPT_CONSTANT:
                graph.initializer.append(t)
            else:
                graph.input.append(helper.make_tensor_value_info(t.name, t.data_type, t.dims))
        model = helper.make_model(graph, opset_imports=self._model.opset_import)
        return {
            value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)
            for inner in graphs_in(onnx.shape_inference.infer_shapes(model, data_prop=True).graph)
            for value in (*inner.input, *inner.value_info, *inner.output)
        }


def _limit(domain: Domain, affine: Affine, low: float, high: float) -> None:
    """A limit that contradicts an earlier one is for another part of the input, and is dropped."""
    lows, highs = affine.inputs_for(low, high)
    low, high = max(domain.low, float(lows.max())), min(domain.high, float(highs.min()))
    if low <= high:
        domain.low, domain.high = low, high


def _calibrate(domain: Domain, affine: Affine, low: float, high: float) -> None:
    """Of several quantisers the first counts, since later ones mostly repeat it."""
    lows, highs = affine.inputs_for(low, high)
    domain.calibrated = domain.calibrated or (float(lows.min()), float(highs.max()))


def _note_preprocessing(domain: Domain, affine: Affine) -> None:
    lows, highs = affine.inputs_for(-1, 1)
    mean, deviation = float(np.mean(lows + highs)) / 2, float(np.mean(highs - lows)) / 2
    if (mean, deviation) != (0, 1) and abs(mean) < 1e6 and 1e-6 < deviation < 1e6:
        domain.normal = domain.normal or (mean, deviation)
