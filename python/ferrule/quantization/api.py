"""`ferrule.quantize`: chooses the quantizer that suits the model's format."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import CompileError, Error
from . import calibration as calibration_data
from .calibration import InputSpec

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
) -> Any:
    """Quantises a float model, leaving it unchanged. `ferrule.compile` takes the result.

    Args:
        model: an .onnx or .pt2 file, an `onnx.ModelProto`, an `ExportedProgram` or an `nn.Module`.
        calibration: typical inputs. An array of samples stacked along the first axis; a dict of
            such arrays by input name; a .npy or .npz file of either; a folder of such files; or
            an iterable whose items are arrays, or tuples or dicts with an array for each input.
        dtype: "int8" or "int16".
        symmetric_activations: gives activations a zero point of 0, as the C7x MMA prefers.
        overrides: "float", "int8" or "int16" by module path or class. For ONNX models, "float" by
            node name or a prefix of it that ends before a '.' or a '/'.
        observer: "minmax" covers every value seen; "histogram" clips outliers.

    Returns:
        An `onnx.ModelProto` for an ONNX model, and an `ExportedProgram` for a PyTorch one.
    """
    for what, value, choices in (("dtype", dtype, DTYPES), ("observer", observer, OBSERVERS)):
        if value not in choices:
            raise Error(f"{what} must be one of {', '.join(choices)}, but is {value!r}")
    route = _quantize_torch if _is_torch(model) else _quantize_onnx
    return route(
        model,
        calibration,
        dtype=dtype,
        symmetric_activations=symmetric_activations,
        overrides=overrides or {},
        observer=observer,
    )


def _is_torch(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix.lower() == ".pt2"
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def _quantize_onnx(model: Any, calibration: Any, **options: Any) -> Any:
    from . import onnx_graph, onnx_quantizer

    proto = onnx_graph.load(model)
    samples = calibration_data.samples(calibration, onnx_graph.input_specs(proto))
    return onnx_quantizer.quantize_model(proto, samples, **options)


def _quantize_torch(model: Any, calibration: Any, **options: Any) -> Any:
    from ..torch import C7xMMAQuantizer, load_program, pt2e

    quantizer = C7xMMAQuantizer(**options)
    if isinstance(model, str | os.PathLike):
        model = load_program(model)
    elif isinstance(model, sys.modules["torch"].nn.Module):
        calibration = calibration_data.module_samples(calibration)
        model = pt2e.export_module(model, calibration[0])
    if any("quantized_decomposed" in str(node.target) for node in model.graph.nodes):
        raise CompileError("the model is quantised already")
    inputs = [
        InputSpec(
            name,
            np.dtype(str(tensor.dtype).removeprefix("torch.")),
            tuple(size if isinstance(size, int) else None for size in tensor.shape),
        )
        for name, tensor in pt2e.user_inputs(model).items()
    ]
    return pt2e.quantize_program(model, calibration_data.samples(calibration, inputs), quantizer)
