"""Joins passes in Python, and the current `PassContext`, to a compile."""

import difflib
import os
import runpy
import traceback
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from .. import _native
from ..editing.handles import Module
from ..errors import CompileError, Error
from .context import PassContext, PassInfo
from .names import option_text, step_name
from .passes import Pass, Placement

Passes = str | os.PathLike[str] | Placement | Iterable[str | os.PathLike[str] | Placement]
Hooks = dict[str, Callable[[str, _native.Ir], object]]


def placements(passes: object) -> list[Placement]:
    """A path stands for the list `passes` that its Python file defines."""
    if isinstance(passes, Placement):
        return [passes]
    if isinstance(passes, str | os.PathLike):
        return _read(Path(passes))
    if isinstance(passes, list | tuple):
        return [placement for item in passes for placement in placements(item)]
    hint = "; say where it runs, with .before(STEP) or .after(STEP)" * isinstance(passes, Pass)
    raise CompileError(f"passes: {passes!r} is not a placed pass or a path{hint}")


def _read(file: Path) -> list[Placement]:
    if not file.is_file():
        raise CompileError(f"{file}: there is no such file")
    try:
        listed = runpy.run_path(str(file)).get("passes")
    except Exception as error:
        raise CompileError(_blame(file, error)) from error
    if not isinstance(listed, list | tuple) or not all(isinstance(p, Placement) for p in listed):
        raise CompileError(f"{file}: must define a list such as passes = [my_pass.after(STEP)]")
    return [
        Placement(placement.placed, placement.step, placement.is_before, file)
        for placement in listed
    ]


def _blame(file: Path, error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return f"{file}{''.join(lines[-1:])}: {kind}{error}"


def join(passes: object, target: _native.Target, options: _native.PipelineOptions) -> Hooks:
    """Adds to `options`, and gives what `_native.compile` calls back."""
    context = PassContext.current()
    steps = _native.pipeline_steps(target, options)
    added: dict[str, Placement] = {}
    for placement in placements(passes):
        anchor = _anchor(placement, steps)
        for member in placement.placed.selected(context):
            name = _free_name(member.info.name, steps, added)
            added[name] = Placement(member, anchor, placement.is_before, placement.file)
            options.add_user_step(name, anchor, placement.is_before)
    disabled = [name for name in map(step_name, context.disabled_pass) if name in steps]
    options.disabled_steps = [*options.disabled_steps, *disabled]
    options.pass_options = {
        name: option_text(value)
        for key, value in context.config.items()
        if isinstance(value, Mapping) and (name := step_name(key)) in steps
    }

    def run(step: str, native: _native.Ir) -> None:
        placement = added[step]
        try:
            placement.placed.rewrite(Module(native), context)
        except Exception as error:
            if placement.file is None:
                raise
            raise CompileError(_blame(placement.file, error)) from error

    def info(step: str) -> PassInfo:
        return added[step].placed.info if step in added else PassInfo(0, step)

    hooks: Hooks = {"run": run}
    if context.instruments:
        hooks["admits"] = lambda step, native: context.begin_pass(Module(native), info(step))
        hooks["done"] = lambda step, native: context.end_pass(Module(native), info(step))
    return hooks


def _anchor(placement: Placement, steps: list[str]) -> str:
    choices = steps if placement.is_before else ["import", *steps]
    anchor = step_name(str(placement.step))
    if anchor in choices:
        return anchor
    nearest = difflib.get_close_matches(anchor, choices, n=1)
    advice = f"did you mean '{nearest[0]}'?" if nearest else f"there are {', '.join(choices)}"
    side = "before" if placement.is_before else "after"
    raise CompileError(
        f"this compile has no step '{placement.step}' to run a pass {side}; {advice}"
    )


def _free_name(wanted: str, steps: list[str], added: Mapping[str, Placement]) -> str:
    """The built-in steps keep their names, so that a list of steps means what it did."""
    stem = step_name(wanted).replace(".", "-")
    if stem in ("import", "emit", "all", *steps):
        stem = f"user-{stem}"
    numbered = (f"{stem}-{number}" for number in range(2, len(added) + 3))
    return next(name for name in (stem, *numbered) if name not in added)
