"""The options that several commands share."""

import argparse
import os
from collections.abc import Callable
from typing import Any

from ..c7x.dload import DSP_MODES
from ..driver.compiler import DEFAULT_TARGET, INPUT_LAYOUTS, INPUT_TYPES

_MODEL_OPTIONS = (
    "target",
    "dsp_mode",
    "shapes",
    "outputs",
    "state",
    "reference_after",
    "disable_passes",
    "disable_kernels",
    "passes",
    "require_integer",
    "integer_io",
    "input_type",
    "input_layout",
    "mean",
    "std",
)


class _Formatter(argparse.HelpFormatter):
    """Wraps prose, but keeps the lines of the examples."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return text if text.startswith("examples:") else super()._fill_text(text, width, indent)


def add_command(
    subparsers: Any,
    name: str,
    summary: str,
    description: str,
    examples: str,
    handler: Callable[[argparse.Namespace], int],
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        name,
        help=summary,
        description=description,
        epilog=f"examples:\n{examples}",
        formatter_class=_Formatter,
    )
    parser.set_defaults(handler=handler)
    return parser


def positive(convert: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = convert(text)
        if not 0 < value < float("inf"):
            raise argparse.ArgumentTypeError(f"must be positive, not {text}")
        return value

    return number


def _number_list(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of numbers") from None


def add_input_option(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument(
        "-i",
        "--input",
        metavar="[NAME=]FILE",
        nargs="+",
        action="extend",
        default=[],
        help=f"{summary}: .npy, .npz or ONNX .pb files, matched by name, or else in graph order",
    )


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads",
        metavar="N",
        type=positive(int),
        default=1,
        help="run on N threads (default: 1)",
    )


def add_model_options(parser: argparse.ArgumentParser, note: str | None = None) -> None:
    """The options that decide what code a model becomes. `model_options` collects them."""
    code = parser.add_argument_group("code generation", note)
    code.add_argument(
        "--target",
        metavar="T",
        help=f"default: '{DEFAULT_TARGET}'. -mcpu= is native, generic, x86-64-v3, x86-64-v4, "
        "cortex-a53, cortex-a76, cortex-m7 or c7x (with -mmalib=1 for its matrix unit); add "
        "-profile-layers=1 to time each layer, or -skip-runtime-checks=1 to trust the caller's "
        "arguments",
    )
    code.add_argument(
        "--dsp-mode",
        choices=DSP_MODES,
        help="for -mcpu=c7x: build for this machine, with an emulated firmware (the default), or "
        "for a board, with the compiler in TI_CGT_C7000_PATH",
    )
    code.add_argument(
        "--shape",
        dest="shapes",
        metavar="NAME=SHAPE",
        action="append",
        help="an input's shape, as x=1x3x224x224, or its bounds, as x=1..4x3x32..64x64; "
        "repeat it for each input",
    )
    code.add_argument(
        "--outputs",
        metavar="NAME",
        nargs="+",
        action="extend",
        help="return these tensors instead of the model's outputs, and drop all that follows them",
    )
    code.add_argument(
        "--state",
        metavar="IN=OUT",
        action="append",
        help="keep the input IN from run to run in a state block, and update it in place to the "
        "tensor OUT; repeat it for each state",
    )
    code.add_argument(
        "--reference-after",
        metavar="STEP",
        help="stop optimising after STEP (the first is 'import') and finish with plain loops, to "
        "find the step that changes a result",
    )
    code.add_argument(
        "--disable-pass",
        dest="disable_passes",
        metavar="STEP[,STEP...]",
        action="append",
        help="leave these steps out; the name of a pass stands for all its runs",
    )
    code.add_argument(
        "--disable-kernel",
        dest="disable_kernels",
        metavar="NAME[,NAME...]",
        action="append",
        help="use plain loops instead of these microkernels, such as fr_tile_matmul_f32",
    )
    code.add_argument(
        "--passes",
        metavar="FILE.py",
        type=os.path.abspath,
        action="append",
        help="run this Python file, and add the passes of its list `passes` to the pipeline",
    )

    quantised = parser.add_argument_group("quantised models", note)
    quantised.add_argument(
        "--require-integer", action="store_true", help="fail if any layer computes in float"
    )
    quantised.add_argument(
        "--integer-io",
        action="store_true",
        help="take and return integers; lib0.h gives their scales and zero points",
    )

    inputs = parser.add_argument_group(
        "input preprocessing",
        "fold (x - mean) / std, and a change of type and layout, into the code",
    )
    inputs.add_argument("--input-type", choices=INPUT_TYPES, help="the type that callers pass")
    inputs.add_argument("--input-layout", choices=INPUT_LAYOUTS, help="the layout that they pass")
    for name, example in (("mean", "123.675,116.28,103.53"), ("std", "58.395,57.12,57.375")):
        inputs.add_argument(
            f"--{name}",
            metavar="V[,V...]",
            type=_number_list,
            nargs="+",
            help=f"one value, or one for each channel, in the input's own units, as {example}",
        )


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of `add_model_options` that were given, as keyword arguments of `ferrule.compile`."""
    values = {key: getattr(arguments, key) for key in _MODEL_OPTIONS}
    options = {key: value for key, value in values.items() if value not in (None, False)}
    for key in options.keys() & {"mean", "std"}:
        options[key] = [value for values in options[key] for value in values]
    return options
