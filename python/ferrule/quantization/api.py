"""`ferrule.quantize`: chooses the quantizer that suits the model's format."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from ..errors import Error
from ..host.environment import log
from ..precision.defaults import Policy
from ..precision.graph import Precision
from . import calibration as calibration_data
from .flow import Request, quantize_network
from .network import Network
from .preprocessing import Preprocessing
from .report import Report

DTYPES = ("int8", "int16")
OBSERVERS = ("minmax", "histogram")
_BLOCK_SIZE = 32
_FLAGS = {
    "symmetric_activations": " (--symmetric)",
    "constants": " (--const)",
    "example_inputs": "",
}
"""Where the command line does not spell an argument with dashes."""


def quantize(
    model: Any,
    calibration: Any = None,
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
    weights: str | None = None,
    block_size: int | None = None,
    quantize_activations: bool = False,
    example_inputs: Any = None,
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
            each input. With `weights` they are optional, and serve only to measure the loss.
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
        weights: "int4" or "int8" rounds only the weights of matrix products and embedding tables,
            in blocks. `overrides` are then "int4", "int8" or "float", by name.
        block_size: with `weights`, how many share a scale. The default is 32.
        quantize_activations: with `weights`, lets each product round its input to 8 bits as it
            runs, and use integer dot products.
        example_inputs: the arguments with which to export an `nn.Module`, if not the first sample.
        report: called with what was done and what it lost; `print` shows it.
        progress: called with a description of each step as it starts.

    Returns:
        An `onnx.ModelProto` for an ONNX model, and an `ExportedProgram` for a PyTorch one. With
        `weights`, always an `onnx.ModelProto`.
    """
    for what, value, choices in (("dtype", dtype, DTYPES), ("observer", observer, OBSERVERS)):
        if value not in choices:
            raise Error(f"{what} must be one of {', '.join(choices)}, but is {value!r}")
    if max_loss is not None and not (isinstance(max_loss, Real) and 0 < max_loss < float("inf")):
        raise Error(f"max_loss must be a positive number, such as 0.05, but is {max_loss!r}")
    if weights is None:
        options: dict[str, Any] = {
            "block_size": block_size,
            "quantize_activations": quantize_activations,
        }
        _refuse(options, "needs weights (--weights), which is int4 or int8")
        if calibration is None:
            raise Error(
                "quantising needs typical inputs (--calibration), unless it is of the weights "
                "alone (--weights)"
            )
    else:
        options = {
            "dtype": dtype != "int8",
            "symmetric_activations": symmetric_activations,
            "observer": observer != "minmax",
            "max_loss": max_loss,
            "require_integer": require_integer,
            "constants": constants,
        }
        _refuse(options, "does not go with weights (--weights), which leaves activations in float")
    preprocessing = Preprocessing.of(input_type, input_layout, mean, std)
    progress = progress or (lambda description: None)
    states, fixed = _pairs("state", state), _pairs("constants", constants)

    progress("Reading the model")
    if not _is_module(model):
        _refuse({"example_inputs": example_inputs is not None}, "is for an nn.Module")
    if is_torch := _is_torch(model):
        _refuse(
            {"state": states, "constants": fixed},
            "is for ONNX models; a PyTorch model's state is the buffers that it writes",
        )
    if _is_module(model) and example_inputs is None and calibration is not None:
        parameters = inspect.signature(model.forward).parameters
        calibration = calibration_data.module_samples(calibration, parameters, preprocessing)
        example_inputs, preprocessing = calibration[0], Preprocessing()
    model = _read(model, example_inputs, as_onnx=weights is not None)
    read_samples = functools.partial(
        calibration_data.samples_by_item, calibration, preprocessing=preprocessing
    )

    if weights is None:
        network = _network(model, is_torch, states, fixed)
        policy = Policy(Precision(dtype), bool(symmetric_activations), bool(require_integer))
        request = Request(
            policy, overrides or {}, observer == "histogram", max_loss, progress, bool(report)
        )
        result, account = quantize_network(network, read_samples(network.inputs), request)
    else:
        from .weights_flow import quantize_only_weights

        options = {
            "weights": weights,
            "block_size": _BLOCK_SIZE if block_size is None else block_size,
            "quantize_activations": quantize_activations,
            "overrides": overrides,
        }
        reader = None if calibration is None else read_samples
        result, account = quantize_only_weights(model, options, reader, states, progress)
    (report or _log)(account)
    return result


def _refuse(options: Mapping[str, object], reason: str) -> None:
    if given := [name for name, value in options.items() if value]:
        flag = _FLAGS.get(given[0], f" (--{given[0].replace('_', '-')})")
        raise Error(f"{given[0]}{flag} {reason}")


def _read(model: Any, example_inputs: Any, as_onnx: bool) -> Any:
    """A `ModelProto` that may be changed, or an `ExportedProgram`."""
    if not _is_torch(model):
        from . import onnx_graph

        return onnx_graph.load(model)
    from ..torch import from_exported_program, load_program, pt2e

    if isinstance(model, str | os.PathLike):
        model = load_program(model)
    elif _is_module(model):
        model = pt2e.export_module(model, example_inputs)
    return from_exported_program(model) if as_onnx else model


def _network(
    model: Any, is_torch: bool, state: dict[str, str], constants: dict[str, Any]
) -> Network:
    if is_torch:
        from .torch_quantizer import TorchNetwork

        return TorchNetwork(model)
    from .onnx_quantizer import OnnxNetwork

    return OnnxNetwork(model, state, constants)


def _log(report: Report) -> None:
    log.info("%s", report)
    if report.warning:
        log.warning("%s", report.warning)


def _pairs(option: str, given: Mapping[str, Any] | str | Sequence[str]) -> dict[str, Any]:
    """From a dict, or from arguments of the form NAME=VALUE."""
    if isinstance(given, Mapping):
        return dict(given)
    parts = [str(text).partition("=") for text in ([given] if isinstance(given, str) else given)]
    if wrong := [name for name, _, value in parts if not value]:
        raise Error(f"{option}: '{wrong[0]}' is not of the form NAME=VALUE")
    return {name: value for name, _, value in parts}


def _is_module(model: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def _is_torch(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix.lower() == ".pt2"
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)
