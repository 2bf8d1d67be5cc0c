"""Ferrule compiles ONNX and PyTorch models ahead of time to fast, self-contained C."""

import atexit
import importlib
import sys

from ._moved import MovedModules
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

TYPE_CHECKING = False  # As `typing` has it, without the time that its import takes.
if TYPE_CHECKING:
    from typing import Any

    from . import ir, transform
    from ._native import __version__
    from .driver.compiler import compile, pipeline_steps
    from .folder.artifact import Artifact
    from .language_model import causal_lm
    from .quantization import quantize
    from .runtime.vm import VirtualMachine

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
    "causal_lm",
    "compile",
    "ir",
    "pipeline_steps",
    "quantize",
    "transform",
]

# These and the submodules load on first use, so that a command has its signal handlers in place
# before the slow imports begin.
_HOMES = {
    "Artifact": "folder.artifact",
    "VirtualMachine": "runtime.vm",
    "__version__": "_native",
    "causal_lm": "language_model",
    "compile": "driver.compiler",
    "pipeline_steps": "driver.compiler",
    "quantize": "quantization",
}


def __getattr__(name: str) -> "Any":
    from .host.forks import delaying_forks

    path = f"{__name__}.{_HOMES.get(name, name)}"
    try:
        with delaying_forks():
            module = importlib.import_module(path) if name != "__main__" else None
    except ModuleNotFoundError as error:
        if error.name != path or name in _HOMES:
            raise
        module = None
    if module is None:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    globals()[name] = value = getattr(module, name) if name in _HOMES else module
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


@atexit.register
def _clear_up_after_workers() -> None:
    """A pool terminates its workers, which may be all that has used the package."""
    if "multiprocessing" in sys.modules:
        from .host.abandoned import remove_abandoned

        remove_abandoned(is_exiting=True)


sys.meta_path.append(MovedModules())

# A program's first use of the package may overlap a fork, so what guards against that is imported
# now. A command has no other thread yet, and must get to its signal handlers first.
if "".join(sys.argv[:1]).rpartition("/")[2] not in ("-m", "ferrule"):
    importlib.import_module(f"{__name__}.host.forks")
