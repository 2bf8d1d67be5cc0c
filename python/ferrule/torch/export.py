"""Turns an exported program into ONNX, through PyTorch's own exporter."""

import contextlib
import logging
import os
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes import common as passes
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from ..errors import CompileError
from . import dimensions, locations, unsupported
from .translations import OPSET, TRANSLATIONS, Translations

_NOISY_LOGGERS = (
    "torch.utils._pytree",
    "torch.onnx",
    "torch.export",
    "torch._export",
    "onnxscript",
    "onnx_ir",
)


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
        try:
            model = _translate(program)
        except torch.onnx.OnnxExporterError as error:
            raise CompileError(
                f"PyTorch cannot export the program: {unsupported.root_cause(error)}"
            ) from error
        locations.annotate(model)
        _fold_scalar_arithmetic(model)
        locations.annotate(model)
        locations.annotate_boundary(model)
        locations.name_nodes(model)
        dimensions.record_ranges(program, model)
    proto: onnx.ModelProto = ir.to_proto(model)
    return proto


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


def _translate(program: ExportedProgram) -> ir.Model:
    try:
        return _export(program, TRANSLATIONS)
    except torch.onnx.OnnxExporterError:
        # The exporter stops at the first operator that it cannot translate.
        return _export(program, unsupported.with_placeholders(program, TRANSLATIONS))


def _export(program: ExportedProgram, translations: Translations) -> ir.Model:
    # The exporter's optimiser merges nodes, and with them their source lines.
    result = torch.onnx.export(
        program,
        opset_version=OPSET,
        custom_translation_table=translations,
        optimize=False,
        verbose=False,
    )
    assert result is not None
    assert result.exported_program is not None
    _reject_state(result.exported_program)
    return result.model


def _reject_state(functional: ExportedProgram) -> None:
    """The exporter drops writes to buffers, which would give wrong answers from the second call."""
    written = [
        f"'{spec.target}'"
        for spec in functional.graph_signature.output_specs
        if spec.kind == OutputKind.BUFFER_MUTATION
    ]
    if written:
        raise CompileError(
            f"the model writes to its buffer {', '.join(written[:3])}; call eval() before "
            "exporting it, and pass any state through inputs and outputs"
        )


def _fold_scalar_arithmetic(model: ir.Model) -> None:
    """Folds the casts and reshapes with which the exporter spells each constant operand."""
    onnxscript.optimizer.fold_constants(model)
    passes.RemoveUnusedNodesPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.IdentityEliminationPass()(model)
    passes.NameFixPass()(model)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silences PyTorch's advice, which concerns calls that the user did not make."""
    loggers = [logging.getLogger(name) for name in _NOISY_LOGGERS]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
