"""Stands between export and a module's `forward`, to keep what export would drop.

Export traces only `forward`, records the lines of no other function, and follows an assignment only
if it is to a buffer of the outermost module.
"""

import contextlib
import functools
import traceback
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, statically_known_true
from torch.fx.proxy import TracerBase
from torch.utils import _pytree as pytree

from ..errors import CompileError
from ..host.environment import log
from .branches import export_with_branches
from .locations import is_users
from .onnx_graph import shape_of
from .stand_ins import stand_ins
from .structures import register_dataclasses

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


class Tracing:
    """An export of `module`, or of one of its methods."""

    def __init__(self, module: torch.nn.Module, method: Callable[..., Any] | None) -> None:
        self._module, self._method = module, method
        self._lost: dict[str, list[Any]] = {}
        """What the call assigned to in vain, and what that held before."""

    def export(self, args: Any, kwargs: Any, dynamic_shapes: Any) -> ExportedProgram:
        module, method = self._module, self._method or self._module.forward
        own = {name: getattr(module, name) for name in ("forward", *_HOOKS)}

        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            # A method may call the module itself, with its real `forward` and its hooks.
            with mock.patch.dict(vars(module), own):
                return self._with_assignments(functools.partial(_result, method, args, kwargs))

        no_hooks: dict[str, Any] = {name: OrderedDict() for name in _HOOKS if self._method}

        def export() -> ExportedProgram:
            with mock.patch.dict(vars(module), no_hooks, forward=call):
                return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)

        with _lines_of_every_function(), stand_ins():
            program = export_with_branches(export)
        self._warn_of_lost_assignments(program)
        return program

    def _with_assignments(self, call: Callable[[], Any]) -> Any:
        """The call's result. Each assignment to a buffer becomes a write to the old tensor."""
        parts = [(path + "." * bool(path), part) for path, part in self._module.named_modules()]
        attributes = {
            (prefix + name, part, name): pytree.tree_leaves(value)
            for prefix, part in parts
            for name, value in _attributes(part).items()
        }
        buffers = {
            (prefix + name, part, name): (buffer, _memory(buffer))
            for prefix, part in parts
            for name, buffer in part._buffers.items()
            if buffer is not None
        }
        result = call()
        for (path, part, name), leaves in attributes.items():
            if _differ(leaves, pytree.tree_leaves(getattr(part, name, None))):
                self._lost[path] = leaves

        assigned = []
        for (path, part, name), (old, memory) in buffers.items():
            new: Any = getattr(part, name, None)
            if _memory(old) != memory:
                raise CompileError(f"it assigns to the data of '{path}'; write it with copy_")
            if new is old:
                continue
            if _is_alike(new, old):
                assigned.append((part, name, old, new.clone()))
            elif part is not self._module or new is None:
                self._lost[path] = []
            elif new.dtype != old.dtype or all(isinstance(size, int) for size in new.shape):
                was, becomes = (f"{x.dtype} {list(shape_of(x))}" for x in (old, new))
                raise CompileError(
                    f"the buffer '{path}' is {was}, but is assigned {becomes}; a state keeps its "
                    "type and shape"
                )
        if overwritten := {_memory(old) for _, _, old, _ in assigned}:
            result = pytree.tree_map_only(
                torch.Tensor, lambda x: x.clone() if _memory(x) in overwritten else x, result
            )
        for part, name, old, new in assigned:
            setattr(part, name, old.copy_(new))
        return result

    def _warn_of_lost_assignments(self, program: ExportedProgram) -> None:
        """One is harmless if it replaces a tensor that nothing has read, as `weight_norm` does."""
        read = {_memory(x) for x in program.constants.values() if torch.is_tensor(x)}
        names = [
            f"'{path}'"
            for path, leaves in self._lost.items()
            for held in [{_memory(x) for x in leaves if torch.is_tensor(x)}]
            if not held or held & read
        ]
        if names:
            log.warning(
                "the module assigns to %s, which the compiled model does not keep from run to run; "
                "only a buffer (register_buffer) of one type and shape becomes state",
                ", ".join(names),
            )


def _result(method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    try:
        result = method(*args, **kwargs)
    except GuardOnDataDependentSymNode as error:
        # PyTorch would print the whole graph, and speak of its own symbols.
        raise CompileError(
            "it branches on the values of a tensor, or on a size that they decide; write that "
            "with torch.where or torch.cond, or state what always holds with torch._check"
        ).with_traceback(error.__traceback__) from None
    register_dataclasses(result)
    return result


def _attributes(module: torch.nn.Module) -> dict[str, Any]:
    """Its plain attributes, and the buffers that hold no tensor yet."""
    empty = {name: None for name, buffer in module._buffers.items() if buffer is None}
    return {name: x for name, x in vars(module).items() if name not in _of_every_module()} | empty


@functools.cache
def _of_every_module() -> set[str]:
    return set(vars(torch.nn.Module()))


def _memory(tensor: torch.Tensor) -> int:
    """Equal for views of one storage. A traced tensor has no address."""
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def _differ(before: list[Any], after: list[Any]) -> bool:
    """In the tensors and the numbers among them."""
    old, new = (
        [x if isinstance(x, int | float) else id(x) for x in leaves if isinstance(x, kinds)]
        for kinds in [(torch.Tensor, torch.SymInt, int, float)]
        for leaves in (before, after)
    )
    return old != new


def _is_alike(new: Any, old: torch.Tensor) -> bool:
    if not torch.is_tensor(new) or (new.dtype, new.ndim) != (old.dtype, old.ndim):
        return False
    return all(statically_known_true(a == b) for a, b in zip(new.shape, old.shape, strict=True))


@contextlib.contextmanager
def _lines_of_every_function() -> Iterator[None]:
    usual = TracerBase._filter_traceback_frames

    def frames(tracer: TracerBase, stack: traceback.StackSummary) -> traceback.StackSummary:
        kept = set(map(id, usual(tracer, stack)))
        start = max((n for n, x in enumerate(stack) if x.filename == __file__), default=len(stack))
        kept |= {id(frame) for frame in stack[start:] if is_users(frame.filename)}
        return traceback.StackSummary.from_list([frame for frame in stack if id(frame) in kept])

    with mock.patch.object(TracerBase, "_filter_traceback_frames", frames):
        yield
