"""The PyTorch front end: modules and exported programs in, and a quantizer for PT2E."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ..errors import Error

if _missing := [name for name in ("torch", "torchao") if find_spec(name) is None]:
    raise Error(
        f"PyTorch models need {', '.join(_missing)}; install Ferrule with its extra, [torch]"
    )

from .export import entries_to_onnx, from_exported_program, load_program, quiet, to_onnx

if TYPE_CHECKING:
    from .quantizer import C7xMMAQuantizer

__all__ = ["C7xMMAQuantizer", "entries_to_onnx", "from_exported_program", "load_program", "to_onnx"]


def __getattr__(name: str) -> Any:
    # torchao takes seconds to import, and compiling does not need it.
    if name == "C7xMMAQuantizer":
        with quiet():
            from .quantizer import C7xMMAQuantizer

        return C7xMMAQuantizer
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
