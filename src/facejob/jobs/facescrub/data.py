"""Turn lists or folders into 32 x 32 grey faces, and split them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facejob.jobs.common.images import UnreadableImage, list_folders, list_identities, list_images
from facejob.jobs.common.shuffling import shuffled
from facejob.jobs.common.tables import read_csv, write_csv
from facejob.jobs.common.vision.cache import decode_images, report_unreadable
from facejob.jobs.definition import JobError
from facejob.jobs.facescrub.cast import COURSE_GENDERS, Cast, choose_cast
from facejob.jobs.facescrub.definition import Params
from facejob.jobs.facescrub.lists import Row, display_name, find_lists, person_key, read_lists
from facejob.jobs.facescrub.skipped import DUPLICATE, KINDS, NOT_DOWNLOADED, UNREADABLE, Skip

SIDE = 32
GREY = (0.2989, 0.5870, 0.1140, 0.0)
PHOTOS = Path("photos")
SKIPPED_LIST = Path("skipped.csv")
GENDER_WORDS = {
    **dict.fromkeys(("female", "f", "woman", "actress"), "female"),
    **dict.fromkeys(("male", "m", "man", "actor"), "male"),
}


@dataclass(frozen=True)
class Source:
    person: str
    where: str
    """A list's line, or a path under the data folder."""
    key: str
    """What the split is drawn by."""
    path: Path
    box: tuple[int, ...] | None = None


@dataclass(frozen=True, eq=False)
class Face:
    source: Source
    pixels: NDArray[np.uint8]
    photo_size: tuple[int, int]


@dataclass(frozen=True)
class Data:
    cast: Cast
    genders: dict[str, str]
    faces: dict[str, list[Face]]
    """Each cast member's faces, in the seed's order."""
    skipped: dict[str, int]


@dataclass(frozen=True)
class Split:
    train: dict[str, list[Face]]
    val: dict[str, list[Face]]
    test: dict[str, list[Face]]

    def parts(self) -> dict[str, dict[str, list[Face]]]:
        return {"train": self.train, "val": self.val, "test": self.test}


def cut_out(photo: Image.Image, box: Sequence[int] | None) -> Image.Image:
    if not box:
        return photo
    x1, y1, x2, y2 = max(box[0], 0), max(box[1], 0), min(box[2], photo.width), min(box[3], photo.height)
    if x2 <= x1 or y2 <= y1:
        raise UnreadableImage("its box lies outside the photo")
    return photo.crop((x1, y1, x2, y2))


def crop(face: Image.Image) -> Image.Image:
    return face.convert("L", GREY).resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def load(folder: Path, photos: Path | None, params: Params) -> Data:
    skipped: list[Skip] = []
    while len(inner := list_folders(folder)) == 1 and not find_lists(folder) and not _has_images(folder):
        if _has_images(inner[0]) and not find_lists(inner[0]):
            break
        folder = inner[0]  # An archive's wrapper.

    if files := find_lists(folder):
        lists = read_lists(files)
        skipped += lists.skipped
        names = _spellings(row.name for row in lists.rows)
        genders = {names[row.name]: row.gender for row in lists.rows}
        cast = choose_cast(Counter(names[row.name] for row in lists.rows), genders, params)
        rows = [row for row in lists.rows if names[row.name] in cast.actors + cast.others]
        found = _gather_photos(rows, [folder, PHOTOS, *([photos] if photos else [])], params, skipped)
        sources = [
            Source(names[row.name], row.where, row.sha256, found[row.sha256], row.box)
            for row in rows
            if row.sha256 in found
        ]
    else:
        people = list_identities(folder)
        names = _spellings(people)
        genders = _read_genders(folder / "identities.csv", names.values())
        counts = Counter(names[name] for name, paths in people.items() for _ in paths)
        cast = choose_cast(counts, genders, params)
        sources = [
            Source(names[name], where, where.rpartition(".")[0], path)
            for name, paths in people.items()
            if names[name] in cast.actors + cast.others
            for path in paths
            for where in [path.relative_to(folder).as_posix()]
        ]

    faces: dict[str, list[Face]] = {name: [] for name in cast.actors + cast.others}
    for face in shuffled(_decode(sources, skipped), params.seed, lambda face: face.source.key):
        faces[face.source.person].append(face)
    return Data(cast, genders, faces, _report(skipped))


