"""Find images and weights in folders. It needs no third-party package, so a job's `definition` may import it."""

import os
from pathlib import Path

from facejob.jobs.definition import JobError

IMAGE_SUFFIXES = frozenset(
    f".{name}"
    for name in "avif bmp gif heic heif jfif jpeg jpg pgm png ppm tif tiff webp".split()  # noqa: SIM905
)


def _visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [e for e in entries if not e.name.startswith(".") and e.name not in ("__MACOSX", "@eaDir")]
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
        elif recursive and not (entry.is_symlink() and folder.resolve().is_relative_to(Path(entry).resolve())):
            found += list_images(folder / entry.name)
    return found


def weights_file(given: Path) -> Path:
    """The file itself, or the one in a downloaded model's folder."""
    file = given / "model.safetensors" if given.is_dir() else given
    if not file.is_file():
        raise JobError(f"there is no {file}. Give the weights file itself, or a folder that has model.safetensors.")
    return file


def count_images(folder: Path | None, if_unknown: int) -> int:
    """`if_unknown` is for an input that is not on this machine, or holds its images in another form."""
    return (len(list_images(folder)) if folder and folder.is_dir() else 0) or if_unknown


def list_identities(root: Path) -> dict[str, list[Path]]:
    """The images of an `<identity>/**/<image>` tree by identity. Folders without images are left out."""
    return {folder.name: images for folder in list_folders(root) if (images := list_images(folder))}
