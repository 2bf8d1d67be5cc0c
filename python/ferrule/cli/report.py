"""`ferrule report`: one HTML page about a compiled model."""

import argparse
from pathlib import Path
from typing import Any

from ..folder.artifact import Artifact
from ..host.output_file import choose_format, writing
from .options import add_command, add_entry_option
from .table import printable

_EXAMPLES = """\
  ferrule report out
  ferrule compile model.onnx -o out --target 'c_static -profile-layers=1' && ferrule report out
"""


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "report",
        "write an HTML page about a compiled model",
        "Write one HTML file that needs no network: the layer graph, what each pass did, source, "
        "IR and C side by side, the arena over time, and what declined fusions cost. A model "
        "compiled with -profile-layers=1 for this machine is also run, to time its layers.",
        _EXAMPLES,
        handler=_report,
    )
    parser.add_argument("folder", metavar="DIR", help="the output of `ferrule compile`")
    add_entry_option(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="default: DIR/report.html"
    )
    parser.add_argument("--no-run", action="store_true", help="do not run the model")


def _report(arguments: argparse.Namespace) -> int:
    from ..explain.report import render

    folder = Artifact.load(arguments.folder)
    # One page describes one entry point.
    for name in [arguments.entry] if arguments.entry or arguments.output else folder.entry_points:
        artifact = folder.entry(name)
        file = arguments.output or artifact.file("report.html")
        choose_format(file, (".html", ".htm"))
        page = render(artifact, measure=not arguments.no_run)
        with writing(file) as stream:
            stream.write(page.encode())
        print(printable(f"Wrote {file}"))
    return 0
