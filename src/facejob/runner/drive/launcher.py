"""Preflight, then starting runs. One launcher serves all the cells of a sweep."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from facejob.base.errors import FacejobError, TeardownError
from facejob.base.parallel import in_order
from facejob.base.threads import in_background
from facejob.images.bundle import Bundle, bundle_code
from facejob.providers.protocol import HostRequest
from facejob.providers.registry import PULL_IMAGES
from facejob.records.hosts import Hosts, Offer
from facejob.records.progress import Result
from facejob.records.spec import Spec
from facejob.runner.client import Client, within
from facejob.runner.hosts.boot import boot
from facejob.runner.hosts.host_request import HostRequestBuilder
from facejob.runner.hosts.runtime import Runtime, prepare_runtime
from facejob.runner.ledger import LedgerEntry
from facejob.runner.plan.inputs import prepare_input
from facejob.runner.plan.plan import Plan, disk_for, git_state
from facejob.runner.runs.lookup import find_run
from facejob.runner.runs.resume import claim_inheritance, inheritance
from facejob.runner.runs.run import Run
from facejob.store.layout import CODE, NAMES, index_key
from facejob.store.protocol import Source, Store
from facejob.store.registry import is_folder
from facejob.store.retry import ServiceError

_PREFLIGHT_SECONDS = 8


def host_store(client: Client, spec: Spec) -> Store:
    """The store that the host will use. An SSH host can't reach a folder here, so it has one of its own."""
    if spec.provider.startswith("ssh://") and is_folder(spec.store):
        from facejob.providers.ssh import SshProvider

        provider = client.provider(spec.provider)
        assert isinstance(provider, SshProvider)
        return client.store(provider.staging_store())
    return client.store(spec.store)


def preflight(client: Client, plan: Plan) -> Bundle:
    """Check all that can be checked before a host exists, and complete the plan's spec."""
    if plan.left_to_set_up:
        raise FacejobError("\n".join(plan.left_to_set_up))
    spec = plan.spec
    probing = in_background(lambda: _probe_stores(client, spec))
    git = in_background(lambda: git_state(plan.job.root))
    if not plan.rented:
        client.provider(spec.provider).check()
    code = bundle_code(plan.selection, client.cache)
    for variant in plan.variants[:1]:
        variant.probe()
    if spec.publish:
        from facejob.runner.publish.publish import check_rights

        check_rights(client, spec.publish, public=False)
    probing.result()
    spec.code = spec.code.model_copy(update={"sha256": code.sha256, **git.result()})
    store = host_store(client, spec)
    spec.inputs = [
        prepare_input(client, given, plan.typed_inputs[given.name], store, provider=spec.provider)
        for given in spec.inputs
    ]
    inherited = 0
    if plan.request.resume:
        changes, inherited = inheritance(store, find_run(client, plan.request.resume))
        spec = plan.spec = spec.model_copy(update=changes)
    if spec.provider in PULL_IMAGES:
        spec.disk_gb = disk_for(spec, inherited)
        _resolve_versions(client, spec)
    return code


def _probe_stores(client: Client, spec: Spec) -> None:
    for url in filter(None, (spec.store, spec.fallback_store)):
        try:
            client.checked_store(url, spec.run_id, _PREFLIGHT_SECONDS)
        except ServiceError as error:
            raise FacejobError(f"the store failed its check: {error}") from None


def _resolve_versions(client: Client, spec: Spec) -> None:
    from facejob.images.local_python import cuda_needed, resolve_for_host

    environment = spec.environment
    pins: tuple[str, ...] = ()
    changes: dict[str, Any] = {}
    if environment.requirements:
        client.reporter.step("resolving the job's requirements")
        pins = resolve_for_host(environment)
        # Another base has its own Python, and perhaps its own PyTorch.
        if not environment.base_image and not environment.dockerfile:
            changes["constraints"] = pins
    spec.environment = environment.model_copy(update={**changes, "cuda": client.settings.cuda or cuda_needed(pins)})


@dataclass
class Launcher:
    client: Client
    code: Bundle
    runtime: Runtime
    typed_inputs: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def prepare(cls, client: Client, spec: Spec, code: Bundle, typed_inputs: Mapping[str, str]) -> "Launcher":
        return cls(client, code, prepare_runtime(client, spec, code), typed_inputs)

    def start(self, spec: Spec, offers: Sequence[Offer], *, wait: bool = True, lane: str | None = None) -> Run:
        """With `wait`, it returns after the agent's first heartbeat."""
        client, runtime = self.client, self.runtime
        spec = spec.model_copy(
            update={"created_at": time.time(), "image": runtime.image, "image_digest": runtime.digest}
        )
        staging = host_store(client, spec).url
        entry = LedgerEntry(spec=spec, hosts=Hosts(), staging_store=None if staging == spec.store else staging)
        run = Run(client, entry, ours=True)
        urls = [staging, *filter(None, [spec.fallback_store])]

        def request_for(offer: Offer, spent: float) -> HostRequest:
            builder = HostRequestBuilder(run, client.provider(offer.provider), runtime, typed_inputs=self.typed_inputs)
            return builder.request(offer, urls, spent=spent, lane=lane)

        with client.ledger.working_on(run.id):
            run.save(share=False)
            try:
                self._write_records(run)
                boot(run, offers or [Offer(provider=spec.provider)], request_for, wait=wait)
            except FacejobError as error:
                paid = any(attempt.host_id and attempt.offer.usd_per_hour for attempt in run.hosts.attempts)
                live = any(not attempt.ended_at for attempt in run.hosts.attempts)
                if not (paid or live or isinstance(error, TeardownError)):
                    with suppress(ServiceError):
                        within(5, "", lambda: erase(run))
                    client.ledger.remove(spec)
                raise
        return run

    def _write_records(self, run: Run) -> None:
        spec, home = run.spec, run.records(run.spec.store)

        def upload_code() -> None:
            with self.code.path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                source = Source(size, lambda offset, length: os.pread(file.fileno(), length, offset), file.name)
                home.store.upload(home.prefix + CODE, source)

        writes: list[Callable[[], None]] = [upload_code, lambda: claim_inheritance(run.primary.store, spec)]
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
        store.delete([index_key(run.spec)])
        store.delete_all(prefix)
