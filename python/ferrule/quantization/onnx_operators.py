"""What each ONNX operator is to the quantizer."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import onnx

from ..precision.graph import LIGHT, WEIGHTED, Op, Role, Trait
from ..tensors.files import Array
from . import onnx_graph
from .network import Weights, Window

_NAMES = {
    Role.CONVOLUTION: "Conv ConvTranspose",
    Role.PRODUCT: "Gemm MatMul",
    Role.CLAMP: "Relu Clip",
    Role.ELEMENTWISE: "Add Sub Mul Div Sum Mean Max Min Abs Neg BatchNormalization Sigmoid "
    "HardSigmoid HardSwish Tanh LeakyRelu PRelu Elu Selu Celu Gelu Mish Softplus Softsign Swish",
    Role.AVERAGE: "AveragePool GlobalAveragePool ReduceMean",
    Role.MOVEMENT: "Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Pad Concat Resize "
    "MaxPool GlobalMaxPool DepthToSpace SpaceToDepth Expand Tile Identity",
    Role.UNBOUNDED: "Pow Sqrt Reciprocal Exp Log Erf Where",
    Role.NORM: "LayerNormalization RMSNormalization GroupNormalization InstanceNormalization "
    "SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization "
    "EmbedLayerNormalization",
    Role.SOFTMAX: "Softmax LogSoftmax",
    Role.RANKING: "TopK",
    Role.FLOAT_ONLY: "Attention MultiHeadAttention GroupQueryAttention LSTM GRU RNN",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_READ_NO_VALUES = ("Shape", "Size")

Constants = Callable[[str], Array]


@dataclass(frozen=True)
class Product:
    """Where a layer's constants are. A MatMul's bias is in the Add after it."""

    weights: Weights
    weights_index: int
    bias_node: str | None
    bias_index: int
    bias_shape: tuple[int, ...]


class Description:
    def __init__(
        self, graph: onnx.GraphProto, floats: Container[str], names: set[str], constant: Constants
    ) -> None:
        """`floats` are the f32 tensors, and `names` those of the tensors that `constant` gives."""
        self.ops: list[Op] = []
        self.products: dict[Op, Product] = {}
        self._floats, self._names, self._constant = floats, names, constant
        self._consumers = onnx_graph.consumers(graph)
        self._outputs = {value.name for value in graph.output}
        self._fixed = {"", *names}
        """What does not depend on the inputs' values: constants, and arithmetic on shapes."""
        self._absorbed: set[str] = set()
        for node in graph.node:
            reads = onnx_graph.reads_of(node)
            if node.op_type in _READ_NO_VALUES or self._fixed.issuperset(reads):
                self._fixed.update(node.output)
            elif node.name not in self._absorbed:
                self._describe(node, reads)

    def _describe(self, node: onnx.NodeProto, reads: list[str]) -> None:
        role = self._role(node)
        if role in WEIGHTED:
            reads = node.input[:2]
        elif role is Role.MOVEMENT and node.op_type != "Concat":
            reads = node.input[:1]
        skipped = () if role is Role.MOVEMENT else self._names
        inputs = [x for x in dict.fromkeys(reads) if x in self._floats and x not in skipped]
        outputs = [name for name in node.output if name in self._floats]
        op = Op(node.name, node.op_type, role, inputs, outputs, scopes_of(node.name))
        if role in WEIGHTED and len(inputs) == 1 and not self._names.isdisjoint(reads):
            self.products[op] = self._product(node, op)
        op.traits = self._traits(node)
        self.ops.append(op)

    def _role(self, node: onnx.NodeProto) -> Role:
        role = _ROLES.get(node.op_type, Role.OTHER)
        if node.op_type == "Gather" and node.input[0] in self._names:
            return Role.FLOAT_ONLY if node.output[0] in self._floats else Role.OTHER
        if role in WEIGHTED | LIGHT and (node.domain or node.output[0] not in self._floats):
            return Role.OTHER
        if node.op_type == "Div" and node.input[1] not in self._names:
            return Role.UNBOUNDED
        if role is Role.PRODUCT and node.input[1] in self._names:
            is_plain = not _attribute(node, "transA", 0) and all(
                _attribute(node, name, 1) == 1 for name in ("alpha", "beta")
            )
            if is_plain and self._constant(node.input[1]).ndim == 2:
                return Role.DENSE
        return role

    def _traits(self, node: onnx.NodeProto) -> frozenset[Trait]:
        kind = node.op_type
        constants = [self._constant(name) for name in node.input if name in self._names]
        scalars = [array.item() for array in constants if array.size == 1]
        tests = {
            Trait.MAY_MASK: kind == "Where" or (kind in ("Add", "Sub") and not scalars),
            Trait.ROOT: kind == "Sqrt" or (kind == "Pow" and scalars in ([0.5], [-0.5])),
            Trait.SUM: kind in ("ReduceMean", "ReduceSum", "ReduceSumSquare"),
            Trait.DEPTHWISE: kind == "Conv" and any(x.shape[1:2] == (1,) for x in constants),
        }
        return frozenset(trait for trait, holds in tests.items() if holds)

    def _product(self, node: onnx.NodeProto, op: Op) -> Product:
        index = int(node.input[1] in self._names)
        values = self._constant(node.input[index])
        axis = _output_channel_axis(node, index, values.ndim)
        channels = values.shape[axis] if axis is not None else 0
        holder, place = node, 2
        if (
            node.op_type == "MatMul"
            and op.role is Role.DENSE
            and (add := self._bias(node, channels))
        ):
            holder, place = add, int(add.input[1] in self._names)
            self._absorbed.add(add.name)
            op.outputs = list(add.output)
        name = holder.input[place] if place < len(holder.input) else ""
        bias = self._constant(name) if name in self._names else None
        window = _window(node, values) if node.op_type == "Conv" and index else None
        if bias is None or bias.shape[-1:] != (channels,) or bias.size != channels:
            return Product(Weights(values, axis, None, window), index, None, 0, ())
        weights = Weights(values, axis, bias.ravel(), window)
        return Product(weights, index, holder.name, place, bias.shape)

    def _bias(self, product: onnx.NodeProto, channels: int) -> onnx.NodeProto | None:
        """The Add of a constant vector that is all that reads a MatMul."""
        readers = self._consumers[product.output[0]]
        if len(readers) != 1 or readers[0].op_type != "Add" or product.output[0] in self._outputs:
            return None
        terms = [self._constant(name) for name in readers[0].input if name in self._names]
        is_bias = terms and terms[0].size == channels and terms[0].shape[-1:] == (channels,)
        return readers[0] if is_bias else None


