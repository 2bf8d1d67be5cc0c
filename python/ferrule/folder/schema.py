"""Checks the structure of the JSON files in an output folder.

A schema looks like the value that it describes:

    str, bool, int, float     a value of that type; `float` is any finite number
    range(10)                 an integer in that range
    {"f32", "i8"}             one of these strings
    list                      a list of anything
    [str]                     a list of any length
    (str, int)                a list of exactly these
    {"name": str, "max?": int}    an object with these keys, of which `max` may be absent
    {str: int}                an object with any keys
    Either(int, None)         the first of these that fits

An object may have keys that its schema does not name.
"""

import json
import math
import reprlib
from pathlib import Path
from typing import Any

from ..errors import LoadError

COUNT = range(2**63)

_TYPE_NAMES = {
    str: "a string",
    bool: "true or false",
    int: "an integer",
    float: "a number",
    list: "a list",
}


class Either:
    def __init__(self, *schemas: object) -> None:
        self.schemas = schemas


def read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", None) or error
        raise LoadError(f"{file}: cannot be read: {reason}; compile the model again") from None


def damaged(file: Path, problem: str) -> LoadError:
    return LoadError(f"{file}: is damaged: {problem}; compile the model again")


def require(file: Path, content: object, schema: object) -> None:
    """Raises a LoadError that names the first place where `content` departs from `schema`."""
    if problem := _problem(content, schema):
        raise damaged(file, problem.lstrip(". "))


def _problem(value: Any, schema: Any) -> str | None:
    """The path from `value` to what is wrong, and then how."""
    if not _fits(value, schema):
        return f" is {reprlib.repr(value)}, and should be {_describe(schema)}"
    if isinstance(schema, list | tuple):
        schemas = schema * len(value) if isinstance(schema, list) else schema
        for index, part in enumerate(value):
            if problem := _problem(part, schemas[index]):
                return f"[{index}]{problem}"
    elif isinstance(schema, dict):
        for key, part in (dict.fromkeys(value, schema[str]) if str in schema else schema).items():
            name = key if str in schema else key.removesuffix("?")
            if name not in value and name == key:
                return f".{name} is missing"
            if name in value and (problem := _problem(value[name], part)):
                return f".{name}{problem}"
    return None


def _fits(value: Any, schema: Any) -> bool:
    """Whether the value itself is right, whatever it holds."""
    kind = type(value)
    match schema:
        case type() if schema is float:
            return (kind is int and abs(value) in COUNT) or (kind is float and math.isfinite(value))
        case type():
            return kind is schema
        case range():
            return kind is int and value in schema
        case set() | frozenset():
            return kind is str and value in schema
        case tuple():
            return kind is list and len(value) == len(schema)
        case Either():
            return any(_problem(value, choice) is None for choice in schema.schemas)
    return kind is type(schema)


def _describe(schema: Any) -> str:
    match schema:
        case type():
            return _TYPE_NAMES[schema]
        case range() if schema.stop >= COUNT.stop:
            return f"an integer from {schema.start} up"
        case range():
            return f"an integer from {schema.start} to {schema.stop - 1}"
        case set() | frozenset():
            return f"one of {', '.join(sorted(schema))}"
        case tuple():
            return f"a list of {len(schema)}"
        case Either():
            return " or ".join(map(_describe, schema.schemas))
    return {list: "a list", dict: "an object", type(None): "null"}[type(schema)]
