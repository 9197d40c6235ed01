"""Reading summaries from a store, with two requests for most runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from facejob.base.errors import CorruptError, FacejobError
from facejob.base.parallel import in_order
from facejob.providers.registry import traits_of
from facejob.records.hosts import Hosts
from facejob.records.labels import Labels
from facejob.records.progress import Result
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.history.summary import Summary, of_sealed, of_state
from facejob.runner.runs.lookup import open_run
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import look_at
from facejob.store.layout import NAMES, run_prefix

_BATCH = 2000


def read_summaries(client: Client, stored: Sequence[str], others: Sequence[str] = ()) -> dict[str, Summary]:
    """Those that exist. `stored` are in the store in use, and `others` may be anywhere that the ledger knows."""
    unfinished = {entry.spec.run_id for entry in client.ledger.open_entries()}
    found: dict[str, Summary] = {}
    plain = (run_id for run_id in stored if run_id not in unfinished)
    while batch := list(islice(plain, _BATCH)):
        if len(stored) > _BATCH:
            client.reporter.step(f"reading {len(stored):,} runs, once\t{len(found) / len(stored):.0%}")
        found |= {summary.run_id: summary for summary in _sealed(client, batch)}
    looks = in_order(lambda run_id: look(client, run_id), [i for i in (*stored, *others) if i not in found], 20)
    return found | {run.id: of_state(run, state) for run, state in filter(None, looks)}


def look(client: Client, run_id: str) -> tuple[Run, RunState] | None:
    """One run that can't be read doesn't hide the others."""
    try:
        if run := open_run(client, run_id):
            run.answer_seconds = 3
            return run, look_at(run)
    except FacejobError as error:
        client.reporter.note(f"run {run_id}: {error}")
    return None


def _sealed(client: Client, run_ids: Sequence[str]) -> Iterator[Summary]:
    """It passes over whatever needs a closer look."""
    store, rented = client.store(), []
    found = iter(store.find_many([run_prefix(i) + NAMES[kind] for i in run_ids for kind in (Spec, Result)]))
    for run_id, spec_data, result_data in zip(run_ids, found, found, strict=True):
        if spec_data is None or result_data is None:
            continue
        try:
            spec, result = Spec.parse(spec_data, run_id), Result.parse(result_data, run_id)
            if spec.run_id != run_id:
                continue
            if traits_of(spec.provider).rents:
                rented.append((spec, result))
            else:
                yield of_sealed(spec, result)
        except FacejobError:
            continue
    leases = store.find_many([run_prefix(spec.run_id) + NAMES[Hosts] for spec, _ in rented])
    for (spec, result), data in zip(rented, leases, strict=True):
        with suppress(FacejobError):
            run = Run.from_store(client, spec, Hosts.parse(data or b"{}", spec.run_id))
            if run.lease.teardown == "confirmed":
                yield of_state(run, RunState(result.status, teardown="confirmed", lease=run.lease, result=result))


def apply_edits(client: Client, summaries: Mapping[str, Summary], edits: Mapping[str, str]) -> dict[str, str]:
    """`edits` has the key of each run's newest. Returns those that were applied."""
    wanted, applied = {run_id: key for run_id, key in edits.items() if run_id in summaries}, {}
    found = client.store().find_many(list(wanted.values())) if wanted else ()
    for (run_id, key), data in zip(wanted.items(), found, strict=True):
        with suppress(CorruptError):
            if data is not None:
                summaries[run_id].relabel(Labels.parse(data, key))
                applied[run_id] = key
    return applied
