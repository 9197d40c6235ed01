"""From what the user typed to runs."""

import heapq
import re
from collections.abc import Iterator
from itertools import groupby, islice

from facejob.errors import FacejobError
from facejob.records.hosts import Hosts
from facejob.records.ids import first_id_of_cell, next_run_id
from facejob.records.spec import Spec
from facejob.records.sweep import Sweep
from facejob.records.text import some
from facejob.runner.client import Client, within
from facejob.runner.ledger import Entry
from facejob.runner.run import Run
from facejob.store.layout import newest_first, run_ids_starting, run_records, sweep_records
from facejob.store.parallel import in_order
from facejob.store.retry import ServiceError

_PATIENCE = 5


def find_run(client: Client, typed: str) -> Run:
    """By id, by the start of one, or `last`."""
    start = typed.strip().lower()
    if start == "last":
        ids = recent_ids(client, 1)
    elif not re.fullmatch("[a-z2-7]{1,10}", start):
        ids = []
    elif len(start) == 10:
        ids = [start]
    else:
        ids = [name[-10:] for name in client.ledger.newest_first() if name[-10:].startswith(start)]
        try:
            stored = within(_PATIENCE, client.store_url, lambda: [*islice(run_ids_starting(client.store(), start), 6)])
            ids = sorted({*ids, *stored})
        except ServiceError:
            if not ids:
                raise
    if len(ids) > 1:
        raise FacejobError(f"several runs start with {typed}: {some(ids)}. Type more of the id.")
    if ids and (run := open_run(client, ids[0])):
        return run
    raise FacejobError(f"there is no run {typed} in {client.store_url}. See `facejob runs list`, or give --store.")


def open_run(client: Client, run_id: str) -> Run | None:
    if entry := client.ledger.read(run_id):
        run = Run(client, entry, ours=True)
        if not client.settings.store_was_given or client.store_url in run.store_urls:
            return run
    failure = None
    for url in filter(None, (client.store_url, client.fallback_url)):
        records = run_records(client.store(url), run_id)
        try:
            spec = records.read(Spec)
        except ServiceError as error:
            failure = error
            continue
        if spec and spec.run_id == run_id:
            # The store may be known here by another URL, or be a copy.
            if url not in (spec.store, spec.fallback_store):
                spec.store = url
            return Run(client, Entry(spec=spec, hosts=records.read(Hosts) or Hosts()), ours=False)
    if failure:
        raise failure
    return Run(client, entry, ours=True) if entry else None


def recent_ids(client: Client, limit: int) -> list[str]:
    """Newest first: the store's runs, and those that this machine started in other stores."""
    ours: Iterator[str] = iter(client.ledger.newest_first())
    try:
        stored = within(_PATIENCE, client.store_url, lambda: list(islice(newest_first(client.store()), limit)))
        if client.settings.store_was_given:
            ours = iter(())
    except ServiceError as error:
        if not client.ledger.newest_first():
            raise
        client.observer.note(f"{error} Only this machine's runs are known.")
        stored = []
    return [name[-10:] for name, _ in islice(groupby(heapq.merge(stored, ours)), limit)]


def tries_of(client: Client, run_id: str) -> list[Run]:
    """A run and those that repeated it."""
    tries = []
    while run := open_run(client, run_id):
        tries.append(run)
        run_id = next_run_id(run_id)
    return tries


def is_sweep_id(typed: str) -> bool:
    return re.fullmatch("(sweep:)?[a-z2-7]{12}", typed) is not None


def runs_of_sweep(client: Client, typed: str) -> tuple[Sweep, list[Run | None]]:
    """The last try of each cell, or None for one that was never started."""
    sweep_id = typed.removeprefix("sweep:")
    first = open_run(client, first_id_of_cell(sweep_id, 0)) if is_sweep_id(typed) else None
    sweep = first and sweep_records(client.store(first.spec.store), sweep_id).read(Sweep)
    if not sweep and is_sweep_id(typed):
        sweep = sweep_records(client.store(), sweep_id).read(Sweep)
    if not sweep:
        raise FacejobError(f"there is no sweep {sweep_id} in {client.store_url}.")
    cells = in_order(lambda cell: tries_of(client, first_id_of_cell(sweep_id, cell)), range(len(sweep.cells)), 8)
    return sweep, [tries[-1] if tries else None for tries in cells]
