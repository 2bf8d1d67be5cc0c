"""Brings each kind of model that `compile` takes to a form that the compiler reads."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..editing.handles import Module
from ..errors import CompileError, Error

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Source:
    """Exactly one of `path` (an .onnx, .tflite or .mlir file), `proto` and `text` is set."""

    label: str
    """What messages call the model."""
    path: Path | None = None
    proto: "onnx.ModelProto | None" = None
    exported: Any = None
    """The torch.export.ExportedProgram that `proto` came from, if any."""
    text: bytes | None = None
    """An MLIR module."""

    @property
    def is_mlir(self) -> bool:
        return self.text is not None or (self.path is not None and self.path.suffix == ".mlir")

    @property
    def is_tflite(self) -> bool:
        """As for the compiler, the file's mark counts whatever its name."""
        if self.path is None:
            return False
        with self.path.open("rb") as stream:
            return stream.read(8)[4:] == b"TFL3"


def open_source(model: object) -> Source:
    if isinstance(model, Source):
        return model
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        _check_readable(path)
        if path.suffix == ".pt2":
            return _from_exported(_pytorch_front_end(str(path)).load_program(path), str(path))
        return Source(str(path), path=path)
    if isinstance(model, Module):
        model.verify()
        return Source("<module>", text=model.text(locations=True).encode())
    if _is_instance(model, "onnx", "ModelProto"):
        proto: Any = model
        return Source("<model>", proto=proto)
    if _is_instance(model, "torch.export", "ExportedProgram"):
        return _from_exported(model, "<exported program>")
    hint = "; pass it through torch.export.export" * _is_instance(model, "torch.nn", "Module")
    raise CompileError(
        f"cannot compile a {type(model).__name__}: expected a path, an onnx.ModelProto, a "
        f"torch.export.ExportedProgram or a ferrule.ir.Module{hint}"
    )


def _is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: no instance can exist before its module has been imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _check_readable(path: Path) -> None:
    try:
        with path.open("rb"):
            pass
    except (OSError, ValueError) as error:
        raise CompileError(f"{path}: {getattr(error, 'strerror', error)}") from None


def _pytorch_front_end(label: str) -> Any:
    try:
        from .. import torch
    except Error as error:
        raise CompileError(f"{label}: {error}") from None
    return torch


def _from_exported(exported: Any, label: str) -> Source:
    return Source(label, proto=_pytorch_front_end(label).to_onnx(exported), exported=exported)
