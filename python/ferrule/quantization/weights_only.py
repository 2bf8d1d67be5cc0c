"""Stores the weights of matrix products and embedding tables in blocks of 4 or 8 bits.

The result uses ONNX Runtime's `MatMulNBits` and `GatherBlockQuantized`, so it runs there too.
"""

import hashlib
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from ..errors import CompileError, Error
from ..tensors.files import Array
from . import onnx_graph
from .block_rounding import round_in_blocks
from .constant_views import Reader, View, views_of

WEIGHT_TYPES = ("int4", "int8")
BLOCK_SIZES = (16, 32, 64, 128, 256)

_DOMAIN = "com.microsoft"
_BITS = {"int4": 4, "int8": 8, "float": 32}
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_INT8_ACCURACY = 4
# A table this much smaller than the largest matrix is likely to hold positions or angles. Those
# suffer most from 4 bits, and cost little in 8. A matrix this small whose results are ranked
# picks among experts, and stays in float.
_SMALL_SHARE = 1 / 8


@dataclass
class _Use:
    graph: onnx.GraphProto
    node: onnx.NodeProto
    matrix: View
    """With a row for each output channel, or for each entry of a table."""

    @property
    def size(self) -> int:
        return self.matrix.shape[0] * self.matrix.shape[1]


class _Stored(NamedTuple):
    codes: str
    scales: str
    bits: int
    dtype: np.dtype[Any]
    """That of the scales, in which the layer computes."""


