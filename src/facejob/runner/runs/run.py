"""One run, as a client sees it: its stores, its host, and what they say together."""

import time
from collections.abc import Callable
from concurrent.futures import as_completed
from contextlib import suppress
from typing import NamedTuple, TypeVar

from facejob.base.errors import CorruptError, FacejobError
from facejob.base.threads import in_background
from facejob.providers.protocol import Host, Provider
from facejob.providers.registry import key_of, traits_of
from facejob.providers.traits import Traits
from facejob.records.hosts import Hosts, Lease
from facejob.records.progress import Heartbeat, Result
from facejob.records.spec import RunControl, Spec
from facejob.runner.client import Client, within
from facejob.runner.ledger import LedgerEntry
from facejob.store.layout import Records, lease_records, run_records
from facejob.store.registry import normalize_url
from facejob.store.retry import ServiceError

T = TypeVar("T")


class Sightings(NamedTuple):
    """When this command asked the provider about a host."""

    asked_at: float = 0
    billing_at: float = 0
    stopped_at: float = 0
    """The first time after `billing_at` that it no longer billed."""

    def after(self, host: Host | None, now: float) -> "Sightings":
        if host and host.bills:
            return Sightings(now, host.listed_at or now)
        return Sightings(now, self.billing_at, self.stopped_at or now)


