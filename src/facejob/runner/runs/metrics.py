"""A run's final metrics, from its stored, hash-checked files."""

from collections.abc import Iterator, Sequence
from functools import partial

from facejob.base.errors import CorruptError
from facejob.metrics import merging
from facejob.metrics.files import MetricFile, formats_of
from facejob.records.spec import Spec
from facejob.runner.runs.artifacts import Stored
from facejob.store.download import verified_blocks
from facejob.store.protocol import NotFound, WrongBytes


def final_metrics_of(spec: Spec, files: Sequence[Stored]) -> merging.Final:
    """`files` are the run's current ones."""
    by_name = {stored.entry.name: stored for stored in files}
    found = [(metric_file(by_name[name]), kind) for name, kind in formats_of(by_name, spec).items()]
    return merging.final_metrics(found, only_named=bool(spec.metric_files))


def metric_file(stored: Stored) -> MetricFile:
    entry = stored.entry
    return MetricFile(entry.name, entry.size, entry.modified, partial(blocks_of, stored), entry.inherited)


def blocks_of(stored: Stored) -> Iterator[bytes]:
    """Raises after the last if they were not the right ones."""
    try:
        yield from verified_blocks(stored.records, stored.entry)
    except (NotFound, WrongBytes):
        raise CorruptError(
            f"{stored.entry.path} in {stored.records.store.url} is missing or fails its SHA-256."
        ) from None
