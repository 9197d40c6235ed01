"""Find and read images as people really have them."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from facejob.jobs.common.listing import IMAGE_SUFFIXES, list_folders, list_identities, list_images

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


class UnreadableImage(Exception):
    """The message says why."""


def read_rgb(source: ImageSource) -> Image.Image:
    """Decode to upright 8-bit RGB, with transparency laid over white."""
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except UnidentifiedImageError:
        raise UnreadableImage("not an image in a known format") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white instead of scaling it.
        image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