class Run:
    def __init__(self, client: Client, entry: LedgerEntry, lease: Lease, *, ours: bool) -> None:
        """`ours` says that the entry comes from this machine's ledger, and not from a store."""
        self.client, self.entry, self.lease, self.ours = client, entry, lease, ours
        self.spec: Spec = entry.spec
        self.id = entry.spec.run_id
        self.answer_seconds = 10.0
        """Seconds that a question waits for a store."""
        self.damaged_result: str | None = None
        self.sightings = Sightings()

    @classmethod
    def from_ledger(cls, client: Client, entry: LedgerEntry) -> "Run":
        return cls(client, entry, client.ledger.lease_of(entry), ours=True)

    @classmethod
    def from_store(cls, client: Client, spec: Spec, hosts: Hosts) -> "Run":
        entry = LedgerEntry.model_validate({"spec": spec, "hosts": hosts})
        return cls(client, entry, hosts.lease_of(spec.run_id), ours=False)

    @property
    def provider_name(self) -> str:
        return self.lease.attempt.offer.provider if self.lease.attempt else self.spec.provider

    @property
    def traits(self) -> Traits:
        return traits_of(self.provider_name)

    @property
    def provider(self) -> Provider | None:
        """A store's word never sends us to a machine: only to a provider that the user has set up."""
        reachable = key_of(self.provider_name) if self.traits.rents else self.ours
        return self.client.provider(self.provider_name) if reachable else None

    @property
    def host_files(self) -> Records | None:
        provider = self.provider if self.ours and not self.traits.rents and not self.lease.sharing else None
        store = provider.host_files(self.lease.lease_id) if provider else None
        return Records(store) if store else None

    def records(self, url: str) -> Records:
        return run_records(self.client.store(url), self.id)

    @property
    def primary(self) -> Records:
        """Where the agent writes while the job runs."""
        return self.records(self.entry.staging_store or self.spec.store)

    @property
    def lease_records(self) -> Records:
        """Where its host gets letters. A store's word never sends us to another store."""
        sharing = self.lease.sharing
        return lease_records(
            self.client.store(sharing.store) if sharing and self.ours else self.primary.store, self.lease.lease_id
        )

    @property
    def store_urls(self) -> list[str]:
        """Every store that may have the run's files, the earliest first."""
        urls = [self.spec.store, self.spec.fallback_store, *self.entry.recovered_to]
        own = [normalize_url(url) for url in urls if url]
        return list(dict.fromkeys([*filter(None, [self.entry.staging_store]), *own]))

    def ask_stores(
        self, ask: Callable[[Records], T | None], *, first: bool = False
    ) -> tuple[list[tuple[Records, T]], ServiceError | None]:
        """The answers that are not None, in the stores' order, and the failure of one that gave none."""

        def answer(url: str) -> tuple[Records, T | None]:
            return self.records(url), ask(self.records(url))

        asked = {in_background(lambda url=url: answer(url)): url for url in self.store_urls}  # type: ignore[misc]
        answers, failure = {}, None
        try:
            for future in as_completed(asked, self.answer_seconds):
                try:
                    records, value = future.result()
                except ServiceError as error:
                    failure = error
                    continue
                if value is not None:
                    answers[asked[future]] = (records, value)
                    if first:
                        return [(records, value)], None
        except TimeoutError:
            failure = ServiceError(f"{next(url for f, url in asked.items() if not f.done())} doesn't answer.")
        return [answers[url] for url in asked.values() if url in answers], failure

    def result(self) -> tuple[tuple[Records, Result] | None, ServiceError | None]:
        """A damaged one counts as none: its agent writes it again, or else the manifests still lead to the files."""

        def read(records: Records) -> Result | None:
            try:
                return records.read(Result)
            except CorruptError as error:
                self.damaged_result = str(error)
                return None

        answers, failure = self.ask_stores(read, first=True)
        return (answers[0] if answers else None), failure

    def heartbeat(self) -> Heartbeat | None:
        """From the host's own folder if we can see it. Raises if the store can't say."""
        with suppress(CorruptError):
            if (host_files := self.host_files) and (heartbeat := host_files.read(Heartbeat)):
                return heartbeat
            return within(self.answer_seconds, self.spec.store, lambda: self.primary.read(Heartbeat))
        return None

    def find_host(self) -> Host | None:
        provider = self.provider
        assert provider
        attempt = self.lease.attempt
        host = provider.find(self.lease.lease_id, attempt.host_id if attempt else None)
        self.sightings = self.sightings.after(host, time.time())
        return host

    def reload(self) -> None:
        """Another command may have moved the run on."""
        if self.ours:
            self.entry = self.client.ledger.read(self.id) or self.entry
            self.lease = self.client.ledger.lease_of(self.entry)
            return
        with suppress(FacejobError):
            if hosts := within(self.answer_seconds, "", lambda: self.primary.read(Hosts)):
                stored = Run.from_store(self.client, self.spec, hosts)
                self.entry, self.lease = stored.entry, stored.lease

    def save(self, *, share: bool = True, only_in: Records | None = None) -> None:
        """The ledger must take it. The stores' copies are for other machines, and are best effort."""
        if self.ours:
            self.client.ledger.save(self.entry, self.lease)
        if not share:
            return
        hosts = Hosts(**dict(self.lease), none_found=self.entry.none_found, recovered_to=self.entry.recovered_to)
        if only_in := self.lease_records if self.lease.sharing else only_in:
            with suppress(ServiceError):
                within(3, "", lambda: only_in.write(hosts))
        else:
            before, self.answer_seconds = self.answer_seconds, 3
            self.ask_stores(lambda records: records.write(hosts))
            self.answer_seconds = before

    def control(self, **changes: object) -> None:
        """Tell the agent, through its folder if we can see it, which works while the store is down."""
        host_files = self.host_files
        host = self.find_host() if host_files else None
        records = host_files if host_files and host else self.primary
        control = self.latest_control() if "timeout" in changes else records.read(RunControl) or RunControl()
        control = control.model_copy(update={**changes, "revision": control.revision + ("timeout" in changes)})
        records.write(control)
        if records is host_files and "timeout" in changes:  # Another machine's `runs extend` adds to this one.
            with suppress(FacejobError):
                within(3, "", lambda: self.primary.write(control))
        if changes.get("cancel") and host and host.state == "queued" and self.provider:
            self.provider.park(host)  # No agent is listening. The one that is woken seals the run.

    def latest_control(self) -> RunControl:
        """Other machines write only to the store."""
        if not (host_files := self.host_files):
            return self.primary.read(RunControl) or RunControl()
        found = [host_files.read(RunControl) or RunControl()]
        with suppress(FacejobError):
            found += filter(None, [within(3, "", lambda: self.primary.read(RunControl))])
        latest = max(found, key=lambda control: control.precedence)
        return latest.model_copy(update={"cancel": any(control.cancel for control in found)})
