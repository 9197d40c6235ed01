"""Metrics in JSON: one object of final values, a history, Trainer's state, or an object on each line."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from facejob.base.units import KIB
from facejob.metrics.curves import Reading
from facejob.metrics.names import is_number, step_name

_BATCH = 256 * KIB


def read_json(text: str) -> Reading:
    """Raises ValueError."""
    try:
        document = json.loads(text, parse_constant=str, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        # Some libraries write a line for each step, and call it metrics.json all the same.
        with suppress(ValueError):
            if isinstance(from_json(text.partition("\n")[0]), dict):
                return read_lines(text)
        raise
    reading = Reading()
    if isinstance(document, list) and document and all(isinstance(row, dict) for row in document):
        reading.add_rows(document)
    elif not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    elif isinstance(history := document.get("log_history"), list) and "global_step" in document:
        reading.add_rows([row for row in history if isinstance(row, dict)])
        if is_number(best := document.get("best_metric")):
            reading.final["best_metric"] = best
    else:
        reading.final = document
    from_json(to_json([[reading.final]]))  # What could not be read back from a record is refused here.
    return reading


def with_histories(reading: Reading) -> Reading:
    """A list of numbers is a metric's history, as Keras keeps it."""
    lists = {name: values for name, values in reading.final.items() if isinstance(values, list)}
    step = step_name(lists)
    for name, values in lists.items():
        del reading.final[name]
        if step and len(lists[step]) == len(values) and any(map(is_number, values)):
            reading.add(name, step, lists[step], values)
        elif any(map(is_number, values)):
            reading.add(name, None, (), values)
    return reading


def read_lines(text: str) -> Reading:
    """Of the lines that can be read: the last is often cut off."""
    reading = Reading()
    for batch in _batches(text):
        try:
            rows = from_json("[" + batch.replace("\n", ",") + "]")
        except ValueError:
            rows = list(_readable(batch.splitlines()))
        reading.add_rows(rows if {*map(type, rows)} == {dict} else [row for row in rows if isinstance(row, dict)])
    last = text[-_BATCH:].rstrip().rpartition("\n")[2].rpartition("\r")[2]
    if last and (text.endswith("\n") or last.count("{") == last.count("}")) and not list(_readable([last])):
        reading.doubt = "its last line is not JSON"
    return reading


def _batches(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start + _BATCH) + 1 or len(text)
        yield text[start:end].strip()
        start = end


def _readable(lines: list[str]) -> Iterator[Any]:
    for line in lines:
        with suppress(ValueError):
            yield from_json(line.strip().removeprefix("\ufeff").removesuffix(","))


def _finite(text: str) -> float | str:
    return float(text) if math.isfinite(float(text)) else text
