# ruff: noqa: F821 - lit defines `config`
import os

import lit.formats

config.name = "Ferrule"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.test_source_root = os.path.dirname(__file__)
config.environment["PATH"] = os.pathsep.join([*config.tool_folders, os.environ["PATH"]])
