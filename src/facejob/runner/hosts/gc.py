"""Finding every host of ours, and releasing those that are provably no longer needed."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from facejob.base.errors import FacejobError
from facejob.base.units import usd
from facejob.providers.protocol import NoAccount
from facejob.providers.registry import DEFAULT_PROVIDER, configured, traits_of
from facejob.runner.client import Client
from facejob.runner.hosts.leases import look_at_host, run_on
from facejob.runner.hosts.spot import release_given_up
from facejob.runner.hosts.teardown import abandon, settle
from facejob.runner.runs.lookup import tries_of
from facejob.runner.runs.run import Run


@dataclass(frozen=True)
class Finding:
    run_id: str
    provider: str
    outcome: str
    """`released`, `live`, `held`, `unknown` or `billing`."""
    detail: str


def collect(client: Client) -> Iterator[Finding]:
    """Reconcile ledger, stores and providers."""
    hosts = {entry.lease_id: Run.from_ledger(client, entry).provider_name for entry in client.ledger.open_entries()}
    for name in DEFAULT_PROVIDER, *configured():
        try:
            hosts = {host.lease_id: name for host in client.provider(name).hosts()} | hosts
        except FacejobError as error:
            if not isinstance(error, NoAccount) or name in hosts.values():
                yield Finding("", name, "billing", f"its hosts can't be listed: {error}")
    for run_id, provider in hosts.items():
        try:
            yield _reconcile(client, run_id, provider)
        except FacejobError as error:
            yield Finding(run_id, provider, "billing" if traits_of(provider).rents else "unknown", str(error))


def _reconcile(client: Client, lease_id: str, provider: str) -> Finding:
    run = run_on(client, lease_id)
    if not run:
        return Finding(lease_id, provider, "unknown", "it is in no store that is known here, so it was left alone")
    run = look_at_host(run)[0] if run.lease.sharing else run
    run_id = run.id
    if run.lease.teardown == "confirmed" and traits_of(provider).rents:
        # A host that was listed only after we had given up on it.
        for host in client.provider(provider).hosts():
            if host.lease_id == run.lease.lease_id and (run.result()[0] or abandon(run, host)):
                client.provider(provider).destroy(host)
        gone = client.provider(provider).find(run.lease.lease_id) is None
        return Finding(run_id, provider, "released" if gone else "billing", "a stray host of an ended run")
    if run.lease.is_given_up:
        latest = tries_of(client, run_id)[-1]
        release_given_up(latest, settle(latest), goes_on=True)
        run.reload()
    state = settle(run)
    for _ in range(3):
        if state.result and state.teardown == "pending" and run.provider:
            time.sleep(run.provider.pace)
            state = settle(run)
    rate = f" at {usd(run.lease.attempt.offer.usd_per_hour)} an hour" if run.lease.attempt and run.traits.rents else ""
    if state.teardown == "confirmed":
        return Finding(run_id, run.provider_name, "released", state.status)
    if state.teardown == "kept":
        return Finding(run_id, run.provider_name, "live", f"kept{rate}; `facejob hosts rm {lease_id}` ends it")
    if state.status == "lost":
        kept = f"it is down, and may hold outputs: `facejob recover {run_id}` or `facejob runs rm {run_id} --discard`"
        return Finding(run_id, run.provider_name, "held" if state.teardown == "parked" else "billing", kept)
    if state.status == "held":
        unparked = f"; it is not parked, and bills{rate}" if state.teardown == "pending" else ""
        return Finding(run_id, run.provider_name, "held", f"run `facejob recover {run_id}`{unparked}")
    if state.is_live and not state.trouble:
        return Finding(run_id, run.provider_name, "live", f"{state.status}{rate}")
    return Finding(
        run_id,
        run.provider_name,
        "billing" if run.traits.rents else "unknown",
        state.trouble or f"still listed{rate}",
    )
