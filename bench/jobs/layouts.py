"""Real photos, copied into the layouts and sizes of data sets that can't be downloaded freely."""

import random
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from PIL import Image, ImageEnhance

from facejob.jobs.common.vision.listing import list_identities, list_images


def youtube_faces(photos: Path, target: Path, people: int) -> Path:
    """Each "person" is one photo, and their video is 25 frames of it, moved and lit a little differently."""
    chance = random.Random(0)
    for person, path in enumerate(chance.sample(list_images(photos), people)):
        folder, photo = target / f"{person}/0", Image.open(path).resize((160, 160))
        folder.mkdir(parents=True)
        for frame in range(25):
            moved = photo.rotate(chance.uniform(-8, 8), translate=(chance.randint(-6, 6), chance.randint(-6, 6)))
            ImageEnhance.Brightness(moved).enhance(chance.uniform(0.7, 1.3)).save(folder / f"{frame}.jpg")
    return target


def icartoonface(characters: Path, target: Path, *, identities: int, test_identities: int) -> Path:
    """Eight images to a training identity. The test set has iCartoonFace's proportions: 10 each, and 1.25 others."""
    *known, stranger = (cycle(paths) for paths in list_identities(characters).values())

    def copy(source: Iterator[Path], path: Path) -> str:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.open(next(source)).resize((300, 300)).save(path, quality=90)
        return "50 50 250 250"

    boxes, listed = [], []
    for identity, source in zip(range(identities), cycle(known), strict=False):
        for name in (f"{identity}/{image}.jpg" for image in range(8)):
            boxes.append(f"{name} {copy(source, target / 'icartoonface_rectrain' / name)}\n")
    labelled = [(n, known[n % len(known)]) for n in range(test_identities) for _ in range(10)]
    for number, (label, source) in enumerate(labelled + [(-1, stranger)] * round(1.25 * test_identities)):
        listed.append(f"{number}.jpg {copy(source, target / f'icartoonface_rectest/{number}.jpg')} {label}\n")
    (target / "icartoonface_rectrain_det.txt").write_text("".join(boxes))
    (target / "icartoonface_rectest_info.txt").write_text("".join(listed))
    return target
