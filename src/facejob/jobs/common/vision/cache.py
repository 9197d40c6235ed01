"""Decode every image once, into one uint8 array in memory or on disk."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facejob.jobs.common.cpus import usable_cpus
from facejob.jobs.common.images import ImageSource, UnreadableImage, read_rgb
from facejob.jobs.common.tables import write_csv
from facejob.jobs.definition import JobError

UNREADABLE_LIST = "unreadable_images.csv"
_CHUNK = 32

Prepare = Callable[[int, Image.Image], Image.Image]
"""Crops or resizes the source at an index. It runs in threads, and may raise UnreadableImage."""


@dataclass(frozen=True)
class Decoded:
    pixels: NDArray[np.uint8]
    """(len(kept), height, width, 3)"""
    kept: list[int]
    """For each row of `pixels`, its index among the sources."""
    unreadable: dict[int, str]
    """Why each of the other sources was left out."""


def decode_images(
    sources: Sequence[ImageSource],
    size: tuple[int, int],
    prepare: Prepare | None = None,
    *,
    cut: Prepare | None = None,
    file: Path | None = None,
) -> Decoded:
    """Decode to `size` (height, width), resizing bilinearly whatever `prepare` leaves at another size.

    `cut` is for boxes, and comes before an image is turned upright.
    With `file` (a path under `scratch()`) the array is mapped from disk, so it may be larger than memory.
    """
    height, width = size
    pixels = _allocate((len(sources), height, width, 3), file)

    def decode(index: int) -> NDArray[np.uint8] | str:
        try:
            image = read_rgb(sources[index], partial(cut, index) if cut else None)
            if prepare:
                image = prepare(index, image)
        except UnreadableImage as error:
            return str(error)
        if 0 in image.size:
            return "its crop is empty"
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))

    def decode_chunk(start: int) -> list[NDArray[np.uint8] | str]:
        return [decode(index) for index in range(start, min(start + _CHUNK, len(sources)))]

    kept: list[int] = []
    unreadable: dict[int, str] = {}
    workers = min(usable_cpus(), 16)
    window = _CHUNK * workers * 4  # Bounds the decoded images that wait for their row.
    with ThreadPoolExecutor(workers) as pool:
        for first in range(0, len(sources), window):
            chunks = pool.map(decode_chunk, range(first, min(first + window, len(sources)), _CHUNK))
            for index, result in enumerate((result for chunk in chunks for result in chunk), first):
                if isinstance(result, str):
                    unreadable[index] = result
                else:
                    pixels[len(kept)] = result
                    kept.append(index)
    return Decoded(pixels[: len(kept)], kept, unreadable)


def _allocate(shape: tuple[int, int, int, int], file: Path | None) -> NDArray[np.uint8]:
    if file is None or not shape[0]:
        return np.empty(shape, np.uint8)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    needed, free = int(np.prod(shape)), shutil.disk_usage(file.parent).free
    if needed > free:  # A mapped file that outgrows its disk kills the process without a message.
        raise JobError(
            f"the decoded images need {needed / 1e9:.1f} GB of disk and {free / 1e9:.1f} GB are free. "
            "Ask for more with --disk."
        )
    return np.memmap(file, np.uint8, "w+", shape=shape)


def report_unreadable(reasons: Mapping[str, str]) -> int:
    """Log and list the skipped images (name: reason), and return their count for metrics.json."""
    if reasons:
        write_csv(UNREADABLE_LIST, [{"image": name, "reason": why} for name, why in reasons.items()])
        name, why = next(iter(reasons.items()))
        print(f"Skipped {len(reasons)} unreadable image(s), such as {name} ({why}); see {UNREADABLE_LIST}.")
    else:
        Path(UNREADABLE_LIST).unlink(missing_ok=True)  # A resumed run may have inherited one.
    return len(reasons)