def split(data: Data, params: Params) -> Split:
    """Validation and test sets are always full; an actor who is short of images trains on fewer."""
    val, held_out = params.val_per_actor, params.val_per_actor + params.test_per_actor
    faces = {name: data.faces[name] for name in data.cast.actors}
    if short := [f"{name} has {len(own)}" for name, own in faces.items() if len(own) < held_out + 2]:
        raise JobError(
            f"each actor needs at least {held_out + 2} usable images (2 to train, {val} to validate, "
            f"{params.test_per_actor} to test), but {', '.join(short)}. "
            + (f"{SKIPPED_LIST} says what was left out. " if any(data.skipped.values()) else "")
            + "Add images, choose others with -p actors, or lower -p val_per_actor and -p test_per_actor."
        )
    return Split(
        train={name: own[held_out : held_out + params.train_per_actor] for name, own in faces.items()},
        val={name: own[:val] for name, own in faces.items()},
        test={name: own[val:held_out] for name, own in faces.items()},
    )


def _has_images(folder: Path) -> bool:
    return bool(list_images(folder, recursive=False))


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """From each way that a person's name is written to the first one."""
    first: dict[str, str] = {}
    return {name: first.setdefault(person_key(name), display_name(name)) for name in names}


def _read_genders(path: Path, people: Iterable[str]) -> dict[str, str]:
    stated: dict[str, str] = {}
    for row in read_csv(path, ("identity", "gender")) if path.exists() else ():
        if not row["gender"]:
            continue
        where, gender = f"{path.name}, line {row.line}", GENDER_WORDS.get(row["gender"].lower())
        if not gender:
            raise JobError(f"{where}: {row['gender']!r} is not male or female. Correct it or leave it empty.")
        if stated.setdefault(person_key(row["identity"]), gender) != gender:
            raise JobError(f"{where} gives {row['identity']} a second gender. Keep one of the two lines.")
    known = COURSE_GENDERS | stated
    return {name: known[person_key(name)] for name in people if person_key(name) in known}


def _gather_photos(
    rows: Sequence[Row], folders: Sequence[Path], params: Params, skipped: list[Skip]
) -> dict[str, Path]:
    """The rows' photos by hash: those at hand in `folders`, whatever their names, and then downloads."""
    found = {}
    for path in (path for folder in folders if folder.is_dir() for path in list_images(folder)):
        try:
            with path.open("rb") as file:
                found[hashlib.file_digest(file, "sha256").hexdigest()] = path
        except OSError as error:
            skipped.append(Skip(str(path), UNREADABLE, error.strerror or "can't be opened"))
    missing = [row for row in rows if row.sha256 not in found]
    print(f"{len(rows) - len(missing)} of {len(rows)} listed photos are at hand.", flush=True)
    if not params.download:
        skipped += [Skip(row.where, NOT_DOWNLOADED, "download is off") for row in missing]
    elif missing:
        from facejob.jobs.facescrub.download import download, photo_path  # httpx is slow to import.

        failures = download(missing, PHOTOS, connections=params.connections, timeout=params.download_timeout)
        found |= {row.sha256: photo_path(PHOTOS, row.sha256) for row in missing if row not in failures}
        skipped += [failures[row] for row in missing if row.sha256 not in found]
    return found


def _decode(sources: Sequence[Source], skipped: list[Skip]) -> list[Face]:
    sizes: dict[int, tuple[int, int]] = {}

    def cut(index: int, photo: Image.Image) -> Image.Image:
        sizes[index] = photo.size
        return cut_out(photo, sources[index].box)

    paths = [source.path for source in sources]
    decoded = decode_images(paths, (SIDE, SIDE), lambda _, face: crop(face).convert("RGB"), cut=cut)
    skipped += [Skip(sources[index].where, UNREADABLE, why) for index, why in decoded.unreadable.items()]
    unique: dict[tuple[str, bytes], Face] = {}
    by_key = sorted(zip(decoded.kept, decoded.pixels, strict=True), key=lambda kept: _original_first(sources[kept[0]]))
    for index, pixels in by_key:
        face = Face(sources[index], pixels[:, :, 0], sizes[index])
        # A copy could land in both the training and the validation set.
        first = unique.setdefault((face.source.person, face.pixels.tobytes()), face)
        if first is not face:
            skipped.append(Skip(face.source.where, DUPLICATE, f"the same face as {first.source.where}"))
    return list(unique.values())


def _original_first(source: Source) -> tuple[int, str]:
    """`a` before `a (1)` and `Copy of a`."""
    return len(source.key), source.key


def _report(skipped: Sequence[Skip]) -> dict[str, int]:
    report_unreadable({skip.where: skip.reason for skip in skipped if skip.kind == UNREADABLE})
    counts = {kind: sum(skip.kind == kind for skip in skipped) for kind in KINDS}
    if skipped:
        write_csv(SKIPPED_LIST, [skip._asdict() for skip in skipped])
        found = ", ".join(f"{kind.replace('_', ' ')}: {count}" for kind, count in counts.items() if count)
        print(f"Left out ({found}); see {SKIPPED_LIST}.")
    else:
        SKIPPED_LIST.unlink(missing_ok=True)  # A resumed run may have inherited one.
    return counts
