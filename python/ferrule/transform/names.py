"""How Python's names and values are spelt in a pipeline."""

import re
from collections.abc import Mapping

from ..errors import IRError

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def step_name(name: str) -> str:
    """`tirx.LowerTVMBuiltin` is `lower-tvm-builtin`. The result is safe in the name of a file."""
    stem, run = re.sub(r"^tirx?\.", "", name), ""
    if numbered := re.fullmatch(r"(.+)(\.\d+)", stem, re.ASCII):
        stem, run = numbered.groups()
    words = re.findall(r"[a-z0-9]+", _WORD_START.sub("-", stem).lower())
    return ("-".join(words)[:80] or "pass") + run


def option_text(options: Mapping[str, object]) -> str:
    """As between the braces of `--pass-pipeline`."""
    return " ".join(f"{step_name(name)}={_spell(value)}" for name, value in options.items())


def _spell(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_spell, value))
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if not isinstance(value, str) or re.search(r"""["'{}()]""", value):
        raise IRError(f"an option of a pass cannot be {value!r}")
    return f'"{value}"'
