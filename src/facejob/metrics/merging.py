"""One run's final metrics and curves, from all of its metric files."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, TypeVar

from facejob.metrics.curves import MOST_METRICS, Curve, Reading
from facejob.metrics.files import Format, MetricFile, read
from facejob.metrics.names import by_interest, flat

T = TypeVar("T")
Reader = Callable[[MetricFile, Format], Reading]
Found = Sequence[tuple[MetricFile, Format]]

_MOST_FILES, _LONGEST_TEXT = 500, 200
# What a library adds to a folder's name to tell one attempt, or one save, from the next.
_COUNTED = re.compile(
    r"(?<![^/])(?:(?:version_|checkpoint-)(\d+)|(?:detect|segment|classify|pose|obb|train)/(?:train|exp)-?(\d*))(?![^/])"
)
_OURS = re.compile(r"(^|/)metrics\.jsonl?$")
_SAVED_ON_THE_WAY = re.compile(r"checkpoint-\d+/trainer_state\.json$")
_TIME = re.compile(r"(\d{4}-?\d\d-?\d\d|[A-Z][a-z]{2}\d\d(?=_))([-_T/ ]\d\d[-:]?\d\d([-:]?\d\d)?)?|\d{10}(\.\d+)?")


@dataclass
class Final:
    values: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """The file that each came from."""
    notes: list[str] = field(default_factory=list)


def final_metrics(found: Found, reader: Reader = read, *, only_named: bool = False) -> Final:
    """Only from what this run wrote."""
    found = [(file, kind) for file, kind in found if not file.inherited]
    kinds, final = {kind for _, kind in found}, Final()
    if only_named:
        found = [(file, kind) for file, kind in found if kind <= Format.NAMED]
    elif Format.OWN in kinds:  # The job has said which of its own numbers are final.
        found = [(file, kind) for file, kind in found if kind == Format.OWN or not _OURS.search(file.name)]
    for kind, trainings in _trainings(found):
        notes = len(final.notes)
        last = {folder: _last_values(files, kind, reader, final.notes) for folder, files in trainings.items()}
        if len(final.notes) > notes and kind <= Format.NAMED:
            break  # No lesser file speaks in its place.
        values = _told_apart(last)
        for name in values if kind == Format.OWN else by_interest(values)[:MOST_METRICS]:
            if name not in final.values:
                final.values[name], final.sources[name] = values[name]
            # An evaluation after the last checkpoint, as of the best model, is only in the events.
            if kind == Format.EVENTS and _SAVED_ON_THE_WAY.search(final.sources.get(twin := _trainers_name(name), "")):
                final.values[twin], final.sources[twin] = values[name]
    return final


def curves(found: Found, reader: Reader = read) -> dict[str, Curve]:
    """With what the run inherited, since a resumed run goes on with the same training."""
    merged: dict[str, Curve] = {}
    of_trainer: set[str] = set()
    for kind, trainings in _trainings(found):
        joined = {folder: _joined(files, kind, reader) for folder, files in trainings.items()}
        for name, curve in _told_apart(joined).items():
            twin = _trainers_name(name)
            if kind == Format.EVENTS and twin in of_trainer:
                merged[twin] = max(merged[twin], curve, key=lambda curve: len(curve.ys))
            elif not (of_trainer and twin == "epoch"):
                merged.setdefault(name, curve)
        of_trainer = set(merged) if kind == Format.TRAINER_STATE else of_trainer
    return {name: merged[name] for name in by_interest(merged) if merged[name].ys}


def _trainers_name(tag: str) -> str:
    """Trainer sends its history to TensorBoard too, under other names, and more often than it saves."""
    return re.sub("^eval/", "eval_", tag.removeprefix("train/"))


def _trainings(found: Found) -> Iterator[tuple[Format, dict[str, list[MetricFile]]]]:
    """For each format, the files of each training, oldest first. Folds and seeds are trainings of their own."""
    for kind in Format:
        trainings = defaultdict(list)
        for file in sorted((file for file, its_kind in found if its_kind == kind), key=_age)[-_MOST_FILES:]:
            folder = _TIME.sub("", _COUNTED.sub("", file.name.rpartition("/")[0]))
            trainings["/".join(filter(None, folder.split("/")))].append(file)
        for files in trainings.values():
            if kind == Format.TRAINER_STATE:
                del files[:-1]  # Each has the whole history.
            elif sum(file.name.endswith("_results.json") for file in files) > 1 and kind == Format.RESULTS:
                # Trainer merges them into this one, and with them whatever an earlier run left in it.
                files[:] = [file for file in files if not file.name.endswith("all_results.json")] or files
        if trainings:
            yield kind, trainings


def _age(file: MetricFile) -> tuple[Any, ...]:
    folder = file.name.rpartition("/")[0]
    numbers = [int(number[:18] or 1) for number in map("".join, _COUNTED.findall(folder))]
    # Trainer's last state lies beside its checkpoints.
    return not file.inherited, [*numbers, math.inf], file.modified, file.name


def _last_values(
    files: Iterable[MetricFile], kind: Format, reader: Reader, notes: list[str]
) -> dict[str, tuple[Any, str]]:
    values: dict[str, tuple[Any, str]] = {}
    for file in files:
        try:
            own = _own_values(file, kind, reader)
        except ValueError as error:
            notes.append(f"{file.name} is stored but can't be read: {error}.")
            values.clear()  # They may be out of date.
            continue
        if kind != Format.OWN:
            own = {name: value[:_LONGEST_TEXT] if type(value) is str else value for name, value in flat(own).items()}
        if not file.name.endswith((".json", ".jsonl")):
            own = {name: _as_logged(value) for name, value in own.items()}
        values |= {name: (_recordable(value), file.name) for name, value in own.items()}
    return values


def _own_values(file: MetricFile, kind: Format, reader: Reader) -> dict[str, Any]:
    """A metric to which this run added nothing belongs to the run before."""
    reading = reader(file, kind)
    if reading.doubt:
        raise ValueError(reading.doubt)
    if not file.inherited_size:
        return reading.final
    start = b"".join(file.blocks())[: file.inherited_size]
    before = read(file._replace(size=len(start), blocks=lambda: [start]), kind).curves
    stale = {name for name, curve in reading.curves.items() if name in before and len(before[name].ys) == len(curve.ys)}
    return {name: value for name, value in reading.final.items() if name not in stale}


def _as_logged(value: Any) -> Any:
    """Loggers keep 32 bits, in which 0.9 is 0.8999999761581421 and would miss a gate of 0.9."""
    if type(value) is not float or not abs(value) < 1e38 or len(repr(value)) < 14 or value.is_integer():
        return value
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return next((short for short in candidates if abs(short) < 1e38 and array("f", [short])[0] == value), value)


def _recordable(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


def _joined(files: Iterable[MetricFile], kind: Format, reader: Reader) -> dict[str, Curve]:
    """A later attempt takes over from its first step on."""
    joined: dict[str, Curve] = {}
    for file in files:
        try:
            later = {name: curve.drawable() for name, curve in reader(file, kind).curves.items()}
        except ValueError:
            continue
        joined |= {name: joined[name].followed_by(curve) if name in joined else curve for name, curve in later.items()}
    return joined


def _told_apart(trainings: Mapping[str, Mapping[str, T]]) -> dict[str, T]:
    """A name that several trainings have is none's alone: each gets its folder in front, as in `fold2/val_acc`."""
    folders = defaultdict(list)
    for folder, values in trainings.items():
        for name in values:
            folders[name].append(folder.split("/"))
    merged = {}
    for name, paths in folders.items():
        start, end = _shared(paths), _shared([path[::-1] for path in paths])
        for path in paths:
            merged["/".join([*filter(None, path[start : len(path) - end]), name])] = trainings["/".join(path)][name]
    return merged


def _shared(paths: list[list[str]]) -> int:
    """How many parts they all start with."""
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))
