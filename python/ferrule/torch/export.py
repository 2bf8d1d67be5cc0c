"""Turns an exported program into ONNX, by PyTorch's decompositions and our translations."""

import contextlib
import inspect
import logging
import os
import re
import traceback
import warnings
import zipfile
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from ..errors import CompileError
from ..tensors.element_types import to_torch
from . import unsupported
from .aliases import merge_aliases
from .boundary import translate_program
from .branches import guards_of
from .decompositions import decompose
from .stand_ins import stand_ins
from .states import refuse_overlaps, shared_states
from .structures import register_dataclasses
from .tracing import Tracing

_NOISY_LOGGERS = (
    "torch.utils._pytree",
    "torch.export",
    "torch._export",
    "torch._subclasses",
    "torch.fx.experimental.symbolic_shapes",
)
_ADVICE = {
    r"specialized it to be a constant \(1\)|0/1 specialized": (
        "In the example, each size that varies must be 2 or more; a run may still have 1."
    ),
    "satisfy the generated guard": (
        "With Dim.DYNAMIC in place of a named Dim, a run checks such a guard instead."
    ),
    r"transformers\.cache_utils.* in output": (
        "Pass use_cache=False, or see docs/language-models.md for a model that keeps its cache."
    ),
}
"""For PyTorch's errors that do not say what to do."""


def from_exported_program(program: ExportedProgram | str | os.PathLike[str]) -> onnx.ModelProto:
    """Imports an exported program, or a .pt2 file. `ferrule.compile` takes the result.

    Raises CompileError naming every operator that has no translation, with its file and line.
    """
    model = to_onnx(program)
    unsupported.raise_if_any(model)
    return model


def to_onnx(program: ExportedProgram | str | os.PathLike[str]) -> onnx.ModelProto:
    """The program as ONNX, with each node's file, line and module path in its metadata.

    An operator that has no translation stays in the graph as a node of the domain `pytorch`, so
    that the compiler can list it together with whatever else it does not support.
    """
    if isinstance(program, str | os.PathLike):
        program = load_program(program)
    if not isinstance(program, ExportedProgram):
        raise CompileError(
            f"expected a torch.export.ExportedProgram, but got {type(program).__name__}; "
            "call torch.export.export(module, example_inputs) first"
        )
    with quiet():
        return translate_program(_functional(program))


def entries_to_onnx(
    programs: Mapping[str, ExportedProgram], live: Container[str]
) -> dict[str, onnx.ModelProto]:
    """As `to_onnx`, but a buffer that any of the programs writes is a state of all that read it."""
    with quiet():
        functional = {name: _functional(program) for name, program in programs.items()}
        states = shared_states(functional, live)
        return {name: translate_program(own, states[name]) for name, own in functional.items()}


def _functional(program: ExportedProgram) -> ExportedProgram:
    try:
        guards = guards_of(program)
        with stand_ins():
            result = decompose(merge_aliases(program))
        result._guards_code = guards
        return result
    except Exception as error:  # A decomposition may refuse its arguments in any way.
        if "expected compiled_fn" in str(error):  # That is all it says of a write to such a view.
            refuse_overlaps(program)
        raise CompileError(
            f"PyTorch cannot decompose the program{unsupported.place_in(str(error))}: "
            f"{type(error).__name__}: {unsupported.root_cause(error)}"
        ) from error


def export_module(module: Any, example_inputs: Any, dynamic_shapes: Any = None) -> ExportedProgram:
    """Exports the module in evaluation mode, and leaves it in the mode that it had.

    `example_inputs` is a tuple or a list of arguments, a dict of them by name, or the only one.
    `module` may also be one of a module's methods.
    """
    method = module if inspect.ismethod(module) else None
    module = method.__self__ if method else module
    if not isinstance(module, torch.nn.Module):
        raise CompileError(f"example_inputs is for an nn.Module, not a {type(module).__name__}")
    if example_inputs is None:
        raise CompileError("an nn.Module needs example_inputs, the arguments of one call")
    if isinstance(example_inputs, Mapping):
        arguments = (), dict(example_inputs)
    else:
        is_several = isinstance(example_inputs, tuple | list)
        arguments = tuple(example_inputs) if is_several else (example_inputs,), {}
    register_dataclasses(arguments)
    args, kwargs = pytree.tree_map_only(np.ndarray, to_torch, arguments)
    # Export takes one tensor that is passed twice for one input.
    seen: set[int] = set()

    def distinct(tensor: torch.Tensor) -> torch.Tensor:
        is_repeat = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.clone() if is_repeat else tensor

    args, kwargs = pytree.tree_map_only(torch.Tensor, distinct, (args, kwargs))
    # Tracing really writes to a buffer that the module reaches through another object.
    buffers = [
        (buffer, buffer.detach().clone())
        for buffer in module.buffers()
        if not buffer.is_inference()
    ]
    versions = [buffer._version for buffer, _ in buffers]
    modes = {part: part.training for part in module.modules()}
    try:
        for part in modes:  # A module that came from an exported program refuses eval().
            part.training = False
        with quiet(), torch.no_grad():
            return Tracing(module, method).export(args, kwargs, dynamic_shapes)
    except Exception as error:  # The user's forward() may raise anything.
        # PyTorch generates some of its functions from strings.
        frames = [x for x in traceback.format_tb(error.__traceback__) if '"<string>"' not in x]
        place = unsupported.place_in("".join(frames))
        reason = unsupported.root_cause(error)
        reason += "".join(f"\n{text}" for sign, text in _ADVICE.items() if re.search(sign, reason))
        raise CompileError(f"PyTorch cannot export the module{place}: {reason}") from error
    finally:
        for part, mode in modes.items():
            part.training = mode
        for (buffer, value), version in zip(buffers, versions, strict=True):
            if buffer._version != version:
                buffer.detach().copy_(value)


def load_program(path: str | os.PathLike[str]) -> ExportedProgram:
    """Reads a .pt2 file. The format can hold pickles, so read only files that you trust."""
    try:
        with Path(path).open("rb") as stream, quiet():
            if not zipfile.is_zipfile(stream):
                raise ValueError("it is truncated, or torch.export.save did not write it")
            stream.seek(0)
            return torch.export.load(stream)
    except OSError as error:
        raise CompileError(f"{path}: {error.strerror or error}") from None
    except Exception as error:  # PyTorch has no one exception for a bad archive.
        reason = unsupported.root_cause(error)
        raise CompileError(f"{path}: cannot be read as an exported program: {reason}") from None


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silences PyTorch's advice, which concerns calls that the user did not make."""
    loggers = [logging.getLogger(name) for name in _NOISY_LOGGERS]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
