"""Runs side by side: which parameters differ, which metrics they have, and the same as CSV."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from facejob.base.text import one_line
from facejob.metrics.names import flat as flat
from facejob.metrics.names import is_number as is_number
from facejob.metrics.names import lower_is_better as lower_is_better
from facejob.metrics.names import shown as shown
from facejob.records.receipt import Receipt

PICTURE_TYPES = {f".{kind}": f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp")}
PICTURE_TYPES |= {".jpg": "image/jpeg", ".svg": "image/svg+xml"}


def differing(params: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for own in params for name in own)
    return [name for name in names if len({repr(own.get(name)) for own in params}) > 1]


def differing_params(receipts: Sequence[Receipt]) -> list[str]:
    return differing([receipt.params for receipt in receipts])


def numeric_names(metrics: Iterable[Mapping[str, Any]], first: Iterable[str]) -> list[str]:
    numeric = dict.fromkeys(name for own in metrics for name, value in own.items() if is_number(value))
    return list(dict.fromkeys([*(name for name in first if name in numeric), *numeric]))


def metric_names(receipts: Iterable[Receipt]) -> list[str]:
    """The numeric ones, those with a gate first."""
    runs = list(receipts)
    gated = [re.split("[<>=]", verdict.gate)[0] for run in runs for verdict in run.gates]
    return numeric_names((flat(run.metrics) for run in runs), gated)


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return json.dumps(value) if isinstance(value, list | dict) else value
        return f"'{one_line(value)}" if value.lstrip().startswith(tuple("=+-@")) else one_line(value)

    text = io.StringIO()
    csv.writer(text).writerows([map(cell, row) for row in (header, *rows)])
    return text.getvalue()
