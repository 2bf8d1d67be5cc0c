"""`ferrule why`: what the compiler did to one part of a model."""

import argparse
from typing import Any

from ..explain.why import Explainer
from ..folder.artifact import Artifact
from .options import add_command, add_entry_option
from .table import printable

_EXAMPLES = """\
  ferrule why out layer1.0.conv1
  ferrule why out resnet.py:96
  ferrule why out layer:3 --all
  ferrule why out lib0.c:812
"""


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "why",
        "tell the history of a node, a source line, a layer or a line of C",
        "Tell in a few lines how a part of a compiled model was folded, fused, relaid, tiled and "
        "placed, what was declined, and where its code is.",
        _EXAMPLES,
        handler=_why,
    )
    parser.add_argument("folder", metavar="DIR", help="the output of `ferrule compile`")
    add_entry_option(parser)
    parser.add_argument(
        "what",
        metavar="WHAT",
        help="a node, a module's path, FILE.py:LINE, layer:NAME, layer:NUMBER or lib0.c:LINE",
    )
    parser.add_argument(
        "--backwards",
        action=argparse.BooleanOptionalAction,
        help="tell the newest step first (default: for a layer or a line of C)",
    )
    parser.add_argument("--all", action="store_true", help="tell every change that each pass made")


def _why(arguments: argparse.Namespace) -> int:
    explainer = Explainer(Artifact.load(arguments.folder).entry(arguments.entry))
    for line in explainer.explain(arguments.what, arguments.backwards, arguments.all):
        print(printable(line))
    return 0
