"""Runs as a table or as CSV."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.units import duration, usd
from facejob.cli.views.output import print_table
from facejob.metrics.names import by_interest, is_number
from facejob.reports.tables import shown
from facejob.runner.client import Client
from facejob.runner.history.catalog import summaries
from facejob.runner.history.listing import Listing
from facejob.runner.history.query import OWN_FIELDS, Field, Query, settings_of
from facejob.runner.history.summary import Summary

Columns = dict[str, Field]
"""By their headings."""

_WIDEST = 40
_MOST_PARAMETERS, _MOST_METRICS = 3, 2
_IN_CSV = ("run_id", "name", "status", "job", "tags", "note", "user", "provider", "sweep_id", "created_at", "seconds")


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(min(max(seconds, 0), 2**33), UTC)


_FOR_PROGRAMS: dict[str, Callable[[Any], Any]] = {
    "tags": ",".join,
    "args": shlex.join,
    "created_at": lambda seconds: _moment(seconds).isoformat(timespec="seconds"),
}
_FOR_PEOPLE = _FOR_PROGRAMS | {
    "created_at": lambda seconds: _moment(seconds).astimezone().strftime("%Y-%m-%d %H:%M"),
    "seconds": duration,
    "cost_usd": usd,
}


def named_columns(client: Client, typed: Iterable[str], listing: Listing) -> Columns:
    names = [name.strip() for text in typed for name in text.split(",") if name.strip()]
    try:
        return {name: Field.find(name, listing.among) for name in names}
    except FacejobError:
        if listing.matches is not None:
            raise
        every = summaries(client)  # Only older runs may have it.
        return {name: Field.find(name, every) for name in names}


def default_columns(listing: Listing, query: Query) -> Columns:
    """What was asked about, and what tells these runs apart."""
    runs = listing.runs

    def own(*names: str) -> Columns:
        return {name: Field("run", OWN_FIELDS[name]) for name in names}

    def varies(field: Field) -> bool:
        return len({shown(field.of(run)) for run in runs}) > 1

    columns = own("run", *["name"] * any(run.name for run in runs), "status", "job", "on")
    columns |= own(*["user"] * varies(Field("run", "user")), "started", "time")
    columns |= own(*["cost"] * any(run.cost_usd for run in runs))
    asked = {name: Field.find(name, listing.among) for name in query.names}
    numeric = dict.fromkeys(name for run in runs for name, value in run.metrics.items() if is_number(value))
    gated = [name for run in runs for name in run.gated if name in numeric]
    metrics = [Field("metrics", name) for name in dict.fromkeys([*gated, *by_interest(numeric)])][:_MOST_METRICS]
    params = [Field("params", name) for name in dict.fromkeys(name for run in runs for name in run.params)]
    for heading, field in (
        *asked.items(),
        *((f.name, f) for f in (*metrics, *[*filter(varies, params)][:_MOST_PARAMETERS])),
    ):
        if field not in columns.values():
            columns[f"{field.kind}.{field.name}" if heading in columns else heading] = field
    return columns | own(*(name for name in ("tags", "args") if any(getattr(run, name) for run in runs)))


def print_runs(runs: Sequence[Summary], columns: Columns) -> None:
    def cell(field: Field, run: Summary) -> str:
        value = field.of(run)
        if field == ("run", "job"):
            return f"{value}{' (sample)' * run.sample}"
        text = shown(_FOR_PEOPLE[field.name](value) if field.kind == "run" and field.name in _FOR_PEOPLE else value)
        is_last = field is fields[-1]
        return text if len(text) <= _WIDEST or is_last or field.name == "name" else f"{text[: _WIDEST - 1]}…"

    fields = list(columns.values())
    header = [heading.upper() if field.kind == "run" else heading for heading, field in columns.items()]
    numeric = [
        heading
        for heading, field in zip(header, fields, strict=True)
        if field.name != "created_at" and any(is_number(field.of(run)) for run in runs)
    ]
    print_table(header, ([cell(field, run) for field in fields] for run in runs), numeric)


def as_csv(runs: Sequence[Summary], columns: Columns | None) -> str:
    """Without `columns`, everything. Numbers are not rounded."""
    from facejob.reports.tables import to_csv

    if columns is None:
        columns = {name: Field("run", name) for name in (*_IN_CSV, "cost_usd", "args")}
        metrics = dict.fromkeys(chain.from_iterable(run.metrics for run in runs))
        for name in dict.fromkeys(chain.from_iterable(map(settings_of, runs))):
            columns[f"params.{name}" if name in OWN_FIELDS or name in metrics else name] = Field("params", name)
        columns |= {f"metrics.{name}" if name in OWN_FIELDS else name: Field("metrics", name) for name in metrics}

    def row(run: Summary) -> list[Any]:
        own = {name: _FOR_PROGRAMS.get(name, lambda value: value)(getattr(run, name)) for name in own_names}
        values = {"run": own, "metrics": run.metrics, "params": settings_of(run)}
        return [values[field.kind].get(field.name) for field in columns.values()]

    own_names = [field.name for field in columns.values() if field.kind == "run"]
    return to_csv(list(columns), map(row, runs))
