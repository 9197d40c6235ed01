"""A run's curves and final metrics, from its stored, hash-checked files."""

from collections.abc import Iterator, Sequence
from functools import partial

from facejob.base.errors import CorruptError
from facejob.metrics import merging
from facejob.metrics.curves import Curve
from facejob.metrics.files import Format, MetricFile, formats_of, read
from facejob.records.spec import Spec
from facejob.runner.runs.artifacts import Stored
from facejob.store.download import verified_blocks
from facejob.store.protocol import NotFound, WrongBytes


def curves_of(spec: Spec, files: Sequence[Stored], reader: merging.Reader = read) -> dict[str, Curve]:
    """`files` are the run's current ones."""
    return merging.curves(_metric_files(spec, files), reader)


def final_metrics_of(spec: Spec, files: Sequence[Stored]) -> merging.Final:
    return merging.final_metrics(_metric_files(spec, files), only_named=bool(spec.metric_files))


def _metric_files(spec: Spec, files: Sequence[Stored]) -> list[tuple[MetricFile, Format]]:
    by_name = {stored.entry.path: stored for stored in files}
    return [(_metric_file(by_name[name]), kind) for name, kind in formats_of(by_name, spec).items()]


def _metric_file(stored: Stored) -> MetricFile:
    entry = stored.entry
    return MetricFile(entry.path, entry.size, entry.modified, partial(blocks_of, stored), entry.inherited)


def blocks_of(stored: Stored) -> Iterator[bytes]:
    """Raises after the last if they were not the right ones."""
    try:
        yield from verified_blocks(stored.records, stored.entry)
    except (NotFound, WrongBytes):
        raise CorruptError(
            f"{stored.entry.path} in {stored.records.store.url} is missing or fails its SHA-256."
        ) from None
