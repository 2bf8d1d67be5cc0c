"""Brings each kind of model that `compile` takes to a form that the compiler reads."""

import inspect
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..editing.handles import Module
from ..errors import CompileError, Error

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Source:
    """Exactly one of `path` (.onnx, .tflite or .mlir), `proto`, `text` and `entries` is set."""

    label: str
    """What messages call the model."""
    path: Path | None = None
    proto: "onnx.ModelProto | None" = None
    exported: Any = None
    """The torch.export.ExportedProgram that `proto` came from, if any."""
    text: bytes | None = None
    """An MLIR module."""
    entries: Mapping[str, "Source"] = field(default_factory=dict)
    """The entry points of one folder, by name."""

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
    if isinstance(model, Mapping):
        return _open_entries(model, example_inputs, dynamic_shapes)
    source = _open(model, example_inputs, dynamic_shapes)
    if source.exported is None or source.proto is not None:
        return source
    return replace(source, proto=_pytorch_front_end(source.label).to_onnx(source.exported))


def _open_entries(models: Mapping[Any, object], examples: object, shapes: object) -> Source:
    if not models or not all(isinstance(name, str) and name.isascii() for name in models):
        raise CompileError("a dict of entry points needs at least one, each with an ASCII name")
    examples = _by_entry("example_inputs", examples, models)
    shapes = _by_entry("dynamic_shapes", shapes, models)
    entries = {}
    for name, model in models.items():
        try:
            source = _open(model, examples.get(name), shapes.get(name))
        except CompileError as error:
            raise CompileError(f"entry point '{name}': {error}") from error
        if source.entries:
            raise CompileError(f"entry point '{name}': it must be one model")
        entries[name] = source if source.label[:1] != "<" else replace(source, label=f"<{name}>")
    programs = {name: x.exported for name, x in entries.items() if x.exported and x.proto is None}
    label = ", ".join(source.label for source in entries.values())
    if programs:
        live = [name for name in programs if _is_module(models[name])]
        for name, proto in _pytorch_front_end(label).entries_to_onnx(programs, live).items():
            entries[name] = replace(entries[name], proto=proto)
    return Source(label, entries=entries)


def _by_entry(option: str, values: object, names: Mapping[str, object]) -> Mapping[str, object]:
    if values is None:
        return {}
    if not isinstance(values, Mapping) or not values.keys() <= names.keys():
        raise CompileError(f"{option} must be a dict by entry point: {', '.join(names)}")
    return values


def _is_module(model: object) -> bool:
    """A method of a module counts too."""
    return _is_instance(model.__self__ if inspect.ismethod(model) else model, "torch.nn", "Module")


def _open(model: object, example_inputs: object, dynamic_shapes: object) -> Source:
    """A PyTorch model is exported, but not yet translated."""
    if _is_module(model):
        label = f"<{getattr(model, '__qualname__', type(model).__name__)}>"
        export = _pytorch_front_end(label).export.export_module
        return Source(label, exported=export(model, example_inputs, dynamic_shapes))
    if example_inputs is not None or dynamic_shapes is not None:
        raise CompileError("example_inputs and dynamic_shapes are only for a torch.nn.Module")
    if isinstance(model, Source):
        return model
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        _check_readable(path)
        if path.suffix.lower() == ".pt2":
            return Source(str(path), exported=_pytorch_front_end(str(path)).load_program(path))
        return Source(str(path), path=path)
    if isinstance(model, Module):
        model.verify()
        return Source("<module>", text=model.text(locations=True).encode())
    if _is_instance(model, "onnx", "ModelProto"):
        proto: Any = model
        return Source("<model>", proto=proto)
    if _is_instance(model, "torch.export", "ExportedProgram"):
        return Source("<exported program>", exported=model)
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
