"""Runs side by side: which parameters differ, which metrics they have, and the same as CSV."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from facejob.base.text import one_line
from facejob.metrics.names import flat as flat
from facejob.metrics.names import is_number as is_number
from facejob.metrics.names import lower_is_better as lower_is_better
from facejob.metrics.names import shown as shown
from facejob.records.receipt import Receipt


def differing_params(receipts: Sequence[Receipt]) -> list[str]:
    names = dict.fromkeys(name for receipt in receipts for name in receipt.params)
    return [name for name in names if len({json.dumps(receipt.params.get(name)) for receipt in receipts}) > 1]


def metric_names(receipts: Iterable[Receipt]) -> list[str]:
    """The numeric ones, those with a gate first."""
    runs = list(receipts)
    numeric = [name for run in runs for name, value in flat(run.metrics).items() if is_number(value)]
    gated = [re.split("[<>=]", verdict.gate)[0] for run in runs for verdict in run.gates]
    return list(dict.fromkeys([*(name for name in gated if name in numeric), *numeric]))


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return json.dumps(value) if isinstance(value, list | dict) else value
        return f"'{one_line(value)}" if value.lstrip().startswith(tuple("=+-@")) else one_line(value)

    text = io.StringIO()
    csv.writer(text).writerows([map(cell, row) for row in (header, *rows)])
    return text.getvalue()
