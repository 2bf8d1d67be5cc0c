"""The options that several commands share."""

import argparse
import os
import re
from collections.abc import Callable
from typing import Any

from .. import _native
from ..errors import CompileError
from ..units import parse_bytes

_ARITIES: dict[_native.Arity, dict[str, Any]] = {
    _native.Arity.SWITCH: {"action": "store_true"},
    _native.Arity.ONE: {},
    _native.Arity.OPTIONAL: {"nargs": "?", "const": True},
    _native.Arity.REPEATED: {"action": "append"},
    _native.Arity.MANY: {"action": "extend", "nargs": "+"},
}


class _Formatter(argparse.HelpFormatter):
    """Wraps prose, but keeps the lines of the examples."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return text if text.startswith("examples:") else super()._fill_text(text, width, indent)


def add_command(
    subparsers: Any,
    name: str,
    summary: str,
    description: str,
    examples: str,
    handler: Callable[[argparse.Namespace], int],
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        name,
        help=summary,
        description=description,
        epilog=f"examples:\n{examples}",
        formatter_class=_Formatter,
    )
    # argparse takes only a plain negative number for a value, and `-1,-2` or `-1e-3` for an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parser.set_defaults(handler=handler)
    return parser


def positive(convert: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = convert(text)
        if not 0 < value < float("inf"):
            raise argparse.ArgumentTypeError(f"must be positive, not {text}")
        return value

    return number


def _reading(parse: Callable[[str], object]) -> Callable[[str], object]:
    """argparse would replace the text of a ValueError with its own."""

    def read(text: str) -> object:
        try:
            return parse(text.encode(errors="backslashreplace").decode())
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return read


_READERS: dict[str, Callable[[str], object]] = {
    "SIZE": _reading(parse_bytes),
    "V[,V...]": _reading(_native.parse_numbers),
    "FILE.py": os.path.abspath,
}
"""How to read a value, by its placeholder in the help."""


def add_input_option(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument(
        "-i",
        "--input",
        metavar="[NAME=]FILE",
        nargs="+",
        action="extend",
        default=[],
        help=f"{summary}: .npy, .npz or ONNX .pb files, matched by name, or else in graph order",
    )


def add_models_argument(parser: argparse.ArgumentParser) -> None:
    """`given_models` collects it."""
    parser.add_argument(
        "models",
        metavar="MODEL",
        nargs="+",
        help="an .onnx, .tflite, .pt2 or .mlir file; several, each FILE or NAME=FILE, are the "
        "entry points of one folder",
    )


def given_models(words: list[str]) -> str | dict[str, str]:
    """As `ferrule.compile` takes them."""
    if len(words) == 1:
        return words[0]
    models: dict[str, str] = {}
    for word in words:
        name, path = _native.parse_entry_point(os.fsencode(word))
        if name in models:
            raise CompileError(
                f"two entry points are named '{name}'; give each its own name, as in NAME=FILE"
            )
        models[name] = os.fsdecode(path)
    return models


def add_entry_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--entry", metavar="NAME", help="which entry point, if DIR has several")


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads",
        metavar="N",
        type=positive(int),
        default=1,
        help="run on N threads (default: 1)",
    )


def add_compile_options(parser: argparse.ArgumentParser) -> None:
    """All that compiler/driver/CommandOptions.cpp lists. `compile_options` collects them."""
    for group in _native.compile_options():
        _add_group(parser, group)


def add_model_options(parser: argparse.ArgumentParser, note: str | None = None) -> None:
    """The options that decide what code a model becomes. `model_options` collects them."""
    for group in _native.compile_options():
        if group.shapes_code:
            _add_group(parser, group, note)


def add_preprocessing_options(parser: argparse.ArgumentParser, note: str) -> None:
    """The group of `compile` that has --mean. `preprocessing_options` collects them."""
    for group in _preprocessing_groups():
        _add_options(parser.add_argument_group(group.title, note), group)


def preprocessing_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return _given(arguments, _preprocessing_groups())


def _preprocessing_groups() -> list[_native.OptionGroup]:
    return [x for x in _native.compile_options() if any(o.name == "mean" for o in x.options)]


def _keyword(option: _native.CommandOption) -> str:
    return option.keyword or option.name.replace("-", "_")


def _add_group(
    parser: argparse.ArgumentParser, group: _native.OptionGroup, note: str | None = None
) -> None:
    section = parser.add_argument_group(group.title, group.note or note) if group.title else parser
    _add_options(section, group)


def _add_options(section: Any, group: _native.OptionGroup) -> None:
    detail = None
    for option in group.options:
        place = section
        if option.name in ("quiet", "verbose"):
            place = detail = detail or section.add_mutually_exclusive_group()
        settings: dict[str, Any] = {
            "metavar": option.placeholder,
            "choices": option.choices,
            "type": _READERS.get(option.placeholder),
            "required": option.name == "output",
        }
        place.add_argument(
            *([f"-{option.letter}"] if option.letter else []),
            f"--{option.name}",
            dest=_keyword(option),
            help=option.help,
            **_ARITIES[option.arity],
            **{key: value for key, value in settings.items() if value},
        )


def compile_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of `add_compile_options` that were given, by their keywords."""
    return _given(arguments, _native.compile_options())


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of `add_model_options` that were given, as keyword arguments of `ferrule.compile`."""
    return _given(arguments, [group for group in _native.compile_options() if group.shapes_code])


def _given(arguments: argparse.Namespace, groups: list[_native.OptionGroup]) -> dict[str, Any]:
    keys = (_keyword(option) for group in groups for option in group.options)
    values = ((key, getattr(arguments, key)) for key in keys)
    options = {key: value for key, value in values if value is not None and value is not False}
    for key in options.keys() & {"mean", "std"}:
        options[key] = [value for values in options[key] for value in values]
    return options
