"""What a pass is, and the ways to make one from Python."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..editing.handles import Function, Module
from ..errors import IRError
from .context import PassContext, PassInfo
from .names import option_text, step_name


class Pass:
    """`after = a_pass(before)` leaves `before` as it was."""

    def __init__(self, info: PassInfo) -> None:
        self.info = info

    def __call__(self, module: Module) -> Module:
        if not isinstance(module, Module):
            raise IRError(f"a pass takes a ferrule.ir.Module, not {type(module).__name__}")
        result = module.clone()
        self.run(result)
        return result

    def run(self, module: Module) -> None:
        """Changes `module` itself. A built-in pass makes all the handles into it stale."""
        context = PassContext.current()
        if context.begin_pass(module, self.info):
            self.rewrite(module, context)
            context.end_pass(module, self.info)

    def rewrite(self, module: Module, context: PassContext) -> None:
        """The work alone, which no instrument sees."""
        raise NotImplementedError

    def selected(self, context: PassContext) -> Iterator["Pass"]:
        """The passes that it comes to as part of a sequence."""
        if context.selects(self.info):
            yield self

    def before(self, step: str) -> "Placement":
        """For `ferrule.compile(passes=[...])`. `step` is one of `ferrule.pipeline_steps()`."""
        return Placement(self, step, is_before=True)

    def after(self, step: str) -> "Placement":
        return Placement(self, step, is_before=False)

    def __repr__(self) -> str:
        return f"<pass {self.info.name}>"


@dataclass(frozen=True)
class Placement:
    placed: Pass
    step: str
    is_before: bool
    file: Path | None = None
    """The file of `--passes` that it came from, which its errors then cite."""


class BuiltinPass(Pass):
    """Any pass of the compiler, with options: `BuiltinPass("storage-rewrite", reuse=False)`."""

    def __init__(self, name: str, /, **options: object) -> None:
        super().__init__(PassInfo(0, name))
        self.options = options

    def rewrite(self, module: Module, context: PassContext) -> None:
        options = option_text(context.options_of(self.info.name) | self.options)
        try:
            module.editable.run_passes(f"{step_name(self.info.name)}{{{options}}}")
        except IRError as error:
            reason = str(error).removeprefix("MLIR Textual PassPipeline Parser:1:1: error: ")
            raise type(error)(f"{self.info.name}: {reason}") from None


class Sequential(Pass):
    """Runs, in order, those of `passes` that the context selects."""

    def __init__(
        self, passes: Iterable[Pass] = (), opt_level: int = 0, name: str = "sequential"
    ) -> None:
        super().__init__(PassInfo(opt_level, name))
        self.passes = list(passes)
        for member in self.passes:
            if not isinstance(member, Pass):
                hint = "; call it to get one" * callable(member)
                raise IRError(f"{member!r} is not a pass{hint}")

    def rewrite(self, module: Module, context: PassContext) -> None:
        for member in self.passes:
            if context.selects(member.info):
                member.run(module)

    def selected(self, context: PassContext) -> Iterator[Pass]:
        if context.selects(self.info):
            for member in self.passes:
                yield from member.selected(context)


class ModulePass(Pass):
    """A pass in Python. A subclass defines `transform_module`, which edits the module in place."""

    def __init__(self, pass_info: PassInfo | None = None) -> None:
        super().__init__(pass_info or PassInfo(0, type(self).__name__))

    def transform_module(self, module: Module, context: PassContext) -> Module | None:
        raise NotImplementedError

    def rewrite(self, module: Module, context: PassContext) -> None:
        result = self.transform_module(module, context)
        if result is not None and result is not module:
            raise IRError(
                f"the pass '{self.info.name}' must edit the module that it is given, and return "
                "that or None; another pass does so with its run() method"
            )
        try:
            module.verify()
        except IRError as error:
            raise IRError(f"the pass '{self.info.name}' left invalid IR: {error}") from None


class FunctionPass(ModulePass):
    """A subclass defines `transform_function`, which is called for each function with a body.

    It edits the function and returns it or None, or returns another function to take its place.
    """

    def transform_function(
        self, function: Function, module: Module, context: PassContext
    ) -> Function | None:
        raise NotImplementedError

    def transform_module(self, module: Module, context: PassContext) -> None:
        for symbol in [function.symbol for function in module.functions]:
            if symbol in module:
                self._install(
                    self.transform_function(module[symbol], module, context), module, symbol
                )

    def _install(self, new: object, module: Module, symbol: str) -> None:
        if new is None:
            return
        if not isinstance(new, Function):
            raise IRError(f"the pass '{self.info.name}' returned {new!r}, not a Function or None")
        if new.module.native is not module.native:
            new = Function(module, module.editable.adopt(new.module.native, new.handle))
        elif new.block is not None:
            return
        old = module[symbol]
        new.move_before(old)
        old.erase()


def _adapt(base: type[ModulePass], method: str, code: Any, level: int, name: str | None) -> Any:
    """A callback gives a pass, and a class gives a class of passes."""
    if not callable(code) or (isinstance(code, type) and not hasattr(code, method)):
        raise IRError(f"expected a function, or a class with {method}, not {code!r}")
    info = PassInfo(level, name or str(getattr(code, "__name__", type(code).__name__)))
    if not isinstance(code, type):
        made = base(info)
        setattr(made, method, code)
        return made

    def initialise(self: Any, *arguments: object, **keywords: object) -> None:
        self._wrapped = code(*arguments, **keywords)
        base.__init__(self, info)
        setattr(self, method, getattr(self._wrapped, method))

    members = {
        "__init__": initialise,
        "__getattr__": lambda self, key: getattr(vars(self).get("_wrapped"), key),
        "__doc__": code.__doc__,
        "__module__": code.__module__,
    }
    return type(code.__name__, (base,), members)


def function_pass(
    pass_func: Any = None, opt_level: int | None = None, name: str | None = None
) -> Any:
    """Makes a `FunctionPass` of a callback `(function, module, context)`.

    Of a class with `transform_function` it makes a subclass of `FunctionPass`. Without `pass_func`
    it gives a decorator.
    """
    if pass_func is None:
        return functools.partial(function_pass, opt_level=opt_level, name=name)
    return _adapt(FunctionPass, "transform_function", pass_func, opt_level or 0, name)


def module_pass(
    pass_func: Any = None, opt_level: int | None = None, name: str | None = None
) -> Any:
    """As `function_pass`, for a callback `(module, context)` or a class with `transform_module`."""
    if pass_func is None:
        return functools.partial(module_pass, opt_level=opt_level, name=name)
    return _adapt(ModulePass, "transform_module", pass_func, opt_level or 0, name)


def Apply(ftransform: Callable[[Function], Function | None]) -> Pass:  # noqa: N802
    """Applies `ftransform` to each function."""
    made: Pass = function_pass(lambda function, *_: ftransform(function), name="Apply")
    return made


def Filter(fcond: Callable[[Function], object]) -> Pass:  # noqa: N802
    """Removes the functions for which `fcond` is false. Removing one that is called is an error."""

    def remove(module: Module, context: PassContext) -> None:
        for function in [function for function in module.functions if not fcond(function)]:
            function.erase()

    made: Pass = module_pass(remove, name="Filter")
    return made
