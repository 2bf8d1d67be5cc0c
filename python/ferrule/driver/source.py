"""Brings each kind of model that `compile` takes to a form that the compiler reads."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..editing.handles import Module
from ..errors import CompileError, Error
from ..folder.interface import STATE_KEY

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
    def state(self) -> list[str]:
        """The pairs that the PyTorch front end has marked as state, as arguments of --state."""
        entries = self.proto.metadata_props if self.proto is not None else ()
        marked = (entry for entry in entries if entry.key.startswith(STATE_KEY))
        return [f"{entry.key.removeprefix(STATE_KEY)}={entry.value}" for entry in marked]

    def serialised(self) -> bytes:
        """The text or the proto; nothing for a file."""
        try:
            return self.text or (b"" if self.proto is None else self.proto.SerializeToString())
        except Exception as error:  # Each protobuf back end has its own.
            raise CompileError(
                f"{self.label}: cannot be serialised ({error}); save a model above 2 GB with "
                "external data, and compile the file"
            ) from None

    @property
    def is_mlir(self) -> bool:
        return self.text is not None or (
            self.path is not None and self.path.suffix.lower() == ".mlir"
        )

    @property
    def is_tflite(self) -> bool:
        """As for the compiler, the file's mark counts whatever its name."""
        if self.path is None:
            return False
        with self.path.open("rb") as stream:
            return stream.read(8)[4:] == b"TFL3"


def open_source(
    model: object, example_inputs: object = None, dynamic_shapes: object = None
) -> Source:
    if _is_instance(model, "torch.nn", "Module"):
        label = f"<{type(model).__name__}>"
        export = _pytorch_front_end(label).export.export_module
        return _from_exported(export(model, example_inputs, dynamic_shapes), label)
    if example_inputs is not None or dynamic_shapes is not None:
        raise CompileError("example_inputs and dynamic_shapes are only for a torch.nn.Module")
    if isinstance(model, Source):
        return model
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        _check_readable(path)
        if path.suffix.lower() == ".pt2":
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
    raise CompileError(
        f"cannot compile a {type(model).__name__}: expected a path, an onnx.ModelProto, a "
        "torch.nn.Module, a torch.export.ExportedProgram or a ferrule.ir.Module"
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
