"""Which runs a command that deletes is meant for, and which other runs refer to their files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from facejob.base.errors import FacejobError
from facejob.runner.client import Client
from facejob.runner.history.catalog import Catalog
from facejob.runner.history.query import Query
from facejob.runner.history.summary import Summary
from facejob.runner.runs.lookup import find_run, open_run
from facejob.runner.runs.run import Run
from facejob.store.layout import run_prefix
from facejob.store.registry import same_store


class Skipped(NamedTuple):
    run_id: str
    why: str


class Use(NamedTuple):
    by: Summary
    member: str
    """The file or folder that it took. Empty for all."""


class Catalogs:
    """Each store's whole catalog, read once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._read: dict[str, Catalog] = {}
        self._uses: dict[str, dict[str, list[Use]]] = {}

    def of(self, url: str) -> Catalog:
        client = self._client
        url = client.store_url if same_store(url, client.store_url) else url
        if url not in self._read:
            if url != client.store_url:
                settings = replace(client.settings, store=url, fallback_store=None, store_was_given=True)
                client = Client(settings, client.reporter)
            (catalog := Catalog(client)).refresh(whole=True, only_stored=True)
            self._read[url] = catalog
        return self._read[url]

    def uses(self, url: str) -> dict[str, list[Use]]:
        """By the prefix in that store."""
        if url not in self._uses:
            uses = self._uses[url] = defaultdict(list)
            for summary in self.of(url).stored():
                for prefix, member, _ in summary.reads:
                    uses[prefix].append(Use(summary, member))
        return self._uses[url]

    def takers(self, run: Run) -> list[Use]:
        """The runs that have its files as an input."""
        return [use for use in self.uses(run.spec.store).get(run_prefix(run.id), ()) if use.by.run_id != run.id]

    def forget(self, run_ids: Sequence[str]) -> None:
        for catalog in self._read.values():
            catalog.forget(run_ids)


def choose_runs(client: Client, catalogs: Catalogs, typed: Sequence[str], query: Query) -> list[Run]:
    """Newest first, so a run comes before those that it refers to."""
    if bool(typed) == bool(query):
        raise FacejobError("name the runs, or choose them with filters such as --tag and --status, but not both.")
    if typed:
        runs = [find_run(client, word, deleting=True) for word in typed]
    else:
        matches = query.select(catalogs.of(client.store_url).stored())
        runs = list(filter(None, (open_run(client, match.run_id, only_here=True) for match in matches)))
    return sorted({run.id: run for run in runs}.values(), key=lambda run: -run.spec.created_at)
