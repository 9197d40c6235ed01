"""Entering an order's runs in the ledger and the store, and asking for their hosts."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from facejob.base.errors import FacejobError, TeardownError
from facejob.base.parallel import in_order
from facejob.base.portable import pread
from facejob.images.bundle import Bundle
from facejob.providers.protocol import HostRequest
from facejob.providers.registry import traits_of
from facejob.records.hosts import Lease, Offer
from facejob.records.order import Order
from facejob.records.progress import Result
from facejob.records.spec import Spec
from facejob.runner.client import Client, within
from facejob.runner.hosts.host_request import HostRequestBuilder
from facejob.runner.hosts.runtime import Runtime, prepare_runtime, pull_login
from facejob.runner.hosts.staging_store import host_store
from facejob.runner.ledger import LedgerEntry
from facejob.runner.plan.resume import claim_inheritance
from facejob.runner.runs.artifacts import code_archive
from facejob.runner.runs.run import Run
from facejob.store.labels import add_name, erase_labels
from facejob.store.layout import CODE, NAMES, index_key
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

    def register(self, spec: Spec) -> Run:
        """A new run, with a lease of its own that has no host yet."""
        client, (_, runtime) = self._client, self.prepare()
        spec = spec.model_copy(
            update={"created_at": time.time(), "image": runtime.image, "image_digest": runtime.digest}
        )
        staging = host_store(client, spec).url
        entry = LedgerEntry(
            spec=spec,
            lease_id=spec.run_id,
            order_id=self._order.order_id,
            staging_store=None if staging == spec.store else staging,
        )
        run = Run(client, entry, Lease(lease_id=spec.run_id, run_ids=[spec.run_id]), ours=True)
        run.save(share=False)
        with self.withdrawing_on_failure(run):
            self._write_records(run)
        return run

    def host_request(self, run: Run, lane: str | None, offer: Offer, spent: float) -> HostRequest:
        provider, (_, runtime) = self._client.provider(offer.provider), self.prepare(run)
        urls = [run.primary.store.url, *filter(None, [run.spec.fallback_store])]
        builder = HostRequestBuilder(
            run, provider, runtime, typed_inputs=self._order.typed_inputs, notify=self._order.notify
        )
        return builder.request(offer, urls, spent=spent, lane=lane)

    @contextmanager
    def withdrawing_on_failure(self, run: Run) -> Iterator[None]:
        """A run that cost nothing and has no host leaves no trace."""
        try:
            yield
        except FacejobError as error:
            live = any(not attempt.ended_at for attempt in run.lease.attempts)
            if not (run.lease.was_paid_for or live or isinstance(error, TeardownError)):
                with suppress(ServiceError):
                    within(5, "", lambda: erase(run))
                self._client.ledger.remove(run.entry)
            raise

    def _write_records(self, run: Run) -> None:
        spec, home = run.spec, run.records(run.spec.store)

        def upload_code() -> None:
            with self.prepare()[0].path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                source = Source(size, lambda offset, length: pread(file.fileno(), length, offset), file.name)
                home.store.upload(home.prefix + CODE, source)

        writes: list[Callable[[], None]] = [upload_code, lambda: claim_inheritance(run.primary.store, spec)]
        writes.append(lambda: add_name(home.store, spec, spec.name))
        for records in map(run.records, run.store_urls):
            writes.append(lambda records=records: records.write(spec))  # type: ignore[misc]
            if records.store.url != run.entry.staging_store:
                writes.append(lambda records=records: records.store.put(index_key(spec), b""))  # type: ignore[misc]
        for _ in in_order(lambda write: write(), writes, 8):
            pass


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
