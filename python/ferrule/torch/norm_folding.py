"""Keeps torchao from folding a batch norm into a layer where that changes the model.

torchao overwrites the layer's weights without asking what else uses them or the layer's result,
and `prepare_pt2e` does so before it calls any method of the quantizer. So `guard_torchao` wraps the
two functions that fold. They still fold wherever that is right, for any quantizer.
"""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import quantize_pt2e

from ..errors import Error
from .operators import name_of

_FOLDS = ("_fuse_conv_bn_", "_fuse_linear_bn_")
_GUARDED = "ferrule.guarded_folds"
_NORMS = ("batch_norm", "_native_batch_norm_legit_no_training")
_TRANSPOSED = ("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
_LAYERS = ("conv1d", "conv2d", "conv3d", *_TRANSPOSED, "linear")
_GROUPS_OF_TRANSPOSED = 6


def guard_torchao() -> None:
    for name in _FOLDS:
        if fold := getattr(quantize_pt2e, name, None):
            setattr(quantize_pt2e, name, _guarded(fold))


def _guarded(fold: Callable[[GraphModule], None]) -> Callable[[GraphModule], None]:
    @functools.wraps(fold)
    def fold_where_right(model: GraphModule) -> None:
        model.meta[_GUARDED] = True
        barriers = _separate(model, lambda norm: _is_training(norm) or _input_of(norm) in _NORMS)
        fold(model)
        for barrier in barriers:
            barrier.replace_all_uses_with(barrier.all_input_nodes[0])
        if barriers:
            model.graph.eliminate_dead_code()
            model.recompile()

    return fold_where_right


def separate_from_layers(model: GraphModule) -> None:
    """Does the same for quantisation-aware training, which folds later, in `convert_pt2e`."""
    if _separate(model, lambda norm: False):
        model.recompile()


def refuse_unguarded_folds(model: GraphModule) -> None:
    """Raises if a batch norm has gone from the graph by a way that `guard_torchao` did not see."""
    if model.meta.get(_GUARDED):
        return
    read = {node.target for node in model.graph.find_nodes(op="get_attr")}
    buffers = {
        id(value) for name, value in model.named_buffers(remove_duplicate=False) if name in read
    }
    for name, value in model.named_buffers():
        if name.endswith("running_var") and id(value) not in buffers:
            raise Error(
                f"the batch norm '{name.rpartition('.')[0]}' was folded into its layer where "
                "Ferrule could not check that this is right; use prepare_pt2e from "
                "torchao.quantization.pt2e.quantize_pt2e, or ferrule.quantize"
            )


def _separate(model: GraphModule, is_unfit: Callable[[Node], bool]) -> list[Node]:
    """Puts an alias in front of each batch norm that must not be folded, and returns those."""
    readers: Counter[object] = Counter()
    for node in model.graph.find_nodes(op="get_attr"):
        readers[node.target] += len(node.users)
    barriers = []
    for norm in [node for node in model.graph.nodes if name_of(node) in _NORMS]:
        source: Any = norm.args[0]
        if is_unfit(norm) or (_input_of(norm) in _LAYERS and not _can_fold(norm, source, readers)):
            with model.graph.inserting_before(norm):
                barrier = model.graph.call_function(torch.ops.aten.alias.default, (source,))
            barrier.meta.update(source.meta)
            norm.update_arg(0, barrier)
            barriers.append(barrier)
    return barriers


def _input_of(norm: Node) -> str:
    """The operator that gives the norm its input. A second norm's is the first."""
    source: Any = norm.args[0]
    return name_of(source.args[0] if name_of(source) == "getitem" else source)


def _is_training(norm: Node) -> bool:
    return name_of(norm) == "batch_norm" and bool(norm.args[5])


def _can_fold(norm: Node, layer: Node, readers: Counter[object]) -> bool:
    arguments: Any = layer.args
    weights = [node for node in arguments[1:3] if node is not None]
    statistics: Any = [node for node in norm.args[1:5] if isinstance(node, Node)]
    if len(layer.users) > 1 or any(node.op != "get_attr" for node in (*weights, *statistics)):
        return False
    if any(readers[node.target] > 1 for node in weights) or None in norm.args[3:5]:
        return False
    # The norm scales axis 1, which holds the layer's channels only after exactly one batch axis.
    if layer.meta["val"].dim() != weights[0].meta["val"].dim():
        return False
    if name_of(layer) == "linear":
        return None not in norm.args[1:3]
    # torchao scales axis 1 of a transposed layer's weights, which spans only one group.
    groups = arguments[_GROUPS_OF_TRANSPOSED:][:1]
    return name_of(layer) not in _TRANSPOSED or groups in ((), (1,))
