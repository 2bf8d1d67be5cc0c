"""`ferrule compile`: a model to an output folder."""

import argparse
import time
from typing import Any

from ..driver.compiler import compile
from ..units import parse_bytes
from .options import add_command, add_model_options, model_options
from .progress import Progress
from .summary import summarise
from .table import printable

_EXAMPLES = """\
  ferrule compile model.onnx -o out
  ferrule compile model.onnx -o out --shape x=1..4x3x224x224 --name resnet
  ferrule compile model_int8.onnx -o out --target 'c_static -mcpu=cortex-m7' \\
      --embed-weights --integer-io --max-flash 512K --max-arena 128K
"""


def _size(text: str) -> int:
    try:
        return parse_bytes(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "compile",
        "compile a model to C and a shared library",
        "Compile a model to a folder of self-contained C, with its weights, a manifest and a "
        "ready-built lib0.out. A compile that fails leaves the folder as it was.",
        _EXAMPLES,
        handler=_compile,
    )
    parser.add_argument("model", metavar="MODEL", help="an .onnx, .pt2 or .mlir file")
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        required=True,
        help="the output folder: new, empty, or an earlier output",
    )
    parser.add_argument(
        "--name", metavar="PREFIX", default="model", help="starts every C symbol (default: model)"
    )
    detail = parser.add_mutually_exclusive_group()
    detail.add_argument("-q", "--quiet", action="store_true", help="print nothing but errors")
    detail.add_argument("-v", "--verbose", action="store_true", help="list every layer")
    add_model_options(parser)

    memory = parser.add_argument_group(
        "memory", "a SIZE is bytes, or has K, M or G: powers of 1024"
    )
    memory.add_argument(
        "--embed-weights",
        action="store_true",
        help="also write the weights as constant data (lib1.c), for a target with no file system",
    )
    memory.add_argument(
        "--weights-section", metavar="NAME", help="embed the weights, in this linker section"
    )
    memory.add_argument(
        "--max-flash", metavar="SIZE", type=_size, help="fail if the code and weights need more"
    )
    memory.add_argument(
        "--max-arena",
        metavar="SIZE",
        type=_size,
        help="fail if the arena needs more, and name the tensors that form its peak",
    )

    debugging = parser.add_argument_group("debugging")
    debugging.add_argument(
        "--dump-ir",
        metavar="STEP[,STEP...]",
        nargs="?",
        const=True,
        default=False,
        help="write the IR after each step, or after these, with what each changed",
    )
    debugging.add_argument("--dump-dir", metavar="FOLDER", help="where to (default: DIR.ir)")
    debugging.add_argument("--time-passes", action="store_true", help="print each step's time")


def _compile(arguments: argparse.Namespace) -> int:
    start = time.monotonic()
    with Progress(arguments.quiet) as progress:
        artifact = compile(
            arguments.model,
            output_dir=arguments.output,
            name=arguments.name,
            embed_weights=arguments.embed_weights,
            weights_section=arguments.weights_section,
            max_flash=arguments.max_flash,
            max_arena=arguments.max_arena,
            dump_ir=arguments.dump_ir,
            dump_dir=arguments.dump_dir,
            time_passes=arguments.time_passes,
            progress=progress,
            **model_options(arguments),
        )
    if not arguments.quiet:
        elapsed = time.monotonic() - start
        print(printable(f"Compiled {arguments.model} to {arguments.output} in {elapsed:.1f} s"))
        print(summarise(artifact.manifest, arguments.verbose))
    return 0
