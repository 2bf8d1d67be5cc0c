"""The `ferrule` command on the extension module that has the faulty passes.

usage: faulty_ferrule.py MODULE ARGUMENT...
"""

import importlib.util
import sys

spec = importlib.util.spec_from_file_location("ferrule._native", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
sys.exit(importlib.import_module("ferrule.cli").main(sys.argv[2:]))
