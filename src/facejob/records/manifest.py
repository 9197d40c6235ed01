"""The list of a run's verified files."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import NonNegativeInt, StringConstraints, model_validator

from facejob.records.base import Record, Sha256

MANIFEST_PATTERN = r"manifests/[0-9]{8}-[0-9a-f]{64}\.json"


@dataclass(slots=True, kw_only=True)
class Entry:
    """One version of a file. It is a dataclass because a run may have a million."""

    path: str
    path_hex: str | None = None
    """The name's bytes, where they are not UTF-8."""
    size: NonNegativeInt
    sha256: Sha256
    key: Annotated[str, StringConstraints(pattern=r"^(files|packs)/[0-9a-f]+/[A-Za-z0-9_-][A-Za-z0-9._-]*$")]
    """Relative to the manifest's run or input."""
    offset: NonNegativeInt | None = None
    """Where the bytes start, if the key is a tar of small files."""
    modified: float = 0
    version: int = 1
    complete: bool = True
    inherited: bool = False

    @property
    def name(self) -> str:
        return os.fsdecode(bytes.fromhex(self.path_hex)) if self.path_hex else self.path

    def is_within(self, path: str) -> bool:
        """Whether it is that file, or in that folder. All are within the empty path."""
        return not path or f"{self.name}/".startswith(f"{path}/")


class Manifest(Record):
    sequence: int = 0
    files: list[Entry]

    @model_validator(mode="after")
    def _names_stay_inside(self) -> "Manifest":
        for entry in self.files:
            if "\0" in entry.name or not {"", ".", ".."}.isdisjoint(entry.name.split("/")):
                raise ValueError(f"the path {entry.path!r} leaves its folder")
        return self


def current_versions(entries: Iterable[Entry]) -> list[Entry]:
    """For each path, its newest complete version, or else its newest suspect one."""
    ranked = sorted(entries, key=lambda entry: (entry.path, entry.complete, entry.version))
    return list({entry.name: entry for entry in ranked}.values())


def tree_digest(hashes: Iterable[tuple[str, str]]) -> str:
    """One SHA-256 for a set of (name, SHA-256)."""
    lines = sorted(os.fsencode(f"{name}\0{sha256}\n") for name, sha256 in hashes)
    return hashlib.sha256(b"".join(lines)).hexdigest()
