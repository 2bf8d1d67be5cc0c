"""YOLO26n with its top-k head, as an exported program in f32 or int8."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.export import ExportedProgram

import ferrule
import yolo_boxes

# ultralytics otherwise probes the network when it is imported, and installs what it misses.
os.environ.setdefault("YOLO_OFFLINE", "1")
os.environ.setdefault("YOLO_AUTOINSTALL", "0")

SIDE = 640


class Detector(torch.nn.Module):
    """Gives `[1, 300, 6]`: left, top, right, bottom, score and class, the best first.

    With `candidates` it also gives the boxes and the scores of every anchor, before the top-k.
    """

    def __init__(self, model: Any, candidates: bool = False) -> None:
        super().__init__()
        self.model, self.candidates = model, candidates

    def forward(self, image: torch.Tensor) -> Any:
        detections, heads = self.model(image)
        if not self.candidates:
            return detections
        return detections, heads["one2one"]["boxes"], heads["one2one"]["scores"]


def package_folder() -> Path:
    import ultralytics

    return Path(ultralytics.__file__).parent


def photographs() -> dict[str, Image.Image]:
    """The two that come with ultralytics."""
    files = sorted((package_folder() / "assets").glob("*.jpg"))
    return {file.stem: Image.open(file).convert("RGB") for file in files}


def calibration_inputs(side: int = SIDE) -> list[torch.Tensor]:
    """Mirror images and corners of those. A real model wants a few hundred photographs."""
    views = []
    for photo in photographs().values():
        mirrored = photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        views += [mirrored, photo.crop((0, 0, photo.width * 2 // 3, photo.height * 2 // 3))]
    return [torch.from_numpy(yolo_boxes.letterbox(view, side)) for view in views]


def load(weights: Path | None = None, side: int = SIDE) -> tuple[Any, list[str]]:
    """The network and its class names. A checkpoint in `weights` can run code as it loads."""
    from ultralytics.nn.tasks import DetectionModel, load_checkpoint
    from ultralytics.utils import YAML

    model: Any
    if weights is None:
        torch.manual_seed(0)
        model = DetectionModel("yolo26n.yaml", verbose=False)
        _settle(model, calibration_inputs(side))
        names = YAML.load(package_folder() / "cfg/datasets/coco.yaml")["names"]
    else:
        model = load_checkpoint(str(weights.resolve(strict=True)))[0].float()
        names = model.names
    model.model[-1].end2end = True
    model.eval().requires_grad_(False).fuse(verbose=False)
    # The head computes its anchors in its first run.
    model(torch.zeros(1, 3, side, side))
    return model, list(names.values())


def _settle(model: Any, inputs: Sequence[torch.Tensor]) -> None:
    """Gives a random network's batch norms real statistics; without them its signal dies out."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            # Mostly in SiLU's straight part, where a random network does not amplify rounding.
            torch.nn.init.constant_(module.weight, 0.5)
            torch.nn.init.constant_(module.bias, 1.0)
    with torch.no_grad():
        model.train()(torch.cat(list(inputs)))


def export(detector: Detector, side: int = SIDE) -> ExportedProgram:
    return torch.export.export(detector.eval(), (torch.zeros(1, 3, side, side),))


def quantise(program: ExportedProgram, side: int = SIDE) -> ExportedProgram:
    """int8 up to the decoding of the boxes and the top-k, which stay in float."""
    quantised: ExportedProgram = ferrule.quantize(program, calibration_inputs(side))
    return quantised
