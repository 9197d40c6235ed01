"""One self-contained HTML page that compares runs."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from facejob.base import units
from facejob.base.errors import CorruptError
from facejob.base.parallel import in_order
from facejob.base.units import MIB
from facejob.records.receipt import Receipt
from facejob.records.sketches import Sketch
from facejob.reports import charts, tables
from facejob.runner.client import Client
from facejob.runner.runs import artifacts
from facejob.runner.runs.curves import RunCurves
from facejob.runner.runs.lookup import runs_named
from facejob.runner.runs.receipt import make_receipt
from facejob.runner.runs.run import Run
from facejob.runner.runs.status import look_at

_FIGURES_IN_ALL, _MOST_FIGURES = 40 * MIB, 12
MOST_FILES = 200
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f5fc9", "#8c8c8c")


@dataclass
class _Section:
    receipt: Receipt
    curves: dict[str, Sketch] = field(default_factory=dict)
    figures: list[tuple[str, str]] = field(default_factory=list)


def write_report(client: Client, typed: Sequence[str]) -> str:
    runs = {run.id: run for name in typed for run in runs_named(client, name)}
    sections = list(in_order(lambda run: _section(run, _FIGURES_IN_ALL // len(runs)), runs.values(), 8))
    receipts = [section.receipt for section in sections]
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"shown": tables.shown, "flat": tables.flat, "size": units.size}
    environment.filters |= {"usd": units.usd, "duration": units.duration}
    template = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    return template.render(
        sections=sections,
        params=tables.differing_params(receipts),
        metrics=tables.metric_names(receipts)[:5],
        charts=charts.charts_of([section.curves for section in sections]),
        frame=charts,
        longest=max((sum(receipt.phases.values()) for receipt in receipts), default=0) or 1,
        colour=lambda number: _COLOURS[number % len(_COLOURS)],
        dashes=lambda number: ("none", "6 3", "2 3")[number // len(_COLOURS) % 3],
        most_files=MOST_FILES,
    )


def _section(run: Run, room: int) -> _Section:
    state = look_at(run)
    section, left_out = _Section(make_receipt(run, state)), 0
    files = artifacts.current(artifacts.stored_versions(run, state)) if section.receipt.artifacts else []
    try:
        section.curves = RunCurves(run.spec).sketches(files)
        for stored in files:
            entry, kind = stored.entry, tables.PICTURE_TYPES.get(Path(stored.entry.path).suffix.lower())
            if kind and entry.size <= room and len(section.figures) < _MOST_FIGURES:
                room -= entry.size
                data = base64.b64encode(artifacts.read_file(stored)).decode()
                section.figures.append((entry.path, f"data:{kind};base64,{data}"))
            elif kind:
                left_out += 1
    except CorruptError:
        if not state.is_live:  # A live run may have pruned it just now.
            raise
    if left_out:
        section.receipt.notes.append(f"{units.counted(left_out, 'figure')} left out to keep this page small.")
    return section
