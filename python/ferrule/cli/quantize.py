"""`ferrule quantize`: from a float model and some samples to a Q/DQ model."""

import argparse
import io
import sys
from pathlib import Path
from typing import Any

from ..errors import Error
from ..host.output_file import writing
from ..precision.graph import Precision
from ..quantization.api import DTYPES, OBSERVERS, quantize
from ..quantization.report import Report
from ..units import format_bytes
from .options import add_command, add_preprocessing_options, positive, preprocessing_options
from .progress import Progress
from .table import printable

_SUFFIXES = (".onnx", ".pt2")
_WEIGHT_TYPES = ("int4", "int8")
_PRECISIONS = (*Precision, "int4")

_EXAMPLES = """\
  ferrule quantize model.onnx --calibration images.npy
  ferrule quantize model.onnx --calibration photos/ --mean 127.5 --std 127.5 --max-loss 0.05
  ferrule quantize stream.onnx --calibration recordings/ --state h=h_next
  ferrule quantize model.pt2 --calibration samples/ --override fc=float -o small.pt2
  ferrule quantize decoder.onnx --weights int4
  ferrule compile model_int8.onnx -o out --require-integer
"""


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "quantize",
        "quantise a float model to int8 or int16, or its weights to 4 bits",
        "Run a float model on typical inputs to find each tensor's range, and write it with "
        "integer weights and Q/DQ operators, ready for `ferrule compile`. Some of the inputs are "
        "held out, to measure what each output loses and which layers cause that.",
        _EXAMPLES,
        handler=_quantize,
    )
    parser.add_argument("model", metavar="MODEL", type=Path, help="an .onnx or .pt2 file")
    parser.add_argument(
        "--calibration",
        metavar="DATA",
        help="inputs, stacked along the first axis: a .npy file, a .npz file with an array for "
        "each input, or a folder of such files or of images",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        help="an .onnx file, or for a .pt2 model also a .pt2 (default: such as MODEL_int8)",
    )
    parser.add_argument("--dtype", choices=DTYPES, default="int8", help="default: int8")
    parser.add_argument(
        "--max-loss",
        metavar="X",
        type=positive(float),
        help="search for the cheapest precisions that keep each output within this relative L2 "
        "distance of the float model's, such as 0.05",
    )
    parser.add_argument(
        "--require-integer",
        action="store_true",
        help="choose only between int8 and int16, with fixed scales",
    )
    parser.add_argument(
        "--symmetric",
        action="store_true",
        help="give activations a zero point of 0 and a fixed scale, as the C7x prefers",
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
        help=f"one of {', '.join(Precision)}, for a module of a .pt2 model or for the nodes of an "
        ".onnx model whose names start so; may be repeated",
    )
    parser.add_argument(
        "--state",
        metavar="IN=OUT",
        action="append",
        default=[],
        help="the input IN is the tensor OUT of the run before, so the samples of each file are "
        "consecutive and have no array for IN; repeat it for each state",
    )
    parser.add_argument(
        "--const",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="fix an input's value, as sr=16000; the quantised model no longer has that input",
    )
    group = parser.add_argument_group(
        "quantising only the weights", "--calibration is then optional, and measures the loss"
    )
    group.add_argument(
        "--weights",
        choices=_WEIGHT_TYPES,
        help="round the weights of matrix products and embedding tables, in blocks; an override "
        "is then int4, int8 or float",
    )
    group.add_argument(
        "--block-size", metavar="N", type=int, help="the weights that share a scale (default: 32)"
    )
    group.add_argument(
        "--quantize-activations",
        action="store_true",
        help="let each product round its input to 8 bits as it runs, for integer dot products",
    )
    add_preprocessing_options(
        parser, "turn the samples into the model's input; give `compile` the same options"
    )


def _override(text: str) -> tuple[str, str]:
    module, equals, precision = text.rpartition("=")
    if not equals or precision not in _PRECISIONS:
        raise argparse.ArgumentTypeError(f"'{text}' is not MODULE={', ='.join(_PRECISIONS)}")
    return module, precision


def _quantize(arguments: argparse.Namespace) -> int:
    model: Path = arguments.model
    if model.suffix.lower() not in _SUFFIXES:
        raise Error(f"{model}: expected an .onnx or a .pt2 file")
    label = arguments.weights or arguments.dtype
    suffix = ".onnx" if arguments.weights else model.suffix.lower()
    output = arguments.output or model.with_name(f"{model.stem}_{label}{suffix}")
    if output.suffix.lower() not in (".onnx", suffix):
        what = "weights in blocks" if arguments.weights else f"a {model.suffix} model"
        raise Error(f"{output}: {what} cannot be written as '{output.suffix}'")
    if output.resolve() == model.resolve():
        raise Error(f"{output}: refusing to overwrite the float model")
    reports: list[Report] = []
    with Progress() as progress:
        result = quantize(
            model,
            arguments.calibration,
            dtype=arguments.dtype,
            symmetric_activations=arguments.symmetric,
            overrides=dict(arguments.override),
            observer=arguments.observer,
            max_loss=arguments.max_loss,
            require_integer=arguments.require_integer,
            state=arguments.state,
            constants=arguments.const,
            weights=arguments.weights,
            block_size=arguments.block_size,
            quantize_activations=arguments.quantize_activations,
            report=reports.append,
            progress=progress,
            **preprocessing_options(arguments),
        )
        size = _save(result, suffix, output)
    print(printable(f"wrote {output} ({label}, {format_bytes(size)})"))
    for report in reports:
        print(report, flush=True)
        if report.warning:
            print(f"ferrule: warning: {report.warning}", file=sys.stderr)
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
