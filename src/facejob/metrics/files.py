"""Reading metrics.json and metrics.jsonl, as any job may have written them."""

import json
import math
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from facejob.base.units import MIB

METRICS_FILE = "metrics.json"
SERIES_FILE = "metrics.jsonl"
METRICS_LIMIT = 4 * MIB


def parse_metrics(data: bytes) -> dict[str, Any]:
    """One JSON object, with NaN and infinities as text. Raises ValueError."""
    if len(data) > METRICS_LIMIT:
        raise ValueError(f"it is larger than {METRICS_LIMIT // MIB} MiB")
    try:
        metrics = json.loads(data, parse_constant=str, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(metrics, dict):
        raise ValueError("it is not a JSON object")
    from_json(to_json([[metrics]]))  # What could not be read back from a record is refused here.
    return metrics


def parse_series(data: bytes) -> list[dict[str, Any]]:
    """The rows that can be read: the last is often cut off."""
    rows = []
    for line in data.splitlines():
        with suppress(ValueError):
            rows.append(parse_metrics(line))
    return rows


def _finite(text: str) -> float | str:
    return float(text) if math.isfinite(float(text)) else text
