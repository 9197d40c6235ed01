"""Read who is in the study: the gender metadata, with the corrections applied."""

import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from facejob.jobs.common.tables import read_csv, read_text
from facejob.jobs.definition import JobError

GENDERS = ("male", "female")
DEFAULT_FILES = ("identities.csv", "identities.json")
_SPELLINGS = dict.fromkeys(("male", "m", "man"), "male") | dict.fromkeys(("female", "f", "woman"), "female")
_ID_COLUMNS = ("id", "identity")


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _Listed(_Fields):
    id: str
    gender: str | None = None


class _Correction(_Fields):
    path: str | None = None
    gender: str | None = None
    person_id: str | None = None
    exclude: bool = False


Fields = TypeVar("Fields", bound=_Fields)


@dataclass(frozen=True)
class Entry:
    """One folder of one person."""

    id: str
    person: str
    gender: str
    collection: str
    folder: Path


@dataclass(frozen=True)
class Roster:
    entries: list[Entry]
    excluded: dict[str, Path]
    """The ids that a correction excludes, with their folders."""
    corrections: dict[str, dict[str, Any]]


def read_roster(root: Path, metadata: Path | None = None, corrections: Path | None = None) -> Roster:
    if not root.is_dir():
        raise JobError(f"the data input, {root.name}, is not a folder. Give the folder that holds the people.")
    metadata = metadata or _default_metadata(root)
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    for where, listed in _read_listing(metadata):
        labels[_relative(listed.id, where)][where] = listed.gender or ""
    if not labels:
        raise JobError(f"{metadata.name} lists nobody. Add an id and a gender for each person.")
    fixes = _read_corrections(corrections, labels) if corrections else {}
    people = _merged_people(fixes, labels)

    entries, excluded = [], {}
    for name, genders in sorted(labels.items()):
        fix, where = fixes.get(name, _Correction()), next(iter(genders))
        path = _relative(fix.path, f"the correction for {name}") if fix.path else name
        if fix.exclude:
            excluded[name] = root / path
            continue
        gender = _gender(name, {f"the correction for {name}": fix.gender} if fix.gender else genders)
        collection = str(PurePosixPath(name).parent)
        entries.append(Entry(name, people.get(name, name), gender, collection, _folder(root, path, where)))
    _require_consistent(entries)
    return Roster(entries, excluded, {name: fix.model_dump(exclude_unset=True) for name, fix in fixes.items()})


def _default_metadata(root: Path) -> Path:
    found = [root / name for name in DEFAULT_FILES if (root / name).is_file()]
    if len(found) != 1:
        raise JobError(
            f"the data folder holds {'both' if found else 'neither'} of {' and '.join(DEFAULT_FILES)}. "
            "Name the file of ids and genders with --input metadata=FILE."
        )
    return found[0]


def _read_listing(path: Path) -> Iterator[tuple[str, _Listed]]:
    if read_text(path).lstrip().startswith(("[", "{")):
        items = _read_json(path)
        if not isinstance(items, list):
            raise JobError(f'{path.name} must be a list, such as [{{"id": "setA/p1", "gender": "female"}}].')
        for number, item in enumerate(items, 1):
            where = f"{path.name}, entry {number}"
            yield where, _validated(_Listed, item, where)
        return
    rows = read_csv(path, ["gender"])
    columns = {column for row in rows for column in row.cells}
    id_columns = [column for column in _ID_COLUMNS if column in columns]
    if rows and len(id_columns) != 1:
        raise JobError(f"{path.name} needs exactly one column named id or identity, with each folder's path.")
    # Other columns are notes, but ignoring one of these would leave the study silently uncorrected.
    if misplaced := sorted(columns & _Correction.model_fields.keys() - {"gender"}):
        raise JobError(f"{path.name} has the column {misplaced[0]}. Move it to --input corrections=FILE.")
    for row in rows:
        yield f"{path.name}, line {row.line}", _Listed(id=row[id_columns[0]], gender=row["gender"])


def _read_corrections(path: Path, known: Collection[str]) -> dict[str, _Correction]:
    items = _read_json(path)
    if not isinstance(items, dict):
        raise JobError(f'{path.name} must be keyed by id, such as {{"setA/p1": {{"exclude": true}}}}.')
    fixes = {}
    for key, item in items.items():
        name = _relative(key, path.name)
        if name not in known:
            raise JobError(
                f"{path.name} corrects the unknown id {key!r}{_suggestion(name, known)}. Use an id from the metadata."
            )
        if name in fixes:
            raise JobError(f"{path.name} corrects {name} twice. Join the two entries.")
        fixes[name] = _validated(_Correction, item, f"{path.name}, {name}")
    return fixes


