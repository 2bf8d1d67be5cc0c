"""The steps of quantising only the weights: round them, and measure that if there are samples."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import onnx

from . import onnx_graph
from .calibration import InputSpec, Sample
from .clips import calibrate
from .loss import measure
from .network import Recipe
from .observations import Observations
from .onnx_quantizer import OnnxNetwork
from .report import Report
from .trials import Progress
from .weights_only import PRODUCTS, quantize_weights

_NEXT_STEP = "try --weights int8, a smaller --block-size, or --override NAME=int8"


def quantize_only_weights(
    model: onnx.ModelProto,
    options: Mapping[str, Any],
    read_samples: Callable[[list[InputSpec]], Iterable[list[Sample]]] | None,
    state: Mapping[str, str],
    progress: Progress,
) -> tuple[onnx.ModelProto, Report]:
    """`options` are those of `quantize_weights`. `model` is used up."""
    clips = None
    if read_samples:
        progress("Running the float model")
        network = OnnxNetwork(onnx_graph.load(model), state, {})
        seen = Observations(network, [], with_histograms=False)
        clips = calibrate(network, read_samples(network.inputs), seen, [])
        del network
    progress("Rounding the weights")
    result = quantize_weights(model, **options)
    precisions = dict(Counter(_precisions_in(result.graph)).most_common())
    if not clips:
        return result, Report(precisions)
    progress("Measuring the loss")
    # The rounding saw none of the samples.
    judging = clips.held_out + clips.fitted
    losses = measure(OnnxNetwork(onnx_graph.load(result), state, {}), Recipe(), judging)
    count = sum(len(clip.samples) for clip in judging)
    return result, Report(precisions, losses, clips.sample_count, count, next_step=_NEXT_STEP)


def _precisions_in(graph: onnx.GraphProto) -> Iterable[str]:
    for node in graph.node:
        if node.op_type in PRODUCTS:
            yield "float"
        for attribute in node.attribute:
            if node.op_type == "MatMulNBits" and attribute.name == "bits":
                yield f"int{attribute.i}"
            yield from _precisions_in(attribute.g)
