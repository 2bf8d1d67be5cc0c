"""`ferrule quantize`: from a float model and some samples to a Q/DQ model."""

import argparse
import io
from pathlib import Path
from typing import Any

from ..errors import Error
from ..host.output_file import writing
from ..quantization.api import DTYPES, OBSERVERS, quantize
from ..units import format_bytes
from .options import add_command
from .progress import Progress
from .table import printable

_SUFFIXES = (".onnx", ".pt2")

_EXAMPLES = """\
  ferrule quantize model.onnx --calibration images.npy
  ferrule quantize model.pt2 --calibration samples/ --override fc=float -o small.pt2
  ferrule compile model_int8.onnx -o out --require-integer
"""


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "quantize",
        "quantise a float model to int8 or int16",
        "Run a float model on typical inputs to find each tensor's range, and write it with "
        "integer weights and Q/DQ operators, ready for `ferrule compile`.",
        _EXAMPLES,
        handler=_quantize,
    )
    parser.add_argument("model", metavar="MODEL", type=Path, help="an .onnx or .pt2 file")
    parser.add_argument(
        "--calibration",
        metavar="DATA",
        required=True,
        help="preprocessed inputs, stacked along the first axis: a .npy file, a .npz file with an "
        "array for each input, or a folder of such files",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        help="an .onnx file, or for a .pt2 model also a .pt2 (default: MODEL with _int8 or _int16)",
    )
    parser.add_argument("--dtype", choices=DTYPES, default="int8", help="default: int8")
    parser.add_argument(
        "--symmetric", action="store_true", help="give activations a zero point of 0"
    )
    parser.add_argument(
        "--observer",
        choices=OBSERVERS,
        default="minmax",
        help="minmax (the default) covers every value seen; histogram clips outliers",
    )
    parser.add_argument(
        "--override",
        metavar="MODULE=PRECISION",
        type=_override,
        action="append",
        default=[],
        help="float, int8 or int16 for one module of a .pt2 model; float for the nodes of an .onnx "
        "model whose names start so; may be repeated",
    )


def _override(text: str) -> tuple[str, str]:
    module, equals, precision = text.rpartition("=")
    if not equals or precision not in ("float", *DTYPES):
        raise argparse.ArgumentTypeError(f"'{text}' is not MODULE=float, =int8 or =int16")
    return module, precision


def _quantize(arguments: argparse.Namespace) -> int:
    model: Path = arguments.model
    if model.suffix.lower() not in _SUFFIXES:
        raise Error(f"{model}: expected an .onnx or a .pt2 file")
    output = arguments.output or model.with_stem(f"{model.stem}_{arguments.dtype}")
    if output.suffix.lower() not in (".onnx", model.suffix.lower()):
        raise Error(f"{output}: a {model.suffix} model cannot be written as '{output.suffix}'")
    if output.resolve() == model.resolve():
        raise Error(f"{output}: refusing to overwrite the float model")
    with Progress() as progress:
        progress("Calibrating")
        result = quantize(
            model,
            arguments.calibration,
            dtype=arguments.dtype,
            symmetric_activations=arguments.symmetric,
            overrides=dict(arguments.override),
            observer=arguments.observer,
        )
        progress("Writing the model")
        size = _save(result, model.suffix.lower(), output)
    print(printable(f"wrote {output} ({arguments.dtype}, {format_bytes(size)})"))
    print(
        printable(f"to see what it lost: ferrule check {output} --float-model {model} --per-layer")
    )
    return 0


def _save(model: Any, source_suffix: str, output: Path) -> int:
    """Returns the bytes written."""
    from ..tensors.onnx_files import save_model

    if output.suffix.lower() == ".pt2":
        import torch

        content = io.BytesIO()
        torch.export.save(model, content)
        with writing(output) as stream:
            return stream.write(content.getbuffer())
    if source_suffix == ".pt2":
        from ..torch import from_exported_program

        model = from_exported_program(model)
    return save_model(model, output)
