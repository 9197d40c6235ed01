"""What a fit leaves for the summary: a record of its state, and its scores."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from facejob.jobs.common.contract import write_json
from facejob.jobs.definition import JobError
from facejob.jobs.iresnet_folds.arrays import read_columns, write_columns
from facejob.jobs.iresnet_folds.digests import file_digest
from facejob.jobs.iresnet_folds.params import Cell, Params
from facejob.jobs.iresnet_folds.rates import Scored
from facejob.jobs.iresnet_folds.study import Study

CELLS = Path("cells")
RECORD = "cell.json"


class CellRecord(BaseModel):
    format: Literal[1] = 1
    condition: str
    fold: int
    seed: int | None
    status: Literal["running", "failed", "complete"] = "running"
    error: str | None = None
    select_auroc: float | None = None
    study_sha256: str
    checkpoint_source: str = ""
    weights_sha256: str = ""
    device: str = ""
    scores_sha256: dict[str, str] = {}
    settings: dict[str, Any]

    @property
    def cell(self) -> Cell:
        return Cell(self.condition, self.fold, self.seed)

    def save(self) -> None:
        write_json(CELLS / self.cell.name / RECORD, self.model_dump())

    def save_scores(self, role: str, scored: Scored) -> None:
        path = _scores_file(CELLS / self.cell.name, role)
        first, second = scored.pairs.images.T
        write_columns(path, {"image_a": first, "image_b": second, "score": scored.scores})
        self.scores_sha256[role] = file_digest(path)

    def read_scores(self, folder: Path, role: str, study: Study) -> Scored:
        path = _scores_file(folder, role)
        if not path.is_file() or file_digest(path) != self.scores_sha256[role]:
            raise JobError(f"{path.name} of {self.cell.name} is missing or was changed. Run that fit again.")
        return Scored(study.pairs(self.fold, role), read_columns(path, np.float64, (2,)))


def _scores_file(folder: Path, role: str) -> Path:
    return folder / f"scores_{role}.csv"


def find_records(folders: Iterable[Path], study: Study, params: Params, remedy: str) -> list[tuple[Path, CellRecord]]:
    """Every record under `folders`, with its folder. One from other settings or data is refused."""
    found = []
    for folder in folders:
        # Unlike Path.rglob, this follows links, as which a sweep's runs may be staged.
        for name in sorted(glob.glob(f"**/{RECORD}", root_dir=folder, recursive=True)):
            try:
                record = CellRecord.model_validate_json((folder / name).read_bytes())
            except ValidationError:
                raise JobError(f"{folder.name}/{name} is not a fit's record. {remedy}") from None
            if changes := params.changes_from(record.settings):
                raise JobError(f"{record.cell.name} was run with other settings: {changes}. {remedy}")
            if record.study_sha256 != study.digest or record.cell not in params.cells():
                raise JobError(f"{record.cell.name} was run on other images or manifests. {remedy}")
            found.append(((folder / name).parent, record))
    return found
