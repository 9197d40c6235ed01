"""The Markdown and LaTeX tables, over this run's rows and those of earlier runs."""

import glob
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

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
    seed: int | None = None
    data: str = ""
    """A hash of the test set's list of faces."""
    settings: dict[str, Any] = {}
    """What else shaped it, where that is not the default."""
    is_unchanged: bool = False
    """Its training kept the starting weights."""

    @property
    def scoring(self) -> tuple[object, ...]:
        """All that a baseline depends on."""
        return self.model, self.sample, self.padding, self.data, self.settings.get("image_size")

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


def distinct(rows: Iterable[Row]) -> list[Row]:
    return list({row.model_dump_json(): row for row in rows}.values())


def _differences(row: Row, rows: Sequence[Row]) -> str:
    """The row's settings that not all rows share."""
    alike = rows if row.variant == "baseline" else [other for other in rows if other.variant != "baseline"]
    settings = row.settings.items()
    return "".join(f", {name}={value}" for name, value in settings if any(o.settings.get(name) != value for o in alike))


def write_tables(every: Iterable[Row]) -> None:
    rows = sorted(distinct(every), key=lambda row: row.timestamp)
    if not rows:
        raise JobError(f"the inputs hold no {RESULTS}. Give runs or sweeps of this job.")
    write_json(RESULTS, {"format": 1, "rows": [row.model_dump() for row in rows]})
    lines = ["| Model | Dataset | Rank@1 | 95% CI | Correct/Total | im/s | Timestamp | Seed | Data |", "|---" * 9 + "|"]
    for row in rows:
        interval = "[{:.2%}, {:.2%}]".format(*row.interval) if row.interval else "--"
        notes = as_text(_differences(row, rows)) + ", starting weights kept" * row.is_unchanged
        lines.append(
            f"| {row.model} ({row.variant}, crop {row.padding:.0%}{notes}) "
            f"| {row.dataset}{' (sample run)' * row.sample} "
            f"| {row.percent}% | {interval} | {row.correct}/{row.total} | {row.images_per_second:.0f} "
            f"| {as_text(row.timestamp)} | {'--' if row.seed is None else row.seed} | {as_text(row.data or '--')} |"
        )
    write_text("results.md", "\n".join(lines) + "\n")
    for dataset in {row.dataset for row in rows}:
        write_text(f"table_{dataset}.tex", _latex([row for row in rows if row.dataset == dataset]))


def _latex(rows: Sequence[Row]) -> str:
    """A line for each experiment, with its latest row of each variant."""
    baselines = {row.scoring: row for row in rows if row.variant == "baseline"}
    scored = {row.scoring for row in rows if row.variant != "baseline"}
    table: dict[tuple[str, ...], dict[str, Row]] = {}
    for row in (row for row in rows if row.variant != "baseline" or row.scoring not in scored):
        name = row.model + " (sample)" * row.sample + _differences(row, rows)
        cells = table.setdefault(
            (name, f"{row.padding:.0%}", "--" if row.seed is None else str(row.seed), row.data or "--"), {}
        )
        cells |= {"baseline": baselines[row.scoring]} if row.scoring in baselines else {}
        cells[row.variant] = row
    heading = ["Model", "Crop", *_COLUMNS.values(), "im/s", "Seed", "Data"]
    lines = [r"\begin{tabular}{llrrrrrrl}", r"\hline", " & ".join(heading) + r" \\", r"\hline"]
    for (name, crop, *origin), cells in sorted(table.items()):
        speed = max(cells.values(), key=lambda row: row.timestamp).images_per_second
        scores = (cells[v].percent + "*" * cells[v].is_unchanged if v in cells else "--" for v in _COLUMNS)
        lines.append(" & ".join(map(_as_latex, [name, crop, *scores, f"{speed:.0f}", *origin])) + r" \\")
    if any(row.is_unchanged for row in rows):
        lines.append(r"\multicolumn{9}{l}{* The starting weights were kept.} \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _as_latex(text: str) -> str:
    return re.sub(r"[_%]", r"\\\g<0>", re.sub(r"[^\w %().,=*+-]", " ", text))
