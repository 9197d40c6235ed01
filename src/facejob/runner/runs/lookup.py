"""From what the user typed to runs."""

import heapq
import re
from bisect import bisect
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.base.text import some
from facejob.records.base import RUN_ID_PATTERN
from facejob.records.hosts import Hosts
from facejob.records.ids import first_id_of_cell, next_run_id
from facejob.records.labels import folded
from facejob.records.spec import Spec
from facejob.records.sweep import Sweep
from facejob.runner.client import Client, within
from facejob.runner.ledger import LedgerEntry
from facejob.runner.runs.labels import labels_of
from facejob.runner.runs.run import Run
from facejob.store.labels import ids_once_named
from facejob.store.layout import newest_first, run_ids_starting, run_records, sweep_records
from facejob.store.registry import normalize_url, place_of, same_store
from facejob.store.retry import ServiceError

_ANSWER_SECONDS = 5
_PAGE = 100


def find_run(client: Client, typed: str, *, deleting: bool = False) -> Run:
    """By id, name, the start of an id, or `last`. With `deleting`, a word that may mean another run is refused."""
    word = typed.strip().lower()
    if run := _last_run(client, deleting=deleting) if word == "last" else _run_called(client, word, deleting=deleting):
        return run
    raise FacejobError(f"there is no run {typed} in {client.store_url}. See `facejob runs list`, or give --store.")


def _run_called(client: Client, word: str, *, deleting: bool) -> Run | None:
    if re.fullmatch(RUN_ID_PATTERN, word) and (run := open_run(client, word)):
        return run
    could_be_id = re.fullmatch("[a-z2-7]{1,9}", word)
    named, failure = _runs_with_name(client, word) if word else ([], None)
    if not named:
        if failure and not could_be_id:
            raise failure
        return _run_starting(client, word, deleting=deleting) if could_be_id else None
    if not deleting:
        run = next((run for run in named if run.ours), named[0])
        if len(named) > 1:
            whose = "your newest" if run.ours else "the newest"
            client.reporter.note(f"several runs are named {word}. This is {whose}, {run.id}.")
        return run
    if failure:
        raise ServiceError(f"{failure} Without the store, {word} may be another run than {named[0].id}. Give the id.")
    by_start = [*islice(run_ids_starting(client.store(), word), 6)] if could_be_id else []
    if len(ids := list(dict.fromkeys([*(run.id for run in named), *by_start]))) > 1:
        raise FacejobError(f"{word} could mean several runs: {some(ids)}. Give the id.")
    return named[0]


def _runs_with_name(client: Client, name: str) -> tuple[list[Run], ServiceError | None]:
    """The newest few, newest first, and the store's failure if it could not be asked."""
    failure = None
    try:
        ids = within(_ANSWER_SECONDS, client.store_url, lambda: ids_once_named(client.store(), name))
    except ServiceError as error:
        ids, failure = [], error
    if ids:
        started = {entry[-10:] for entry in client.ledger.newest_first()}
        ids = sorted(ids, key=lambda run_id: run_id not in started)
    else:  # This machine may have started it in another store.
        entries = (client.ledger.read(entry[-10:]) for entry in client.ledger.newest_first()[:_PAGE])
        ids = [entry.spec.run_id for entry in entries if entry and folded(entry.spec.name or "") == folded(name)]

    def has_name(run: Run) -> bool:
        with suppress(ServiceError):
            if not failure:
                return folded(labels_of(run).name or "") == folded(name)
        return True

    runs = (open_run(client, run_id, only_here=client.settings.store_was_given) for run_id in ids)
    return list(islice(filter(has_name, filter(None, runs)), 6)), failure


def _run_starting(client: Client, start: str, *, deleting: bool) -> Run | None:
    ids = [name[-10:] for name in client.ledger.newest_first() if name[-10:].startswith(start)]
    try:
        stored = within(
            _ANSWER_SECONDS, client.store_url, lambda: [*islice(run_ids_starting(client.store(), start), 6)]
        )
        ids = sorted({*ids, *stored})
    except ServiceError as error:
        if not ids:
            raise
        if deleting:
            raise ServiceError(
                f"{error} Without the store, {start} may be another run than {some(ids)}. Give the whole id."
            ) from None
    if len(ids) > 1:
        raise FacejobError(f"several runs start with {start}: {some(ids)}. Type more of the id.")
    return open_run(client, ids[0], only_here=deleting and client.settings.store_was_given) if ids else None


