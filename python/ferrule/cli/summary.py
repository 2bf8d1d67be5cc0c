"""What a compile tells the user about its result."""

import json

from .. import _native
from ..folder.artifact import Manifest


def summarise(manifest: Manifest, verbose: bool = False) -> str:
    compiler = _native.Target(manifest["target"]).cross_compiler
    return _native.summarise(json.dumps(manifest), verbose, f"{compiler} was not found")
