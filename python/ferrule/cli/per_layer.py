"""The table of `ferrule check --per-layer`."""

from collections.abc import Sequence

from ..check.per_layer import LayerReport, compare_layers
from ..check.qdq import is_quantised
from ..check.running import Runner
from ..check.standard import Standard, model_as_compiled
from ..check.tolerances import LAYER_TOLERANCE
from ..driver.source import Source
from ..errors import Error
from ..folder.artifact import Artifact
from ..folder.interface import Interface
from ..tensors.files import Array
from .table import format_table

_QUANTISED_LEGEND = """\
quantisation loss: the Q/DQ graph against {floats}
drift: the compiled model against the Q/DQ graph, earlier layers' share included
own error: this layer alone, when the graph is given the compiled model's inputs to it"""


def per_layer_table(
    source: Source,
    float_model: Source | None,
    standard: Standard,
    interface: Interface,
    samples: Sequence[Sequence[Array]],
    exposed: Artifact,
    run: Runner,
) -> str:
    """`exposed` returns each fused layer's result after the outputs of `interface`."""
    if source.is_mlir or source.is_tflite:
        raise Error(f"{source.label}: --per-layer needs an .onnx or a .pt2 model")
    assert standard.model is not None
    model, own, states = standard.model, len(interface.outputs), standard.zero_states
    floats = model_as_compiled(float_model, standard.options, interface)[0] if float_model else None
    inputs, results = [], []
    for sample, step in zip(samples, run(exposed, samples), strict=True):
        inputs.append(feed := standard.feed(interface, sample, states))
        results.append(step.outputs[own:])
        if states:
            states = {**standard.next_states(standard.run(feed)), **step.states}
    layers = Interface(exposed.manifest).outputs[own:]
    reports = compare_layers(model, floats, layers, inputs, results)

    rows = [["layer", "dtype", "quantisation loss", "drift", "own error", ""]]
    rows += map(_row, reports)
    if not is_quantised(model):
        return format_table([row[:2] + row[3:] for row in rows], right=(2,), indent=2)
    against = "the float model" if floats else "itself with unrounded activations"
    legend = _QUANTISED_LEGEND.format(floats=against)
    return f"{format_table(rows, right=(2, 3), indent=2)}\n\n{legend}"


def _row(report: LayerReport) -> list[str]:
    own, limit = f"{report.own_error:.1e}", LAYER_TOLERANCE
    if report.is_integer:
        own, limit = f"{report.own_error:.0f} on {report.own_share:.3%} of elements", 1
    return [
        report.name,
        report.dtype,
        "-" if report.loss is None else f"{report.loss:.1e}",
        f"{report.drift:.1e}",
        own if report.own_error else "0",
        "" if report.own_error <= limit else "<- above the limit for a layer",
    ]