def _read_json(path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise JobError(f"{path.name} has the key {repeated[0]!r} twice in one object. Keep one.")
        return dict(pairs)

    try:
        return json.loads(read_text(path), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise JobError(
            f"{path.name}, line {error.lineno}, column {error.colno} is not valid JSON ({error.msg}). "
            "Check for comments, single quotes and trailing commas."
        ) from None


def _validated(model: type[Fields], item: object, where: str) -> Fields:
    try:
        return model.model_validate(item)
    except ValidationError as error:
        fault = max(error.errors(), key=lambda fault: fault["type"] == "extra_forbidden")
        if not fault["loc"]:
            cause = "not an object"
        elif fault["type"] == "extra_forbidden":
            cause = f"unknown field {fault['loc'][0]!r}"
        else:
            cause = f"{fault['loc'][0]}: {fault['msg'].lower()}"
        raise JobError(f"{where}: {cause}. Use the fields {', '.join(model.model_fields)}.") from None


def _relative(text: str, where: str) -> str:
    path = PurePosixPath(unicodedata.normalize("NFC", text.strip().replace("\\", "/")))
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise JobError(f"{where}: {text!r} is not a folder inside the data input. Give its relative path.")
    return str(path)


def _merged_people(fixes: dict[str, _Correction], known: Collection[str]) -> dict[str, str]:
    """A merge that silently fails would put one person in two roles, so doubtful ones are refused."""
    people = {
        name: _relative(fix.person_id, f"the correction for {name}") for name, fix in fixes.items() if fix.person_id
    }
    uses = Counter(people.values())
    for name, person in people.items():
        if people.get(person, person) != person:
            raise JobError(
                f"{name} is merged into {person}, which is merged into {people[person]}. "
                "Give all of them the same person_id."
            )
        if person not in known and uses[person] == 1:
            raise JobError(
                f"{name} has the unknown person_id {person!r}{_suggestion(person, known)}, which merges "
                "nothing. Use the other folder's id, or give both the same person_id."
            )
    return people


def _gender(name: str, labels: dict[str, str]) -> str:
    found = {}
    for where, label in labels.items():
        if not (gender := _SPELLINGS.get(label.strip().lower())):
            fault = f"has the gender {label!r}" if label.strip() else "has no gender"
            raise JobError(f"{where}: {name} {fault}. Write male or female, or exclude it in the corrections.")
        found[gender] = where
    if len(found) > 1:
        raise JobError(
            f"{name} has conflicting genders: male in {found['male']} and female in {found['female']}. "
            "Keep one, or set it in the corrections."
        )
    return next(iter(found))


def _folder(root: Path, path: str, where: str) -> Path:
    for spelling in (path, unicodedata.normalize("NFD", path)):  # macOS decomposes accents in file names.
        try:
            if (root / spelling).is_dir():
                return root / spelling
        except OSError:
            break
    nearby = [str(other.relative_to(root)) for other in root.glob("*/" * path.count("/") + "*")]
    raise JobError(
        f"{where}: the data input has no folder {path!r}{_suggestion(path, nearby)}. "
        "Fix the id, or give it a path or exclude it in the corrections."
    )


def _require_consistent(entries: list[Entry]) -> None:
    by_person: dict[str, Entry] = {}
    by_folder = {entry.folder: entry for entry in entries}
    for entry in entries:
        if (first := by_person.setdefault(entry.person, entry)).gender != entry.gender:
            raise JobError(
                f"the person {entry.person} has conflicting genders: {first.id} is {first.gender} and "
                f"{entry.id} is {entry.gender}. Correct one gender, or don't merge them."
            )
        for folder in (entry.folder, *entry.folder.parents):
            if (other := by_folder.get(folder, entry)) is not entry:
                raise JobError(
                    f"the folder of {entry.id} is, or lies inside, the folder of {other.id}. "
                    "Exclude one of them in the corrections, or correct its path."
                )


def _suggestion(name: str, known: Collection[str]) -> str:
    close = get_close_matches(name, list(known), 1)
    return f" (did you mean {close[0]!r}?)" if close else ""
