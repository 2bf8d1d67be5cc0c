"""The table of `ferrule check --per-layer`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..check import frameworks
from ..check.conversion import source_inputs
from ..check.per_layer import LayerReport, compare_layers
from ..check.qdq import is_quantised
from ..check.tolerances import LAYER_TOLERANCE
from ..driver.compiler import compile
from ..driver.source import Source
from ..errors import Error
from ..folder.artifact import Artifact
from ..runtime.standalone import open_machine
from ..tensors.files import Array
from .table import format_table

_QUANTISED_LEGEND = """\
quantisation loss: the Q/DQ graph against {floats}
drift: the compiled model against the Q/DQ graph, earlier layers' share included
own error: this layer alone, when the graph is given the compiled model's inputs to it"""


def per_layer_table(
    source: Source,
    float_model: Source | None,
    options: Mapping[str, Any],
    samples: Sequence[Sequence[Array]],
    expose: Callable[[], Artifact] | None = None,
) -> str:
    """Compiles the model again with each fused layer's result as an output, and compares those."""
    if source.is_mlir or source.is_tflite:
        raise Error(f"{source.label}: --per-layer needs an .onnx or a .pt2 model")
    model = frameworks.load_onnx(source)
    floats = frameworks.load_onnx(float_model) if float_model else None
    own = len(model.graph.output)
    artifact = expose() if expose else compile(source, expose_layers=True, **options)
    with open_machine(artifact) as machine:
        interface = machine.interface
        results = [machine.run(sample)[own:] for sample in samples]
    inputs = [source_inputs(model, interface, sample, options) for sample in samples]
    reports = compare_layers(model, floats, interface.outputs[own:], inputs, results)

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
