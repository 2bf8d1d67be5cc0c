"""What the Passes.td files say, as the pass reference reads them."""

import functools
import runpy

from build_tree import ROOT, built


@functools.cache
def definitions():
    built("CMakeCache.txt")
    read = runpy.run_path(str(ROOT / "tools" / "pass_reference.py"))["_definitions"]
    return {d.name: d for file in ROOT.glob("compiler/**/Passes.td") for d in read(file)}
