"""Entering an order's runs in the ledger and the store, and asking for their hosts."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from facejob.base.errors import FacejobError, TeardownError
from facejob.base.parallel import in_order
from facejob.base.portable import pread
from facejob.images.bundle import Bundle
from facejob.providers.protocol import HostRequest
from facejob.providers.registry import traits_of
from facejob.records.hosts import Hosts, Lease, Offer
from facejob.records.order import Order
from facejob.records.progress import Heartbeat, Result
from facejob.records.sharing import HostReport
from facejob.records.spec import RunControl, Spec
from facejob.runner.client import Client, within
from facejob.runner.hosts.provisioning.host_request import HostRequestBuilder
from facejob.runner.hosts.provisioning.runtime import Runtime, prepare_runtime, pull_login
from facejob.runner.hosts.sharing import Deal
from facejob.runner.hosts.staging_store import host_store
from facejob.runner.ledger import LedgerEntry
from facejob.runner.plan.resume import claim_inheritance
from facejob.runner.runs.artifacts import code_archive
from facejob.runner.runs.run import Run
from facejob.store.labels import add_name, erase_labels
from facejob.store.layout import CODE, NAMES, Records, index_key
from facejob.store.protocol import Source
from facejob.store.retry import ServiceError


class Launcher:
    """One serves all the runs of an order, so that their image or environment is prepared once."""

    def __init__(self, client: Client, order: Order) -> None:
        self._client, self._order = client, order
        self._prepared: tuple[Bundle, Runtime] | None = None
        self._lock = threading.Lock()

    def prepare(self, earlier: Run | None = None) -> tuple[Bundle, Runtime]:
        """If the cache no longer has the code, it is fetched from an `earlier` run."""
        with self._lock:
            if not self._prepared:
                order = self._order
                if order.code and os.path.exists(order.code):
                    path = Path(order.code)
                elif earlier:
                    path = code_archive(earlier)
                else:
                    raise FacejobError(f"the code of {order.order_id} is no longer in the cache. Run it again.")
                code = Bundle(path, order.spec.code.sha256)
                self._prepared = code, self._runtime(code)
            return self._prepared

    def _runtime(self, code: Bundle) -> Runtime:
        order = self._order
        if order.pushed:
            return Runtime(**order.pushed, login=pull_login(order.pushed["image"]))
        runtime = prepare_runtime(self._client, order.spec, code)
        if traits_of(order.spec.provider).pulls_images and runtime.image and not runtime.bootstraps:
            order.pushed = {name: value for name, value in vars(runtime).items() if name != "login"}
        return runtime

    def register(self, spec: Spec, lease: Lease | None = None) -> Run:
        """On a lease that names it, or else on one of its own. A run that never began may be entered anew."""
        client, (_, runtime) = self._client, self.prepare()
        earlier = client.ledger.read(spec.run_id) if lease else None
        created_at = earlier.spec.created_at if earlier else time.time()
        spec = spec.model_copy(
            update={"created_at": created_at, "image": runtime.image, "image_digest": runtime.digest}
        )
        lease = lease or Lease(lease_id=spec.run_id, run_ids=[spec.run_id])
        staging = host_store(client, spec).url
        entry = LedgerEntry(
            spec=spec,
            lease_id=lease.lease_id,
            order_id=self._order.order_id,
            staging_store=None if staging == spec.store else staging,
        )
        run = Run(client, entry, lease, ours=True)
        run.save(share=False)
        with self.withdrawing_on_failure(run):
            if earlier:
                run.primary.store.delete([run.primary.prefix + NAMES[kind] for kind in (RunControl, Heartbeat)])
            self._write_records(run)
        return run

    def request_for(self, run: Run, lane: str | None = None) -> Callable[[Offer, float], HostRequest]:
        """From an offer, and what has been spent, to what its new host is given."""
        if run.lease.sharing:
            return self.deal(run, [run.spec]).request
        urls = [run.primary.store.url, *filter(None, [run.spec.fallback_store])]
        return lambda offer, spent: self._builder(run, offer).request(offer, urls, spent=spent, lane=lane)

    def deal(self, run: Run, specs: Sequence[Spec]) -> Deal:
        return Deal(run, specs, self._builder)

    def _builder(self, run: Run, offer: Offer) -> HostRequestBuilder:
        provider, (_, runtime), order = self._client.provider(offer.provider), self.prepare(run), self._order
        return HostRequestBuilder(run, provider, runtime, typed_inputs=order.typed_inputs, notify=order.notify)

    @contextmanager
    def withdrawing_on_failure(self, run: Run) -> Iterator[None]:
        """A run that cost nothing and has no host leaves no trace."""
        try:
            yield
        except FacejobError as error:
            live = any(not attempt.ended_at for attempt in run.lease.attempts)
            if not (run.lease.was_paid_for or live or isinstance(error, TeardownError)):
                withdraw(run)
            raise

    def _write_records(self, run: Run) -> None:
        spec, home = run.spec, run.records(run.spec.store)

        def upload_code(records: Records) -> None:
            with self.prepare()[0].path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                source = Source(size, lambda offset, length: pread(file.fileno(), length, offset), file.name)
                records.store.upload(records.prefix + CODE, source)

        writes: list[Callable[[], None]] = [lambda: upload_code(home)]
        if run.entry.staging_store and run.lease.sharing:  # A shared host's image may hold another run's code.
            writes.append(lambda: upload_code(run.primary))
        writes.append(lambda: claim_inheritance(run.primary.store, spec))
        writes.append(lambda: add_name(home.store, spec, spec.name))
        if sharing := run.lease.sharing:
            brief = sharing.model_copy(update={"report": HostReport()})
            writes.append(lambda: home.write(Hosts(lease_id=run.lease.lease_id, sharing=brief)))
        for records in map(run.records, run.store_urls):
            writes.append(lambda records=records: records.write(spec))  # type: ignore[misc]
            if records.store.url != run.entry.staging_store:
                writes.append(lambda records=records: records.store.put(index_key(spec), b""))  # type: ignore[misc]
        for _ in in_order(lambda write: write(), writes, 8):
            pass


def withdraw(run: Run) -> None:
    with suppress(ServiceError):
        within(5, "", lambda: erase(run))
    forget_run(run)


def forget_run(run: Run) -> None:
    """Take it out of the ledger. A shared lease's records go with the last of its runs."""
    ledger = run.client.ledger
    ledger.remove(run.entry)
    if run.lease.sharing and not ledger.lease(run.lease.lease_id):
        with suppress(ServiceError):
            within(5, "", lambda: run.lease_records.store.delete_all(run.lease_records.prefix))


def erase(run: Run) -> None:
    """In the reverse of the order of writing, so that an interrupted erasure promises nothing false."""
    for records in map(run.records, reversed(run.store_urls)):
        store, prefix = records.store, records.prefix
        store.delete([prefix + NAMES[Result]])
        store.delete([prefix + name for name in records.manifest_names()])
        store.abort_uploads(prefix)
        store.delete([item.key for item in store.list(prefix) if item.key != prefix + NAMES[Spec]])
        if store.url != run.entry.staging_store:
            erase_labels(store, run.spec)
        store.delete([index_key(run.spec)])
        store.delete_all(prefix)
