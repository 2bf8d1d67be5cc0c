"""The command line of a benchmark that times a list of models and can publish its table."""

from __future__ import annotations

import argparse
from collections.abc import Collection
from pathlib import Path

from bench import models


def parse_arguments(
    module: str, description: str | None, names: Collection[str], seconds: float, page: str
) -> tuple[list[str], argparse.Namespace]:
    """The models that were asked for, and the options `cache`, `seconds` and `publish`."""
    parser = argparse.ArgumentParser(prog=f"python -m bench.{module}", description=description)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"default: {' '.join(names)}")
    add("--cache", type=Path, default=models.DEFAULT_CACHE, metavar="DIR")
    add("--seconds", type=float, default=seconds, help="for each model (default: %(default)s)")
    add("--publish", action="store_true", help=f"write the table into docs/{page}")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(names):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    arguments.cache.mkdir(parents=True, exist_ok=True)
    return arguments.models or list(names), arguments
