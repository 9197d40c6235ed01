"""Several runs' curves, overlaid."""

import math
import threading
from collections import OrderedDict
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.base.text import one_line
from facejob.records.sketches import Sketch
from facejob.reports.charts import MOST_CHARTS, chart_names
from facejob.reports.ui.one_run import files_of, opened
from facejob.runner.client import Client
from facejob.runner.runs.curves import RunCurves

_MOST_RUNS, _RUNS_KEPT, _POINTS_KEPT = 20, 100, 20_000_000


class Curves:
    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._known: OrderedDict[str, RunCurves] = OrderedDict()

    def overlaid(
        self, runs: str, find: str = "", axis: str = "", low: float = -math.inf, high: float = math.inf
    ) -> dict[str, Any]:
        """`low` and `high` narrow the charts that are drawn against `axis`."""

        def of_run(run_id: str) -> tuple[dict[str, Sketch], str | None]:
            try:
                run = opened(self._client, run_id)
                with self._lock:
                    curves = self._known.setdefault(run_id, RunCurves(run.spec))
                    self._known.move_to_end(run_id)
                return curves.between(files_of(run), axis, low, high), None
            except FacejobError as error:
                return {}, one_line(f"Run {run_id}: {error}")

        ids = list(filter(None, runs.split(",")))[:_MOST_RUNS]
        answers = list(in_order(of_run, ids, 8))
        self._forget_old_ones(shown=len(ids))
        every = [curves for curves, _ in answers]
        names = [
            (name, x_label)
            for name, x_label in chart_names(every)
            if find.lower() in name.lower() and any(len(curves[name].ys) > 1 for curves in every if name in curves)
        ]
        charts = [
            {
                "name": one_line(name),
                "axis": one_line(x_label),
                "lines": {
                    run_id: curve
                    for run_id, curves in zip(ids, every, strict=True)
                    if (curve := curves.get(name)) and curve.x_label == x_label
                },
            }
            for name, x_label in names[:MOST_CHARTS]
        ]
        return {"charts": charts, "more": len(names) - len(charts), "troubles": [why for _, why in answers if why]}

    def _forget_old_ones(self, shown: int) -> None:
        with self._lock:
            while len(self._known) > shown and (
                len(self._known) > _RUNS_KEPT or sum(run.points_held for run in self._known.values()) > _POINTS_KEPT
            ):
                self._known.popitem(last=False)
