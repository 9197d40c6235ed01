"""The pairs to verify: read from a list like LFW's pairs.txt, or drawn in the same way."""

import random
import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from facejob.jobs.common.shuffling import shuffled
from facejob.jobs.common.tables import SEPARATOR, listed_lines, slug
from facejob.jobs.common.vision.listing import list_folders, list_identities
from facejob.jobs.definition import JobError

People = Mapping[str, Sequence[Path]]
_HEADER = re.compile(rf"(\d{{1,9}})(?:{SEPARATOR}(\d{{1,9}}))?")
_PAIR = re.compile(rf"(.+?){SEPARATOR}(\d{{1,9}}){SEPARATOR}(?:(.+?){SEPARATOR})?(\d{{1,9}})")
_LFW_FOLDS = 10
_MOST_PAIRED_IMAGES = 50


class Pair(NamedTuple):
    first: Path
    second: Path
    same: bool
    fold: int


def read_people(root: Path) -> dict[str, list[Path]]:
    while len(inner := list_folders(root)) == 1 and list_folders(inner[0]):  # An archive's wrapper.
        root = inner[0]
    if len(people := list_identities(root)) < 2:
        raise JobError(f"face_eval needs 2 people, and {root.name} has {len(people)}. Give <person>/<image> folders.")
    return people


def find_pairs(given: Path | None, data: Path, people: People) -> list[Pair] | None:
    listed = given or next((path for path in data.iterdir() if path.name.lower() == "pairs.txt"), None)
    return read_pairs(listed, people) if listed else None


def read_pairs(path: Path, people: People) -> list[Pair]:
    """`FOLDS N`, then for each fold N lines of `NAME A B` and N of `NAME A OTHER B`."""
    images: dict[tuple[str, int], list[Path]] = {}
    for name, paths in people.items():
        for image in paths:
            if number := re.search(r"\d+$", image.stem):
                images.setdefault((slug(name), int(number[0])), []).append(image)

    def image_of(where: str, name: str, number: str) -> Path:
        if len(found := images.get((slug(name), int(number)), [])) != 1:
            raise JobError(f"{where}: the data has {len(found)} images of {name} whose names end in {int(number)}.")
        return found[0]

    rows: list[tuple[Path, Path, bool]] = []
    header = None
    for where, line in listed_lines(path):
        if found := _PAIR.fullmatch(line):
            name, one, other, two = found.groups()
            same = slug(other or name) == slug(name)
            rows.append((image_of(where, name, one), image_of(where, other or name, two), same))
        elif not rows and (found := _HEADER.fullmatch(line)):
            header = (int(found[1]), int(found[2])) if found[2] else (1, int(found[1]))
        elif rows or re.search(r"\d\d", line):  # Not a title or the names of columns.
            raise JobError(f"{where}: {line[:60]!r} is not a pair. Write NAME A B, or NAME A OTHER B.")
    if header and len(rows) != 2 * header[0] * header[1]:
        raise JobError(f"{path.name} announces {2 * header[0] * header[1]:,} pairs but has {len(rows):,}.")
    if header and header[0] > 1:
        return [Pair(*row, number // (2 * header[1])) for number, row in enumerate(rows)]
    # A list without folds of its own: each kind of pair is cut into ten.
    kinds = [[row for row in rows if row[2] == same] for same in (True, False)]
    if not all(kinds):
        raise JobError(f"{path.name} needs pairs of one person (NAME A B) and of two (NAME A OTHER B).")
    return [Pair(*row, number * _LFW_FOLDS // len(kind)) for kind in kinds for number, row in enumerate(kind)]


def draw_pairs(people: People, folds: int, per_fold: int, seed: int) -> list[Pair]:
    """As in LFW, folds share no person, and have as many pairs of two people as of one."""
    names = sorted(shuffled(people, seed, str), key=lambda name: len(people[name]) < 2)
    if (usable := min(len(names) // 2, sum(len(paths) > 1 for paths in people.values()))) < folds:
        raise JobError(
            f"each of {folds} folds needs 2 people, one with 2 images, and the data can fill {usable}. "
            "Add people, or lower -p folds."
        )
    chance, pairs = random.Random(seed), []
    for fold in range(folds):
        albums = [people[name][:_MOST_PAIRED_IMAGES] for name in names[fold::folds]]
        # Each person gives a pair in turn, so that none of them dominates.
        own = [list(combinations(album, 2)) for album in albums]
        turns = [(turn, pair) for some in own for turn, pair in enumerate(chance.sample(some, len(some)))]
        sizes = [len(album) for album in albums]
        count = min(per_fold, len(turns), (sum(sizes) ** 2 - sum(size**2 for size in sizes)) // 2)
        pairs += [Pair(*pair, True, fold) for _, pair in sorted(turns, key=lambda item: item[0])[:count]]
        others: dict[Pair, None] = {}
        while len(others) < count:
            first, second = sorted(chance.choice(album) for album in chance.sample(albums, 2))
            others[Pair(first, second, False, fold)] = None
        pairs += others
    return pairs
