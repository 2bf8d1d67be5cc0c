"""The options that look inside a compile: dumps, logs and times."""

import os
from collections.abc import Sequence
from pathlib import Path

from .. import _native
from ..errors import CompileError
from ..host.environment import log, log_categories


def name_list(option: str, value: object) -> list[str]:
    """Takes a string or a list of them, each with commas between its names."""
    parts = [value] if isinstance(value, str) else value
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        raise CompileError(f"{option} must be a string or a list of strings, not {value!r}")
    return _native.split_names([part.encode(errors="backslashreplace").decode() for part in parts])


def inspection_options(
    steps: Sequence[str],
    dump_ir: bool | str | Sequence[str],
    dump_dir: str | os.PathLike[str] | None,
    output_dir: str | os.PathLike[str] | None,
    time_passes: bool,
) -> _native.InspectionOptions:
    """Also makes the folder for the dumps, and removes those of an earlier compile from it."""
    for warning in _native.log_warnings(steps):
        log.warning("%s", warning)
    dumped = name_list("dump_ir", dump_ir) if dump_ir and dump_ir is not True else []
    _native.check_dumped_steps(dumped, steps)
    if not dump_ir and dump_dir is None:
        return _native.InspectionOptions(b"", [], log_categories(), bool(time_passes))
    if dump_dir is None and output_dir is None:
        raise CompileError("dump_ir needs dump_dir or output_dir")
    paths = (b"" if path is None else bytes(Path(path)) for path in (dump_dir, output_dir))
    folder = _native.prepare_dump_folder(*paths)
    return _native.InspectionOptions(folder, dumped or ["all"], log_categories(), bool(time_passes))
