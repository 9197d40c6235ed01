"""The hosts that are up, and where the money went."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import Any

from facejob.base.units import usd
from facejob.metrics.names import shown
from facejob.reports.ui.run_table import RunTable, row_of
from facejob.runner.client import Client
from facejob.runner.history.summary import Summary
from facejob.runner.hosts.leases import LeaseRow, list_leases

_DAYS, _MOST_ROWS = 30, 10
_PROVIDER_SECONDS = 10  # Their APIs limit how often they are asked.


class Spending:
    def __init__(self, client: Client, table: RunTable) -> None:
        self._client, self._table = client, table
        self._asked_at, self._leases = -math.inf, list[LeaseRow]()

    def page(self) -> dict[str, Any]:
        if time.monotonic() - self._asked_at > _PROVIDER_SECONDS:
            self._leases, self._asked_at = list_leases(self._client), time.monotonic()
        runs = self._table.summaries()
        by_id = {run.run_id: run for run in runs}
        leased = {run_id for lease in self._leases for run_id in (lease.run_id, *lease.run_ids)}
        return {
            **_spent(runs),
            "hosts": [_host(lease, by_id.get(lease.run_id)) for lease in self._leases],
            "others": [row_of(run) for run in runs if run.has_host and run.run_id not in leased],
        }


def _host(lease: LeaseRow, run: Summary | None) -> dict[str, Any]:
    return {
        **{name: shown(getattr(lease, name)) for name in ("lease_id", "provider", "gpu", "state", "deadline")},
        "id": lease.run_id,
        "name": shown(run and run.name),
        "queued": lease.queued,
        "rate": f"{usd(lease.usd_per_hour)}/h" if lease.usd_per_hour else "",
        "cost": usd(lease.cost_usd) if lease.cost_usd else "",
    }


def _spent(runs: Sequence[Summary]) -> dict[str, Any]:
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
    }


def _totals(runs: Sequence[Summary], key: Callable[[Summary], str]) -> dict[str, float]:
    totals: defaultdict[str, float] = defaultdict(float)
    for run in runs:
        totals[key(run)] += run.cost_usd
    return dict(totals)
