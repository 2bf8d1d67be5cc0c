"""What is kept of each release: the compiles, and the mutation log."""

import subprocess
from pathlib import Path

from build_tree import built

RELEASES = sorted(archive.parent for archive in Path(__file__).parent.glob("*/stored.tar.xz"))

_PORTABLE = ["--target", "c_static -mcpu=generic"]
_BATCHES = ["--name", "classifier", "--shape", "image=1..4x3x8x8"]

COMPILES = {
    "cpu": ("classifier.onnx", [*_PORTABLE, *_BATCHES]),
    "avx2": ("classifier.onnx", ["--target", "c_static -mcpu=x86-64-v3", *_BATCHES]),
    "c7x": ("quantised.onnx", ["--target", "c_static -mcpu=c7x -mmalib=1"]),
    "state": (
        "stream.onnx",
        [*_PORTABLE, "--name", "stream", "--state", "total=next_total", "--embed-weights"],
    ),
}
"""Each output folder, with its model and the options of `ferrule compile`."""

TRACKED_IR = """\
func.func @f(%a: f32, %b: f32, %i: i32) -> (f32, i32, i32) {
  %0 = arith.mulf %a, %b fastmath<fast> : f32
  %1 = arith.addf %0, %a fastmath<fast> : f32
  %2 = arith.muli %i, %i : i32
  %3 = arith.maxsi %2, %i : i32
  %4 = arith.muli %i, %i : i32
  %unused = arith.negf %a : f32
  return %1, %3, %4 : f32, i32, i32
}
"""


def write_mutation_log(folder, name):
    """Of `tracked.mlir` in `folder`."""
    passes = ["--math-uplift-to-fma", "--arith-expand", "--cse"]
    command = [built("bin/ferrule-opt"), "tracked.mlir", *passes, f"--mlir-mutations-file={name}"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
