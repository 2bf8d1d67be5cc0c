"""`ferrule bisect`: finds what makes a model's output wrong."""

import argparse
from pathlib import Path
from typing import Any

from ..driver.source import open_source
from ..errors import Error
from .check import INCONCLUSIVE
from .options import add_command, add_input_option, add_model_options, model_options
from .progress import Progress
from .run import load_inputs
from .table import printable

FOUND = 1

_EXAMPLES = """\
  ferrule bisect model.onnx
  ferrule bisect model.pt2 --input photo.npy --target 'c_static -mcpu=x86-64-v3' -o bug
"""


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "bisect",
        "find the pass or the kernel that makes a model's output wrong",
        "Where `ferrule check` fails, cut the model down to the nodes that matter, find the first "
        "pass after which their IR computes something else, or else the kernel at fault, and write "
        "a reproducer. It exits with 1 if the output is wrong, with 0 if it is right, and with 3 "
        "if the inputs cannot tell.",
        _EXAMPLES,
        handler=_bisect,
    )
    parser.add_argument("model", metavar="MODEL", help="an .onnx, .tflite, .pt2 or .mlir file")
    add_input_option(parser, "one set of inputs (default: several random ones)")
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        type=Path,
        default=Path("reproducer"),
        help="the folder for the reproducer (default: reproducer)",
    )
    add_model_options(parser)


def _bisect(arguments: argparse.Namespace) -> int:
    # These import onnx, which the other commands can do without.
    from ..explain.bisect import bisect
    from ..explain.finding import check_destination, describe_finding, write_reproducer

    options = model_options(arguments)
    if "reference_after" in options:
        raise Error("--reference-after is what bisect varies, so it cannot be given")
    check_destination(arguments.output)
    given = (lambda io: [load_inputs(arguments.input, io)]) if arguments.input else None
    doubts: list[str] = []
    with Progress() as progress:
        finding = bisect(open_source(arguments.model), options, given, progress, doubts.append)
    if doubts:
        print(printable(f"INCONCLUSIVE: an output of {arguments.model} is untested: {doubts[0]}."))
        print("Pass a real input that gives varied outputs with --input FILE.")
        return INCONCLUSIVE
    if finding is None:
        print(printable(f"Nothing to find: the output of {arguments.model} is right."))
        return 0
    report = "\n".join(map(printable, describe_finding(finding)))
    print(report)
    command = write_reproducer(finding, arguments.output, report)
    print(printable(f"Reproducer: in {arguments.output}, run {command}"))
    return FOUND
