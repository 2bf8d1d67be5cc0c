"""An exported PyTorch program as the quantizer needs it. PyTorch runs it."""

import functools
import operator
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node

from ..errors import CompileError, RunError
from ..precision.graph import Op, Role
from ..tensors.element_types import from_torch, to_torch
from ..tensors.files import Array
from ..torch import operators, pt2e, unsupported
from ..torch.boundary import output_keys
from ..torch.program_view import ProgramView
from ..torch.translations.table import per_axis
from .calibration import InputSpec, Sample
from .network import Recipe, Runner, State, Watch, Weights, Window
from .torch_writer import Writer


class TorchNetwork:
    """A buffer that the program writes is its state."""

    advice = "only f32 layers outside branches and loops are"

    def __init__(self, program: ExportedProgram) -> None:
        if any("quantized_decomposed" in str(node.target) for node in program.graph.nodes):
            raise CompileError("the model is quantised already")
        self._program, self._module = program, pt2e.folded(program)
        self._view = view = ProgramView(self._module)
        self.graph, self.scopes = view.graph, view.scopes
        self.inputs = [
            InputSpec(
                name,
                np.dtype(str(tensor.dtype).removeprefix("torch.")),
                tuple(size if isinstance(size, int) else None for size in tensor.shape),
            )
            for name, tensor in pt2e.user_inputs(program).items()
        ]
        keys = output_keys(program, len(view.results))
        pairs = zip(view.results, keys, strict=True)
        self.output_names = [
            key or result.name for result, key in pairs if isinstance(result, Node)
        ]
        self._buffers = sorted({str(x.target) for x in view.written if x.op == "get_attr"})
        self.has_state = bool(self._buffers)
        self._weights = functools.cache(self._find_weights)

    def weights(self, op: Op) -> Weights | None:
        return self._weights(op)

    def initial_state(self, sample: Sample) -> State:
        return [from_torch(self._attribute(target).detach().clone()) for target in self._buffers]

    def runner(self, recipe: Recipe, watched: Collection[str] = ()) -> Runner:
        module = Writer(self._module, self._view, recipe, simulates=True).write()
        names = {node.name: f"{op.kind} '{op.name}'" for op, node in self._view.nodes.items()}
        seen = set(watched)

        def run(sample: Sample, state: State, watch: Watch | None) -> tuple[list[Array], State]:
            buffers = {x: to_torch(y.copy()) for x, y in zip(self._buffers, state, strict=True)}
            interpreter = _Run(module, buffers, seen, watch)
            arguments = pt2e.flat_arguments(self._program, sample)
            try:
                with torch.no_grad():
                    results = interpreter.run(*arguments, enable_io_processing=False)
            except (RuntimeError, IndexError, ValueError, AssertionError) as error:
                where = names.get(interpreter.current, interpreter.current)
                reason = unsupported.root_cause(error)
                raise RunError(f"{where}: fails on a calibration sample: {reason}") from None
            outputs = [
                from_torch(torch.as_tensor(value).detach().clone())
                for value, result in zip(results, self._view.results, strict=True)
                if isinstance(result, Node)
            ]
            return outputs, [from_torch(buffer) for buffer in buffers.values()]

        return run

    def write(self, recipe: Recipe, example: Sample) -> ExportedProgram:
        module = Writer(self._module, self._view, recipe, simulates=False).write()
        for target in self._buffers:
            owner, _, name = target.rpartition(".")
            setattr(module.get_submodule(owner), name, self._attribute(target).detach().clone())
        return pt2e.export_like(self._program, module, example)

    def _attribute(self, target: Any) -> Any:
        return operator.attrgetter(target)(self._module)

    def _value(self, constant: Node) -> Any:
        if constant.op == "get_attr":
            return self._attribute(constant.target)
        arguments: Any = torch.fx.node.map_arg((constant.args, constant.kwargs), self._value)
        assert callable(constant.target)
        return constant.target(*arguments[0], **arguments[1])

    def _find_weights(self, op: Op) -> Weights | None:
        factors = self._view.weights(op)
        if not factors:
            return None
        node, values = self._view.nodes[op], self._value(factors[0]).detach().numpy()
        axis = operators.output_channel_axis(node, factors[0])
        term = operators.bias_of(node)
        bias = self._value(term).detach().numpy() if term in self._view.constants else None
        if bias is not None and (axis is None or bias.shape != (values.shape[axis],)):
            bias = None
        is_plain = op.role is Role.CONVOLUTION and not operators.is_transposed(node)
        return Weights(values, axis, bias, _window(node, values) if is_plain else None)


class _Run(Interpreter):
    def __init__(
        self, module: GraphModule, buffers: dict[str, Any], watched: set[str], watch: Watch | None
    ) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.current = ""
        self._buffers, self._watched, self._watch = buffers, watched, watch

    def fetch_attr(self, target: str) -> Any:
        return self._buffers[target] if target in self._buffers else super().fetch_attr(target)

    def run_node(self, n: Node) -> Any:
        self.current = n.name
        value = super().run_node(n)
        if self._watch and n.name in self._watched:
            self._watch(n.name, value.detach().numpy())
        return value


def _window(node: Node, values: Array) -> Window:
    arguments, count = operators.arguments_of(node), values.ndim - 2
    strides, dilations = (per_axis(arguments[name], count) for name in ("stride", "dilation"))
    padding = arguments["padding"]
    if padding == "same":
        totals = [(size - 1) * gap for size, gap in zip(values.shape[2:], dilations, strict=True)]
    else:
        totals = [2 * size for size in per_axis(0 if padding == "valid" else padding, count)]
    pads = [(total // 2, total - total // 2) for total in totals]
    return Window(strides, dilations, pads, arguments["groups"])
