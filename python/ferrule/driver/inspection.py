"""The options that look inside a compile: dumps, logs and times."""

import difflib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from .. import _native
from ..errors import CompileError, FolderError
from ..host.environment import log, log_categories

_LOG_KINDS = ("all", "driver", "matches", "declines", "decisions")
_DUMP_FILE = re.compile(r"\d{2,}-[\w.-]+\.(mlir|diff|unchanged)|mutations\.jsonl")


def name_list(option: str, value: object) -> list[str]:
    """Takes a string or a list of them, each with commas between its names."""
    parts = [value] if isinstance(value, str) else value
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        raise CompileError(f"{option} must be a string or a list of strings, not {value!r}")
    text = ",".join(parts).encode(errors="backslashreplace").decode()
    return [name.strip() for name in text.split(",") if name.strip()]


def inspection_options(
    steps: Sequence[str],
    dump_ir: bool | str | Sequence[str],
    dump_dir: str | os.PathLike[str] | None,
    output_dir: str | os.PathLike[str] | None,
    time_passes: bool,
) -> _native.InspectionOptions:
    """Also makes the folder for the dumps, and removes those of an earlier compile from it."""
    logged = name_list("FERRULE_LOG", log_categories())
    for name in logged:
        if name not in (known := (*_LOG_KINDS, *steps)):
            log.warning("FERRULE_LOG: %s", _no_such("category", name, known))

    dumped = name_list("dump_ir", dump_ir) if dump_ir and dump_ir is not True else []
    for name in dumped:
        if name not in ("all", *steps):
            raise CompileError(f"--dump-ir: {_no_such('step', name, steps)}")
    if not dump_ir and dump_dir is None:
        return _native.InspectionOptions(b"", [], logged, bool(time_passes))
    if dump_dir is None:
        if output_dir is None:
            raise CompileError("dump_ir needs dump_dir or output_dir")
        # Beside the output and not in it, since a failed compile must leave that as it was.
        dump_dir = f"{Path(output_dir).resolve()}.ir"
    folder = Path(dump_dir)
    if output_dir is not None and folder.resolve().is_relative_to(Path(output_dir).resolve()):
        raise FolderError(f"{folder}: the dumps cannot go inside the output folder")
    _clear_dumps(folder)
    return _native.InspectionOptions(bytes(folder), dumped or ["all"], logged, bool(time_passes))


def _no_such(what: str, name: str, choices: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(name, choices, n=1)
    advice = f"did you mean '{nearest[0]}'?" if nearest else f"there are {', '.join(choices)}"
    return f"there is no {what} '{name}'; {advice}"


def _clear_dumps(folder: Path) -> None:
    marker = folder / ".ferrule-dumps"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        dumps = [file for file in folder.iterdir() if _DUMP_FILE.fullmatch(file.name)]
        if dumps and not marker.exists():
            raise FolderError(f"{dumps[0]}: refusing to overwrite a file that is not ours")
        marker.touch()
        for file in dumps:
            file.unlink()
    except OSError as error:
        raise FolderError(f"{folder}: cannot write the dumps: {error.strerror}") from None
