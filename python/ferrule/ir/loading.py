"""Gives the IR of a model at any point of its compile."""

from typing import Any

from ..driver.compiler import compile
from ..editing.handles import Module
from ..errors import CompileError
from ..transform import module_pass
from ..transform.pipeline import placements


class _Reached(Exception):  # noqa: N818 - it ends a compile early, and is no error
    def __init__(self, module: Module) -> None:
        self.module = module


def load(model: object, after: str = "import", **options: Any) -> Module:
    """The IR after the step `after`, one of `ferrule.pipeline_steps()`.

    `model` and `options` are as for `ferrule.compile`.
    """

    @module_pass
    def take_a_copy(module: Module, context: object) -> None:
        raise _Reached(module.clone())

    passes = [*placements(options.pop("passes", ())), take_a_copy.after(after)]
    try:
        compile(model, passes=passes, **options)
    except _Reached as reached:
        return reached.module
    raise CompileError(f"the compile never came to the step '{after}'")
