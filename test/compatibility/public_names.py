"""The names that a program can depend on: modules, documented functions, and flags."""

import contextlib
import importlib
import inspect
import io
import pkgutil
import re

import ferrule
from ferrule.cli import main

COMMANDS = ("compile", "run", "check", "bench", "quantize", "why", "bisect", "report")
DOCUMENTED = ("", ".c7x", ".contract", ".ir", ".onnx_backend", ".reference", ".torch", ".transform")


def parameters(function):
    """Those that can be passed by position, those passed by name only, and which are needed."""
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    named = [p for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {
        "positional": [p.name for p in named if p.kind != p.KEYWORD_ONLY],
        "keyword": [p.name for p in named if p.kind == p.KEYWORD_ONLY],
        "required": [p.name for p in named if p.default is p.empty],
    }


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return sorted(set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text.getvalue())))


def _is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("ferrule")


def _members(module):
    names = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if name[0] != "_"
        and (name.isupper() or getattr(value, "__module__", "") == module.__name__)
    ]
    for name in names:
        value = getattr(module, name)
        yield name, value
        if inspect.isclass(value) and _is_ours(value):
            for member in dir(value):
                if member[0] != "_":
                    yield f"{name}.{member}", getattr(value, member)


def public_names():
    modules = pkgutil.walk_packages(ferrule.__path__, "ferrule.")
    return {
        "modules": [module.name for module in modules if "._" not in module.name],
        "members": {
            f"ferrule{suffix}:{name}": parameters(value) if _is_ours(value) else None
            for suffix in DOCUMENTED
            for name, value in _members(importlib.import_module(f"ferrule{suffix}"))
        },
        "flags": {command: flags(command) for command in COMMANDS},
    }