def _last_run(client: Client, *, deleting: bool) -> Run | None:
    """The newest run that this machine started in the store in use, or else the store's newest."""
    started, url = client.ledger.newest_first(), client.store_url
    try:
        own, newest = _newest_stored(client, started)
    except ServiceError as error:
        known = _first_here(client, started)
        advice = f"Give an id: the newest run that you started there is {known}." if known else "Try again."
        raise ServiceError(f"{error} Without the store, `last` is not known. {advice}") from None
    name = own or newest
    latest = client.ledger.read(started[0][-10:]) if started and started[0] != name else None
    elsewhere = ""
    if latest and not _is_here(client, latest):
        elsewhere = f"Your newest run, {latest.spec.run_id}, is in {latest.spec.store}"
    if not name:
        if elsewhere:
            raise FacejobError(f"there is no run last in {url}. {elsewhere}: give its id, or that store with --store.")
        return None
    run_id = name[-10:]
    if deleting and not own:
        raise FacejobError(f"no run in {url} was started on this machine. To delete its newest, give the id {run_id}.")
    # Whoever repeats an interrupted `runs rm last` doesn't mean the run before.
    if deleting and (gone := _first_here(client, started[: started.index(name)])):
        raise FacejobError(
            f"your newest run, {gone}, is no longer in {url}. Give an id: that one, or {run_id} for the one before."
        )
    if elsewhere and not client.settings.store_was_given:
        client.reporter.note(f"`last` is {run_id} in {url}. {elsewhere}.")
    return open_run(client, run_id, only_here=True)


def _newest_stored(client: Client, started: list[str]) -> tuple[str | None, str | None]:
    """Of the store's index: the newest name that is among `started`, and the newest of all.

    The index knows what other machines have removed, and is the same however the store's URL is spelled.
    """
    index = within(_ANSWER_SECONDS, client.store_url, lambda: newest_first(client.store()))
    ours, newest = set(started), None
    while page := within(_ANSWER_SECONDS, client.store_url, lambda: list(islice(index, _PAGE))):
        newest = newest or page[0]
        if own := next((name for name in page if name in ours), None):
            return own, newest
        older = started[bisect(started, page[-1]) :]
        # A large store is read on only for a user who has been there.
        if len(page) < _PAGE or not older or (newest == page[0] and not _first_here(client, older)):
            break
    return None, newest


def _first_here(client: Client, names: list[str]) -> str | None:
    """The id of the first of the ledger's runs that used the store in use, under any profile."""
    entries, here = (client.ledger.read(name[-10:]) for name in names), place_of(client.store_url)
    return next((e.spec.run_id for e in entries if e and any(place_of(url) == here for url in _urls(e))), None)


def _urls(entry: LedgerEntry) -> list[str]:
    return [normalize_url(url) for url in (entry.spec.store, entry.spec.fallback_store, *entry.recovered_to) if url]


def _is_here(client: Client, entry: LedgerEntry) -> bool:
    return any(same_store(url, client.store_url) for url in _urls(entry))


def open_run(client: Client, run_id: str, *, only_here: bool = False) -> Run | None:
    """With `only_here`, never the run that the ledger has in another store, of which this one may be a copy."""
    given = client.settings.store_was_given
    if entry := client.ledger.read(run_id):
        if given and same_store(entry.spec.store, client.store_url):
            entry.spec.store = client.store_url  # With the options that it has now.
        if not (given or only_here) or _is_here(client, entry):
            return Run.from_ledger(client, entry)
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
            return Run.from_store(client, spec, records.read(Hosts) or Hosts())
    if failure:
        raise failure
    return Run.from_ledger(client, entry) if entry and not only_here else None


def recent_ids(client: Client, limit: int) -> tuple[list[str], bool]:
    """Newest first: the store's runs, and those that this machine started in other stores. False if it is down."""
    is_up = True
    ours: Iterator[str] = iter(client.ledger.newest_first())
    try:
        stored = within(_ANSWER_SECONDS, client.store_url, lambda: list(islice(newest_first(client.store()), limit)))
        if client.settings.store_was_given:
            ours = iter(())
    except ServiceError as error:
        if not client.ledger.newest_first():
            raise
        client.reporter.note(f"{error} Only this machine's runs are known.")
        stored, is_up = [], False
    return [name[-10:] for name, _ in islice(groupby(heapq.merge(stored, ours)), limit)], is_up


def tries_of(client: Client, run_id: str) -> list[Run]:
    """A run and those that repeated it."""
    tries = []
    while run := open_run(client, run_id):
        tries.append(run)
        run_id = next_run_id(run_id)
    return tries


def is_sweep_id(typed: str) -> bool:
    return re.fullmatch("(sweep:)?[a-z2-7]{12}", typed) is not None


def names_a_sweep(client: Client, typed: str) -> bool:
    """A name of twelve letters looks like a sweep's id."""
    return is_sweep_id(typed) and not _runs_with_name(client, typed)[0]


def runs_named(client: Client, typed: str) -> list[Run]:
    """The started cells of a sweep, or else the one run."""
    if names_a_sweep(client, typed):
        return list(filter(None, runs_of_sweep(client, typed)[1]))
    return [find_run(client, typed)]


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
