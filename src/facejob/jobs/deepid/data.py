"""Draw each person's training and validation images, and crop them."""

import hashlib
import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facejob.jobs.common.images import list_identities
from facejob.jobs.common.seen import Seen
from facejob.jobs.common.shuffling import shuffled
from facejob.jobs.common.vision.cache import decode_images, report_unreadable
from facejob.jobs.deepid.definition import LAYOUT, Params, find_root
from facejob.jobs.deepid.framing import choose_crop
from facejob.jobs.definition import JobError

HEIGHT, WIDTH = 55, 47
# Of a larger set only the drawn images are opened: YouTube Faces has 15 times as many as are used.
CHECK_ALL_UP_TO = 5000


@dataclass(frozen=True)
class Part:
    images: list[str]
    """Paths under the data folder."""
    labels: NDArray[np.int64]
    pixels: NDArray[np.uint8]
    """(images, 55, 47, 3)"""


@dataclass(frozen=True)
class Data:
    people: list[str]
    train: Part
    val: Part
    skipped_people: int
    unreadable: int
    crop: str
    seen: Seen

    def digest(self) -> str:
        digest = hashlib.sha256()
        for part in (self.train, self.val):
            digest.update(part.labels.data)
            digest.update(part.pixels.data)
        return digest.hexdigest()[:16]


def crop(image: Image.Image, *, centre: bool = True) -> Image.Image:
    """The original's preparation, down to its nearest-neighbour resize and its saving as JPEG."""
    if centre:
        side = min(image.size)
        left, top = ((length - side) // 2 + side // 4 for length in image.size)
        kept = max(side // 2, 1)
        image = image.crop((left, top, left + kept, top + kept))
    saved = io.BytesIO()
    image.resize((WIDTH, HEIGHT), Image.Resampling.NEAREST).save(saved, "JPEG")
    return Image.open(saved)


def video_of(image: str) -> str:
    """Empty for an image that lies directly in its person's folder."""
    return "/".join(image.split("/")[1:-1])


def draw(images: list[str], params: Params) -> dict[str, list[str]] | None:
    """Split one person's shuffled images. None if there are too few."""
    train, val = params.train_per_person, params.val_per_person
    if params.split == "pooled":
        choices = [(images[:val], images[val:])]
    else:
        videos = shuffled({video_of(image) for image in images} - {""}, params.seed, str)
        choices = [
            ([i for i in images if video_of(i) == video], [i for i in images if video_of(i) != video])
            for video in videos
        ]
    for held_out, rest in choices:
        if len(held_out) >= val and len(rest) >= train:
            return {"train": rest[:train], "val": held_out[:val]}
    return None


def load(folder: Path, params: Params) -> Data:
    root = find_root(folder)
    prefix = len(os.path.join(root, ""))
    images = {
        person: shuffled(
            (path.as_posix()[prefix:] for path in paths), params.seed, lambda name: name.rpartition(".")[0]
        )
        for person, paths in list_identities(root).items()
    }
    crops: dict[str, NDArray[np.uint8]] = {}
    unreadable: dict[str, str] = {}
    cropping = params.crop
    if cropping == "auto":
        firsts = [name for names in images.values() for name in names[:4]]
        cropping, reason = choose_crop([root / name for name in firsts], in_videos=all(map(video_of, firsts)))
        print(f"Chose crop={cropping}: {reason}. To choose yourself, give -p crop=centre or -p crop=none.")
    prepare = partial(crop, centre=cropping == "centre")

    def read(names: list[str]) -> None:
        decoded = decode_images([root / n for n in names], (HEIGHT, WIDTH), lambda _, image: prepare(image))
        crops.update(zip((names[index] for index in decoded.kept), decoded.pixels, strict=True))
        unreadable.update({names[index]: why for index, why in decoded.unreadable.items()})

    if sum(map(len, images.values())) <= CHECK_ALL_UP_TO:
        read([name for names in images.values() for name in names])
    while True:  # An unreadable image gives its place to the next one.
        images = {person: [n for n in names if n not in unreadable] for person, names in images.items()}
        drawn = {person: split for person, names in images.items() if (split := draw(names, params))}
        unread = [n for split in drawn.values() for names in split.values() for n in names if n not in crops]
        if not unread:
            break
        read(unread)

    unreadable_count = report_unreadable(dict(sorted(unreadable.items())))
    if len(drawn) < 2:
        raise JobError(_too_few(images, len(drawn), params))

    def part(name: str) -> Part:
        rows = [(image, label) for label, split in enumerate(drawn.values()) for image in split[name]]
        return Part(
            [image for image, _ in rows],
            np.array([label for _, label in rows], np.int64),
            np.stack([crops[image] for image, _ in rows]),
        )

    seen = Seen.of({person: [root / name for name in split["train"]] for person, split in drawn.items()})
    return Data(list(drawn), part("train"), part("val"), len(images) - len(drawn), unreadable_count, cropping, seen)


def _too_few(images: Mapping[str, list[str]], enough: int, params: Params) -> str:
    train, val = params.train_per_person, params.val_per_person
    need = f"deepid needs at least 2 people with {train + val} readable images each"
    if len(images) < 2:
        return f"{need}, and the data has images of {len(images)}. Give a folder laid out as {LAYOUT}."
    if params.split == "video":
        return (
            f"{need}, {val} in one video and {train} in others; {enough} of {len(images)} have that. "
            "Give a folder laid out as <person>/<video>/<frame>, or use -p split=pooled."
        )
    largest, second = sorted(map(len, images.values()), reverse=True)[:2]
    return (
        f"{need} ({train} to train, {val} to validate); the two best-covered people have {largest} and "
        f"{second}. Add images, or lower -p train_per_person and -p val_per_person."
    )
