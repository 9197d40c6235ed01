"""A face's place in an image, and decoding many of them once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facejob.jobs.common.contract import scratch
from facejob.jobs.common.training.team import ALONE, Team
from facejob.jobs.common.vision.cache import decode_images
from facejob.jobs.icartoon.layouts import Box, Face
from facejob.jobs.icartoon.params import EVALUATION_SIDE


def files_by_identity(faces: Sequence[Face]) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for face in faces:
        if face.identity is not None:
            files.setdefault(face.identity, []).append(face.path)
    return files


def padded(box: Box, padding: float, size: tuple[int, int]) -> tuple[int, int, int, int]:
    x1, y1, x2, y2 = box
    across, down = padding * (x2 - x1), padding * (y2 - y1)
    left, top = min(max(0, round(x1 - across)), size[0]), min(max(0, round(y1 - down)), size[1])
    return left, top, max(left, min(size[0], round(x2 + across))), max(top, min(size[1], round(y2 + down)))


@dataclass(frozen=True)
class Cached:
    faces: list[Face]
    """The readable ones."""
    pixels: NDArray[np.uint8]
    """On disk."""
    aspects: NDArray[np.float32]
    """Each crop's width / height before it was made square."""


class Decoder:
    def __init__(self, padding: float) -> None:
        self.padding = padding
        self.unreadable: dict[str, str] = {}

    def decode(self, name: str, faces: Sequence[Face], side: int = EVALUATION_SIDE, team: Team = ALONE) -> Cached:
        """A node's processes share one cache."""
        file = scratch() / "faces" / f"{name}-{team.node}"
        kept, aspects = team.once_a_node(lambda: self._decode(name, faces, side, file))
        shape = len(kept), side, side, 3
        pixels = np.memmap(file, np.uint8, "r", shape=shape) if kept else np.empty(shape, np.uint8)
        return Cached([faces[index] for index in kept], pixels, aspects[kept])

    def _decode(self, name: str, faces: Sequence[Face], side: int, file: Path) -> tuple[list[int], NDArray[np.float32]]:
        aspects = np.ones(len(faces), np.float32)

        def cut(index: int, image: Image.Image) -> Image.Image:
            return image.crop(padded(box, self.padding, image.size)) if (box := faces[index].box) else image

        def measure(index: int, image: Image.Image) -> Image.Image:
            aspects[index] = image.width / max(image.height, 1)
            return image

        print(f"Decoding {len(faces):,} {name} images.", flush=True)
        decoded = decode_images([face.path for face in faces], (side, side), measure, cut=cut, file=file)
        self.unreadable |= {"/".join(faces[i].path.parts[-3:]): why for i, why in decoded.unreadable.items()}
        return decoded.kept, aspects
