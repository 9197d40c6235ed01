"""Textures that stand in for faces, written as a user's data would be."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

PEOPLE = {"male": 60, "female": 48}
IMAGES_EACH = 3


def write_textures(root: Path) -> Path:
    """Each person is a pattern, and each image a noisy copy of it."""
    random = np.random.default_rng(0)
    listing = []
    for gender, count in PEOPLE.items():
        for number in range(count):
            name = f"set{'AB'[number % 2]}/{gender}{number:02}"
            listing.append({"id": name, "gender": gender})
            (root / name).mkdir(parents=True, exist_ok=True)
            pattern = random.uniform(50, 205, (8, 8, 3))
            for index in range(IMAGES_EACH):
                pixels = random.normal(pattern, 40).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(root / name / f"{index}.png")
    (root / "identities.json").write_text(json.dumps(listing))
    return root
