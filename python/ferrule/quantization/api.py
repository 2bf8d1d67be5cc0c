"""`ferrule.quantize`: chooses the quantizer that suits the model's format."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from ..errors import Error
from ..precision.defaults import Policy
from ..precision.graph import Precision
from . import calibration as calibration_data
from .flow import Request, quantize_network
from .network import Network
from .preprocessing import Preprocessing
from .report import Report

DTYPES = ("int8", "int16")
OBSERVERS = ("minmax", "histogram")


def quantize(
    model: Any,
    calibration: Any,
    *,
    dtype: str = "int8",
    symmetric_activations: bool = False,
    overrides: Mapping[Any, str] | None = None,
    observer: str = "minmax",
    max_loss: float | None = None,
    require_integer: bool = False,
    state: Mapping[str, str] | str | Sequence[str] = (),
    constants: Mapping[str, object] | str | Sequence[str] = (),
    input_type: str | None = None,
    input_layout: str | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    report: Callable[[Report], None] | None = None,
    progress: Callable[[str], None] | None = None,
) -> Any:
    """Quantises a float model, leaving it unchanged. `ferrule.compile` takes the result.

    Some samples are held out to measure the loss on. Unless `report` takes that, a large loss is
    logged as a warning.

    Args:
        model: an .onnx or .pt2 file, an `onnx.ModelProto`, an `ExportedProgram` or an `nn.Module`.
        calibration: typical inputs. An array of samples stacked along the first axis; a dict of
            such arrays by input name; a .npy or .npz file of either; a folder of such files, or of
            images; or an iterable whose items are arrays, or tuples or dicts with an array for
            each input.
        dtype: "int8" or "int16".
        symmetric_activations: gives activations a zero point of 0 and a fixed scale, as the C7x MMA
            prefers.
        overrides: "float", "int8", "int16" or "int8-per-token" by module path or class. For ONNX
            models, by node name or a prefix of it that ends before a '.' or a '/'.
        observer: "minmax" covers every value seen; "histogram" clips outliers.
        max_loss: searches for the cheapest precisions that keep each output within this relative
            L2 distance of the float model's.
        require_integer: chooses only between int8 and int16, with fixed scales.
        state: for an ONNX model, the inputs that are kept from run to run, each with the tensor
            that is its next value. The samples are then consecutive, and have no arrays for these.
        constants: for an ONNX model, inputs whose values are fixed. The result does not have them.
        input_type, input_layout, mean, std: as for `ferrule.compile`. They say how the samples
            become the model's input, and do not change the model.
        report: called with what was done and what it lost; `print` shows it.
        progress: called with a description of each step as it starts.

    Returns:
        An `onnx.ModelProto` for an ONNX model, and an `ExportedProgram` for a PyTorch one.
    """
    for what, value, choices in (("dtype", dtype, DTYPES), ("observer", observer, OBSERVERS)):
        if value not in choices:
            raise Error(f"{what} must be one of {', '.join(choices)}, but is {value!r}")
    if max_loss is not None and not (isinstance(max_loss, Real) and 0 < max_loss < float("inf")):
        raise Error(f"max_loss must be a positive number, such as 0.05, but is {max_loss!r}")
    request = Request(
        Policy(Precision(dtype), bool(symmetric_activations), bool(require_integer)),
        overrides or {},
        observer == "histogram",
        max_loss,
        progress or (lambda description: None),
        report,
    )
    preprocessing = Preprocessing.of(input_type, input_layout, mean, std)
    request.progress("Reading the model")
    network: Network
    if not _is_torch(model):
        from . import onnx_graph
        from .onnx_quantizer import OnnxNetwork

        pairs = _pairs("state", state), _pairs("constants", constants)
        network = OnnxNetwork(onnx_graph.load(model), *pairs)
    elif state or constants:
        raise Error(
            "state and constants are for ONNX models; a PyTorch model's state is the buffers that "
            "it writes"
        )
    else:
        from ..torch import load_program, pt2e
        from .torch_quantizer import TorchNetwork

        if isinstance(model, str | os.PathLike):
            model = load_program(model)
        elif isinstance(model, sys.modules["torch"].nn.Module):
            parameters = inspect.signature(model.forward).parameters
            calibration = calibration_data.module_samples(calibration, parameters, preprocessing)
            model, preprocessing = pt2e.export_module(model, calibration[0]), Preprocessing()
        network = TorchNetwork(model)
    items = calibration_data.samples_by_item(calibration, network.inputs, preprocessing)
    return quantize_network(network, items, request)


def _pairs(option: str, given: Mapping[str, Any] | str | Sequence[str]) -> dict[str, Any]:
    """From a dict, or from arguments of the form NAME=VALUE."""
    if isinstance(given, Mapping):
        return dict(given)
    parts = [str(text).partition("=") for text in ([given] if isinstance(given, str) else given)]
    if wrong := [name for name, _, value in parts if not value]:
        raise Error(f"{option}: '{wrong[0]}' is not of the form NAME=VALUE")
    return {name: value for name, _, value in parts}


def _is_torch(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix.lower() == ".pt2"
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)
