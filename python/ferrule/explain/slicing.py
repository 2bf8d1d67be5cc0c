"""Cuts runs of nodes out of an ONNX model, as models with the inputs that they had in it."""

from collections.abc import Callable, Iterator, Sequence

import onnx
from onnx import helper

from ..check import frameworks, qdq
from ..tensors.files import Array

Samples = Sequence[Sequence[Array]]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


class Slicer:
    """`cuts` are the positions in `nodes` where a slice may start or end.

    Nodes that compute constants or dequantise are not in `nodes`: each slice gets a copy of those
    that it needs. A quantised model is cut only at integer tensors, so that a slice's layers fuse
    as they do in the whole model.
    """

    def __init__(self, model: onnx.ModelProto, samples: Samples, label: str) -> None:
        self._model = model
        self._outputs = {value.name for value in model.graph.output}
        inputs = frameworks.input_names(model)
        self._producer = dict.fromkeys(inputs, -1)
        self._copied: dict[str, onnx.NodeProto] = {}
        self._dequantised: dict[str, str] = {}
        self.nodes: list[onnx.NodeProto] = []
        for node in model.graph.node:
            dequantises = node.op_type == "DequantizeLinear"
            if dequantises:
                self._dequantised.setdefault(node.input[0], node.output[0])
            if self._varying_inputs(node) and not (
                dequantises and node.output[0] not in self._outputs
            ):
                self._producer |= dict.fromkeys(filter(None, node.output), len(self.nodes))
                self.nodes.append(node)
            else:
                self._copied |= dict.fromkeys(node.output, node)
        self._last_use = {
            name: index
            for index, node in enumerate(self.nodes)
            for name in self._varying_inputs(node)
        }

        probe = onnx.ModelProto()
        probe.CopyFrom(model)
        names = [name for name, producer in self._producer.items() if producer >= 0]
        del probe.graph.output[:]
        probe.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
        _, run = frameworks.any_onnx_reference(probe, label)
        self._values = [
            dict(zip([*inputs, *names], [*sample, *run(sample)], strict=True)) for sample in samples
        ]

        blocked: set[int] = set()
        if qdq.is_quantised(model):
            for name in names:
                if self._values[0][name].dtype.kind == "f":
                    blocked.update(
                        range(self._producer[name] + 1, self._last_use.get(name, -1) + 1)
                    )
        self.cuts = [cut for cut in range(len(self.nodes) + 1) if cut not in blocked]

    def _varying_inputs(self, node: onnx.NodeProto) -> list[str]:
        """The tensors that `node` reads, directly or through a dequantise, but for constants."""
        names = []
        for name in _reads(node):
            copied = self._copied.get(name)
            names += [n for n in (copied.input if copied else [name]) if n in self._producer]
        return names

    def slice(self, begin: int, end: int) -> tuple[onnx.ModelProto, Samples]:
        nodes = self.nodes[begin:end]
        read = dict.fromkeys(name for node in nodes for name in self._varying_inputs(node))
        inputs = [name for name in read if self._producer[name] < begin]
        results = [
            name
            for node in nodes
            for name in node.output
            if name in self._outputs or self._last_use.get(name, -1) >= end
        ]
        # A quantised result is returned dequantised, so that the judge allows for its rounding.
        outputs = [
            floats if (floats := self._dequantised.get(name, "")) in self._copied else name
            for name in results
        ]

        needed = {*outputs, *(name for node in nodes for name in (*_reads(node), *node.output))}
        kept = []
        for node in reversed(self._model.graph.node):
            written = [name for name in node.output if name and name in needed]
            if any(name in self._copied or self._producer[name] >= begin for name in written):
                kept.append(node)
                needed.update(_reads(node))
        graph = helper.make_graph(
            kept[::-1],
            "slice",
            [self._declare(name) for name in inputs],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [tensor for tensor in self._model.graph.initializer if tensor.name in needed],
        )
        model = helper.make_model(
            graph,
            opset_imports=self._model.opset_import,
            ir_version=self._model.ir_version,
            functions=self._model.functions,
        )
        return model, [[values[name] for name in inputs] for values in self._values]

    def _declare(self, name: str) -> onnx.ValueInfoProto:
        array = self._values[0][name]
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, element, array.shape)


def first_true(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """An index where `holds` turns true, given that it is false at `low` and true at `high`."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def shrink(count: int, fails: Callable[[int, int], bool]) -> tuple[int, int]:
    """A short range `begin, end` for which `fails` is true, given that `fails(0, count)` is.

    Halves the range until one element is left. Only the first half is tested: if it passes, the
    second is assumed to fail, which keeps the total work proportional to `count`. The assumption
    is wrong for a fault that needs both halves. So the ranges are then tested from the smallest
    up, and both ends of the first that fails are moved inwards by binary search.
    """
    path = [(0, count, True)]
    while path[-1][1] - path[-1][0] > 1:
        begin, end, _ = path[-1]
        middle = (begin + end) // 2
        path.append((begin, middle, True) if fails(begin, middle) else (middle, end, False))
    begin, end = next((b, e) for b, e, is_known in reversed(path) if is_known or fails(b, e))
    if end - begin <= 1:
        return begin, end
    middle = (begin + end) // 2
    end = first_true(middle, end, lambda at: fails(begin, at))
    return first_true(begin, middle, lambda at: not fails(at, end)) - 1, end