def scopes_of(name: str) -> list[str]:
    """The name, and each start of it that ends before a '.', a '/' or an '@'."""
    return [name, *(name[: x.start()] for x in reversed(list(re.finditer("[./@]", name)))), ""]


def _attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    found = (onnx.helper.get_attribute_value(x) for x in node.attribute if x.name == name)
    return next(found, default)


def _output_channel_axis(node: onnx.NodeProto, index: int, rank: int) -> int | None:
    """The axis along which a constant factor may change its scale. An integer layer takes one
    scale for its first factor."""
    if not index or rank < 2:
        return None
    if node.op_type in ("Conv", "ConvTranspose"):
        return int(node.op_type == "ConvTranspose")
    return 0 if _attribute(node, "transB", 0) else rank - 1


def _window(node: onnx.NodeProto, values: Array) -> Window:
    """Automatic padding is taken as for a stride of 1, which is near enough to sample rows by."""
    count = values.ndim - 2
    dilations = _attribute(node, "dilations", [1] * count)
    listed = _attribute(node, "pads", [0] * 2 * count)
    pads = list(zip(listed[:count], listed[count:], strict=True))
    if _attribute(node, "auto_pad", b"").startswith(b"SAME"):
        totals = [(size - 1) * gap for size, gap in zip(values.shape[2:], dilations, strict=True)]
        pads = [(total // 2, total - total // 2) for total in totals]
    strides = _attribute(node, "strides", [1] * count)
    return Window(strides, dilations, pads, _attribute(node, "group", 1))
