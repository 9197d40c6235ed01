"""The hosts that are up, and where the money went."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import Any

from facejob.base.units import usd
from facejob.metrics.names import shown
from facejob.reports.ui.run_table import row_of
from facejob.runner.client import Client
from facejob.runner.history.summary import Summary

_DAYS, _MOST_ROWS = 30, 10


def spending(client: Client, runs: Sequence[Summary]) -> dict[str, Any]:
    paid = [run for run in runs if run.cost_usd]
    by_day = _totals(paid, lambda run: date.fromtimestamp(min(max(run.created_at, 0), 2**33)).isoformat())
    days = [(date.today() - timedelta(days=ago)).isoformat() for ago in reversed(range(_DAYS))]
    spans = {"Today": days[-1:], "7 days": days[-7:], "30 days": days, "In all": by_day}
    groups = {"provider": _totals(paid, lambda run: run.provider), "job": _totals(paid, lambda run: run.job)}
    groups["user"] = _totals(paid, lambda run: run.user or "unknown")
    return {
        "totals": {name: usd(sum(by_day.get(day, 0) for day in span)) for name, span in spans.items()},
        "days": [{"day": day, "usd": by_day.get(day, 0), "shown": usd(by_day.get(day, 0))} for day in days],
        "groups": {
            name: [(shown(key), usd(totals[key])) for key in sorted(totals, key=totals.__getitem__)[::-1][:_MOST_ROWS]]
            for name, totals in groups.items()
        },
        "hosts": [row_of(run) for run in runs if run.has_host],
    }


def _totals(runs: Sequence[Summary], key: Callable[[Summary], str]) -> dict[str, float]:
    totals: defaultdict[str, float] = defaultdict(float)
    for run in runs:
        totals[key(run)] += run.cost_usd
    return dict(totals)
