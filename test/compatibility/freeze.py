"""Stores what this checkout writes and offers, for later ones to be tested against.

usage: PYTHONPATH=test/support python test/compatibility/freeze.py test/compatibility/COMMIT

Run it once, on a built checkout of the release. What it stored is never written again.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx

import ferrule
from graphs import Graph
from public_names import public_names
from releases import COMPILES, TRACKED_IR, write_mutation_log


def classifier():
    g = Graph()
    x = g.input("image", ("batch", 3, 8, 8))
    y = g.Relu(g.Conv(x, g.weights(8, 3, 3, 3), g.weights(8), pads=[1] * 4, name="conv"))
    y = g.Flatten(g.GlobalAveragePool(y))
    return g.model(g.Gemm(y, g.weights(4, 8), transB=1, name="head", outputs=["scores"]))


def quantised():
    g = Graph()
    x = g.qdq(g.input("image", (1, 8, 8, 8)), 0.03)
    y = g.Conv(x, g.quantised_weights(16, 8, 3, 3), pads=[1] * 4, name="conv")
    return g.model(g.qdq(g.Relu(y), 0.03))


def stream():
    """Gives twice the running total of its frames, each rotated by one place."""
    g = Graph()
    rotation = np.roll(np.eye(4, dtype=np.float32), 1, axis=1)
    rotated = g.MatMul(g.input("frame", (1, 4)), rotation, name="rotate")
    total = g.Add(g.input("total", (1, 4)), rotated, outputs=["next_total"])
    return g.model(g.Mul(total, 2.0, outputs=["doubled"]), total)


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(destination):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for make in (classifier, quantised, stream):
            onnx.save(make(), folder / f"{make.__name__}.onnx")
        for name, (model, options) in COMPILES.items():
            command = [sys.executable, "-m", "ferrule", "compile", model, "-o", name, *options]
            subprocess.run(command, cwd=folder, check=True)
            ferrule.Artifact.load(folder / name)
        (folder / "tracked.mlir").write_text(TRACKED_IR)
        write_mutation_log(folder, "mutations.jsonl")
        (folder / "names.json").write_text(json.dumps(public_names(), indent=1))
        with tarfile.open(destination / "stored.tar.xz", "x:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=without_owner)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
