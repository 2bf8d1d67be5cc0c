"""Judges each layer of a compiled model alone: the source is given the layer's own inputs."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from .. import _native
from ..folder.artifact import Manifest
from ..folder.interface import Interface, TensorInfo
from ..quantization import onnx_graph
from ..tensors.files import Array
from ..units import plural
from . import qdq
from .arbiter import exact_arbiter
from .comparison import LAYER_LIMIT, compare, compare_units
from .cutting import cut_at, stored_like, with_outputs
from .frameworks import Reference
from .rounding import SELECTING, STEPPING, TIE_WIDTH, Latitude
from .silence import weight_names
from .standard import Standard
from .verdicts import Finding, Outcome, over_samples
from .wiring import Wiring, nodes_by_source, nodes_in, operators_named

# The C7x's other layers scale in fixed point.
_FIXED_POINT_TIE_WIDTH = 0.25
_WIDE_PRODUCT_KERNEL = "mmalib_matmul_i16"
_AROUND_PRODUCTS = operators_named("Cast DequantizeLinear QuantizeLinear Reshape Transpose")
_MOVING = operators_named("Flatten Identity Reshape Squeeze Transpose Unsqueeze")
_PICKING = operators_named("""
    ArgMax ArgMin Cast Constant DequantizeLinear Flatten Identity LogSoftmax Reshape Softmax Squeeze
    TopK Transpose Unsqueeze
""")


def latitude_of(standard: Standard, manifest: Manifest) -> Latitude:
    """An offloaded layer's `error_units` widens the ties of the rounding that ends it."""
    is_pytorch = standard.run_precisely is not None
    is_fixed_point = "target" in manifest and _native.Target(manifest["target"]).fixed_point
    if not is_fixed_point or standard.model is None:
        return Latitude(any_of_equals=is_pytorch)
    graph = standard.model.graph
    nodes, readers = nodes_by_source(graph), onnx_graph.consumers(graph)
    widths: dict[str, float] = {}
    for layer in (layer for layer in manifest["layers"] if layer.get("offloaded")):
        pending = [nodes[name] for name in layer["sources"] if name in nodes]
        seen: set[str] = set()
        while pending:
            node = pending.pop()
            if qdq.rounds(node):
                width = TIE_WIDTH + layer.get("error_units", 0)
                widths[node.output[0]] = max(width, widths.get(node.output[0], 0))
            elif node.op_type != "DequantizeLinear" and node.output[0] not in seen:
                seen.add(node.output[0])
                pending += readers[node.output[0]]
    wiring = Wiring(graph)
    widths = {
        name: max(width, _FIXED_POINT_TIE_WIDTH)
        for name, width in widths.items()
        if _repeated_rounding(wiring, name) not in widths
    }
    products = {
        nodes[name].output[0]
        for layer in manifest["layers"]
        if layer["kernel"] == _WIDE_PRODUCT_KERNEL
        for name in layer["sources"]
        if name in nodes and nodes[name].op_type not in _AROUND_PRODUCTS
    }
    return Latitude(_FIXED_POINT_TIE_WIDTH, widths, is_pytorch, products)


def _repeated_rounding(wiring: Wiring, tensor: str) -> str | None:
    """The integers that `tensor` only moves and rounds again at their own scale, if any."""
    rounding = wiring.producers[tensor]
    node = wiring.producers.get(rounding.input[0])
    while node is not None and node.op_type in _MOVING:
        node = wiring.producers.get(node.input[0])
    if node is None or node.op_type != "DequantizeLinear" or node.input[1:] != rounding.input[1:]:
        return None
    return str(node.input[0])


def decision_operands(standard: Standard) -> list[str]:
    """The inner tensors of a float model that are computed with weights, and then only ranked,
    compared or rounded. A fault in them seldom changes the decision.
    """
    if standard.model is None or standard.rounds_activations:
        return []
    graph = standard.model.graph
    wiring, weights = Wiring(graph), weight_names(graph)
    deciding = (SELECTING | STEPPING) - {"MaxPool"}
    operands = dict.fromkeys(x for n in graph.node if n.op_type in deciding for x in n.input[:2])
    chosen = []
    for name in operands:
        if name in wiring.producers and name not in standard.output_names:
            read = wiring.values_read(name)
            if not read.isdisjoint(weights) and not read.isdisjoint(standard.input_names):
                chosen.append(name)
    return chosen


