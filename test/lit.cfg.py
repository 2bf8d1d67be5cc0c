# ruff: noqa: F821 - lit defines `config`
import os
from pathlib import Path

import lit.formats

config.name = "Ferrule"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.test_source_root = str(Path(__file__).parent)
config.environment["PATH"] = os.pathsep.join([*config.tool_folders, os.environ["PATH"]])
