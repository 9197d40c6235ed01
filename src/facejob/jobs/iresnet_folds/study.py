"""The prepared study as later stages read it: every file is checked against the hash that prepare sealed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from facejob.jobs.common.contract import write_json
from facejob.jobs.common.seen import MARK_LENGTH, Seen
from facejob.jobs.common.tables import read_csv
from facejob.jobs.definition import JobError
from facejob.jobs.iresnet_folds.arrays import read_columns
from facejob.jobs.iresnet_folds.digests import file_digest, value_digest
from facejob.jobs.iresnet_folds.pairs import Ints, Pairs
from facejob.jobs.iresnet_folds.params import PAIRED_ROLES, Design, Params
from facejob.jobs.iresnet_folds.splits import Person

MANIFESTS = Path("prepare")
FACES = Path("faces.npy")
"""Outside the manifests' folder, so that summarize can take that folder alone."""
_SEAL = "study.json"


class _Seal(BaseModel):
    format: Literal[1] = 1
    design: dict[str, Any]
    sha256: dict[str, str]


def pairs_file(fold: int, role: str) -> str:
    return f"pairs_fold{fold}_{role}.csv"


def _manifest_names(design: Design) -> list[str]:
    pairs = [pairs_file(fold, role) for fold in range(design.folds) for role in PAIRED_ROLES]
    return ["people.csv", "images.csv", "conditions.csv", *pairs]


def seal_study(params: Params) -> None:
    paths = [FACES, *(MANIFESTS / name for name in _manifest_names(params))]
    seal = _Seal(design=params.settings(Design), sha256={path.name: file_digest(path) for path in paths})
    write_json(MANIFESTS / _SEAL, seal.model_dump())


@dataclass(frozen=True)
class Study:
    folder: Path
    seal: _Seal
    people: list[Person]
    owner: Ints
    """Each image's person, in ascending order."""
    subsets: dict[str, list[int]]
    """The people that each cell is trained on, by the cell's name."""
    _pairs: dict[tuple[int, str], Pairs] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path, params: Params) -> "Study":
        """`path` holds a prepare run's outputs, or is its manifests' folder."""
        folder = path if (path / _SEAL).exists() else path / MANIFESTS
        try:
            seal = _Seal.model_validate_json((folder / _SEAL).read_bytes())
        except (OSError, ValidationError):
            raise JobError(
                f"the prepared input has no readable {MANIFESTS / _SEAL}. Give a succeeded run of stage=prepare."
            ) from None
        if changes := params.changes_from(seal.design):
            raise JobError(
                f"the study was prepared with other settings: {changes}. "
                "Give every stage the same parameters, or prepare again."
            )
        for name in _manifest_names(params):
            _verify(folder / name, seal)
        rows = read_csv(folder / "people.csv", ["id", "gender", "collection", "images"])
        subsets = defaultdict(list)
        for row in read_csv(folder / "conditions.csv", ["cell", "person"]):
            subsets[row["cell"]].append(int(row["person"]))
        people = [Person(row["id"], row["gender"], row["collection"]) for row in rows]
        owner = np.repeat(np.arange(len(rows)), [int(row["images"]) for row in rows])
        return cls(folder, seal, people, owner, dict(subsets))

    @property
    def digest(self) -> str:
        return value_digest(self.seal.sha256)

    def pairs(self, fold: int, role: str) -> Pairs:
        if (fold, role) not in self._pairs:
            images = read_columns(self.folder / pairs_file(fold, role), np.int64, (0, 1))
            is_female = np.array([person.gender == "female" for person in self.people])
            self._pairs[fold, role] = Pairs.of(images, self.owner, is_female)
        return self._pairs[fold, role]

    @cached_property
    def marks(self) -> list[str]:
        """A short hash of each image."""
        return [row["pixels_sha256"][:MARK_LENGTH] for row in read_csv(self.folder / "images.csv", ["pixels_sha256"])]

    def seen_in(self, members: Iterable[int]) -> Seen:
        """The people's folder names, and a mark of each one's first image."""
        members = list(members)
        names = (self.people[member].id.rpartition("/")[2] for member in members)
        return Seen(frozenset(names), frozenset(self.marks[row] for row in np.searchsorted(self.owner, members)))

    def load_faces(self) -> NDArray[np.uint8]:
        path = self.folder.parent / FACES
        _verify(path, self.seal)
        faces: NDArray[np.uint8] = np.load(path, mmap_mode="r")
        return faces


def _verify(path: Path, seal: _Seal) -> None:
    if not path.is_file():
        raise JobError(f"the prepared input lacks {path.name}. Give the whole run of stage=prepare.")
    if file_digest(path) != seal.sha256.get(path.name):
        raise JobError(
            f"{path.name} has changed since the study was prepared. "
            "Make changes in the corrections or the parameters, and prepare again."
        )
