"""Read labels and splits from a folder's layout or its manifest.csv."""

import os
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import TypeVar

from facejob.jobs.common.tables import Row, read_csv
from facejob.jobs.common.vision.listing import list_folders, list_images
from facejob.jobs.definition import JobError
from facejob.jobs.face_or_not.examples import Collection, Example, check_examples, parse_label, parse_split

MANIFEST = "manifest.csv"
Value = TypeVar("Value")


def holds_parquet(root: Path) -> bool:
    """True for a copy of a Hub data set. A stray Parquet file beside folders of images doesn't count."""
    return any(root.glob("**/*.parquet")) and not _folder_examples(root, _image_names(root))


def find_examples(root: Path) -> Collection:
    if not root.is_dir():
        raise JobError(
            f"{root.name} is not a folder. Give --input data the folder that holds face/ and no_face/, "
            "unpacked if it is an archive."
        )
    top = _inside_wrappers(root)
    names = _image_names(top)
    if manifest := _manifest_in(top):
        examples, passed_over = _manifest_examples(top, manifest, names), f"that {MANIFEST} doesn't list"
    else:
        examples, passed_over = _folder_examples(top, names), "outside face/ and no_face/"
    if not examples:
        found = ", ".join(f"{folder.name}/" for folder in list_folders(top)[:5]) or "no folders"
        raise JobError(
            f"no labelled images in {root} (it has {found}). Put them in face/ and no_face/, "
            f"or list them in {MANIFEST} with the columns path and label."
        )
    check_examples(examples)
    unused = sorted(set(names) - {example.name for example in examples})
    notes = [f"Ignored {len(unused)} image(s) {passed_over}, such as {unused[0]}."] if unused else []
    return Collection(examples, notes)


def _inside_wrappers(root: Path) -> Path:
    """Unpacking an archive often adds one folder around the data."""
    folders = list_folders(root)
    if len(folders) == 1 and not _manifest_in(root) and _from_folders(f"{folders[0].name}/_") == (None, None):
        return folders[0]
    return root


def _manifest_in(folder: Path) -> Path | None:
    return next((folder / name for name in sorted(os.listdir(folder)) if name.lower() == MANIFEST), None)


def _image_names(root: Path) -> list[str]:
    depth = len(root.parts)
    return ["/".join(path.parts[depth:]) for path in list_images(root)]


def _from_folders(name: str) -> tuple[int | None, str | None]:
    """The label and split in `face/...`, `train/face/...` or `face/train/...`."""
    first, second, *_ = [*name.split("/")[:-1], "", ""]
    if split := parse_split(first):
        return parse_label(second), split
    label = parse_label(first)
    return label, None if label is None else parse_split(second)


def _folder_examples(root: Path, names: list[str]) -> list[Example]:
    placed = ((name, *_from_folders(name)) for name in names)
    return [Example(name, root / name, label, split) for name, label, split in placed if label is not None]


def _manifest_examples(root: Path, manifest: Path, names: list[str]) -> list[Example]:
    # macOS and spreadsheets spell accented names differently.
    known = {unicodedata.normalize("NFC", name): name for name in names}
    lines: dict[str, int] = {}
    examples = []
    for row in read_csv(manifest, ["path"]):
        name = _listed_image(row, known)
        if (first := lines.setdefault(name, row.line)) != row.line:
            raise _fault(row, f"{name} is already on line {first}. Remove one of the rows.")
        folder_label, folder_split = _from_folders(name)
        label = _cell(row, "label", parse_label, folder_label, "face or no_face")
        if label is None:
            raise _fault(row, f"{name} has no label. Put face or no_face in a column named label.")
        split = _cell(row, "split", parse_split, folder_split, "train, validation or test")
        examples.append(Example(name, root / name, label, split, row["source_image_id"] or row["source"]))
    return sorted(examples, key=lambda example: example.name)


def _listed_image(row: Row, known: Mapping[str, str]) -> str:
    """Only images found under the folder can be named, so a path can't lead out of it."""
    path = PurePosixPath(unicodedata.normalize("NFC", row["path"]).replace("\\", "/"))
    if name := known.get(str(path)):
        return name
    raise _fault(row, f"there is no image {row['path']!r}. Give its path relative to {MANIFEST}, or remove the row.")


def _cell(
    row: Row, column: str, parse: Callable[[str], Value | None], by_folder: Value | None, choices: str
) -> Value | None:
    if not row[column]:
        return by_folder
    value = parse(row[column])
    if value is None:
        raise _fault(row, f"{row[column]!r} is not a {column}. Use {choices}.")
    if by_folder not in (None, value):
        raise _fault(row, f"the {column} {row[column]!r} contradicts the folder of {row['path']}. Correct one of them.")
    return value


def _fault(row: Row, message: str) -> JobError:
    return JobError(f"{MANIFEST}, line {row.line}: {message}")
