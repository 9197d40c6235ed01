"""The FaceScrub lists: a face a line, with its photo's URL, box and hash."""

import csv
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from facejob.jobs.common.tables import read_text
from facejob.jobs.definition import JobError
from facejob.jobs.facescrub.skipped import DUPLICATE, MALFORMED, Skip

LAYOUT = "name, image id, face id, URL, x1,y1,x2,y2 and SHA-256, separated by tabs"
BOX = re.compile(" *, *".join([r"(-?\d{1,6})"] * 4), re.ASCII)
SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Row:
    name: str
    gender: str
    url: str
    box: tuple[int, ...]
    sha256: str
    where: str


@dataclass
class Lists:
    rows: list[Row] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)


def display_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split())


def person_key(name: str) -> str:
    """`jo_doe` in a folder's name and `Jo Doe` in a list are one person."""
    return display_name(name).casefold()


def find_lists(folder: Path) -> dict[Path, str]:
    """Each list in the folder with its gender, which only the file's name gives."""
    found = {}
    for path in sorted(folder.iterdir()):
        name = path.name.lower()
        is_list = name.endswith((".txt", ".tsv")) or (name.startswith("facescrub") and name.endswith(".csv"))
        if is_list and not name.startswith(".") and path.is_file():
            if "actress" in name and "actor" in name:
                raise JobError(f"{path.name} could hold either gender. Give one list of each, named for it.")
            if "actress" in name:
                found[path] = "female"
            elif "actor" in name:
                found[path] = "male"
    return found


def _fields(line: str) -> list[str]:
    """A spreadsheet adds empty columns, quotes the box for its commas, and may save another separator."""
    try:
        cells = (
            line.split("\t") if "\t" in line else max((next(csv.reader([line], delimiter=d)) for d in ";,"), key=len)
        )
    except csv.Error as error:
        raise ValueError(str(error)) from None
    return [cell.strip().strip('"').strip() for cell in cells]


def parse_row(line: str, gender: str, where: str) -> Row:
    fields = _fields(line.strip())
    if len(fields) < 6:
        raise ValueError(f"has {len(fields)} of 6 fields")
    name, _, _, url, box, sha256 = fields[:6]
    if not (corners := BOX.fullmatch(box)):
        raise ValueError(f"the box {box[:40]!r} is not x1,y1,x2,y2")
    x1, y1, x2, y2 = map(int, corners.groups())
    if x2 <= x1 or y2 <= y1:
        raise ValueError(f"the box {box} is empty")
    if not SHA256.fullmatch(sha256.lower()):
        raise ValueError("the hash is not 64 hex digits")
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("the URL is not http or https")
    if not display_name(name):
        raise ValueError("the name is empty")
    return Row(display_name(name), gender, url, (x1, y1, x2, y2), sha256.lower(), where)


def read_lists(files: dict[Path, str]) -> Lists:
    lists = Lists()
    seen: set[tuple[str, str]] = set()
    genders: dict[str, str] = {}
    for path, gender in files.items():
        usable = False
        for number, line in enumerate(read_text(path).split("\n"), start=1):
            if not line.strip():
                continue
            where = f"{path.name}:{number}"
            try:
                row = parse_row(line, gender, where)
            except ValueError as error:
                if not line.lstrip('\t "').lower().startswith(("name", "#")):
                    lists.skipped.append(Skip(where, MALFORMED, str(error)))
                continue
            usable = True
            person = person_key(row.name)
            if genders.setdefault(person, gender) != gender:
                raise JobError(f"{where}: {row.name} is among both actors and actresses. Keep one of the two.")
            # A photo that is listed twice could land in both the training and the validation set.
            if (person, row.sha256) in seen:
                lists.skipped.append(Skip(where, DUPLICATE, "this photo is already listed"))
            else:
                seen.add((person, row.sha256))
                lists.rows.append(row)
        if not usable:
            raise JobError(f"{path.name} has no usable line. Each line needs {LAYOUT}.")
    return lists
