"""A sweep's final table."""

from pathlib import Path
from typing import Any

from facejob.base.text import nearest
from facejob.base.units import usd
from facejob.cli.views.output import emit_json, print_table, tell
from facejob.records.receipt import Receipt
from facejob.reports.tables import flat, is_number, lower_is_better, metric_names, shown, to_csv
from facejob.runner.drive.sweep import SweepOutcome


def print_sweep(outcome: SweepOutcome, sort: str | None, csv: Path | None, *, as_json: bool) -> None:
    receipts = [receipt for receipt in outcome.runs if receipt]
    metrics = metric_names(receipts)
    by, _, direction = (sort or "").partition(":")
    if by and by not in metrics:
        tell(f"no run has the metric {by}. {nearest(by, metrics)}")
    by = by if by in metrics else next(iter(metrics), "")
    sign = 1 if direction == "min" or (direction != "max" and lower_is_better(by)) else -1
    metrics = list(dict.fromkeys(filter(None, [by, *metrics])))

    def rank(receipt: Receipt | None) -> tuple[bool, bool, float]:
        value: Any = flat(receipt.metrics).get(by) if receipt else None
        return (
            not is_number(value),
            not receipt or receipt.status != "succeeded",
            sign * value if is_number(value) else 0,
        )

    keys, rows = list(outcome.cells[0]), []
    for cell, receipt in sorted(zip(outcome.cells, outcome.runs, strict=True), key=lambda pair: rank(pair[1])):
        values, params = (flat(receipt.metrics), receipt.params) if receipt else ({}, {})
        start = (
            [receipt.run_id, receipt.status, receipt.cost.total_usd]
            if receipt
            else ["", "queued" if outcome.detached else "not started", 0]
        )
        rows.append([*start, *(params.get(key, cell[key]) for key in keys), *map(values.get, metrics)])
    if csv:
        csv.write_text(to_csv(["run_id", "status", "cost_usd", *keys, *metrics], rows), "utf-8", newline="")
    if as_json:
        emit_json({"sweep_id": outcome.sweep_id, "runs": receipts, "not_started": len(outcome.runs) - len(receipts)})
        return
    total, width = sum(receipt.cost.total_usd for receipt in receipts), 3 + len(keys) + 5
    done = sum(receipt.status == "succeeded" for receipt in receipts)
    print(f"\nSweep {outcome.sweep_id}: {done} of {len(rows)} succeeded{f', {usd(total)}' * bool(total)}")
    table = [[*row[:2], *map(shown, row[3:width])] for row in rows]
    print_table(["RUN", "STATUS", *keys, *metrics[:5]], table, right=metrics)
    if outcome.detached and done < len(rows):
        print(f"Follow it: facejob runs wait {outcome.sweep_id}")
    elif done < len(rows):
        print("Run the same command again to finish the rest.")
    print(f"Compare them: facejob report {outcome.sweep_id}")
