"""Reads image files as the pixels of a model's input."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..tensors.files import Array

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
_NETPBM_SUFFIXES = (".ppm", ".pgm", ".pbm", ".pnm")
_OTHER_SUFFIXES = (".png", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff")
SUFFIXES = _JPEG_SUFFIXES + _NETPBM_SUFFIXES + _OTHER_SUFFIXES
_MODES = {1: "L", 3: "RGB", 4: "RGBA", None: "RGB"}


def channel_axis_of(shape: Sequence[int | None]) -> int | None:
    """Counted from the end; None if the shape is not that of an image or of a batch of them."""
    if len(shape) not in (3, 4):
        return None
    axes = [axis for axis in (-3, -1) if shape[axis] in _MODES]
    return min(axes, key=lambda axis: shape[axis] is None, default=None)


def read_image(file: Path, shape: Sequence[int | None], channel_axis: int) -> Array:
    """One image of the shape's last three axes, upright, scaled to cover them and cut centrally."""
    from PIL import Image, ImageOps

    height, width = shape[-2:] if channel_axis == -3 else shape[-3:-1]
    try:
        with Image.open(file) as opened:
            # Pillow widens the 16 bits of a PGM file to 32.
            if opened.mode == "F" or (opened.mode == "I" and opened.format != "PPM"):
                raise ValueError("its pixels have no fixed range; save the samples as a .npy file")
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):  # Converting 16 bits to 8 would clip, and not scale.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGBA" if image.mode == "P" else image.mode)
            image = image.convert(_MODES[shape[channel_axis]])
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{file}: cannot be read as an image: {error}") from None
    zoom = height / image.height if height else width / image.width if width else 1
    size = (width or round(image.width * zoom), height or round(image.height * zoom))
    pixels = np.atleast_3d(ImageOps.fit(image, size, Image.Resampling.BICUBIC))
    return np.moveaxis(pixels, -1, channel_axis)
