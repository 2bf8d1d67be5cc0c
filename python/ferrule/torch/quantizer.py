"""A PT2E quantizer that marks exactly what Ferrule turns into integer layers."""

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
from ..precision import overrides
from ..precision.defaults import Defaults, Policy
from ..precision.graph import STATIC, Precision
from ..precision.placement import Placement, Site
from . import norm_folding
from .batch_norms import expand_batch_norms
from .operators import output_channel_axis
from .program_view import ProgramView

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
        self._overrides: dict[object, str] = {}
        for module, precision in (overrides or {}).items():
            self.set_module(module, precision)

    def set_module(self, module: ModuleKey, precision: str) -> Self:
        """Overrides the precision of a module, named by its path or class, and of all within."""
        _require_choice(f"the precision of {module!r}", precision, ["float", *_INTEGER_TYPES])
        self._overrides[module] = precision
        return self

    def transform_for_annotation(self, model: GraphModule) -> GraphModule:
        norm_folding.refuse_unguarded_folds(model)
        norm_folding.separate_from_layers(expand_batch_norms(model))
        return model

    def annotate(self, model: GraphModule) -> GraphModule:
        view = ProgramView(model)
        graph = view.graph
        overrides.check_names(self._overrides, view.scopes)
        dtype = Precision(self.dtype)
        policy = Policy(dtype, self.symmetric_activations, has_run_time_scales=False)
        defaults = Defaults(graph, policy)
        # A node that has an annotation is another quantizer's, in a composition.
        taken = {op: Precision.FLOAT for op, node in view.nodes.items() if _ANNOTATION in node.meta}
        chosen = overrides.parse(self._overrides)
        plan = defaults.settled(overrides.applied(defaults.plan, defaults, chosen) | taken)
        placement = Placement(graph, plan, rounds_layers=self.symmetric_activations)
        # Tensors that share a scale share the observer of whichever is annotated first.
        first: dict[Site, Any] = {}

        def activation(site: Site, place: Any) -> Any:
            group = placement.scale_group(site)
            if group in first:
                return SharedQuantizationSpec(first[group])
            first[group] = place
            return self._activation_spec(site[1])

        for op, node in view.nodes.items():
            if (precision := plan.get(op)) not in STATIC:
                continue
            inputs = {
                view.tensors[name]: activation((name, precision), (view.tensors[name], node))
                for name in op.inputs
                if graph.producer.get(name) not in placement.continues
            }
            for weight in view.weights(op):
                inputs[weight] = _weight_spec(precision, output_channel_axis(node, weight))
            _annotation(node).input_qspec_map = inputs
            for name in op.outputs:
                if rounded := placement.results.get(name):
                    result = view.tensors[name]
                    _annotation(result).output_qspec = activation((name, rounded), result)
        return model

    def validate(self, model: GraphModule) -> None:
        """Nothing to reject: what has no integer form stays in float, and the compiler lists it."""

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


def _annotation(node: Node) -> Any:
    empty = QuantizationAnnotation(allow_implicit_sharing=False, _annotated=True)
    return node.meta.setdefault(_ANNOTATION, empty)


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


def _require_choice(what: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise Error(f"{what} must be one of {', '.join(choices)}, but is {value!r}")
