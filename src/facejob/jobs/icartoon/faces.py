"""A face's place in an image, and decoding many of them once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facejob.jobs.common.cache import decode_images
from facejob.jobs.common.contract import scratch

EVALUATION_SIDE = 256
Box = tuple[float, float, float, float]


class Face(NamedTuple):
    path: Path
    identity: str | None
    """None for a distractor."""
    box: Box | None = None
    group: str = ""
    """The movie or scene within which it is compared."""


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

    def decode(self, name: str, faces: Sequence[Face], side: int = EVALUATION_SIDE) -> Cached:
        aspects = np.ones(len(faces), np.float32)

        def crop(index: int, image: Image.Image) -> Image.Image:
            if box := faces[index].box:
                image = image.crop(padded(box, self.padding, image.size))
            aspects[index] = image.width / max(image.height, 1)
            return image

        print(f"Decoding {len(faces):,} {name} images.", flush=True)
        decoded = decode_images([face.path for face in faces], (side, side), crop, file=scratch() / "faces" / name)
        self.unreadable |= {"/".join(faces[i].path.parts[-3:]): why for i, why in decoded.unreadable.items()}
        return Cached([faces[index] for index in decoded.kept], decoded.pixels, aspects[decoded.kept])
