"""Reading the data sets' folders and lists. No image is opened here."""

import json
import math
import re
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from facejob.jobs.common.tables import SEPARATOR, listed_lines, read_csv, read_text, slug
from facejob.jobs.common.vision.listing import IMAGE_SUFFIXES, list_folders, list_identities, list_images
from facejob.jobs.definition import JobError

_TRAIN, _TEST = "icartoonface_rectrain", "icartoonface_rectest"
_LINE = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))(?:{SEPARATOR}(.*))?", re.IGNORECASE)

Box = tuple[float, float, float, float]


class Face(NamedTuple):
    path: Path
    identity: str | None
    """None for a distractor."""
    box: Box | None = None
    group: str = ""
    """The movie or scene within which it is compared."""


def _find(root: Path, name: str) -> Path | None:
    """Within the folders that iCartoonFace's archives and their unpackers wrap around it."""
    places = ("", "personai_*/", "personai_*/personai_*/", "*[Cc]artoon*/", "*[Cc]artoon*/personai_*/")
    return root if root.name == name else next((path for at in places for path in root.glob(at + name)), None)


def _lines(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each line's place and fields, of which the first is an image. A last line that was cut off is dropped."""
    lines, before = list(listed_lines(path)), 0
    may_be_cut = not read_text(path).endswith("\n")
    for number, (where, line) in enumerate(lines, 1):
        found = _LINE.fullmatch(line.replace("\\", "/"))
        fields = [found[1], *filter(None, re.split(SEPARATOR, found[2] or ""))] if found else []
        if may_be_cut and number == len(lines) and len(fields) < before and not _is_pair(fields):
            print(f"The last line of {path.name} is cut off, and was left out.", file=sys.stderr)
        elif fields:
            before = len(fields)
            yield where, fields
        elif before:  # Before the first image, it is a title or the names of columns.
            raise JobError(f"{where}: {line[:60]!r} doesn't begin with an image's file name.")


def _is_pair(fields: list[str]) -> bool:
    """The official scorer's lines, which we don't use."""
    return len(fields) == 2 and bool(_LINE.fullmatch(fields[1]))


def _box(fields: list[str], where: str) -> Box:
    try:
        x1, y1, x2, y2 = (round(float(field)) for field in fields)
    except (ValueError, OverflowError):
        raise JobError(f"{where}: {' '.join(fields)[:60]!r} is not a box. Write IMAGE x1 y1 x2 y2.") from None
    if (x2 <= x1 or y2 <= y1) and any(re.fullmatch(r"\d\.\d{3}", field) for field in fields):
        raise JobError(f"{where}: the box {' '.join(fields)} is empty. Write it without points between thousands.")
    return x1, y1, x2, y2


def _image_key(name: str) -> str:
    return unicodedata.normalize("NFC", "/".join(name.lower().split("/")[-2:]))


def read_identities(root: Path) -> dict[str, list[Face]]:
    identities = list_identities(_find(root, _TRAIN) or root)
    listed = _find(root, f"{_TRAIN}_det.txt")
    boxes = {_image_key(fields[0]): _box(fields[1:], where) for where, fields in _lines(listed)} if listed else {}
    faces = {
        name: [Face(path, name, boxes.get(_image_key(f"{name}/{path.name}"))) for path in paths]
        for name, paths in identities.items()
    }
    if listed:
        _check_boxed([face for own in faces.values() for face in own], listed.name)
    elif _find(root, _TRAIN):
        raise JobError(
            f"{_TRAIN} comes without {_TRAIN}_det.txt. Put that file beside it, or rename the folder if its "
            "images are cropped already."
        )
    return faces


def _check_boxed(faces: list[Face], listed: str) -> None:
    """The study uses an image whole if it has no box. Many such images mean that the list is damaged."""
    if whole := [face for face in faces if not face.box]:
        said = (
            f"{listed} has no box for {len(whole):,} of {len(faces):,} images, such as {_image_key(str(whole[0].path))}"
        )
        if len(whole) > len(faces) / 4:
            raise JobError(f"{said}. It may be empty or cut off: fetch it again.")
        print(f"{said}. They are used whole.", file=sys.stderr)


def read_official_test(root: Path) -> list[Face] | None:
    folder, listed = _find(root, _TEST), _find(root, f"{_TEST}_info.txt")
    if not folder or not listed:
        if folder:
            raise JobError(f"{_TEST} comes without {_TEST}_info.txt. Put that file beside it.")
        return None
    actual = {path.name.lower(): path for path in list_images(folder)}
    faces = {}
    for where, fields in _lines(listed):
        if _is_pair(fields):
            continue
        if len(fields) != 6:
            raise JobError(f"{where} has {len(fields)} fields. Write IMAGE x1 y1 x2 y2 IDENTITY.")
        path = actual.get(fields[0].lower(), folder / fields[0])
        identity = _number_or_text(fields[5])
        faces[path] = Face(path, None if identity == "-1" else identity, _box(fields[1:5], where))
    if not any(face.identity is None for face in faces.values()):
        raise JobError(f"{listed.name} lists no distractor (identity -1).")
    return list(faces.values())


def read_film(root: Path) -> list[Face]:
    path = root / "annotations.json"
    try:
        movies = json.loads(read_text(path))
        return [
            _film_face(root, str(movie["movie_id"]), frame, face)
            for movie in movies
            for frame, faces in movie.items()
            if isinstance(faces, list)
            for face in faces
        ]
    except json.JSONDecodeError as error:
        raise JobError(f"{path.name}, line {error.lineno} is not valid JSON ({error.msg}).") from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise JobError(
            f"{path.name} must be a list of movies, each with movie_id and, by frame, a list of faces with "
            f"x, y, w and h ({type(error).__name__}: {error})."
        ) from None


def _film_face(root: Path, movie: str, frame: str, face: dict[str, Any]) -> Face:
    x, y, width, height = (float(face[key]) for key in "xywh")
    if not math.isfinite(x + y + width + height):
        raise ValueError(f"the box in {frame} is not finite")
    cluster = face.get("cluster_id")
    identity = None if cluster in (None, "") else _number_or_text(str(cluster))
    return Face(root / "images" / movie / frame, identity, (x, y, x + width, y + height), movie)


def read_tracks(root: Path) -> list[Face]:
    """A face's identity is its track and its group is its scene. A track's faces are in order of frame."""

    def frame_number(path: Path) -> tuple[float, str]:
        return int(path.stem) if path.stem.isdecimal() else math.inf, path.name

    return [
        Face(path, f"{movie.name}/{track.name}", None, f"{movie.name}/{scene.name}")
        for movie in list_folders(root)
        for scene in list_folders(movie)
        for track in list_folders(scene)
        for path in sorted(list_images(track), key=frame_number)
    ]


def read_allowed_movies(path: Path) -> set[str]:
    """The column `id`, or without a header the first one. Compare it with `movie_key`."""
    rows = [re.split(r"[\t,;|]", line) for _, line in listed_lines(path)]
    has_header = any(slug(cell) == "id" for row in rows for cell in row)
    cells = [row["id"] for row in read_csv(path, ["id"])] if has_header else [row[0] for row in rows]
    ids = {movie_key(cell) for cell in cells if cell}
    if not ids:
        raise JobError(f"{path.name} lists no movie. Put their ids in a column named id.")
    return ids


def movie_key(name: str) -> str:
    return slug(_number_or_text(name))


def _number_or_text(text: str) -> str:
    """A spreadsheet drops leading zeros, and may add decimals."""
    number = re.fullmatch(r"(-?)0*(\d+)(?:\.0+)?", text.strip())
    return number[1] + number[2] if number else text.strip()
