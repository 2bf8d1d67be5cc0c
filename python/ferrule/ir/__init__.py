"""Reads, builds and edits Ferrule's IR. docs/python-passes.md is the manual."""

from ..errors import IRError, StaleHandleError
from .attributes import UNIT, Attribute, Type
from .buffers import Buffer, BufferUse
from .builder import Builder
from .equality import assert_structural_equal, first_difference, structural_equal
from .handles import Block, Function, Module, Operation, Value, parse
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
