"""Several runs' curves, with no more points than a chart can show."""

import math
import threading
from bisect import bisect_left, bisect_right
from collections import OrderedDict
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.base.text import one_line
from facejob.metrics.curves import Curve
from facejob.metrics.files import formats_of
from facejob.reports.charts import chart_names, thinned
from facejob.reports.ui.one_run import files_of, opened
from facejob.runner.client import Client
from facejob.runner.runs.metrics import curves_of

MOST_RUNS = 20
_POINTS, _MOST_CHARTS, _POINTS_KEPT = 800, 24, 20_000_000


class Curves:
    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._known: OrderedDict[str, tuple[list[str], dict[str, Curve]]] = OrderedDict()
        """By run: the hashes of its metric files, and what they hold."""

    def overlaid(
        self, runs: str, find: str = "", axis: str = "", low: float = -math.inf, high: float = math.inf
    ) -> dict[str, Any]:
        """`low` and `high` narrow the charts that are drawn against `axis`."""
        ids = list(filter(None, runs.split(",")))[:MOST_RUNS]
        answers = list(in_order(self._of_run, ids, 8))
        every = [curves for curves, _ in answers]
        names = [
            (name, x_label)
            for name, x_label in chart_names(every)
            if find.lower() in name.lower() and any(len(curves[name].ys) > 1 for curves in every if name in curves)
        ]
        charts = [
            {
                "name": one_line(name),
                "axis": x_label,
                "lines": {
                    run_id: _line(_between(curve, low, high) if x_label == axis else curve)
                    for run_id, curves in zip(ids, every, strict=True)
                    if (curve := curves.get(name)) and curve.x_label == x_label
                },
            }
            for name, x_label in names[:_MOST_CHARTS]
        ]
        return {"charts": charts, "more": len(names) - len(charts), "troubles": [why for _, why in answers if why]}

    def _of_run(self, run_id: str) -> tuple[dict[str, Curve], str | None]:
        try:
            run = opened(self._client, run_id)
            files = files_of(run)
            metric_files = formats_of((stored.entry.path for stored in files), run.spec)
            hashes = [stored.entry.sha256 for stored in files if stored.entry.path in metric_files]
            known = self._known.get(run_id)
            known = known if known and known[0] == hashes else (hashes, curves_of(run.spec, files))
        except FacejobError as error:
            return {}, one_line(f"Run {run_id}: {error}")
        with self._lock:
            self._known[run_id] = known
            self._known.move_to_end(run_id)
            while sum(len(c.ys) + 100 for _, curves in self._known.values() for c in curves.values()) > _POINTS_KEPT:
                self._known.popitem(last=False)
        return known[1], None


def _between(curve: Curve, low: float, high: float) -> Curve:
    """With a point beyond each end, so that the line reaches the frame."""
    part = slice(max(0, bisect_left(curve.xs, low) - 1), bisect_right(curve.xs, high) + 1)
    return Curve(curve.x_label, curve.xs[part], curve.ys[part])


def _line(curve: Curve) -> dict[str, Any]:
    """Smoothing the extremes that `thinned` keeps would mislead, so it gets the mean of each stretch."""
    drawn, count = thinned(curve, _POINTS), len(curve.ys)
    line = {"count": count, "xs": drawn.xs.tolist(), "ys": drawn.ys.tolist()}
    if drawn is curve:
        return line
    stretch = math.ceil(count / _POINTS)
    starts = range(0, count, stretch)
    means = [sum(part := curve.ys[start : start + stretch]) / len(part) for start in starts]
    return line | {"means": {"xs": [curve.xs[min(start + stretch // 2, count - 1)] for start in starts], "ys": means}}
