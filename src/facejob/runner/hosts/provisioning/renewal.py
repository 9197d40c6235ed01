"""Sending a host fresh store credentials, where those that it can have don't outlast its run."""

import time
from contextlib import suppress

from facejob.base.errors import FacejobError
from facejob.base.units import duration
from facejob.records.hosts import Lease
from facejob.records.spec import SAVE_SECONDS, Spec
from facejob.runner.client import Client
from facejob.runner.hosts.provisioning.host_request import HostRequestBuilder, renewal_time
from facejob.runner.hosts.provisioning.letters import can_send, send
from facejob.runner.hosts.provisioning.runtime import Runtime
from facejob.runner.hosts.sharing import renewal_letter
from facejob.runner.runs.run import Run
from facejob.store.layout import run_prefix

_AGAIN_SECONDS = 60


def is_due(lease: Lease) -> bool:
    return bool(lease.attempt and lease.attempt.renew_at and lease.attempt.renew_at <= time.time())


def renew(run: Run) -> None:
    """The caller holds the lease's lock. If it keeps failing, the host stops its job in time to save."""
    attempt, provider = run.lease.attempt, run.provider
    if not (attempt and provider and can_send(run)):
        return
    attempt.renew_at = time.time() + _AGAIN_SECONDS
    try:
        send(run, letter := renewal_letter(run, HostRequestBuilder(run, provider, Runtime())))
        attempt.renew_at = renewal_time(letter.stores, attempt.deadline)
    except FacejobError as error:
        run.client.reporter.note(f"the credentials of run {run.id} could not be renewed: {error}")
    run.save(share=False)


def renewal_note(client: Client, spec: Spec) -> str | None:
    """For the quote. It asks the store how long credentials can last."""
    needed, lifetimes = client.boot_limit + (spec.timeout or 0) + spec.reserved_seconds, []
    for url in filter(None, (spec.store, spec.fallback_store)):
        with suppress(FacejobError):  # Renting then fails with the reason.
            store, own = client.store(url), run_prefix(spec.run_id)
            granted = store.host_credentials(client.settings, writes=own, reads=[], seconds=needed)
            lifetimes += [granted.expires_at - time.time()] if granted.expires_at else []
    usable = min(lifetimes, default=float("inf")) - spec.grace - SAVE_SECONDS
    if usable >= client.boot_limit + (spec.timeout or 0):
        return None
    fits = (usable - client.boot_limit) // 60 * 60
    return (
        f"the host's credentials last only {duration(round(min(lifetimes), -1))}, so this machine must stay on and "
        "logged in to renew them. If it doesn't, the job is stopped and saved before they end. Instead, give "
        + f"--timeout {duration(fits)} or " * (fits > 0)
        + "--driver ssh://HOST, or set FACEJOB_HOST_ACCESS_KEY_ID and FACEJOB_HOST_SECRET_ACCESS_KEY."
    )
