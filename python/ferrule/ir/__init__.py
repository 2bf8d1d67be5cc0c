"""Reads, builds and edits Ferrule's IR. docs/python-passes.md is the manual."""

from functools import partial
from typing import TYPE_CHECKING

from .._moved import moved_submodule
from ..editing.attributes import UNIT, Attribute, Type
from ..editing.builder import Builder
from ..editing.equality import assert_structural_equal, first_difference, structural_equal
from ..editing.handles import Block, Buffer, BufferUse, Function, Module, Operation, Value, parse
from ..errors import IRError, StaleHandleError
from .loading import load

__all__ = [
    "UNIT",
    "Attribute",
    "Block",
    "Buffer",
    "BufferUse",
    "Builder",
    "Function",
    "IRError",
    "Module",
    "Operation",
    "StaleHandleError",
    "Type",
    "Value",
    "assert_structural_equal",
    "first_difference",
    "load",
    "parse",
    "structural_equal",
]

if not TYPE_CHECKING:  # A type checker would accept every attribute.
    __getattr__ = partial(moved_submodule, __name__)
