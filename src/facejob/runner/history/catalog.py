"""A summary of every run in a store, cached on this machine.

A settled run is read once. Each look then lists the head of the index and the edits, and reads only what is new or
still changing. The head can't show a removal or a run that was copied in, so the whole index is listed when it is
small, and otherwise once an hour. A large store also has a copy, from which a machine with no cache starts.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields
from itertools import islice
from operator import attrgetter
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.threads import in_background
from facejob.records.spec import Spec
from facejob.runner.client import Client, within
from facejob.runner.history.reading import apply_edits, read_summaries
from facejob.runner.history.summary import Summary
from facejob.store.backends.folder import FolderStore
from facejob.store.labels import newest_edits
from facejob.store.layout import NAMES, SUMMARIES, newest_first, run_prefix
from facejob.store.retry import ServiceError

FOLDER = "runs"
"""In the cache."""
_COLUMNS = [field.name for field in fields(Summary)]
_SMALL, _PAGE = 1000, 100
_MOST_ASKED = 1000
_WHOLE_EVERY = 3600
_ANSWER_SECONDS = 5


def summaries(client: Client) -> list[Summary]:
    """Every run, newest first."""
    catalog = Catalog(client)
    catalog.refresh()
    return catalog.newest_first()


class Catalog:
    def __init__(self, client: Client) -> None:
        self._client, self._files = client, FolderStore(client.cache, durable=False)
        self._files.retry_budget.reset(0)
        self._key = f"{FOLDER}/{hashlib.sha256(os.fsencode(client.store_url)).hexdigest()[:32]}.json"
        self._rows: dict[str, Summary] = {}
        self._stored: set[str] = set()
        """The ids in the store's index. The other rows are this machine's runs in other stores."""
        self._edits: dict[str, str] = {}
        self._listed_at = 0.0
        self.is_whole = False
        """This command has listed the whole index, so no removed run is left."""
        with suppress(ServiceError, ValueError, TypeError, KeyError):
            self._load(self._files.get(self._key), lambda rows: [Summary(*row) for row in rows])

    def _load(self, data: bytes, as_summaries: Callable[[list[list[Any]]], list[Summary]]) -> None:
        cached = json.loads(data)
        if cached["columns"] == _COLUMNS:
            rows = {row.run_id: row for row in as_summaries(cached["rows"])}
            stored, edits, listed_at = set(cached["stored"]), dict(cached["edits"]), float(cached["listed_at"])
            self._rows, self._stored, self._edits, self._listed_at = rows, stored, edits, listed_at

    def newest_first(self) -> list[Summary]:
        """Unless a store was given, with this machine's runs in other stores."""
        rows = self.stored() if self._client.settings.store_was_given else self._rows.values()
        return sorted(rows, key=attrgetter("created_at"), reverse=True)

    def stored(self) -> list[Summary]:
        return [row for row in self._rows.values() if row.run_id in self._stored]

    def find(self, run_id: str) -> Summary | None:
        return self._rows.get(run_id)

    def unread(self) -> list[str]:
        """Runs in the index whose records are missing or damaged."""
        return sorted(self._stored - self._rows.keys())

    def refresh(self, *, whole: bool = False, only_stored: bool = False) -> None:
        """Raises if the store doesn't answer: an old list would pass for today's."""
        client, is_due = self._client, not 0 <= time.time() - self._listed_at < _WHOLE_EVERY
        store = within(_ANSWER_SECONDS, client.store_url, client.store)
        listing_edits = in_background(lambda: newest_edits(store))
        if not self._rows:
            with suppress(ServiceError, ValueError, TypeError, KeyError):
                self._load(store.get(SUMMARIES), _validated)
        self.is_whole = whole or is_due or len(self._stored) < _SMALL
        stored = self._list_index()
        elsewhere = {name[-10:] for name in client.ledger.newest_first()} - stored
        moved = stored ^ self._stored
        kept = {
            run_id: row
            for run_id, row in self._rows.items()
            if (run_id in stored or run_id in elsewhere)
            and run_id not in moved
            and (row.settled or (row.silent and not is_due))
        }
        only_stored |= client.settings.store_was_given
        others = [] if only_stored else [run_id for run_id in elsewhere if run_id not in kept]
        fresh = read_summaries(client, sorted(stored - kept.keys()), others)
        changed = any(row.settled or row.silent for row in fresh.values()) or bool(moved) or is_due
        self._rows, self._stored = kept | fresh, stored
        edits = listing_edits.result()
        known = {run_id: key for run_id, key in edits.items() if run_id in kept and self._edits.get(run_id) == key}
        applied = apply_edits(client, self._rows, {i: key for i, key in edits.items() if i not in known})
        self._edits = known | applied
        if self.is_whole:
            self._listed_at = time.time()
        if changed or applied.keys() & kept.keys():
            self._save()

    def _list_index(self) -> set[str]:
        client, ids = self._client, set() if self.is_whole else set(self._stored)
        index = newest_first(client.store())
        while page := within(_ANSWER_SECONDS, client.store_url, lambda: [n[-10:] for n in islice(index, _PAGE)]):
            ids.update(page)
            if not self.is_whole and page[-1] in self._stored:
                break
        return ids

    def has_all(self, rows: Iterable[Summary]) -> bool:
        """Whether none of these has been removed, by asking for each."""
        keys = [run_prefix(row.run_id) + NAMES[Spec] for row in rows if row.run_id in self._stored]
        return len(keys) <= _MOST_ASKED and None not in list(self._client.store().find_many(keys))

    def forget(self, run_ids: Iterable[str]) -> None:
        if gone := self._rows.keys() & set(run_ids):
            self._rows = {run_id: row for run_id, row in self._rows.items() if run_id not in gone}
            self._stored -= gone
            self._save()
            self.share()  # Or their names and parameters would stay in the store.

    def share(self) -> None:
        """Only a command that changes the store calls it. It is a shortcut, so a failure is no error."""
        settled = [row for row in self.stored() if row.settled]
        with suppress(ServiceError):
            if len(settled) < _SMALL:
                self._client.store().delete([SUMMARIES])
            else:
                self._client.store().put(SUMMARIES, self._encoded(settled, {row.run_id for row in settled}, 0))

    def _encoded(self, rows: Iterable[Summary], stored: set[str], listed_at: float) -> bytes:
        cached = {
            "columns": _COLUMNS,
            "rows": list(map(attrgetter(*_COLUMNS), rows)),
            "stored": list(stored),
            "edits": self._edits,
            "listed_at": listed_at,
        }
        return json.dumps(cached, separators=(",", ":")).encode()

    def _save(self) -> None:
        with suppress(FacejobError, OSError):  # A home that can't be written only makes the next look slower.
            (self._client.cache / FOLDER).mkdir(0o700, parents=True, exist_ok=True)
            self._files.put(self._key, self._encoded(self._rows.values(), self._stored, self._listed_at))


def share_summaries(client: Client) -> None:
    (catalog := Catalog(client)).refresh(only_stored=True)
    catalog.share()


def _validated(rows: list[list[Any]]) -> list[Summary]:
    """Unlike our own cache, the store's copy may hold anything."""
    from pydantic import TypeAdapter

    return TypeAdapter(list[Summary]).validate_python([dict(zip(_COLUMNS, row, strict=True)) for row in rows])
