"""Runs int8 networks in the C7x emulator, and tabulates what is offloaded and what moves.

Each is a torchvision architecture with seeded weights, quantised with C7xMMAQuantizer. The exit
status is 1 if one falls short of a goal.
"""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path

import numpy as np

import ferrule
from bench.images import CALIBRATION_SEEDS, IMAGE_SIZE, noise_images
from bench.markdown import DOCS, replace_section, table
from bench.models import DEFAULT_CACHE
from ferrule.check.tolerances import QUANTISED_DISTANCE_RATIO

MODELS = (
    "resnet18",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "shufflenet_v2_x1_0",
    "googlenet",
    "squeezenet1_0",
)
TARGET = "c_static -mcpu=c7x -mmalib=1"
_HEADER = (
    "Model",
    "MACs offloaded",
    "Float inner layers",
    "MMA calls",
    "MMA MACs from L2",
    "DMA bytes",
    "Later tiles overlapped",
    "L2 peak bytes",
    "Distance",
)
_LEAST_OFFLOADED = 0.99
_LEAST_FROM_L2 = {"resnet18": 0.9}
_INPUTS = np.stack([noise_images((1, 3, IMAGE_SIZE, IMAGE_SIZE), seed) for seed in range(3)])


def export(name: str, folder: Path) -> None:
    """Caches the quantised model, and PyTorch's outputs with and without quantisation."""
    import torch

    from bench import architectures

    folder.mkdir(parents=True, exist_ok=True)
    net = architectures.build(name, IMAGE_SIZE)
    samples = [architectures.images(1, IMAGE_SIZE, seed) for seed in CALIBRATION_SEEDS]
    program = ferrule.quantize(net, samples)
    (folder / "int8.onnx").write_bytes(ferrule.torch.to_onnx(program).SerializeToString())
    outputs = [
        [run(torch.from_numpy(x)).detach() for x in _INPUTS] for run in (net, program.module())
    ]
    np.save(folder / "references.npy", np.array(outputs))


def float_layers(artifact: ferrule.Artifact) -> int:
    """Of the layers between the first and the last, those whose operands or C hold a float."""
    code = (artifact.path / "lib0.c").read_text()
    count = 0
    for layer in artifact.manifest["layers"][1:-1]:
        body = re.split(rf"int {layer['function']}\(", code)[1].partition("\n}\n")[0]
        rounds_in_float = any("in float" in reason for reason in layer["declined"])
        count += layer["dtype"][0] == "f" or rounds_in_float or bool(re.search("float|f32", body))
    return count


def measure(name: str, folder: Path) -> tuple[list[str], bool]:
    """A row of the table, and whether it meets the goals."""
    if not (folder / "references.npy").exists():
        export(name, folder)
    exact, rounded = np.load(folder / "references.npy")
    artifact = ferrule.compile(folder / "int8.onnx", TARGET)
    with ferrule.VirtualMachine(artifact.path) as vm:
        outputs = np.stack([vm["main"](x) for x in _INPUTS])
        counts = vm.emulator.counts()
    layers = artifact.manifest["layers"]
    offloaded = sum(x["macs"] for x in layers if x["offloaded"]) / sum(x["macs"] for x in layers)
    from_l2 = counts.mma_macs_from_l2 / max(counts.mma_macs, 1)
    distance = float(np.linalg.norm(outputs - exact) / np.linalg.norm(rounded - exact))
    in_float = float_layers(artifact)
    row = [
        name,
        f"{offloaded:.1%}",
        str(in_float),
        str(counts.mma_calls),
        f"{from_l2:.1%}",
        f"{counts.dma_bytes:,}",
        f"{counts.overlapped_transfers} of {counts.later_transfers}",
        f"{counts.l2_peak:,}",
        f"{distance:.2f}",
    ]
    return row, (
        offloaded >= _LEAST_OFFLOADED
        and in_float == 0
        and from_l2 >= _LEAST_FROM_L2.get(name, 0)
        and counts.overlapped_transfers == counts.later_transfers
        and distance <= QUANTISED_DISTANCE_RATIO
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.c7x", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="NAME")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="for exported models")
    parser.add_argument("--write-docs", action="store_true", help="put the table in docs/c7x.md")
    arguments = parser.parse_args()
    results = [measure(name, arguments.cache / "c7x" / name) for name in arguments.models]
    text = table(_HEADER, [row for row, _ in results])
    print(text)
    if arguments.write_docs:
        replace_section(DOCS / "c7x.md", "models", text)
    return int(not all(passed for _, passed in results))


if __name__ == "__main__":
    sys.exit(main())
