"""`torch.compile(model, backend="ferrule")`, for inference."""

import functools
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from .compiled_module import CompiledModule

_MOST_LOADED = 64
# A weight that has had more values than this is passed as an input from then on.
_MOST_VERSIONS = 2


def compile_graph(
    graph: GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The backend. `options` are those of `CompiledModule`; the cache is on unless they say no.

    TorchDynamo passes weights and sizes as inputs on each call. They are compiled in, so there is
    one compile for each set of them that a call brings.
    """
    settings = {"cache": True, **(options or {})}
    written = _written_inputs(graph, example_inputs)
    weights = {n for n, x in enumerate(example_inputs) if _is_weight(x)} - written
    loaded: OrderedDict[Any, _Specialised] = OrderedDict()
    versions: defaultdict[tuple[int, int], set[Any]] = defaultdict(set)

    def run(*inputs: Any) -> Any:
        fixed = {n for n, x in enumerate(inputs) if _is_fixed(x, n in weights)}
        for n in fixed & weights:
            # Modules of one class share a graph, so another parameter is not a change to this one.
            address, is_parameter = inputs[n].data_ptr(), isinstance(inputs[n], torch.nn.Parameter)
            seen = versions[n, address * is_parameter]
            seen.add((address, inputs[n]._version))
            if len(seen) > _MOST_VERSIONS:
                weights.remove(n)
                fixed.remove(n)
        key = tuple(_identity(x, n in fixed) for n, x in enumerate(inputs))
        if key not in loaded:
            loaded[key] = _Specialised(graph, inputs, fixed, sorted(written), settings)
            if len(loaded) > _MOST_LOADED:
                loaded.popitem(last=False)
        loaded.move_to_end(key)
        return loaded[key](inputs)

    return run


def _is_weight(value: Any) -> bool:
    """TorchDynamo marks the parameters and the buffers of modules."""
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _is_fixed(value: Any, is_weight: bool) -> bool:
    # An inference tensor does not count its writes, so a change to one would go unseen.
    return not torch.is_tensor(value) or (is_weight and not value.is_inference())


def _identity(value: Any, is_fixed: bool) -> Any:
    if not torch.is_tensor(value):
        return value
    layout = (value.dtype, value.shape, value.stride())
    return (*layout, value.data_ptr(), value._version) if is_fixed else layout


def _written_inputs(graph: GraphModule, inputs: Sequence[Any]) -> set[int]:
    """Those that a trial on copies writes to."""
    with torch.inference_mode(False), torch.no_grad():
        copies = [
            x.clone() if torch.is_tensor(x) else getattr(getattr(x, "node", None), "hint", x)
            for x in inputs
        ]
        graph(*copies)
    return {n for n, copy in enumerate(copies) if torch.is_tensor(copy) and copy._version}


class _Specialised:
    """The graph with some of its inputs compiled in."""

    def __init__(
        self,
        graph: GraphModule,
        inputs: Sequence[Any],
        fixed: set[int],
        written: list[int],
        settings: Mapping[str, Any],
    ) -> None:
        # While these are held, no other tensor can come to have the address of one.
        self._held = [inputs[n].detach() for n in fixed if torch.is_tensor(inputs[n])]
        self._passed = [n for n in range(len(inputs)) if n not in fixed]
        self._written = written
        with torch.no_grad():
            trial = [_strided_copy(x) if n in written else x for n, x in enumerate(inputs)]
            self._forms = [_form_of(result, trial) for result in graph(*trial)]
        example = tuple(inputs[n].detach().clone() for n in self._passed)
        module = _bind(graph, inputs, fixed, written)
        self._module = (
            CompiledModule(module, example, **settings) if self._forms or written else None
        )

    def __call__(self, inputs: Sequence[Any]) -> Any:
        results = self._module(*(inputs[n] for n in self._passed)) if self._module else ()
        for n, value in zip(self._written, results[len(self._forms) :], strict=True):
            inputs[n].detach().copy_(value)
        return tuple(form(r, inputs) for form, r in zip(self._forms, results, strict=False))


def _strided_copy(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(x)


def _form_of(example: Any, trial: Sequence[Any]) -> Callable[[Any, Sequence[Any]], Any]:
    """Gives a result the strides of PyTorch's, and makes it a view of an input where that is one.

    The code that follows the graph may depend on either.
    """
    if not torch.is_tensor(example) or not example.numel():
        return lambda result, _: result
    shape, strides, memory = example.shape, example.stride(), example.untyped_storage().data_ptr()
    for n, source in enumerate(trial):
        if source is example:
            return lambda _, inputs, n=n: inputs[n]  # type: ignore[misc]
    for n, source in enumerate(trial):
        if torch.is_tensor(source) and source.untyped_storage().data_ptr() == memory:
            shift = example.storage_offset() - source.storage_offset()
            return functools.partial(_view, n, shape, strides, shift)
    if example.is_contiguous():
        return lambda result, _: result
    layout = torch.empty_like(example, device="meta")
    return lambda result, _: torch.empty_like(layout, device="cpu").copy_(result)


def _view(n: int, shape: Any, strides: Any, shift: Any, _: Any, inputs: Sequence[Any]) -> Any:
    return inputs[n].as_strided(shape, strides, inputs[n].storage_offset() + shift)


def _bind(source: GraphModule, inputs: Sequence[Any], fixed: set[int], written: list[int]) -> Any:
    """A module that holds the fixed inputs, and also returns what the written ones become."""
    graph = Graph()
    attributes = {
        node.target: operator.attrgetter(node.target)(source)
        for node in source.graph.nodes
        if node.op in ("get_attr", "call_module")
    }
    placeholders = list(source.graph.find_nodes(op="placeholder"))
    values: dict[Any, Any] = {
        node: graph.placeholder(node.name) for n, node in enumerate(placeholders) if n not in fixed
    }
    for n, node in enumerate(placeholders):
        if n in written:
            values[node] = graph.call_function(torch.clone, (values[node],))
        elif n in fixed and torch.is_tensor(inputs[n]):
            attributes[node.name] = inputs[n].detach()
            values[node] = graph.get_attr(node.name)
        elif n in fixed:
            values[node] = inputs[n]
    results: Any = graph.graph_copy(source.graph, values)
    graph.output((*results, *(values[placeholders[n]] for n in written)))
    return GraphModule(attributes, graph)
