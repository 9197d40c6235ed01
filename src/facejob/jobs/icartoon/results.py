"""The Markdown and LaTeX tables, over this run's rows and those of earlier runs."""

import glob
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from facejob.jobs.common.card import as_text
from facejob.jobs.common.contract import write_json, write_text
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon.params import Model, Variant

RESULTS = "results.json"
TestSet = Literal["icartoonface", "film", "held_out"]
_COLUMNS = {"baseline": "Base", "fine-tuned": "FT", "identity+tracks/train": "I+T/Train", "identity+tracks": "I+T"}


class Row(BaseModel, frozen=True):
    model: Model
    variant: Variant
    padding: float
    dataset: TestSet
    correct: int
    total: int
    interval: tuple[float, float] | None
    images_per_second: float
    timestamp: str
    sample: bool

    @property
    def percent(self) -> str:
        return f"{100 * self.correct / self.total:.2f}"


def read_rows(folders: Iterable[Path]) -> list[Row]:
    rows: list[Row] = []
    for folder in folders:
        for name in glob.glob(RESULTS, root_dir=folder) + glob.glob(f"*/{RESULTS}", root_dir=folder):
            try:
                rows += map(Row.model_validate, json.loads((folder / name).read_bytes())["rows"])
            except (ValidationError, ValueError, KeyError, TypeError):
                raise JobError(f"{name} was not written by icartoon. Give runs or sweeps of this job.") from None
    return rows


def write_tables(every: Iterable[Row]) -> None:
    rows = sorted(dict.fromkeys(every), key=lambda row: row.timestamp)
    if not rows:
        raise JobError(f"the inputs hold no {RESULTS}. Give runs or sweeps of this job.")
    write_json(RESULTS, {"format": 1, "rows": [row.model_dump() for row in rows]})
    lines = ["| Model | Dataset | Rank@1 | 95% CI | Correct/Total | im/s | Timestamp |", "|---" * 7 + "|"]
    for row in rows:
        interval = "[{:.2%}, {:.2%}]".format(*row.interval) if row.interval else "--"
        lines.append(
            f"| {row.model} ({row.variant}, crop {row.padding:.0%}) | {row.dataset}{' (sample run)' * row.sample} "
            f"| {row.percent}% | {interval} | {row.correct}/{row.total} | {row.images_per_second:.0f} "
            f"| {as_text(row.timestamp)} |"
        )
    write_text("results.md", "\n".join(lines) + "\n")
    for dataset in {row.dataset for row in rows}:
        write_text(f"table_{dataset}.tex", _latex([row for row in rows if row.dataset == dataset]))


def _latex(rows: Sequence[Row]) -> str:
    """The latest row of each cell wins."""
    table: dict[tuple[str, float], dict[str, Row]] = {}
    for row in rows:
        table.setdefault((row.model + " (sample)" * row.sample, row.padding), {})[row.variant] = row
    lines = [
        r"\begin{tabular}{llrrrrr}",
        r"\hline",
        " & ".join(["Model", "Crop", *_COLUMNS.values(), "im/s"]) + r" \\",
        r"\hline",
    ]
    for (model, padding), cells in sorted(table.items()):
        speed = max(cells.values(), key=lambda row: row.timestamp).images_per_second
        scores = (cells[variant].percent if variant in cells else "--" for variant in _COLUMNS)
        line = " & ".join([model, f"{padding:.0%}", *scores, f"{speed:.0f}"])
        lines.append(re.sub(r"[_%]", r"\\\g<0>", line) + r" \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])
