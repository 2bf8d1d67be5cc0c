"""Real photographs, from the sample data of scikit-image and scikit-learn, as ResNet-18 inputs."""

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


def crop(photo: Image.Image) -> Image.Image:
    """The centre of `photo` at the model's size. A photo of that size is taken as it is."""
    photo = photo.convert("RGB")
    if photo.size == (SIDE, SIDE):
        return photo
    side = min(photo.size) * CROP_FRACTION
    left, top = (photo.width - side) / 2, (photo.height - side) / 2
    box = (left, top, left + side, top + side)
    return photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box)


def to_tensor(photo: Image.Image) -> Tensor:
    pixels = (np.asarray(crop(photo), np.float32) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def to_classify() -> dict[str, Image.Image]:
    """None of these is used for calibration."""
    sources = {
        "cat": data.chelsea(),
        "coffee": data.coffee(),
        "motorcycle": data.stereo_motorcycle()[0],
        "camera": data.camera(),
    }
    return {name: Image.fromarray(pixels) for name, pixels in sources.items()}


def for_calibration() -> list[Image.Image]:
    """Five photographs, each whole and in quarters."""
    sources = [
        data.astronaut(),
        data.rocket(),
        data.coins(),
        load_sample_image("china.jpg"),
        load_sample_image("flower.jpg"),
    ]
    parts = []
    for pixels in sources:
        parts.append(pixels)
        for half in np.array_split(pixels, 2, axis=0):
            parts += np.array_split(half, 2, axis=1)
    return [Image.fromarray(part) for part in parts]
