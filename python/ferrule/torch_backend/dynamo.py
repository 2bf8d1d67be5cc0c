"""`torch.compile(model, backend="ferrule")`, for inference."""

import ctypes
import functools
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import free_symbols

from ..host.environment import log
from ..torch.states import overlap
from .compiled_module import CompiledModule

_MOST_LOADED = 64
# A weight that has had more values than this is passed as an input from then on.
_MOST_VERSIONS = 2
_SAMPLED_BYTES = 64


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The backend. `options` are those of `CompiledModule`; the cache is on unless they say no.

    TorchDynamo passes weights and sizes as inputs on each call. They are compiled in, so there is
    one compile for each set of them that a call brings. `mode` is for PyTorch's own backend, and
    has no effect.
    """
    settings = {"cache": True, **(options or {})}
    written = _written_inputs(graph, example_inputs)
    weights = {n for n, x in enumerate(example_inputs) if _is_weight(x)} - written
    loaded: OrderedDict[Any, _Specialised] = OrderedDict()
    versions: defaultdict[tuple[int, int], set[Any]] = defaultdict(set)

    varying = _results_placed_by_data(graph)
    has_moving_view = _has_view_among(graph, varying)

    @functools.cache
    def warn(reason: str) -> None:
        log.warning("a graph %s; PyTorch runs it", reason)

    def run(*inputs: Any) -> Any:
        if has_moving_view:
            warn("returns a view whose place or size the data decides")
            return graph(*inputs)
        if _is_written_through(inputs, written):
            warn("writes to an input that shares memory with another")
            return graph(*inputs)
        fixed = {n for n, x in enumerate(inputs) if _is_fixed(x, n in weights)}
        for n in fixed & weights:
            # Modules of one class share a graph, so another parameter is not a change to this one.
            address, is_parameter = inputs[n].data_ptr(), isinstance(inputs[n], torch.nn.Parameter)
            seen = versions[n, address * is_parameter]
            seen.add(_version(inputs[n]))
            if len(seen) > _MOST_VERSIONS:
                weights.remove(n)
                fixed.remove(n)
        key = tuple(_identity(x, n in fixed) for n, x in enumerate(inputs))
        if key not in loaded:
            loaded[key] = _Specialised(graph, inputs, fixed, sorted(written), varying, settings)
            if len(loaded) > _MOST_LOADED:
                loaded.popitem(last=False)
        loaded.move_to_end(key)
        return loaded[key](inputs)

    return run


def _examples(nodes: Any) -> list[Any]:
    """What TorchDynamo traced in the place of each."""
    return [getattr(node, "meta", {}).get("example_value") for node in nodes]


def _results_placed_by_data(graph: GraphModule) -> set[int]:
    """Those whose sizes, strides or offset do not follow from the inputs' own, as for `x[mask]`."""
    inputs = _examples(graph.graph.find_nodes(op="placeholder"))
    known = free_symbols([x for x in inputs if isinstance(x, torch.Tensor | torch.SymInt)])
    results = enumerate(_examples(graph.graph.output_node().args[0]))
    return {n for n, x in results if torch.is_tensor(x) and not free_symbols(x) <= known}


def _has_view_among(graph: GraphModule, chosen: set[int]) -> bool:
    """Whether one of these results shares its memory with an input or with another result."""
    results = _examples(graph.graph.output_node().args[0])
    tensors = results + _examples(graph.graph.find_nodes(op="placeholder"))
    return any(
        n != other and torch.is_tensor(x) and x.untyped_storage() is results[n].untyped_storage()
        for n in chosen
        for other, x in enumerate(tensors)
    )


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
    return (*layout, *_version(value)) if is_fixed else layout


