"""The table of runs, and their parameters against a metric."""

import re
import shlex
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.text import one_line
from facejob.base.threads import in_background
from facejob.base.units import duration, usd
from facejob.metrics.names import is_number, lower_is_better, shown
from facejob.records.labels import folded
from facejob.reports.tables import differing, numeric_names
from facejob.runner.client import Client
from facejob.runner.history.catalog import Catalog
from facejob.runner.history.query import Query, settings_of
from facejob.runner.history.summary import Summary

_FRESH_SECONDS, _PATIENCE = 1, 0.3
_MOST_COLUMNS, _MOST_DOTS = 12, 2000
_FILTERS = {"tag": "tags", "status": "statuses", "job": "jobs", "user": "users"}


class RunTable:
    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._catalog: Catalog | None = None
        self._rows: list[Summary] | None = None
        self._read_at, self._trouble = 0.0, ""
        self._reading: Future[None] = in_background(self._read)

    def _read(self) -> None:
        try:
            self._catalog = self._catalog or Catalog(self._client)
            self._catalog.refresh()
            self._rows, self._trouble = self._catalog.newest_first(), ""
        except FacejobError as error:
            self._trouble = str(error)
        self._read_at = time.monotonic()

    def summaries(self) -> list[Summary]:
        """A slow store doesn't hold up a click: it gets the last answer, and the next poll the new one."""
        with self._lock:
            if is_new := self._reading.done() and time.monotonic() - self._read_at > _FRESH_SECONDS:
                self._reading = in_background(self._read)
        if self._rows is None:
            self._reading.result()
        elif is_new:
            wait([self._reading], _PATIENCE)
        if self._rows is None:
            raise FacejobError(self._trouble)
        return self._rows

    def page(self, filter: str = "", sort: str = "", limit: int = 100) -> dict[str, Any]:
        every = self.summaries()
        matches = matching(every, filter, sort)
        runs = matches[: max(limit, 0)]
        settings = [settings_of(run) for run in runs]
        asked = [name.removeprefix("metrics.") for name in _parsed(filter, "")[0].names]
        metrics = _metric_names(runs, asked)[:_MOST_COLUMNS]
        params = (differing(settings) if len(runs) > 1 else [name for own in settings for name in own])[:_MOST_COLUMNS]
        return {
            "store": one_line(self._client.store_url),
            "trouble": self._trouble and f"{one_line(self._trouble)} This list may be out of date.",
            "total": len(every),
            "matches": len(matches),
            "metrics": [{"name": name, "low": lower_is_better(name)} for name in metrics],
            "params": params,
            "runs": [
                row_of(run)
                | {
                    "metrics": [shown(run.metrics.get(name)) for name in metrics],
                    "params": [shown(own.get(name)) for name in params],
                }
                for run, own in zip(runs, settings, strict=True)
            ],
        }

    def parameters(self, filter: str = "", metric: str = "") -> dict[str, Any]:
        """Of the newest runs that match."""
        runs = matching(self.summaries(), filter, "")[:_MOST_DOTS]
        metrics = _metric_names(runs)
        metric = metric if metric in metrics else next(iter(metrics), "")
        runs = [run for run in runs if is_number(run.metrics.get(metric))]
        settings = [settings_of(run) for run in runs]
        params = differing(settings)[:_MOST_COLUMNS]
        return {
            "metrics": metrics,
            "metric": metric,
            "low": lower_is_better(metric),
            "params": params,
            "runs": [
                {
                    "id": run.run_id,
                    "name": shown(run.name),
                    "value": run.metrics[metric],
                    "params": [value if is_number(value := own.get(name)) else shown(value) for name in params],
                }
                for run, own in zip(runs, settings, strict=True)
            ],
        }


def row_of(run: Summary) -> dict[str, Any]:
    return {
        "id": run.run_id,
        "status": run.status,
        "started": run.created_at,
        "time": duration(run.seconds),
        "cost": usd(run.cost_usd) if run.cost_usd else "",
        "tags": [shown(tag) for tag in run.tags],
        **{name: shown(getattr(run, name)) for name in ("name", "note", "user", "job", "provider", "sweep_id")},
    }


def _metric_names(runs: Sequence[Summary], asked: Sequence[str] = ()) -> list[str]:
    return numeric_names((run.metrics for run in runs), [*asked, *(name for run in runs for name in run.gated)])


def matching(runs: Sequence[Summary], typed: str, sort: str) -> list[Summary]:
    query, words = _parsed(typed, sort)
    chosen = query.select(runs)
    for word in map(folded, words):
        chosen = [run for run in chosen if word in folded(_searched(run))]
    return chosen


def _searched(run: Summary) -> str:
    return " ".join(filter(None, (run.run_id, run.name, run.note, run.job, run.sweep_id, *run.tags)))


def _parsed(typed: str, sort: str) -> tuple[Query, list[str]]:
    """`tag:x accuracy>0.9 resnet`: the filters of `runs list`, and words to look for."""
    try:
        words = shlex.split(re.sub(r"\s*([<>!]?=+|[<>])\s*", r"\1", typed))
    except ValueError:
        raise FacejobError("the filter has a quote that is not closed.") from None
    flags: defaultdict[str, Any] = defaultdict(list)
    plain = []
    for word in words:
        key, colon, value = word.partition(":")
        if colon and key in _FILTERS:
            flags[_FILTERS[key]].append(value)
        elif colon and key == "since":
            flags[key] = value
        elif re.search("[<>=]", word):
            flags["where"].append(word)
        else:
            plain.append(word.removeprefix("sweep:"))
    return Query(**flags, sort=sort or None), plain
