"""The settings under which passes run."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from ..editing.handles import Module
from ..errors import IRError
from .names import step_name

DEFAULT_OPT_LEVEL = 2
_HOOKS = ("enter_pass_ctx", "exit_pass_ctx", "should_run", "run_before_pass", "run_after_pass")

_entered: ContextVar[tuple["PassContext", ...]] = ContextVar("entered", default=())


@dataclass(frozen=True)
class PassInfo:
    opt_level: int
    """The lowest level at which a `Sequential` or a compile runs the pass."""
    name: str


class PassContext:
    """Holds, inside a `with`, for the passes and compiles of this thread.

    A pass may be named as `HoistIf`, `tirx.HoistIf` or `hoist-if`.

    Args:
        opt_level: A `Sequential` or a compile skips the passes that need more.
        required_pass: Passes to run whatever their level.
        disabled_pass: Passes to skip.
        instruments: Objects with any of `enter_pass_ctx()`, `exit_pass_ctx()`,
            `should_run(module, info)`, `run_before_pass(module, info)` and
            `run_after_pass(module, info)`.
        config: Under the name of a built-in pass, a dict of its options. Other keys are for your
            own passes to read.
    """

    def __init__(
        self,
        opt_level: int = DEFAULT_OPT_LEVEL,
        required_pass: Iterable[str] = (),
        disabled_pass: Iterable[str] = (),
        instruments: Iterable[object] = (),
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(opt_level, int):
            raise IRError(f"opt_level must be an integer, not {opt_level!r}")
        self.opt_level = opt_level
        self.required_pass = _names(required_pass)
        self.disabled_pass = _names(disabled_pass)
        self.instruments = list(instruments)
        self.config = dict(config or {})
        for instrument in self.instruments:
            if isinstance(instrument, type) or not any(hasattr(instrument, h) for h in _HOOKS):
                raise IRError(f"{instrument!r} is not an object with any of {', '.join(_HOOKS)}")

    @staticmethod
    def current() -> "PassContext":
        return entered[-1] if (entered := _entered.get()) else PassContext()

    def __enter__(self) -> Self:
        self._tell("enter_pass_ctx")
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])
        self._tell("exit_pass_ctx")

    def options_of(self, name: str) -> dict[str, Any]:
        """Those that `config` gives the pass."""
        return {
            option: value
            for key, options in self.config.items()
            if isinstance(options, Mapping) and step_name(key) == step_name(name)
            for option, value in options.items()
        }

    def selects(self, info: PassInfo) -> bool:
        if _is_named(info, self.disabled_pass):
            return False
        return info.opt_level <= self.opt_level or _is_named(info, self.required_pass)

    def begin_pass(self, module: Module, info: PassInfo) -> bool:
        """Whether the instruments let it run. A required pass does not ask them."""
        seen = Module(module.native, is_read_only=True)
        if not _is_named(info, self.required_pass) and not all(
            self._tell("should_run", seen, info)
        ):
            return False
        self._tell("run_before_pass", seen, info)
        return True

    def end_pass(self, module: Module, info: PassInfo) -> None:
        self._tell("run_after_pass", Module(module.native, is_read_only=True), info)

    def _tell(self, hook: str, *arguments: object) -> list[Any]:
        return [getattr(i, hook)(*arguments) for i in self.instruments if hasattr(i, hook)]


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _is_named(info: PassInfo, names: Iterable[str]) -> bool:
    step = step_name(info.name)
    return any(step_name(name) in (step, step.partition(".")[0]) for name in names)
