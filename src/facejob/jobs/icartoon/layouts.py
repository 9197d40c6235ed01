"""Reading the data sets' folders and lists. No image is opened here."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from facejob.jobs.common.listing import list_folders, list_identities, list_images
from facejob.jobs.common.tables import read_text
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon.faces import Box, Face

_TRAIN, _TEST = "icartoonface_rectrain", "icartoonface_rectest"


def _find(root: Path, name: str) -> Path | None:
    """Within the folders that iCartoonFace's archives and their unpackers wrap around it."""
    places = ("", "personai_*/", "personai_*/personai_*/", "*[Cc]artoon*/", "*[Cc]artoon*/personai_*/")
    return root if root.name == name else next((path for at in places for path in root.glob(at + name)), None)


def _lines(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each line's place and fields. A last line that was cut off is dropped."""
    *lines, last = read_text(path).split("\n")
    whole = {len(line.split()) for line in lines[-1:]}
    is_cut = bool(last.strip() and lines and len(last.split()) < max(whole) and not last.lower().endswith(".jpg"))
    if is_cut:
        print(f"The last line of {path.name} is cut off, and was left out.")
    for number, line in enumerate(lines if is_cut else [*lines, last], 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield f"{path.name}, line {number}", line.replace("\\", "/").split()


def _box(fields: list[str], where: str) -> Box:
    try:
        x1, y1, x2, y2 = map(int, fields)
    except ValueError:
        raise JobError(f"{where}: {' '.join(fields)[:60]!r} is not a box. Write IMAGE x1 y1 x2 y2.") from None
    return x1, y1, x2, y2


def read_identities(root: Path) -> dict[str, list[Face]]:
    folder = _find(root, _TRAIN) or root
    listed = _find(root, f"{_TRAIN}_det.txt")
    boxes = {fields[0].lower(): _box(fields[1:], where) for where, fields in _lines(listed)} if listed else {}
    return {
        name: [Face(path, name, boxes.get(f"{name}/{path.name}".lower())) for path in paths]
        for name, paths in list_identities(folder).items()
    }


def read_official_test(root: Path) -> list[Face] | None:
    folder, listed = _find(root, _TEST), _find(root, f"{_TEST}_info.txt")
    if not folder or not listed:
        if folder:
            raise JobError(f"{_TEST} comes without {_TEST}_info.txt. Put that file beside it.")
        return None
    actual = {path.name.lower(): path for path in list_images(folder)}
    faces = {}
    for where, fields in _lines(listed):
        if len(fields) == 2:  # A pair for the official scorer.
            continue
        if len(fields) != 6:
            raise JobError(f"{where} has {len(fields)} fields. Write IMAGE x1 y1 x2 y2 IDENTITY.")
        path = actual.get(fields[0].lower(), folder / fields[0])
        faces[path] = Face(path, None if fields[5] == "-1" else fields[5], _box(fields[1:5], where))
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
    identity = None if cluster in (None, "") else str(cluster)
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
    ids = {line.partition("\t")[0].strip().strip('"') for line in read_text(path).split("\n")}
    return {name for name in ids if name and name.lower() != "id"}
