"""Counts how often a pretrained int8 model, compiled, picks the class that PyTorch's picks.

The model is quantised with `ferrule.quantize` on some photographs, and judged on seeded crops of
others, of which only those count that PyTorch's converted model classifies with confidence.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_image

import ferrule
from bench import architectures
from bench.images import IMAGE_SIZE
from bench.markdown import table

MODELS = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k")
REQUIRED_AGREEMENT = 0.98
_CONFIDENCE = 0.5
_CALIBRATION_CROPS = 32
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def photographs() -> tuple[list[np.ndarray], list[np.ndarray]]:
    for_calibration = [
        data.astronaut(),
        data.coins(),
        load_sample_image("flower.jpg"),
        data.brick(),
    ]
    for_judging = [data.chelsea(), data.coffee(), data.camera(), data.rocket()]
    for_judging += [data.stereo_motorcycle()[0], load_sample_image("china.jpg")]
    return for_calibration, for_judging


def crops(
    photos: Sequence[np.ndarray], seed: int, mean: Any = _MEAN, deviation: Any = _DEVIATION
) -> Iterator[torch.Tensor]:
    """Endless square crops, from each photograph in turn, of a third to all of its shorter side."""
    generator = np.random.default_rng(seed)
    for photo in itertools.cycle([Image.fromarray(pixels).convert("RGB") for pixels in photos]):
        side = min(photo.size) * generator.uniform(1 / 3, 1)
        left, top = (generator.uniform(0, extent - side) for extent in photo.size)
        box = (left, top, left + side, top + side)
        crop = photo.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC, box)
        pixels = (np.asarray(crop, np.float32) / 255 - mean) / deviation
        yield torch.from_numpy(pixels.transpose(2, 0, 1)[None].copy())


def agreement(
    model: str, count: int, symmetric: bool, target: str, against: str | None = None
) -> tuple[int, int]:
    """Of `count` confident crops, how many get the same class; and how many crops were drawn.

    The class and the confidence are PyTorch's, or those of the model compiled for `against`.
    """
    for_calibration, for_judging = photographs()
    program = ferrule.quantize(
        architectures.build(model, IMAGE_SIZE),
        itertools.islice(crops(for_calibration, seed=0), _CALIBRATION_CROPS),
        symmetric_activations=symmetric,
    )
    converted = program.module()
    peer = ferrule.VirtualMachine(ferrule.compile(program, against).path) if against else None
    confident = agreed = 0
    artifact = ferrule.compile(program, target, require_integer=True)
    with ferrule.VirtualMachine(artifact.path) as vm, torch.no_grad():
        for drawn, x in enumerate(itertools.islice(crops(for_judging, seed=1), 20 * count), 1):
            logits = torch.from_numpy(peer["main"](x.numpy())) if peer else converted(x)
            confidence, expected = logits[0].softmax(0).max(0)
            if confidence > _CONFIDENCE:
                confident += 1
                agreed += int(vm["main"](x.numpy()).argmax()) == int(expected)
            if confident == count:
                return agreed, drawn
    raise SystemExit(f"{model}: only {confident} of {20 * count} crops are classified confidently")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.agreement", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="timm/NAME")
    parser.add_argument("--crops", type=int, default=200, help="confident ones (default: 200)")
    parser.add_argument("--symmetric", action="store_true", help="symmetric activations")
    parser.add_argument("--target", default="c_static -mcpu=native")
    parser.add_argument("--against", metavar="TARGET", help="compare with this, not with PyTorch")
    parser.add_argument("--required", type=float, default=REQUIRED_AGREEMENT, metavar="SHARE")
    arguments = parser.parse_args()
    count = arguments.crops
    results = {
        m: agreement(m, count, arguments.symmetric, arguments.target, arguments.against)
        for m in arguments.models
    }
    rows = [
        [model, str(drawn), str(count), str(agreed)] for model, (agreed, drawn) in results.items()
    ]
    print(table(["Model", "Crops drawn", "Confident", "Same top class"], rows))
    return int(any(agreed < arguments.required * count for agreed, _ in results.values()))


if __name__ == "__main__":
    sys.exit(main())
