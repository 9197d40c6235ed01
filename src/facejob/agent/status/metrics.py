"""The job's metrics: the latest for the heartbeat, and the final ones for the result."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

from facejob.agent.outputs.versions import Version
from facejob.agent.outputs.watcher import Watcher
from facejob.base.globs import Globs
from facejob.base.text import readable_name
from facejob.base.units import KIB
from facejob.metrics.curves import Curve, Reading
from facejob.metrics.files import SKETCHED_FROM, Format, MetricFile, formats_of, read
from facejob.metrics.merging import curves, final_metrics
from facejob.records.manifest import FileEntry, tree_digest
from facejob.records.outside import as_written
from facejob.records.progress import Result
from facejob.records.spec import Spec
from facejob.store.layout import SKETCHES, Records
from facejob.store.protocol import BLOCK, SourceChanged

Mask = Callable[[str], str]
_TAIL, _MOST_LIVE = 64 * KIB, 50
_SHARE_OF_A_CORE = 0.02


def record_metrics(
    result: Result,
    spec: Spec,
    latest: Mapping[str, Version],
    restored: Mapping[str, FileEntry],
    mask: Mask,
    records: Records,
) -> None:
    """From the very bytes that were stored. Long curves are also stored thinned, for quick drawing."""
    found = [
        (
            MetricFile(name, v.size, v.modified_ns / 1e9, partial(_as_stored, v), v.inherited, _kept(v, restored)),
            kind,
        )
        for name, kind in formats_of(latest, spec).items()
        if (v := latest[name]).entry
    ]
    reader = cache(read)
    final = final_metrics(found, reader, only_named=bool(spec.metric_files))
    result.metrics, result.metric_sources = _masked(final.values, mask), _masked(final.sources, mask)
    result.notes += _masked(final.notes, mask)
    for glob in spec.metric_files:
        if not any(file.name in Globs([glob]) and not file.inherited for file, _ in found):
            result.notes.append(f"--metrics {as_written(glob)} names no file that this run wrote.")
    if sum(file.size for file, _ in found) >= SKETCHED_FROM and not final.notes:
        digest = tree_digest((file.name, entry.sha256) for file, _ in found if (entry := latest[file.name].entry))
        with suppress(Exception):  # A reader can do without them, so they must never hold up the result.
            _store_sketches(records, digest, curves(found, reader), mask)


def _store_sketches(records: Records, digest: str, whole: Mapping[str, Curve], mask: Mask) -> None:
    from facejob.metrics.sketching import sketch_of
    from facejob.records.sketches import Sketches

    sketches = {_masked(name, mask): sketch_of(curve) for name, curve in whole.items()}
    records.store.put(records.prefix + SKETCHES, Sketches(of_files=digest, curves=sketches).to_bytes())


def _as_stored(version: Version) -> Iterator[bytes]:
    with suppress(SourceChanged), version.opened() as source:
        yield from source.blocks()
        if version.entry and source.sha256 == version.entry.sha256:
            return
    raise ValueError("it has changed since")


def _kept(version: Version, restored: Mapping[str, FileEntry]) -> int:
    """The size of the restored file, if the job only added to it."""
    if (entry := restored.get(version.name)) and entry.size <= version.size and not version.name.endswith(".json"):
        with suppress(SourceChanged), version.opened() as source:
            source.size = entry.size
            for _ in source.blocks():
                pass
            return entry.size if source.sha256 == entry.sha256 else 0
    return 0


def _masked(value: Any, mask: Mask) -> Any:
    if isinstance(value, dict):
        return {_masked(name, mask): _masked(inner, mask) for name, inner in value.items()}
    if isinstance(value, list):
        return [_masked(inner, mask) for inner in value]
    return readable_name(mask(value)) if isinstance(value, str) else value


def follow_metrics(
    spec: Spec, watcher: Watcher, mask: Mask, tell: Callable[..., object], over: threading.Event
) -> None:
    known: dict[str, tuple[tuple[int, float], Reading]] = {}

    def reader(file: MetricFile, kind: Format) -> Reading:
        if known.get(file.name, (None,))[0] != (file.size, file.modified):
            known[file.name] = (file.size, file.modified), read(file, kind)
            known[file.name][1].curves.clear()
        return known[file.name][1]

    pause = 0.25
    while not over.wait(pause):
        started = time.thread_time()
        with suppress(OSError, RuntimeError):  # The job and the watcher go on meanwhile.
            latest = watcher.latest
            kinds = formats_of(latest, spec).items()
            found = [(_as_it_is(latest[name]), kind) for name, kind in kinds if kind != Format.OWN]
            if values := final_metrics(found, reader).values:
                tell(metrics=_masked(dict(list(values.items())[:_MOST_LIVE]), mask))
        pause = max(0.25, (time.thread_time() - started) / _SHARE_OF_A_CORE)


def _as_it_is(version: Version) -> MetricFile:
    found = os.stat(version.original)
    start = max(0, found.st_size - _TAIL) if version.name.endswith(".jsonl") else 0

    def blocks() -> Iterator[bytes]:
        with open(version.original, "rb") as file:
            file.seek(start)
            yield from iter(partial(file.read, BLOCK), b"")

    return MetricFile(version.name, found.st_size - start, found.st_mtime, blocks, version.inherited)
