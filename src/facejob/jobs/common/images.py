"""Find and read images as people really have them."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from facejob.jobs.common.vision.listing import IMAGE_SUFFIXES, list_folders, list_identities, list_images

__all__ = [
    "IMAGE_SUFFIXES",
    "ImageSource",
    "UnreadableImage",
    "list_folders",
    "list_identities",
    "list_images",
    "read_rgb",
]

ImageSource = Path | bytes
_WHITE_LEVELS = (2**8 - 1, 2**12 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)

pillow_heif.register_heif_opener()


class UnreadableImage(Exception):
    """The message says why."""


def read_rgb(source: ImageSource, cut: Callable[[Image.Image], Image.Image] | None = None) -> Image.Image:
    """Decode to upright 8-bit RGB, with transparency laid over white.

    `cut` sees the pixels as they are stored, before any rotation, which is how data sets measure their boxes.
    """
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as stored:
            stored.load()
            image = cut(stored) if cut else stored
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except UnidentifiedImageError:
        raise UnreadableImage("not an image in a known format") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deep grey instead of scaling it. Such files don't state their white, so their values do."""
    values = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
    if image.mode == "I" and values.min() < -(2**16):  # Pillow reads unsigned values as signed.
        values = values.view(np.uint32)
    low, high = float(values.min()), float(values.max())
    if image.mode == "F" and high < 2:
        black, white = -1.0 if low < -0.25 else 0.0, 1.0
    else:
        black, white = 0, next((level for level in _WHITE_LEVELS if high <= 1.05 * level), high)
    return Image.fromarray(
        ((values.astype(np.float64) - black) * 255 / (white - black)).round().clip(0, 255).astype(np.uint8)
    )