def _version(weight: torch.Tensor) -> tuple[Any, ...]:
    """A write through `.data` is not counted, so a few bytes are compared too."""
    address = weight.data_ptr()
    is_dense = weight.is_contiguous() or weight.is_contiguous(memory_format=torch.channels_last)
    size = (weight.nbytes if is_dense else weight.itemsize) if weight.is_cpu else 0
    count = min(size, _SAMPLED_BYTES)
    starts = (0, (size - count) // 2, size - count) if count else ()
    return address, weight._version, *(ctypes.string_at(address + n, count) for n in starts)


def _is_written_through(inputs: Sequence[Any], written: set[int]) -> bool:
    """Whether a write to one input changes another. A compiled model's inputs are apart."""
    return any(
        n != other and torch.is_tensor(x) and _share_memory(inputs[n], x) and overlap(inputs[n], x)
        for n in written
        for other, x in enumerate(inputs)
    )


def _share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def _written_inputs(graph: GraphModule, inputs: Sequence[Any]) -> set[int]:
    """Those that a trial on copies writes to. A batch norm's writes are not counted."""
    with torch.inference_mode(False), torch.no_grad():
        copies = [
            x.clone() if torch.is_tensor(x) else getattr(getattr(x, "node", None), "hint", x)
            for x in inputs
        ]
        graph(*copies)
    return {
        n
        for n, (x, copy) in enumerate(zip(inputs, copies, strict=True))
        if torch.is_tensor(x) and (copy._version or ((x != copy) & (x == x)).any())
    }


class _Specialised:
    """The graph with some of its inputs compiled in."""

    def __init__(
        self,
        graph: GraphModule,
        inputs: Sequence[Any],
        fixed: set[int],
        written: list[int],
        varying: set[int],
        settings: Mapping[str, Any],
    ) -> None:
        # While these are held, no other tensor can come to have the address of one.
        self._held = [inputs[n].detach() for n in fixed if torch.is_tensor(inputs[n])]
        self._passed = [n for n in range(len(inputs)) if n not in fixed]
        self._written = written
        with torch.no_grad():
            trial = [_strided_copy(x) if n in written else x for n, x in enumerate(inputs)]
            examples = graph(*trial)
        self._forms = [_form_of(None if n in varying else x, trial) for n, x in enumerate(examples)]
        self._groups = _views_of_one_result(examples, trial)
        example = tuple(_as_real(inputs[n].detach().clone()) for n in self._passed)
        self._are_complex = [_is_complex(x) for x in (*examples, *(inputs[n] for n in written))]
        module = _bind(graph, inputs, fixed, written, self._are_complex)
        self._module = (
            CompiledModule(module, example, **settings) if self._forms or written else None
        )

    def __call__(self, inputs: Sequence[Any]) -> Any:
        parts = self._module(*(_as_real(inputs[n]) for n in self._passed)) if self._module else ()
        results = [
            torch.view_as_complex(x) if is_complex else x
            for x, is_complex in zip(parts, self._are_complex, strict=True)
        ]
        for n, value in zip(self._written, results[len(self._forms) :], strict=True):
            inputs[n].detach().copy_(value)
        formed = [form(r, inputs) for form, r in zip(self._forms, results, strict=False)]
        for size, views in self._groups:
            memory = torch.empty(size, dtype=torch.uint8).untyped_storage()
            for n, (offset, shape, strides) in views.items():
                view = formed[n].new_empty(0).set_(memory, offset, shape, strides)
                distinct = tuple(slice(None if step else 1) for step in strides)
                view[distinct] = formed[n][distinct]
                formed[n] = view
        return tuple(formed)


def _is_complex(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_complex()


def _as_real(x: torch.Tensor) -> torch.Tensor:
    """A compiled model takes and gives a complex number as its two parts."""
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def _views_of_one_result(examples: Sequence[Any], trial: Sequence[Any]) -> list[tuple[int, Any]]:
    """For each new storage that several results share, its bytes, and their layouts by position."""
    groups: defaultdict[tuple[int, int], dict[int, Any]] = defaultdict(dict)
    sources = [x for x in trial if torch.is_tensor(x)]
    for n, x in enumerate(examples):
        if torch.is_tensor(x) and x.numel() and not any(_share_memory(x, s) for s in sources):
            storage = x.untyped_storage()
            groups[storage.data_ptr(), len(storage)][n] = x.storage_offset(), x.shape, x.stride()
    return [(size, views) for (_, size), views in groups.items() if len(views) > 1]


def _strided_copy(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(x)


def _form_of(example: Any, trial: Sequence[Any]) -> Callable[[Any, Sequence[Any]], Any]:
    """Gives a result the strides of PyTorch's, and makes it a view of an input where that is one.

    The code that follows the graph may depend on either.
    """
    if not torch.is_tensor(example) or not example.numel():
        return lambda result, _: result
    shape, strides = example.shape, example.stride()
    for n, source in enumerate(trial):
        if source is example:
            return lambda _, inputs, n=n: inputs[n]  # type: ignore[misc]
    for n, source in enumerate(trial):
        if torch.is_tensor(source) and _share_memory(source, example):
            shift = example.storage_offset() - source.storage_offset()
            return functools.partial(_view, n, shape, strides, shift)
    if example.is_contiguous():
        return lambda result, _: result
    layout = torch.empty_like(example, device="meta")
    return lambda result, _: torch.empty_like(layout, device="cpu").copy_(result)


def _view(n: int, shape: Any, strides: Any, shift: Any, _: Any, inputs: Sequence[Any]) -> Any:
    return inputs[n].as_strided(shape, strides, inputs[n].storage_offset() + shift)


def _bind(
    source: GraphModule,
    inputs: Sequence[Any],
    fixed: set[int],
    written: list[int],
    are_complex: list[bool],
) -> Any:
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
        if n not in fixed and _is_complex(inputs[n]):
            values[node] = graph.call_function(torch.view_as_complex, (values[node],))
        if n in written:
            values[node] = graph.call_function(torch.clone, (values[node],))
        elif n in fixed and torch.is_tensor(inputs[n]):
            attributes[node.name] = inputs[n].detach()
            values[node] = graph.get_attr(node.name)
        elif n in fixed:
            values[node] = inputs[n]
    results: Any = graph.graph_copy(source.graph, values)
    results = zip((*results, *(values[placeholders[n]] for n in written)), are_complex, strict=True)
    graph.output(
        tuple(graph.call_function(_as_real, (x,)) if is_complex else x for x, is_complex in results)
    )
    return GraphModule(attributes, graph)
