"""Real photographs, from the sample data of scikit-image and scikit-learn, as ResNet-18 inputs."""

from pathlib import Path

import numpy as np
import numpy.typing as npt
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_image

# The preprocessing that timm/resnet18.a1_in1k was trained for.
SIDE = 224
CROP_FRACTION = 0.95
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)

Tensor = npt.NDArray[np.float32]


def preprocess(image: Image.Image) -> Tensor:
    """Returns the normalised centre of `image` as a 1x3x224x224 tensor."""
    crop = min(image.size) * CROP_FRACTION
    left, top = (image.width - crop) / 2, (image.height - crop) / 2
    centre = image.convert("RGB").resize(
        (SIDE, SIDE), Image.Resampling.BICUBIC, box=(left, top, left + crop, top + crop)
    )
    pixels = (np.asarray(centre, np.float32) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def load(path: Path) -> Tensor:
    with Image.open(path) as image:
        return preprocess(image)


def test_photos() -> dict[str, Tensor]:
    """The photographs to classify. None of them is used for calibration."""
    images = {
        "cat": data.chelsea(),
        "coffee": data.coffee(),
        "motorcycle": data.stereo_motorcycle()[0],
        "camera": data.camera(),
    }
    return {name: preprocess(Image.fromarray(pixels)) for name, pixels in images.items()}


def calibration_photos() -> list[Tensor]:
    """Each photograph whole, and its four quarters."""
    sources = [
        data.astronaut(),
        data.rocket(),
        data.coins(),
        load_sample_image("china.jpg"),
        load_sample_image("flower.jpg"),
    ]
    tensors = []
    for pixels in sources:
        quarters = [
            quarter
            for half in np.array_split(pixels, 2, axis=0)
            for quarter in np.array_split(half, 2, axis=1)
        ]
        tensors += [preprocess(Image.fromarray(part)) for part in [pixels, *quarters]]
    return tensors
