"""Ferrule compiles ONNX and PyTorch models ahead of time to fast, self-contained C."""

import importlib
from types import ModuleType

from . import ir, transform
from ._native import __version__
from .artifact import Artifact
from .compiler import compile, pipeline_steps
from .environment import configure_logging
from .errors import (
    BudgetError,
    CompileError,
    Error,
    ExpiredError,
    FolderError,
    InputError,
    InternalError,
    IRError,
    LoadError,
    RunError,
    RunTimeoutError,
    StaleHandleError,
    ToolchainError,
)
from .quantization import quantize
from .vm import VirtualMachine

__all__ = [
    "Artifact",
    "BudgetError",
    "CompileError",
    "Error",
    "ExpiredError",
    "FolderError",
    "IRError",
    "InputError",
    "InternalError",
    "LoadError",
    "RunError",
    "RunTimeoutError",
    "StaleHandleError",
    "ToolchainError",
    "VirtualMachine",
    "__version__",
    "compile",
    "ir",
    "pipeline_steps",
    "quantize",
    "transform",
]

# These import large packages, so they load on first use.
_LAZY_MODULES = ("onnx_backend", "torch")


def __getattr__(name: str) -> ModuleType:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


configure_logging()