def quantize_weights(
    model: onnx.ModelProto,
    weights: str,
    *,
    block_size: int = 32,
    quantize_activations: bool = False,
    overrides: Mapping[Any, str] | None = None,
) -> onnx.ModelProto:
    """`model` is used up. `overrides` are by node name or module path, or a prefix."""
    overrides = overrides or {}
    check_options(weights, block_size)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    onnx_graph.name_every_node(model.graph)
    uses = list(_uses_in(model.graph, ChainMap()))
    if not uses:
        raise CompileError(
            "the model has no matrix product or embedding table with constant float weights; "
            "convolutions are quantised with calibration data"
        )
    for prefix, precision in overrides.items():
        if precision not in _BITS:
            raise Error(f"override {prefix!r}: {precision!r} is not one of {', '.join(_BITS)}")
        if not any(_is_under(use.node, prefix) for use in uses):
            raise Error(f"override {prefix!r} names no matrix product or embedding table")

    # An exporter may have written tied weights twice.
    alike: dict[Any, list[_Use]] = {}
    reader = Reader()
    for use in uses:
        digest = hashlib.sha256(reader.values(use.matrix).view(np.uint8).data).digest()
        alike.setdefault((digest, use.matrix.shape, use.matrix.element_type), []).append(use)
    writer = _Writer(model.graph, block_size, quantize_activations)
    largest, ranked = max(use.size for use in uses), _ranked_products(model.graph)
    for group in alike.values():
        bits = _BITS[weights]
        if group[0].size < largest * _SMALL_SHARE:
            if any(use.node.output[0] in ranked for use in group):
                bits = _BITS["float"]
            elif all(use.node.op_type == "Gather" for use in group):
                bits = _BITS["int8"]
        asked = [x for use in group if (x := _overridden_bits(use.node, overrides))]
        bits = max(asked, default=bits)
        if bits != _BITS["float"]:
            writer.quantize(group, reader.values(group[0].matrix), bits)
    writer.finish()
    if all(opset.domain != _DOMAIN for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    # A message keeps the memory of what was deleted from it.
    return onnx_graph.load(model)


def check_options(weights: str, block_size: int) -> None:
    for what, value, choices in (
        ("weights", weights, WEIGHT_TYPES),
        ("block_size", block_size, BLOCK_SIZES),
    ):
        if value not in choices:
            raise Error(f"{what} must be one of {', '.join(map(str, choices))}, but is {value!r}")


def _is_under(node: onnx.NodeProto, prefix: Any) -> bool:
    names = [node.name, *(p.value for p in node.metadata_props if p.key == "ferrule.module")]
    return any(name == prefix or name.startswith((f"{prefix}.", f"{prefix}/")) for name in names)


def _overridden_bits(node: onnx.NodeProto, overrides: Mapping[Any, str]) -> int | None:
    prefixes = [prefix for prefix in overrides if _is_under(node, prefix)]
    return _BITS[overrides[max(prefixes, key=len)]] if prefixes else None


def _uses_in(graph: onnx.GraphProto, outer: ChainMap[str, View]) -> Iterator[_Use]:
    views = outer.new_child({tensor.name: View.of(tensor) for tensor in graph.initializer})
    for node in graph.node:
        options = onnx_graph.attributes_of(node)
        for body in options.values():
            if isinstance(body, onnx.GraphProto):
                yield from _uses_in(body, views)
        if node.domain not in ("", "ai.onnx"):
            continue
        if results := views_of(node, views):
            views.update(zip(node.output, results, strict=False))
            continue
        first, second = (views.get(name) for name in [*node.input, "", ""][:2])
        used = None
        match node.op_type:
            case "MatMul" | "Gemm" if second and not first:
                used = second if options.get("transB") else second.then(np.transpose)
            case "Gather" if first and options.get("axis", 0) in (0, -2):
                used = first
        is_matrix = used and len(used.shape) == 2 and used.element_type in _FLOATS
        if used and is_matrix and used.shape[0] > 0 and used.shape[1] >= min(BLOCK_SIZES):
            yield _Use(graph, node, used)


def _ranked_products(graph: onnx.GraphProto) -> set[str]:
    """The results of the last products before each top-k."""
    producers = onnx_graph.producers(graph)
    pending = [node.input[0] for node in graph.node if node.op_type == "TopK"]
    seen: set[str] = set()
    while pending:
        name = pending.pop()
        if name not in seen and name in producers:
            seen.add(name)
            if producers[name].op_type not in (*PRODUCTS, "Shape"):
                pending += producers[name].input
    return {name for name in seen if producers[name].op_type in PRODUCTS}


def _graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Each body comes before the graph that holds it."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs_in(attribute.g)
    yield graph


class _Writer:
    def __init__(self, graph: onnx.GraphProto, block_size: int, quantize_activations: bool) -> None:
        self._graph, self._block_size = graph, block_size
        self._accuracy = {"accuracy_level": _INT8_ACCURACY} if quantize_activations else {}
        self._taken = {name for g in _graphs_in(graph) for n in g.node for name in n.output}
        self._taken |= {v.name for g in _graphs_in(graph) for v in (*g.input, *g.initializer)}
        self._replaced: list[tuple[_Use, list[onnx.NodeProto]]] = []

    def quantize(self, uses: list[_Use], values: Array, bits: int) -> None:
        """`uses` have the same `values`, and go on sharing them."""
        stem = uses[0].matrix.tensor.name
        if not np.isfinite(values).all():
            node = uses[0].node
            raise CompileError(f"{node.op_type} '{node.name}': a weight is infinite or NaN")
        blocks = round_in_blocks(values, bits, self._block_size, values.dtype)
        codes = self._constant(f"{stem}.codes", blocks.codes)
        # ONNX Runtime's integer products can be wrong with f16 scales.
        widens = bool(self._accuracy) and values.dtype != np.float32
        scales = blocks.scales.astype(np.float32) if widens else blocks.scales
        stored = _Stored(codes, self._constant(f"{stem}.scales", scales), bits, scales.dtype)
        for use in uses:
            self._replaced.append((use, []))
            write = self._gather if use.node.op_type == "Gather" else self._product
            y = write(use, stored)
            if widens:
                self._add("Cast", y, to=use.matrix.element_type)
            last = self._replaced[-1][1][-1]
            last.output[0] = use.node.output[0]

    def finish(self) -> None:
        """Puts the new nodes in the place of the old."""
        for graph in list(_graphs_in(self._graph)):
            new = {use.node.output[0]: nodes for use, nodes in self._replaced if use.graph is graph}
            for place in reversed(range(len(graph.node))):
                if nodes := new.get(next(iter(graph.node[place].output), "")):
                    graph.node[place].CopyFrom(nodes[-1])
                    for node in reversed(nodes[:-1]):
                        graph.node.insert(place, node)
        # Some exporters list the weights among the inputs, which would keep them.
        stored = {use.matrix.tensor.name for use, _ in self._replaced}
        for place in reversed(range(len(self._graph.input))):
            if self._graph.input[place].name in stored:
                del self._graph.input[place]
        for graph in _graphs_in(self._graph):
            onnx_graph.remove_unused(graph)

    def _product(self, use: _Use, stored: _Stored) -> str:
        codes, scales, bits, dtype = stored
        options, (columns, depth) = onnx_graph.attributes_of(use.node), use.matrix.shape

        def operand(index: int) -> str:
            name, wanted = use.node.input[index], helper.np_dtype_to_tensor_dtype(dtype)
            return name if use.matrix.element_type == wanted else self._add("Cast", name, to=wanted)

        def scaled(name: str, attribute: str) -> str:
            factor = np.array(options.get(attribute, 1), dtype)
            return (
                name if factor == 1 else self._add("Mul", name, self._constant(attribute, factor))
            )

        x = operand(0)
        x = self._add("Transpose", x) if options.get("transA") else x
        sizes = {"K": depth, "N": columns, "bits": bits, "block_size": self._block_size}
        y = self._add("MatMulNBits", x, codes, scales, domain=_DOMAIN, **sizes, **self._accuracy)
        y = scaled(y, "alpha")
        return self._add("Add", y, scaled(operand(2), "beta")) if any(use.node.input[2:]) else y

    def _gather(self, use: _Use, stored: _Stored) -> str:
        codes, scales, bits, _ = stored
        rows, length = use.matrix.shape
        row_bytes = -(-length * bits // 8)
        table = self._add("Reshape", codes, self._constant("shape", np.array([rows, -1], np.int64)))
        if length % self._block_size:
            table = self._first_of_last_axis(table, row_bytes)
        sizes = {"bits": bits, "block_size": self._block_size}
        inputs = table, use.node.input[1], scales
        y = self._add("GatherBlockQuantized", *inputs, domain=_DOMAIN, **sizes)
        return y if row_bytes * 8 == length * bits else self._first_of_last_axis(y, length)

    def _first_of_last_axis(self, x: str, count: int) -> str:
        places = self._constant("places", np.arange(count, dtype=np.int64))
        return self._add("Gather", x, places, axis=-1)

    def _add(self, operator: str, *inputs: str, domain: str = "", **attributes: Any) -> str:
        """The node of the runtime's domain is the main one, and keeps the old node's name."""
        use, nodes = self._replaced[-1]
        output = self._fresh(f"{use.node.name}.{operator}")
        name = use.node.name if domain else output
        node = helper.make_node(operator, inputs, [output], name, domain=domain, **attributes)
        node.metadata_props.extend(use.node.metadata_props)
        nodes.append(node)
        return output

    def _constant(self, name: str, array: Array) -> str:
        name = self._fresh(name)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{name}_" if name != stem else f"{stem}_{len(self._taken)}"
        self._taken.add(name)
        return name
