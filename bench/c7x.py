"""Runs int8 networks in the C7x emulator, and tabulates what the MMA and the loops do.

The classifiers are torchvision's architectures with seeded weights. All are quantised with
`ferrule.quantize`. The exit status is 1 if one falls short of a goal.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np

import ferrule
from bench import c7x_models
from bench.markdown import DOCS, replace_section, table
from bench.models import DEFAULT_CACHE
from ferrule.check.tolerances import QUANTISED_DISTANCE_RATIO

TARGET = "c_static -mcpu=c7x -mmalib=1"
_HEADER = (
    "Model",
    "MACs offloaded",
    "MMA MACs from L2",
    "MMA cycles at least",
    "Vector operations",
    "Elements in vectors",
    "DDR bytes",
    "Loss",
    "Distance",
)
_LEAST_OFFLOADED, _LEAST_IN_VECTORS = 0.99, 0.98
_GOALS = dict.fromkeys(("minilm", "minilm_symmetric"), (0.95, 0.0))
_LEAST_FROM_L2 = {"resnet18": 0.9}


def measure(name: str, folder: Path) -> tuple[list[str], bool]:
    """A row of the table, and whether it meets the goals."""
    if not (folder / c7x_models.SAMPLES_FILE).exists():
        c7x_models.export(name, folder)
    samples = dict(np.load(folder / c7x_models.SAMPLES_FILE))
    exact, rounded = samples.pop("exact"), samples.pop("rounded")
    artifact = ferrule.compile(folder / c7x_models.MODEL_FILE, TARGET)
    with ferrule.VirtualMachine(artifact.path) as vm:
        outputs = np.stack([vm.run(x)[-1] for x in zip(*samples.values(), strict=True)])
        counts = vm.emulator.counts()
    layers = artifact.manifest["layers"]

    def total(key: str) -> int:
        return sum(layer.get(key, 0) for layer in layers)

    offloaded = sum(layer["macs"] for layer in layers if layer["offloaded"]) / total("macs")
    in_vectors = total("vector_elements") / (total("vector_elements") + total("scalar_elements"))
    from_l2 = counts.mma_macs_from_l2 / max(counts.mma_macs, 1)
    distance = float(np.linalg.norm(outputs - exact) / np.linalg.norm(rounded - exact))
    row = [
        name,
        f"{offloaded:.1%}",
        f"{from_l2:.1%}",
        f"{total('least_cycles'):,}",
        f"{total('vector_ops'):,}",
        f"{in_vectors:.1%}",
        f"{total('ddr_bytes'):,}",
        f"{np.linalg.norm(rounded - exact) / np.linalg.norm(exact):.3f}",
        f"{distance:.2f}",
    ]
    least_offloaded, least_in_vectors = _GOALS.get(name, (_LEAST_OFFLOADED, _LEAST_IN_VECTORS))
    return row, (
        offloaded >= least_offloaded
        and in_vectors >= least_in_vectors
        and from_l2 >= _LEAST_FROM_L2.get(name, 0)
        and counts.overlapped_transfers == counts.later_transfers
        and distance <= QUANTISED_DISTANCE_RATIO
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.c7x", description=__doc__)
    everything = (*c7x_models.CLASSIFIERS, *c7x_models.OTHERS)
    parser.add_argument("models", nargs="*", default=everything, metavar="NAME")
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
