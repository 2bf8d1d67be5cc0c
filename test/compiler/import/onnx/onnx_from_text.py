"""Converts a model in ONNX's text syntax to a serialised ModelProto on standard output.

Lines that start with `//` hold lit's directives and are dropped.
"""

import sys
from pathlib import Path

import onnx.parser

lines = Path(sys.argv[1]).read_text().splitlines()
text = "\n".join(line for line in lines if not line.lstrip().startswith("//"))
sys.stdout.buffer.write(onnx.parser.parse_model(text).SerializeToString())
