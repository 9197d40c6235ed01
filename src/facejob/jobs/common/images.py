"""Find and read images as people really have them."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from facejob.jobs.definition import JobError

IMAGE_SUFFIXES = frozenset(
    {
        ".avif",
        ".bmp",
        ".gif",
        ".heic",
        ".jfif",
        ".jpeg",
        ".jpg",
        ".pgm",
        ".png",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    }
)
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


def _visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [
                e for e in entries if not e.name.startswith(".") and e.name not in ("__MACOSX", "@eaDir")
            ]
    except OSError as error:
        raise JobError(f"can't list the folder {folder}: {error.strerror}. Check the input's path.") from None
    return sorted(visible, key=lambda entry: entry.name)


def list_folders(folder: Path) -> list[Path]:
    """Subfolders by name, without hidden ones and archivers' litter."""
    return [folder / entry.name for entry in _visible_entries(folder) if entry.is_dir()]


def list_images(folder: Path, *, recursive: bool = True) -> list[Path]:
    """Image files by name, whatever the case of their extension."""
    found: list[Path] = []
    for entry in _visible_entries(folder):
        if not entry.is_dir():
            if os.path.splitext(entry.name)[1].lower() in IMAGE_SUFFIXES:
                found.append(folder / entry.name)
        elif recursive and not (
            entry.is_symlink() and folder.resolve().is_relative_to(Path(entry).resolve())
        ):
            found += list_images(folder / entry.name)
    return found


def list_identities(root: Path) -> dict[str, list[Path]]:
    """The images of an `<identity>/**/<image>` tree by identity. Folders without images are left out."""
    return {folder.name: images for folder in list_folders(root) if (images := list_images(folder))}
