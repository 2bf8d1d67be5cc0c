"""A compiled model that is called as its module was."""

import inspect
import itertools
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from ..driver.compiler import compile
from ..errors import CompileError, InputError
from ..runtime.vm import VirtualMachine
from ..tensors.element_types import to_torch
from ..torch.export import export_module

_CHANGE_THE_INTERFACE = ("outputs", "state", "constants", "expose_layers")


class CompiledModule:
    """Compiles a module or a program. A call takes its arguments, and gives its own structure.

    Args:
        model: An nn.Module or an ExportedProgram.
        example_inputs: For a module, as `ferrule.compile` takes them.
        dynamic_shapes: Likewise.
        threads: How many threads a call runs on.
        options: Further arguments of `ferrule.compile`.
    """

    def __init__(
        self,
        model: torch.nn.Module | ExportedProgram,
        example_inputs: object = None,
        dynamic_shapes: object = None,
        *,
        threads: int = 1,
        **options: Any,
    ) -> None:
        for name in _CHANGE_THE_INTERFACE:
            if options.get(name):
                raise CompileError(f"with {name}=, the model cannot be called as its module is")
        parameters: list[str] = []
        if not isinstance(model, ExportedProgram) or example_inputs is not None:
            module, model = model, export_module(model, example_inputs, dynamic_shapes)
            parameters = _positional_parameters(getattr(module, "forward", module))
        self.artifact = compile(model, **options)
        self.machine = VirtualMachine(self.artifact.path, threads)
        signature = model.graph_signature
        self._inputs = [s.arg for s in signature.input_specs if s.kind == InputKind.USER_INPUT]
        self._outputs = [s.arg for s in signature.output_specs if s.kind == OutputKind.USER_OUTPUT]
        self._takes, self._gives = model.call_spec.in_spec, model.call_spec.out_spec
        example = pytree.tree_unflatten([None] * len(self._inputs), self._takes)
        self._names = list(model.module_call_graph[0].signature.forward_arg_names or ())
        self._positional, self._keywords = len(example[0]), list(example[1])
        # The example's keywords may be in any order, and a program has lost the module's.
        self._order = self._names[: self._positional] + parameters[self._positional :]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves = self._flatten(args, kwargs)
        inputs = []
        for declared, leaf in zip(self._inputs, leaves, strict=True):
            if not hasattr(declared, "value"):
                inputs.append(torch.as_tensor(leaf) if isinstance(leaf, int) else leaf)
            elif repr(leaf) != repr(declared.value):  # That tells 1 from 1.0, and NaN equals NaN.
                raise InputError(
                    f"'{declared.name}' was compiled as {declared.value!r}, not {leaf!r}"
                )
        arrays = iter(self.machine.run(inputs))

        def result(declared: Any) -> Any:
            if getattr(declared, "value", True) is None:
                return None
            array = next(arrays)
            return to_torch(array) if type(declared).__name__ == "TensorArgument" else array.item()

        return pytree.tree_unflatten(list(map(result, self._outputs)), self._gives)

    def _flatten(self, args: Any, kwargs: Any) -> list[Any]:
        """An argument may come by position or by name, whichever way the example gave it."""
        given = dict(zip(self._order, args, strict=False))
        if len(args) <= len(self._order) and given.keys().isdisjoint(kwargs):
            given |= kwargs
            if given.keys() == set(self._names):
                args = tuple(given[name] for name in self._names[: self._positional])
                kwargs = {name: given[name] for name in self._keywords}
        try:
            return list(self._takes.flatten_up_to((args, kwargs)))
        except ValueError as error:
            names = ", ".join(self._names)
            raise InputError(
                f"the arguments are not like the example's ({names}): {error}"
            ) from None


def _positional_parameters(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [x.name for x in itertools.takewhile(lambda x: x.kind < x.VAR_POSITIONAL, parameters)]
