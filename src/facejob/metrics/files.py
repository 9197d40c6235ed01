"""Which of a job's files hold metrics, and reading one."""

import json
import re
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

from facejob.base.globs import Globs
from facejob.base.units import MIB
from facejob.metrics.curves import Reading
from facejob.metrics.downloads import downloaded_among
from facejob.metrics.json_files import read_json, read_lines, with_histories
from facejob.records.spec import Spec

METRICS_FILE = "metrics.json"
SERIES_FILE = "metrics.jsonl"
METRICS_LIMIT = 4 * MIB
"""Of metrics.json, which goes into the receipt whole."""
TEXT_LIMIT = 256 * MIB
SKETCHED_FROM = MIB
"""With metric files of this size in all, the host stores sketches of their curves."""


class Format(IntEnum):
    """Where two have the same metric, the earlier one counts."""

    OWN = 0
    NAMED = 1
    RESULTS = 2
    SERIES = 3
    TRAINER_STATE = 4
    TABLE = 5
    EVENTS = 6


_FORMATS = {
    METRICS_FILE: Format.RESULTS,
    SERIES_FILE: Format.SERIES,
    "all_results.json": Format.RESULTS,
    "trainer_state.json": Format.TRAINER_STATE,
    "metrics.csv": Format.TABLE,
    "results.csv": Format.TABLE,
}
_EVENTS = re.compile(r"(^|/)events\.out\.tfevents[^/]*$")
_READABLE = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".log")


class MetricFile(NamedTuple):
    name: str
    size: int
    modified: float
    blocks: Callable[[], Iterable[bytes]]
    """They raise at their end if the bytes were not the stored ones."""
    inherited: bool = False
    inherited_size: int = 0
    """So many of its first bytes are from the run that this one resumed."""


def formats_of(names: Iterable[str], spec: Spec) -> dict[str, Format]:
    """Those of a job's files that hold metrics."""
    files, named, wanted = list(names), spec.metric_files, Globs(spec.metric_files)
    formats = {}
    for name in files:
        base = name.rpartition("/")[2]
        if name == METRICS_FILE:
            formats[name] = Format.OWN
        elif named and name in wanted and (name in named or base.lower().endswith(_READABLE) or _EVENTS.search(base)):
            formats[name] = Format.NAMED
        elif base in _FORMATS:
            formats[name] = _FORMATS[base]
        elif "tfevents" in base and _EVENTS.search(base):
            formats[name] = Format.EVENTS
        elif base.endswith("_results.json"):
            formats[name] = Format.RESULTS
    downloaded = downloaded_among(files) if formats else lambda _: False
    for name, kind in list(formats.items()):
        is_stray = name.endswith("_results.json") and re.sub("[^/]*$", "all_results.json", name, count=1) not in formats
        if kind > Format.NAMED and (is_stray or downloaded(name)):
            del formats[name]
    return formats


def read(file: MetricFile, kind: Format) -> Reading:
    """Raises ValueError."""
    if _EVENTS.search(file.name):
        from facejob.metrics.tensorboard import read_events

        return read_events(file.blocks())
    if file.size > (limit := METRICS_LIMIT if kind == Format.OWN else TEXT_LIMIT):
        raise ValueError(f"it is larger than {limit // MIB} MiB")
    data = b"".join(file.blocks())
    return read_text(file.name, data.decode(json.detect_encoding(data), "replace"), kind)


def read_text(name: str, text: str, kind: Format) -> Reading:
    suffix = name.rpartition(".")[2].lower()
    if suffix in ("jsonl", "ndjson") and not re.match(r"\s*\[\s*{", text):
        return read_lines(text)
    if suffix == "json" or (suffix not in ("csv", "tsv") and re.match(r"\s*[{[]", text)):
        reading = read_json(text)
        return reading if kind == Format.OWN else with_histories(reading)
    from facejob.metrics.csv_files import read_table

    return read_table(text, needs_step=kind != Format.NAMED)
