"""Runs hand-written loop IR, before and after passes.

after = transform(text, "--hoist-if")
(y,) = run_ir(after, [x])

`@main` takes buffers of static shapes: the inputs, then the outputs, each marked
`{ferrule.output}`. A `ferrule.signature` says the same, and allows symbolic dimensions.
"""

import shlex
import subprocess

from build_tree import ROOT, built
from ferrule.host.environment import scratch_folder
from running import compile_for, run_artifact


def last_case(name):
    """The last program in a pass's IR test, and the flag with which that test runs the pass."""
    (file,) = ROOT.glob(f"test/compiler/**/{name}.mlir")
    text = file.read_text()
    words = shlex.split(text.partition("\n")[0])
    return text.split("// -----\n")[-1], next(w for w in words if w.startswith(f"--{name}"))


def transform(text, *flags):
    """The IR that `ferrule-opt` makes of `text`."""
    result = subprocess.run(
        [built("bin/ferrule-opt"), "--mlir-disable-threading", *flags],
        input=text,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def compile_ir(text, cpu="generic", reference_after="import", **options):
    """Through the reference lowering, unless `reference_after` is None."""
    with scratch_folder() as folder:
        (folder / "program.mlir").write_text(text)
        return compile_for(folder / "program.mlir", cpu, reference_after=reference_after, **options)


def run_ir(text, inputs, cpu="generic", threads=1, **options):
    return run_artifact(compile_ir(text, cpu, **options), inputs, threads)
