"""The list of a run's verified files, and the restore points among them."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import NonNegativeInt, StringConstraints, model_validator

from facejob.records.base import RUN_ID_PATTERN, Model, Record, Sha256

NUMBERED_PATTERN = r"[0-9]{8}-[0-9a-f]{64}\.json"
MANIFEST_PATTERN = f"manifests/{NUMBERED_PATTERN}"
Key = Annotated[str, StringConstraints(pattern=r"^(files|packs)/[0-9a-f]+/[A-Za-z0-9_-][A-Za-z0-9._-]*$")]
Origin = Annotated[str, StringConstraints(pattern=f"^(runs/{RUN_ID_PATTERN}|inputs/[0-9a-f]{{64}})/$")]


@dataclass(slots=True, frozen=True)
class Segment:
    key: Key
    size: NonNegativeInt


@dataclass(slots=True, kw_only=True)
class FileEntry:
    """One version of a file. It is a dataclass because a run may have a million."""

    path: str
    path_hex: str | None = None
    """The name's bytes, where they are not UTF-8."""
    size: NonNegativeInt
    sha256: Sha256
    key: Key
    """Relative to the manifest's run or input, or to `origin`."""
    offset: NonNegativeInt | None = None
    """Where the bytes start, if the key is a tar of small files."""
    modified: float = 0
    version: int = 1
    complete: bool = True
    inherited: bool = False
    since: int | None = None
    until: int | None = None
    """It is in the restore points from `since` up to, but without, `until`."""
    origin: Origin | None = None
    """Where an inherited file lies until the run has its own copy."""
    segments: list[Segment] | None = None
    """The pieces of a file that is still growing."""
    kept_segments: NonNegativeInt | None = None
    """In a change: how many segments of the path's last version come before `segments`."""
    pieces: Sha256 | None = None
    """Of a large file's list of pieces, which lies beside its `key`."""
    link: bool | None = None
    """A link to a folder. The content is its target."""

    @property
    def name(self) -> str:
        return os.fsdecode(bytes.fromhex(self.path_hex)) if self.path_hex else self.path

    @property
    def pieces_key(self) -> str | None:
        return self.pieces and pieces_key(self.pieces)

    @property
    def keys(self) -> list[str]:
        """Of all its objects. Other entries may share them."""
        keys = [segment.key for segment in self.segments] if self.segments else [self.key]
        return [*keys, pieces_key(self.pieces)] if self.pieces else keys

    @property
    def is_current(self) -> bool:
        return self.since is not None and self.until is None

    def is_in(self, point: "Point") -> bool:
        return self.since is not None and self.since <= point.number < (self.until or point.number + 1)

    def is_within(self, path: str) -> bool:
        """Whether it is that file, or in that folder. All are within the empty path."""
        return not path or f"{self.name}/".startswith(f"{path}/")


def pieces_key(sha256: str) -> str:
    return f"pieces/{sha256}"


class Point(Model):
    """A state that the job's folder really had, less any unfinished save."""

    number: int
    at: float
    """When its newest save was written."""
    weight: int = 2
    """2 if it has a model, 1 if it has other saved state, and 0 if it has only logs, pictures and settings."""
    certain: bool = True
    """False if its save lacked a file of the one before, and was accepted because the job moved on."""
    pinned: bool = False
    """It was given to a job that did not use it."""


class Manifest(Record):
    format: Literal[1, 2] = 1  # type: ignore[assignment]
    """An uploaded input has no points, and stays in format 1."""
    sequence: int = 0
    files: list[FileEntry]
    points: list[Point] = []
    folders: list[str] = []
    """The paths that the job's folder has had, in this run and in those that it resumed."""

    @model_validator(mode="after")
    def _names_stay_inside(self) -> "Manifest":
        for entry in self.files:
            if "\0" in entry.name or not {"", ".", ".."}.isdisjoint(entry.name.split("/")):
                raise ValueError(f"the path {entry.path!r} leaves its folder")
        return self

    @property
    def weight(self) -> int:
        """About how many entries' worth of text it is."""
        return len(self.files) + sum(len(entry.segments) for entry in self.files if entry.segments) // 4

    def restore_point(self) -> tuple[Point, list[FileEntry]] | None:
        """In format 1, the last complete version of each file stands for one."""
        if self.format > 1:
            return (self.points[-1], [entry for entry in self.files if entry.is_current]) if self.points else None
        files = [entry for entry in current_versions(self.files) if entry.complete]
        return (Point(number=1, at=max(entry.modified for entry in files)), files) if files else None


class Change(Manifest):
    """What differs from the manifest before. `files` has all kept versions of each path that it names."""

    removed: list[str] = []
    """A name that is not ASCII is a slash, and then its bytes in hex."""

    @staticmethod
    def spelled(name: str) -> str:
        return name if name.isascii() else f"/{os.fsencode(name).hex()}"


def with_changes(manifest: Manifest, changes: Iterable[Change]) -> Manifest:
    versions, last = by_name(manifest.files), manifest
    for change in changes:
        for name in change.removed:
            versions.pop(os.fsdecode(bytes.fromhex(name[1:])) if name.startswith("/") else name, None)
        for entry in change.files:
            if entry.kept_segments:
                before = versions[entry.name][-1].segments or []
                entry.segments, entry.kept_segments = [*before[: entry.kept_segments], *(entry.segments or ())], None
        versions |= by_name(change.files)
        last = change
    files = [entry for entries in versions.values() for entry in entries]
    return manifest.model_copy(update={"sequence": last.sequence, "points": last.points, "files": files})


def by_name(entries: Iterable[FileEntry]) -> dict[str, list[FileEntry]]:
    """Oldest first."""
    versions: dict[str, list[FileEntry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.version):
        versions.setdefault(entry.name, []).append(entry)
    return versions


def current_versions(entries: Iterable[FileEntry], *, with_deleted: bool = False) -> list[FileEntry]:
    """For each path, its newest complete version, or else its newest unfinished one."""
    current = []
    for versions in by_name(entries).values():
        chosen = next((entry for entry in reversed(versions) if entry.complete), versions[-1])
        if chosen.until is None:
            current.append(chosen)
        elif with_deleted or not versions[-1].complete:
            current.append(versions[-1])
    return sorted(current, key=lambda entry: entry.path)


def tree_digest(hashes: Iterable[tuple[str, str]]) -> str:
    """One SHA-256 for a set of (name, SHA-256)."""
    lines = sorted(os.fsencode(f"{name}\0{sha256}\n") for name, sha256 in hashes)
    return hashlib.sha256(b"".join(lines)).hexdigest()
