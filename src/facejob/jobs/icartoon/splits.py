"""What is held out from training."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence

from facejob.jobs.definition import JobError
from facejob.jobs.icartoon.layouts import Face

_MOST_DEV_SCENES = 1000


def split_identities(
    identities: Mapping[str, list[Face]], seed: int, dev_fraction: float, test_fraction: float
) -> tuple[list[Face], list[Face], list[Face]]:
    """Train, dev and test. With no test share and seed 42, this is the study's own dev split."""
    names = sorted(identities)
    random.Random(seed).shuffle(names)
    test_count = max(2, int(test_fraction * len(names))) if test_fraction else 0
    test, rest = names[:test_count], names[test_count:]
    dev_count = max(2, int(dev_fraction * len(rest)))
    dev, train = [name for name in rest[:dev_count] if len(identities[name]) >= 2], rest[dev_count:]
    if len(train) < 2 or len(dev) < 2:
        raise JobError(
            f"icartoon needs at least {6 if test_fraction else 4} identities with 2 images each (2 to train, 2 for "
            f"dev{', 2 to test' * bool(test_fraction)}). The data has {len(names)}, which leaves {len(train)} to "
            f"train and {len(dev)} for dev. Give <identity>/<image> folders, or change dev_fraction."
        )

    def faces(chosen: list[str]) -> list[Face]:
        return [face for name in sorted(chosen) for face in identities[name]]

    return faces(train), faces(dev), faces(test)


def by_scene(faces: Sequence[Face]) -> dict[str, dict[str | None, list[int]]]:
    """Positions in `faces`, by scene and track."""
    scenes: dict[str, dict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, face in enumerate(faces):
        scenes[face.group][face.identity].append(position)
    return scenes


def split_tracks(faces: Sequence[Face], seed: int, dev_fraction: float) -> tuple[list[Face], list[Face]]:
    """Train, and the first and last image of each dev track. A dev track leaves training in every scene."""
    scenes = {name: tracks for name, tracks in by_scene(faces).items() if len(tracks) >= 2}
    names = sorted(scenes)
    random.Random(seed).shuffle(names)
    if len(names) < 2:
        raise JobError(
            f"training on tracks needs at least 2 scenes with 2 tracks each, and there are {len(names)}. "
            "Give <movie>/<top_frame>/<track>/<frame_number>.png folders, and check the list of movies."
        )
    held_out = names[: min(max(1, int(dev_fraction * len(names))), _MOST_DEV_SCENES)]
    dev = [faces[row] for name in held_out for rows in scenes[name].values() for row in sorted({rows[0], rows[-1]})]
    dev_tracks = {face.identity for face in dev}
    return [face for face in faces if face.identity not in dev_tracks and face.group in scenes], dev