class Layers:
    """The layers of a build with `expose_layers`, whose results follow the model's own outputs."""

    def __init__(
        self, standard: Standard, exposed: Interface, own: int, latitude: Latitude, is_drawn: bool
    ) -> None:
        assert standard.model is not None
        self._standard, self._model = standard, standard.model
        self._latitude, self._is_drawn = latitude, is_drawn
        self._wiring = Wiring(self._model.graph)
        nodes = nodes_by_source(self._model.graph)
        used = {*onnx_graph.consumers(self._model.graph), *standard.output_names} - {""}
        self._layers: dict[str, tuple[int, TensorInfo]] = {}
        operands = decision_operands(standard)
        names = [info.name for info in exposed.outputs[own : own + len(operands)]]
        first_layer = own + len(operands) * (names == operands)
        for place, info in list(enumerate(exposed.outputs))[own:]:
            node = nodes.get(info.name, onnx.NodeProto())
            results = [name for name in node.output if name in used]
            if place < first_layer:
                self._layers[info.name] = place, info
            elif len(results) == 1:
                self._layers.setdefault(results[0], (place, info))
        self._probe = with_outputs(self._model, list(self._layers)) if self._layers else None
        self._examples: tuple[object, list[Array]] = None, []
        self._digests: dict[str, set[object]] = {tensor: set() for tensor in self._layers}
        self._cut: Reference | None = None
        self._findings: dict[str, list[Finding]] = {tensor: [] for tensor in self._layers}

    @property
    def count(self) -> int:
        return len(self._layers)

    @property
    def tensors(self) -> list[str]:
        return list(self._layers)

    @property
    def floats_get_rounded(self) -> bool:
        """Whether a last bit of some float layer can change an integer further on."""
        roundings = [n for n in self._model.graph.node if any(map(qdq.rounds, _within(n)))]
        before = {n.output[0] for n in self._wiring.upstream(r.output[0] for r in roundings)}
        return any(info.scale is None and t in before for t, (_, info) in self._layers.items())

    def decide(self, output: str) -> bool:
        """Whether an output only picks the largest of layers that were judged, and that varied.

        A classifier may well name the same class for every made-up input.
        """
        nodes = self._wiring.upstream([output], self._layers)
        read = {name for node in nodes for name in node.input}
        weights = weight_names(self._model.graph)
        sources = read.intersection(self._layers)
        return (
            any(node.op_type in ("ArgMax", "ArgMin", "TopK") for node in nodes)
            and all(node.op_type in _PICKING for node in nodes)
            and read.isdisjoint(weights)
            and bool(sources)
            and all(len(self._digests[tensor]) > 1 for tensor in sources)
        )

    def judge(
        self, feed: Sequence[Array], results: Sequence[Array]
    ) -> tuple[dict[str, Array], list[Array]]:
        """Judges one sample. Returns all that is known, and the outputs that follow from that."""
        standard = self._standard
        known = dict(zip(standard.input_names, feed, strict=True))
        if self._probe is None:
            return known, standard.run(feed)
        if self._examples[0] != (shapes := [array.shape for array in results]):
            self._examples = shapes, self._probe(feed)
        examples = self._examples[1]
        ours = [
            stored_like(info, results[place], example)
            for (place, info), example in zip(self._layers.values(), examples, strict=True)
        ]
        tensors = list(self._layers)
        self._cut = self._cut or cut_at(self._model, tensors, examples, standard.output_names)
        expected = self._cut([*feed, *ours])
        known |= zip(tensors, ours, strict=True)
        for tensor, digests in self._digests.items():
            if len(digests) < 2 and known[tensor].size:
                values = np.nan_to_num(known[tensor])
                digests.add((float(values.min()), float(values.max())))
        for tensor, value in zip(tensors, expected, strict=False):
            self._findings[tensor].append(finding := self._judge_layer(tensor, value, known))
            if finding.outcome == Outcome.FAIL:
                break
        return known, expected[len(tensors) :]

    def _judge_layer(self, tensor: str, expected: Array, known: dict[str, Array]) -> Finding:
        info, ours = self._layers[tensor][1], known[tensor]
        given = {name: value for name, value in known.items() if name != tensor}
        exact = self._standard.exact
        arbiter = exact_arbiter(exact, given, [tensor], self._latitude, self._is_drawn)
        if info.scale is None:
            return compare(ours, expected, LAYER_LIMIT, arbiter, 0)
        nodes = self._wiring.upstream([tensor], given)
        rounds_once = sum(qdq.rounds(inner) for n in nodes for inner in _within(n)) <= 1
        most = math.floor(self._latitude.width_at(tensor) + 1) if rounds_once else None
        return compare_units(
            ours, expected, info.scale if ours.dtype.kind == "f" else 1, most, arbiter
        )

    @property
    def has_failed(self) -> bool:
        return any(f and f[-1].outcome == Outcome.FAIL for f in self._findings.values())

    def verdict(self) -> Finding:
        findings = {tensor: over_samples(each) for tensor, each in self._findings.items()}
        for outcome in (Outcome.FAIL, Outcome.INCONCLUSIVE):
            for tensor, finding in findings.items():
                if finding.outcome == outcome:
                    detail = f"{self._describe(tensor)}: {finding.detail}"
                    return Finding(outcome, detail, finding.error, finding.sample)
        detail = f"{plural(len(findings), 'layer')} judged alone"
        units = [f.error for t, f in findings.items() if self._layers[t][1].scale is not None]
        if units:
            detail += f"; the integer ones are within {plural(int(max(units)), 'unit')}"
        return Finding(Outcome.PASS, detail)

    def _describe(self, tensor: str) -> str:
        """By the node that does the work, and not the one that rounds its result."""
        node = self._wiring.producers[tensor]
        while node.op_type in onnx_graph.QDQ and node.input[0] in self._wiring.producers:
            node = self._wiring.producers[node.input[0]]
        return f"the layer that ends in {node.op_type} '{node.name or node.output[0]}'"


def _within(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [node, *(inner for attribute in node.attribute for inner in nodes_in(attribute.g))]
