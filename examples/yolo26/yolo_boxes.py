"""From a photograph to YOLO26's input, and from its output to boxes on that photograph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageDraw

BORDER = (114, 114, 114)

Tensor = npt.NDArray[np.float32]


@dataclass(frozen=True)
class Detection:
    label: str
    score: float
    box: tuple[int, int, int, int]
    """Left, top, right and bottom, in the photograph's pixels."""

    def __str__(self) -> str:
        left, top, right, bottom = self.box
        return f"{self.label:<16} {self.score:7.2%}  ({left}, {top}) to ({right}, {bottom})"


def _placement(photo: Image.Image, side: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The photograph's size and corner in the model's square."""
    width, height = (max(1, round(extent * side / max(photo.size))) for extent in photo.size)
    return (width, height), ((side - width) // 2, (side - height) // 2)


def letterbox(photo: Image.Image, side: int) -> Tensor:
    """The whole photograph, centred on grey, as `[1, 3, side, side]` from 0 to 1."""
    size, corner = _placement(photo, side)
    square = Image.new("RGB", (side, side), BORDER)
    square.paste(photo.convert("RGB").resize(size, Image.Resampling.BILINEAR), corner)
    return np.ascontiguousarray(np.asarray(square).transpose(2, 0, 1)[None] / 255, np.float32)


def detections(
    output: Tensor, photo: Image.Image, side: int, labels: Sequence[str], least_score: float = 0.25
) -> list[Detection]:
    """The rows of the model's output that reach `least_score`, the best first."""
    size, corner = _placement(photo, side)
    found = []
    for row in output[0][output[0, :, 4] >= least_score]:
        corners = (row[:4].reshape(2, 2) - corner) * photo.size / size
        (left, top), (right, bottom) = np.sort(corners.clip(0, photo.size), 0).round().astype(int)
        box = int(left), int(top), int(right), int(bottom)
        found.append(Detection(labels[int(row[5])], float(row[4]), box))
    return found


def draw(photo: Image.Image, found: Sequence[Detection]) -> Image.Image:
    picture = photo.convert("RGB")
    pen = ImageDraw.Draw(picture)
    size = max(12, max(photo.size) // 50)
    for detection in reversed(found):
        text, corner = f"{detection.label} {detection.score:.0%}", detection.box[:2]
        pen.rectangle(detection.box, outline="yellow", width=3)
        pen.rectangle(pen.textbbox(corner, text, font_size=size), fill="yellow")
        pen.text(corner, text, fill="black", font_size=size)
    return picture
