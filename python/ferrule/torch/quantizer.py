"""A PT2E quantizer that marks exactly what Ferrule turns into integer layers."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver, PerChannelMinMaxObserver
from torchao.quantization.pt2e.quantizer import (
    QuantizationAnnotation,
    QuantizationSpec,
    Quantizer,
    SharedQuantizationSpec,
)

from ..errors import Error
from . import norm_folding, operators
from .batch_norms import expand_batch_norms
from .float_regions import kept_in_float
from .operators import Role

_ANNOTATION = "quantization_annotation"
_INTEGER_TYPES = {"int8": torch.int8, "int16": torch.int16}
_OBSERVERS = {"minmax": MinMaxObserver, "histogram": HistogramObserver}
# torchao's default floor on a scale would cost an int16 tensor of small values most of its bits.
_SMALLEST_SCALE = 2.0**-32

ModuleKey = str | type[torch.nn.Module]

norm_folding.guard_torchao()


class C7xMMAQuantizer(Quantizer):  # type: ignore[misc]
    """Quantises weights symmetrically per channel, and activations per tensor.

    Args:
        dtype: "int8" or "int16", for weights and activations alike.
        symmetric_activations: whether activations have a zero point of 0, as the MMA prefers.
            On a CPU, False costs nothing and gains a bit after each ReLU.
        overrides: a precision ("float", "int8" or "int16") by module path or by module class.
            The innermost module that has one decides.
        observer: how a range is chosen. "minmax" covers all that calibration saw; "histogram"
            clips outliers where that lowers the squared error.
    """

    def __init__(
        self,
        dtype: str = "int8",
        symmetric_activations: bool = True,
        *,
        overrides: Mapping[ModuleKey, str] | None = None,
        observer: str = "minmax",
    ) -> None:
        super().__init__()
        _require_choice("dtype", dtype, list(_INTEGER_TYPES))
        _require_choice("observer", observer, list(_OBSERVERS))
        self.dtype = dtype
        self.symmetric_activations = symmetric_activations
        self._observer = _OBSERVERS[observer]
        self._by_path: dict[str, str] = {}
        self._by_class: dict[str, str] = {}
        for module, precision in (overrides or {}).items():
            self.set_module(module, precision)

    def set_module(self, module: ModuleKey, precision: str) -> Self:
        """Overrides the precision of a module, named by its path or class, and of all within."""
        _require_choice(f"the precision of {module!r}", precision, ["float", *_INTEGER_TYPES])
        if isinstance(module, str):
            self._by_path[module] = precision
        else:
            self._by_class[_class_name(module)] = precision
        return self

    def transform_for_annotation(self, model: GraphModule) -> GraphModule:
        norm_folding.refuse_unguarded_folds(model)
        norm_folding.separate_from_layers(expand_batch_norms(model))
        return model

    def annotate(self, model: GraphModule) -> GraphModule:
        nodes = list(model.graph.nodes)
        self._check_override_paths(nodes)
        layers = _Layers(nodes, {node: self._precision(node) for node in nodes})
        # Tensors that share a scale share the observer of whichever is annotated first.
        first: dict[tuple[Node, str], Any] = {}

        def activation(tensor: Node, precision: str, place: Any) -> Any:
            group = layers.scale_group(tensor, precision)
            if group in first:
                return SharedQuantizationSpec(first[group])
            first[group] = place
            return self._activation_spec(precision)

        for node, precision in layers.precisions.items():
            inputs = {n: activation(n, precision, (n, node)) for n in layers.quantised_inputs(node)}
            for weight in layers.weights(node):
                axis = operators.output_channel_axis(node, weight)
                inputs[weight] = _weight_spec(precision, axis)
            output = activation(node, precision, node) if layers.ends_layer(node) else None
            node.meta[_ANNOTATION] = QuantizationAnnotation(
                inputs, output, allow_implicit_sharing=False, _annotated=True
            )
        return model

    def validate(self, model: GraphModule) -> None:
        """Nothing to reject: what has no integer form stays in float, and the compiler lists it."""

    def _precision(self, node: Node) -> str:
        for path, kind in reversed(_module_stack(node)):
            if path in self._by_path:
                return self._by_path[path]
            if kind in self._by_class:
                return self._by_class[kind]
        return self.dtype

    def _check_override_paths(self, nodes: Sequence[Node]) -> None:
        paths = {path for node in nodes for path, _ in _module_stack(node)}
        if unknown := sorted(self._by_path.keys() - paths):
            path = unknown[0]
            nearest = difflib.get_close_matches(path, paths, n=1)
            hint = f"; did you mean '{nearest[0]}'?" if nearest else ""
            raise Error(f"override '{path}': the model runs no module of that name{hint}")

    def _activation_spec(self, precision: str) -> Any:
        limits = torch.iinfo(_INTEGER_TYPES[precision])
        symmetric = self.symmetric_activations
        return QuantizationSpec(
            dtype=_INTEGER_TYPES[precision],
            observer_or_fake_quant_ctr=self._observer.with_args(eps=_SMALLEST_SCALE),
            quant_min=limits.min,
            quant_max=limits.max,
            qscheme=torch.per_tensor_symmetric if symmetric else torch.per_tensor_affine,
        )


class _Layers:
    """Groups a graph's operations into integer layers."""

    def __init__(self, nodes: Sequence[Node], wanted: Mapping[Node, str]) -> None:
        self._constants = operators.constants_in(nodes)
        self._roles = {node: operators.role_of(node, self._constants) for node in nodes}
        excluded = kept_in_float(nodes, self._roles)
        able = [
            node
            for node in nodes
            if self._roles[node] and wanted[node] != "float" and node not in excluded
            if _ANNOTATION not in node.meta  # Another quantizer's, in a composition.
        ]
        chosen = self._connected_to_integers(able)
        self.precisions = {node: wanted[node] for node in able if node in chosen}
        """The operations to quantise, in graph order."""
        self._shares: dict[tuple[Node, str], tuple[Node, str]] = {}
        for node, precision in self.precisions.items():
            if self._roles[node] is Role.MOVEMENT:
                for operand in self._activations(node):
                    self._share(operand, node, precision)

    def scale_group(self, tensor: Node, precision: str) -> tuple[Node, str]:
        """The same value for all tensors that must have one scale and zero point."""
        group = (tensor, precision)
        while group in self._shares:
            group = self._shares[group]
        return group

    def quantised_inputs(self, node: Node) -> list[Node]:
        return [
            operand
            for operand in self._activations(node)
            if _is_tensor(operand) and not self._continues_into_user(operand)
        ]

    def weights(self, node: Node) -> list[Node]:
        if self._roles[node] is not Role.WEIGHTED:
            return []
        return [n for n in operators.product_operands(node) if n in self._constants]

    def ends_layer(self, node: Node) -> bool:
        return _is_tensor(node) and not self._continues_into_user(node)

    def _connected_to_integers(self, able: Sequence[Node]) -> set[Node]:
        """Light work between two float operations gains nothing from a round trip."""
        chosen: set[Node] = set()
        for node in able:
            fed = any(n in chosen or n.op == "placeholder" for n in self._activations(node))
            if fed or self._roles[node] is Role.WEIGHTED:
                chosen.add(node)
        for node in reversed(able):
            if node.users and chosen.issuperset(node.users):
                chosen.add(node)
        return chosen

    def _activations(self, node: Node) -> list[Node]:
        """The operands that take an activation's scale. A bias or a constant term stays float."""
        role = self._roles[node]
        operands = node.all_input_nodes
        if role is Role.WEIGHTED:
            operands = list(dict.fromkeys(operators.product_operands(node)))
        return [
            operand
            for operand in operands
            if operators.is_float(operand)
            and (role is Role.MOVEMENT or operand not in self._constants)
        ]

    def _continues_into_user(self, node: Node) -> bool:
        """Whether the node and its only user are one layer, with no rounding between them."""
        if node not in self.precisions or len(node.users) != 1:
            return False
        (user,) = node.users
        if self.precisions.get(user) != self.precisions[node] or self._activations(user) != [node]:
            return False
        if self._roles[node] is Role.WEIGHTED:
            return operators.name_of(user) in operators.CLAMPS and user.all_input_nodes == [node]
        closes_weighted_layer = any(
            self._roles[operand] is Role.WEIGHTED and self._continues_into_user(operand)
            for operand in node.all_input_nodes
        )
        both_elementwise = self._roles[node] is self._roles[user] is Role.ELEMENTWISE
        return both_elementwise and not closes_weighted_layer

    def _share(self, first: Node, second: Node, precision: str) -> None:
        kept, merged = self.scale_group(first, precision), self.scale_group(second, precision)
        if kept != merged:
            self._shares[merged] = kept


