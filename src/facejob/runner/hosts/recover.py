"""Starting a new agent on a held run's disk, with fresh credentials."""

import time
from contextlib import suppress

from facejob.base.errors import CorruptError, HeldError
from facejob.images import recipe
from facejob.providers.registry import key_variable
from facejob.records.hosts import Offer
from facejob.records.progress import Heartbeat
from facejob.records.spec import Spec
from facejob.runner.hosts.guard import start_guard
from facejob.runner.hosts.provisioning.host_request import HostRequestBuilder
from facejob.runner.hosts.provisioning.runtime import Runtime, pull_login
from facejob.runner.runs.run import Run
from facejob.store.layout import Records, index_key
from facejob.store.registry import store_kind
from facejob.store.retry import ServiceError


def wake(run: Run, destination: str | None) -> None:
    """Returns once the new agent runs. The store is checked first, so that no host is woken in vain."""
    client, provider = run.client, run.provider
    if not provider:
        where = (
            f"set {key_variable(run.provider_name)}" if run.traits.rents else "run this on the machine that started it"
        )
        raise HeldError(f"the host of run {run.id} can't be reached from here: {where}.")
    with client.ledger.working_on(run.lease.lease_id):
        run.reload()
        host = run.find_host()
        if not host or host.state not in ("held", "stopped", "failed"):
            if host and destination and run.traits.rents:
                raise HeldError(f"the host of run {run.id} still runs, and can't be given another store now.")
            return
        urls = _usable_stores(run, destination)
        spec = run.spec
        bootstraps = provider.traits.pulls_images and not _has_agent(run)
        runtime = Runtime(spec.image, bootstraps=bootstraps, login=pull_login(spec.image or ""))
        offer = run.lease.attempt.offer if run.lease.attempt else Offer(provider=provider.name)
        request = HostRequestBuilder(run, provider, runtime, recovering=True).request(offer, urls)
        request.launch.spec.hold = min(spec.hold, 60)
        client.reporter.step("waking the host")
        run.lease.teardown = "pending"
        if run.lease.attempt and run.traits.rents:
            run.lease.attempt.woken_at, run.lease.attempt.allowance = time.time(), request.launch.allowance
            run.lease.attempt.renew_at = None
        run.save(share=False)
        start_guard(run)
        if (started_at := provider.wake(host, request)) and run.lease.attempt:
            run.lease.attempt.woken_at = started_at
            run.save(share=False)
        deadline = time.monotonic() + client.boot_limit
        while run.traits.rents and time.monotonic() < deadline:
            found = run.find_host()
            if not found or found.state == "running":
                return
            if (
                found.state == "held"
                and run.lease.attempt
                and time.time() - (run.lease.attempt.woken_at or 0) > 6 * provider.pace
            ):
                return
            time.sleep(provider.pace)
        if run.traits.rents:
            provider.park(host)


def _has_agent(run: Run) -> bool:
    """Whether the host's image has the agent in it."""
    return run.spec.image != (run.spec.environment.base_image or recipe.DEFAULT_BASE)


def _usable_stores(run: Run, destination: str | None) -> list[str]:
    spec, failures = run.spec, []
    is_remote = not run.traits.shares_our_disk
    if is_remote and destination and destination != spec.store and store_kind(destination).on_this_machine:
        raise HeldError("a remote host can't reach a folder on this machine. Give an s3:// or hf:// store.")
    urls = [destination] if destination else run.store_urls
    for url in urls:
        records = run.records(run.entry.staging_store or url if url == spec.store else url)
        try:
            with records.store.retry_budget.only(5):
                _prepare_store(records, spec)
        except ServiceError as error:
            failures.append(str(error))
            continue
        if url not in run.store_urls:
            run.entry.recovered_to.append(url)
        return [records.store.url]
    raise HeldError(
        f"{' '.join(failures)} The outputs are still held. Try again later, or give another store: "
        f"`facejob recover {run.id} --to URL`."
    )


def _prepare_store(records: Records, spec: Spec) -> None:
    records.store.probe(records.prefix)
    records.write(spec)
    records.store.put(index_key(spec), b"")
    # The last agent's word that the run is held would be taken for the new one's.
    with suppress(CorruptError):
        if (heartbeat := records.read(Heartbeat)) and heartbeat.status == "held":
            records.write(heartbeat.model_copy(update={"status": "saving", "detail": ""}))
