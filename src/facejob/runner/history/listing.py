"""`runs list`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from facejob.base.parallel import in_order
from facejob.records.receipt import Receipt
from facejob.runner.client import Client, within
from facejob.runner.history.catalog import Catalog
from facejob.runner.history.query import Query
from facejob.runner.history.reading import apply_edits, look, read_summaries
from facejob.runner.history.summary import Summary
from facejob.runner.runs.lookup import recent_ids
from facejob.runner.runs.receipt import make_receipt
from facejob.store.labels import newest_edits
from facejob.store.registry import same_store
from facejob.store.retry import ServiceError

_FEW = 50


class Listing(NamedTuple):
    runs: list[Summary]
    matches: int | None
    """How many there are before the limit, if that is known."""
    among: list[Summary]
    """All that were read, which say what a column's name means."""


def list_runs(client: Client, query: Query, limit: int | None) -> Listing:
    """With no query: the newest runs, and any older one whose host is still there."""
    if not query and limit and limit <= _FEW:
        runs = _newest(client, limit)
        return Listing(runs, None, runs)
    catalog = Catalog(client)
    # All that is shown must still exist, which for many runs is quickest told from the index.
    catalog.refresh(whole=not limit)
    matches = query.select(among := catalog.newest_first())
    if not catalog.is_whole and not catalog.has_all(matches[:limit]):
        catalog.refresh(whole=True)
        matches = query.select(among := catalog.newest_first())
    with_hosts = [run for run in matches[limit:] if run.has_host and not run.silent] if limit and not query else []
    return Listing([*matches[:limit], *with_hosts], len(matches), among)


def _newest(client: Client, limit: int) -> list[Summary]:
    """It reads no other run, and shows this machine's even if the store is down."""
    unfinished = (entry.spec for entry in client.ledger.open_entries())
    wanted = (s for s in unfinished if not client.settings.store_was_given or same_store(s.store, client.store_url))
    recent, is_up = recent_ids(client, limit)
    ids = list(dict.fromkeys([*recent, *(spec.run_id for spec in wanted)]))
    found = read_summaries(client, ids) if is_up else read_summaries(client, (), ids)
    if is_up and found:
        with suppress(ServiceError):
            within(5, "", lambda: apply_edits(client, found, newest_edits(client.store())))
    return [run for run_id in ids if (run := found.get(run_id)) and (run.has_host or run_id in recent)]


def receipts_of(client: Client, runs: Sequence[Summary]) -> list[Receipt]:
    """Without their files."""

    def receipt(summary: Summary) -> Receipt | None:
        if not (seen := look(client, summary.run_id)):
            return None
        labels = {"name": summary.name, "tags": summary.tags, "note": summary.note}
        return make_receipt(*seen, with_artifacts=False).model_copy(update=labels)

    return list(filter(None, in_order(receipt, runs, 20)))
