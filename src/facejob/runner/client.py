"""Settings, and the stores and providers that one command has opened."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from facejob.base.settings import Settings
from facejob.base.threads import in_background
from facejob.base.units import parse_duration
from facejob.providers.protocol import Provider
from facejob.providers.registry import open_provider
from facejob.runner.ledger import Ledger
from facejob.runner.reporter import Reporter
from facejob.store.layout import run_prefix
from facejob.store.protocol import Store
from facejob.store.registry import normalize_url, open_store, store_kind
from facejob.store.retry import GaveUp

T = TypeVar("T")
_SLICE_SECONDS = 0.25


class Client:
    def __init__(self, settings: Settings, reporter: Reporter | None = None) -> None:
        self.settings, self.reporter = settings, reporter or Reporter()
        self.ledger = Ledger(settings.home)
        self.cache = settings.home / "cache"
        self.store_url = normalize_url(settings.store)
        self.fallback_url = settings.fallback_store and normalize_url(settings.fallback_store)
        self.boot_limit = parse_duration(settings.boot_timeout, "boot_timeout")
        self.seen_gone: set[str] = set()
        """Leases whose hosts this command saw gone, though the ledger may not say so yet."""
        self._stores: dict[str, Store] = {}
        self._providers: dict[str, Provider] = {}
        self._store_lock, self._provider_lock = threading.Lock(), threading.Lock()

    def store(self, url: str | None = None) -> Store:
        url = url or self.store_url
        with self._store_lock:
            if url not in self._stores:
                self._stores[url] = open_store(url)
            return self._stores[url]

    def checked_store(self, url: str, run_id: str, seconds: float, *, briefly: bool = False) -> Store:
        """After a real write under that run, which leaves nothing behind."""
        store = self.store(url)
        with store.retry_budget.only(seconds):
            (store.probe_briefly if briefly else store.probe)(run_prefix(run_id))
        if store_kind(url).on_this_machine:
            store.delete_all(run_prefix(run_id))
        return store

    def provider(self, name: str) -> Provider:
        with self._provider_lock:
            if name not in self._providers:
                provider = self._providers[name] = open_provider(name, self.settings)
                if provider.traits.rents and self.settings.provider_poll:
                    provider.pace = parse_duration(self.settings.provider_poll, "provider_poll")
            return self._providers[name]


def within(seconds: float, what: str, ask: Callable[[], T]) -> T:
    """For questions that a person is waiting on. Transfers are more patient."""
    answer, waited, worked = in_background(ask), 0.0, time.process_time()
    while not wait([answer], _SLICE_SECONDS).done:
        # On a busy machine, loading a library can take longer than any answer. That time counts for little.
        worked, before = time.process_time(), worked
        waited += _SLICE_SECONDS / (5 if worked - before > _SLICE_SECONDS / 20 else 1)
        if waited >= seconds:
            raise GaveUp(f"{what} doesn't answer.")
    return answer.result()
