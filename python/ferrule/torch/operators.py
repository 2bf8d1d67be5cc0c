"""What each ATen operation is to the quantizer: only what the compiler fuses has a role."""

import enum
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node


class Role(enum.Enum):
    WEIGHTED = enum.auto()
    """Convolutions and matrix products."""
    ELEMENTWISE = enum.auto()
    AVERAGE = enum.auto()
    MOVEMENT = enum.auto()
    """Its result lies within its operands' range, so all can share one scale and zero point."""


CLAMPS = frozenset({"relu", "relu6", "hardtanh", "clamp", "clamp_min", "clamp_max", "clip"})
RANKINGS = frozenset({"topk", "sort", "argsort", "kthvalue"})
SOFTMAXES = frozenset({"softmax", "_softmax", "log_softmax", "_log_softmax"})

_CONVOLUTIONS = frozenset(
    {"conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "convolution"}
)
_NAMES = {
    Role.WEIGHTED: _CONVOLUTIONS | {"linear", "matmul", "mm", "bmm", "addmm"},
    Role.ELEMENTWISE: CLAMPS
    | {"add", "sub", "rsub", "mul", "neg", "abs", "maximum", "minimum", "div", "batch_norm"}
    | {"sigmoid", "hardsigmoid", "hardswish", "silu", "tanh", "gelu", "mish", "softplus"}
    | {"leaky_relu", "prelu", "elu", "selu", "celu"},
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
    | {"slice", "select", "narrow", "chunk", "split", "split_with_sizes", "unbind", "getitem"}
    | {"dropout", "feature_dropout", "pad", "constant_pad_nd"}
    | {"channel_shuffle", "pixel_shuffle", "pixel_unshuffle"}
    | {"upsample_nearest1d", "upsample_nearest2d", "upsample_bilinear2d"},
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


def constants_in(nodes: Iterable[Node]) -> set[Node]:
    """The parameters and buffers, and what is computed from them alone."""
    constants: set[Node] = set()
    for node in nodes:
        computed = node.op == "call_function" and constants.issuperset(node.all_input_nodes)
        if node.op == "get_attr" or computed:
            constants.add(node)
    return constants


def role_of(node: Node, constants: set[Node]) -> Role | None:
    """The node's role, or None if it has no integer form."""
    name = name_of(node)
    if name not in _ROLES or node in constants or not is_float(node):
        return None
    tensors = [n for n in node.all_input_nodes if isinstance(n.meta.get("val"), torch.Tensor)]
    if not all(map(is_float, tensors)):
        return None
    return _ROLES[name] if _has_integer_form(node, name, constants) else None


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
        transposed = "transpose" in name or (name == "convolution" and node.args[6])
        return 1 if transposed else 0
    rank: int = weight.meta["val"].dim()
    if rank < 2:
        return None
    is_second = weight is product_operands(node)[1]
    return rank - 1 if is_second and name != "linear" else rank - 2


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
