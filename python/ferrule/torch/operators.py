"""What each ATen operation is to the quantizer."""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node

from ..precision.graph import LIGHT, WEIGHTED, Role, Trait
from .translations.table import bind

_CONVOLUTIONS = frozenset(
    {"conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "convolution"}
)
_SELECTIONS = frozenset({"where", "masked_fill"})
_NAMES = {
    Role.CONVOLUTION: _CONVOLUTIONS,
    Role.PRODUCT: {"linear", "matmul", "mm", "bmm", "addmm"},
    Role.CLAMP: {"relu", "relu6", "hardtanh", "clamp", "clamp_min", "clamp_max", "clip"},
    Role.ELEMENTWISE: {"add", "sub", "rsub", "mul", "neg", "abs", "maximum", "minimum", "div"}
    | {"sigmoid", "hardsigmoid", "hardswish", "silu", "tanh", "gelu", "mish", "softplus"}
    | {"leaky_relu", "prelu", "elu", "selu", "celu", "batch_norm"},
    Role.AVERAGE: {
        "avg_pool1d",
        "avg_pool2d",
        "adaptive_avg_pool1d",
        "adaptive_avg_pool2d",
        "mean",
    },
    Role.MOVEMENT: {"max_pool1d", "max_pool2d", "cat", "concat", "concatenate", "stack"}
    | {"view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
    | {"permute", "transpose", "t", "contiguous", "clone", "alias", "detach", "expand"}
    | {"slice", "select", "narrow", "chunk", "split", "split_with_sizes", "unbind"}
    | {"dropout", "feature_dropout", "pad", "constant_pad_nd"}
    | {"channel_shuffle", "pixel_shuffle", "pixel_unshuffle"}
    | {"upsample_nearest1d", "upsample_nearest2d", "upsample_bilinear2d"},
    Role.UNBOUNDED: {"pow", "square", "sqrt", "rsqrt", "reciprocal", "exp", "log", "erf"}
    | _SELECTIONS,
    Role.NORM: {"layer_norm", "native_layer_norm", "rms_norm", "_fused_rms_norm", "group_norm"}
    | {"native_group_norm", "instance_norm"},
    Role.SOFTMAX: {"softmax", "_softmax", "log_softmax", "_log_softmax", "_safe_softmax"},
    Role.RANKING: {"topk", "sort", "argsort", "kthvalue"},
    Role.FLOAT_ONLY: {"scaled_dot_product_attention", "embedding", "lstm", "gru"}
    | {"lstm_cell", "gru_cell", "rnn_tanh", "rnn_relu"},
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names}


def name_of(node: Node) -> str:
    """`relu` for every overload of `aten.relu` and `aten.relu_`; '' for what is not ATen."""
    if node.target is operator.getitem:
        return "getitem"
    if isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten":
        return str(node.target.overloadpacket.__name__).removesuffix("_")
    return ""


def is_float(node: Node) -> bool:
    """Whether the node gives an f32 tensor, or a list of them."""
    value = node.meta.get("val")
    parts = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(part, torch.Tensor) and part.dtype == torch.float32 for part in parts)


def constants_in(nodes: Iterable[Node], written: set[Node]) -> set[Node]:
    """The parameters and buffers that are not `written`, and what is computed from them alone."""
    constants: set[Node] = set()
    for node in nodes:
        computed = node.op == "call_function" and constants.issuperset(node.all_input_nodes)
        if (node.op == "get_attr" or computed) and node not in written:
            constants.add(node)
    return constants


def role_of(node: Node, constants: set[Node]) -> Role:
    name = name_of(node)
    role = _ROLES.get(name, Role.OTHER)
    if role not in WEIGHTED | LIGHT:
        return role
    tensors = [n for n in node.all_input_nodes if isinstance(n.meta.get("val"), torch.Tensor)]
    if not all(map(is_float, [node, *tensors])):
        return Role.OTHER
    if not _has_integer_form(node, name, constants):
        return Role.UNBOUNDED if name == "div" else Role.OTHER
    return Role.DENSE if role is Role.PRODUCT and _is_dense(node, constants) else role


def traits_of(node: Node) -> set[Trait]:
    name = name_of(node)
    is_half_power = name == "pow" and node.args[1] in (0.5, -0.5)
    is_convolution = name in _CONVOLUTIONS and "val" in product_operands(node)[1].meta
    tests = {
        Trait.MAY_MASK: name in _SELECTIONS
        or (name in ("add", "sub") and len(node.all_input_nodes) > 1),
        Trait.ROOT: name in ("sqrt", "rsqrt") or is_half_power,
        Trait.SUM: name in ("mean", "sum", "var", "var_mean"),
        Trait.DEPTHWISE: is_convolution and product_operands(node)[1].meta["val"].shape[1] == 1,
    }
    return {trait for trait, holds in tests.items() if holds}


def arguments_of(node: Node) -> dict[str, Any]:
    """Every argument of an ATen operation, by its name in the schema."""
    return bind(node.target, node.args, node.kwargs)


def is_transposed(node: Node) -> bool:
    return "transpose" in name_of(node) or bool(arguments_of(node).get("transposed"))


def bias_of(node: Node) -> Node | None:
    bias: Node | None = arguments_of(node).get("x" if name_of(node) == "addmm" else "bias")
    return bias


def _is_dense(node: Node, constants: set[Node]) -> bool:
    rows, matrix = product_operands(node)
    if node.kwargs.keys() - {"bias"} or rows in constants or matrix not in constants:
        return False
    return bool(matrix.meta["val"].dim() == 2)


def product_operands(node: Node) -> tuple[Node, Node]:
    """The two factors of a weighted operation."""
    first, second = node.args[1:3] if name_of(node) == "addmm" else node.args[:2]
    assert isinstance(first, Node)
    assert isinstance(second, Node)
    return first, second


def output_channel_axis(node: Node, weight: Node) -> int | None:
    """The axis along which a constant factor may change its scale: one that is not summed over."""
    name = name_of(node)
    if name in _CONVOLUTIONS:
        return 1 if is_transposed(node) else 0
    rank: int = weight.meta["val"].dim()
    # An integer layer takes one scale for its first factor.
    if rank < 2 or weight is not product_operands(node)[1]:
        return None
    return rank - 2 if name == "linear" else rank - 1


def _has_integer_form(node: Node, name: str, constants: set[Node]) -> bool:
    args: Any = node.args
    if name in _CONVOLUTIONS:
        return args[1] in constants and node.meta["val"].dim() <= 4
    if name == "div":
        # A divisor near zero would leave the quotient no usable range.
        return not node.kwargs and (not isinstance(args[1], Node) or args[1] in constants)
    if name == "batch_norm":
        return not args[5]
    if name == "mean":
        rank = args[0].meta["val"].dim()
        axes = args[1] if len(args) > 1 and args[1] else ()
        return rank in (3, 4) and sorted(axis % rank for axis in axes) == list(range(2, rank))
    if name.startswith("adaptive_avg_pool"):
        sizes = zip(reversed(args[0].meta["val"].shape), reversed(args[1]), strict=False)
        return all(out == 1 or (isinstance(size, int) and size % out == 0) for size, out in sizes)
    return True
