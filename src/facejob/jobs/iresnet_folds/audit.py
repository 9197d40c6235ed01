"""Decode every image, drop the unreadable and the duplicated, and say what was dropped."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facejob.jobs.common.contract import scratch
from facejob.jobs.common.images import list_images
from facejob.jobs.common.vision.cache import decode_images
from facejob.jobs.iresnet_folds.metadata import Entry, Roster
from facejob.jobs.iresnet_folds.splits import Person

SIDE = 112


class Face(NamedTuple):
    path: str
    """Relative to the data root: the image's stable id."""
    sha256: str
    row: int
    """Its place in the decoded pixels."""


@dataclass(frozen=True)
class Audit:
    faces: dict[Person, list[Face]]
    """The people kept, in order of id."""
    pixels: NDArray[np.uint8]
    report: dict[str, Any]


def audit_images(root: Path, roster: Roster, max_images: int | None) -> Audit:
    sources = [(entry.person, path) for entry in roster.entries for path in list_images(entry.folder)]
    names = [path.relative_to(root).as_posix() for _, path in sources]
    digests = [""] * len(sources)

    def fingerprint(index: int, image: Image.Image) -> Image.Image:
        digests[index] = hashlib.sha256(b"%dx%d " % image.size + image.tobytes()).hexdigest()
        return image

    paths = [path for _, path in sources]
    decoded = decode_images(paths, (SIDE, SIDE), fingerprint, file=scratch() / "decoded")
    dropped = [{"image": names[i], "reason": "unreadable", "detail": why} for i, why in decoded.unreadable.items()]
    copies = defaultdict(list)
    for row, index in enumerate(decoded.kept):
        copies[digests[index]].append((sources[index][0], Face(names[index], digests[index], row)))
    unique = _without_duplicates(list(copies.values()), dropped)

    aliases = defaultdict(list)
    for entry in roster.entries:
        aliases[entry.person].append(entry)
    faces, left_out = {}, [{"person": name, "reason": "excluded by a correction"} for name in roster.excluded]
    for name, entries in sorted(aliases.items()):
        if len(unique[name]) < 2:
            left_out.append({"person": name, "reason": "fewer than 2 unique images"})
        else:
            faces[_person(name, entries)] = sorted(unique[name])[:max_images]
    report = {
        "images_found": len(sources),
        "images_kept": sum(map(len, faces.values())),
        "people_kept": len(faces),
        "images_over_max_images": sum(len(unique[person.id]) - len(kept) for person, kept in faces.items()),
        "excluded_image_counts": Counter(image["reason"] for image in dropped),
        "excluded_people": left_out,
        "unmatched_folders": _unmatched_folders(root, roster),
        "merged_people": {name: [e.id for e in entries] for name, entries in aliases.items() if entries[1:]},
        "corrections": roster.corrections,
        "excluded_images": dropped,
    }
    return Audit(faces, decoded.pixels, report)


def _without_duplicates(
    groups: list[list[tuple[str, Face]]], dropped: list[dict[str, str]]
) -> defaultdict[str, list[Face]]:
    """Each group is the copies of one picture, with their people. Adds those it leaves out to `dropped`."""
    unique = defaultdict(list)
    for group in groups:
        owners = sorted({person for person, _ in group})
        copies = sorted(face for _, face in group)
        if len(owners) == 1:
            kept = copies.pop(0)
            unique[owners[0]].append(kept)
            reason, detail = "duplicate within a person", f"same as {kept.path}"
        else:
            reason, detail = "duplicate across people", f"held by {len(owners)}: {', '.join(owners[:10])}"
        dropped += [{"image": face.path, "reason": reason, "detail": detail} for face in copies]
    return unique


def _person(name: str, entries: list[Entry]) -> Person:
    """A person merged across collections counts in that of the id they were merged into, or their first."""
    home = next((entry for entry in entries if entry.id == name), entries[0])
    return Person(name, home.gender, home.collection)


def _unmatched_folders(root: Path, roster: Roster) -> list[str]:
    listed = {entry.folder for entry in roster.entries} | set(roster.excluded.values())
    folders = {image.parent for image in list_images(root)}
    return sorted(f.relative_to(root).as_posix() for f in folders if listed.isdisjoint((f, *f.parents)))