def _weight_spec(precision: str, axis: int | None) -> Any:
    observer = MinMaxObserver if axis is None else PerChannelMinMaxObserver
    largest = torch.iinfo(_INTEGER_TYPES[precision]).max
    return QuantizationSpec(
        dtype=_INTEGER_TYPES[precision],
        observer_or_fake_quant_ctr=observer.with_args(eps=_SMALLEST_SCALE),
        quant_min=-largest,
        quant_max=largest,
        qscheme=torch.per_tensor_symmetric if axis is None else torch.per_channel_symmetric,
        ch_axis=axis,
    )


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _class_name(kind: type | str) -> str:
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__qualname__}"


def _module_stack(node: Node) -> list[tuple[str, str]]:
    """The path and class of each module around the node, outermost first."""
    stack: list[tuple[str, str]] = []
    for path, kind in node.meta.get("nn_module_stack", {}).values():
        # A ModuleList is never called, so it has no entry of its own.
        parts = path.split(".")
        known = {entry[0] for entry in stack}
        parents = (".".join(parts[:length]) for length in range(1, len(parts)))
        stack += [(parent, "") for parent in parents if parent not in known]
        stack.append((path, _class_name(kind)))
    return stack


def _require_choice(what: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise Error(f"{what} must be one of {', '.join(choices)}, but is {value!r}")
