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

    What computes a constant, and what dequantises, is not in `nodes`: it goes into each slice that
    needs it. A quantised model is cut only at its integers, so that its layers fuse as they did.
    """

    def __init__(self, model: onnx.ModelProto, samples: Samples, label: str) -> None:
        self._model = model
        self._outputs = {value.name for value in model.graph.output}
        inputs = frameworks.input_names(model)
        self._origin = dict.fromkeys(inputs, -1)
        self._carried: dict[str, onnx.NodeProto] = {}
        self._dequantised: dict[str, str] = {}
        self.nodes: list[onnx.NodeProto] = []
        for node in model.graph.node:
            dequantises = node.op_type == "DequantizeLinear"
            if dequantises:
                self._dequantised.setdefault(node.input[0], node.output[0])
            if self._live_inputs(node) and not (
                dequantises and node.output[0] not in self._outputs
            ):
                self._origin |= dict.fromkeys(filter(None, node.output), len(self.nodes))
                self.nodes.append(node)
            else:
                self._carried |= dict.fromkeys(node.output, node)
        self._last_use = {
            name: index for index, node in enumerate(self.nodes) for name in self._live_inputs(node)
        }

        probe = onnx.ModelProto()
        probe.CopyFrom(model)
        names = [name for name, origin in self._origin.items() if origin >= 0]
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
                    blocked.update(range(self._origin[name] + 1, self._last_use.get(name, -1) + 1))
        self.cuts = [cut for cut in range(len(self.nodes) + 1) if cut not in blocked]

    def _live_inputs(self, node: onnx.NodeProto) -> list[str]:
        """What it reads that depends on the model's inputs, looking through dequantises."""
        names = []
        for name in _reads(node):
            carried = self._carried.get(name)
            names += [n for n in (carried.input if carried else [name]) if n in self._origin]
        return names

    def slice(self, begin: int, end: int) -> tuple[onnx.ModelProto, Samples]:
        nodes = self.nodes[begin:end]
        read = dict.fromkeys(name for node in nodes for name in self._live_inputs(node))
        inputs = [name for name in read if self._origin[name] < begin]
        results = [
            name
            for node in nodes
            for name in node.output
            if name in self._outputs or self._last_use.get(name, -1) >= end
        ]
        # As floats, a quantised result can be measured against the rounding that it has anyway.
        outputs = [
            floats if (floats := self._dequantised.get(name, "")) in self._carried else name
            for name in results
        ]

        needed = {*outputs, *(name for node in nodes for name in (*_reads(node), *node.output))}
        kept = []
        for node in reversed(self._model.graph.node):
            written = [name for name in node.output if name and name in needed]
            if any(name in self._carried or self._origin[name] >= begin for name in written):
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
    """Given that it is false at `low` and true at `high`, a place where it turns true."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def shrink(count: int, fails: Callable[[int, int], bool]) -> tuple[int, int]:
    """A short range that still fails, given that `0, count` does.

    Only first halves are tried on the way down, so the work is one geometric series. A fault that
    needs nodes on both sides of a middle shows on the way back up, and is closed in on from there.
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
