"""Cartoon faces for smoke runs, which must work without any download."""

import random
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageDraw


def draw_person(folder: Path, person: int, *, images: int, margin: int = 0, take: int = 0) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in zip(range(images), draw_faces(person, margin=margin, take=take), strict=False):
        image.save(folder / f"{number}.png", compress_level=1)


def draw_faces(person: int, *, margin: int = 0, take: int = 0) -> Iterator[Image.Image]:
    """Endless images of one face, 48 px plus `margin` a side. Even-numbered people have long hair.

    `person` fixes the looks, and `take` the background and the small changes between images.
    """
    looks, chance = random.Random(person), random.Random(f"{person}/{take}")
    skin, hair = ([looks.randint(*span) for _ in range(3)] for span in ((120, 230), (0, 110)))
    width, fringe, eyes, eye_level, mouth = (
        looks.randint(*span) for span in ((14, 20), (-18, -9), (5, 10), (-6, 0), (3, 10))
    )
    hair_end = 8 if person % 2 else 26
    background = tuple(chance.randint(130, 200) for _ in range(3))
    side = 48 + 2 * margin
    while True:
        image = Image.new("RGB", (side, side), background)
        pen = ImageDraw.Draw(image)
        x, y = (side // 2 + chance.randint(-2, 2) for _ in range(2))
        light = chance.randint(-20, 20)
        pen.ellipse((x - width - 5, y - 24, x + width + 5, y + hair_end), tuple(hair))
        pen.ellipse((x - width, y + fringe, x + width, y + 21), tuple(level + light for level in skin))
        for eye in (x - eyes, x + eyes):
            pen.ellipse((eye - 2, y + eye_level - 2, eye + 2, y + eye_level + 2), "black")
        pen.ellipse((x - mouth, y + 10, x + mouth, y + 10 + chance.randint(2, 5)), "darkred")
        yield image
