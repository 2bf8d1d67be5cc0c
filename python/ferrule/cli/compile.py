"""`ferrule compile`: a model to an output folder."""

import argparse
import time
from typing import Any

from ..driver.compiler import compile
from .options import (
    add_command,
    add_compile_options,
    add_models_argument,
    compile_options,
    given_models,
)
from .progress import Progress
from .summary import summarise
from .table import printable

_EXAMPLES = """\
  ferrule compile model.onnx -o out
  ferrule compile model.onnx -o out --shape x=1..4x3x224x224 --name resnet
  ferrule compile encode=encoder.onnx decode=decoder.onnx -o out --state decode:h=h_next
  ferrule compile model_int8.onnx -o out --target 'c_static -mcpu=cortex-m7' \\
      --embed-weights --integer-io --max-flash 512K --max-arena 128K
"""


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
    add_models_argument(parser)
    add_compile_options(parser)


def _compile(arguments: argparse.Namespace) -> int:
    start = time.monotonic()
    options = compile_options(arguments)
    for key in ("output", "quiet", "verbose"):
        options.pop(key, None)
    with Progress(arguments.quiet) as progress:
        artifact = compile(
            given_models(arguments.models),
            output_dir=arguments.output,
            progress=progress,
            **options,
        )
    if not arguments.quiet:
        elapsed = time.monotonic() - start
        models = ", ".join(arguments.models)
        print(printable(f"Compiled {models} to {arguments.output} in {elapsed:.1f} s"))
        print(summarise(artifact.manifest, arguments.verbose))
    return 0
