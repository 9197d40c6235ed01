"""Taking the steps that end a host, once it is provably no longer needed."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from facejob.base.errors import CorruptError, FacejobError
from facejob.providers.protocol import Host
from facejob.records.hosts import Lease
from facejob.records.progress import Heartbeat
from facejob.records.spec import RunControl
from facejob.runner.hosts.failed_boot import keep_log, refusal
from facejob.runner.hosts.provisioning.letters import drop_letters
from facejob.runner.hosts.provisioning.renewal import is_due, renew
from facejob.runner.hosts.sharing import holds_nothing
from facejob.runner.hosts.sight import remember_stop
from facejob.runner.hosts.staging_store import copy_from_staging
from facejob.runner.hosts.steps import Step, next_step
from facejob.runner.runs.run import Run
from facejob.runner.runs.snapshot import Snapshot, snapshot_of
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import status_of
from facejob.store.retry import ServiceError

TEARDOWN_POLLS = 12


def settle(run: Run) -> RunState:
    """Take each step that is due, once, and say where the run then stands."""
    taken = set()
    with snapshot_of(run) as seen:
        while (step := next_step(seen)) and step not in taken:
            taken.add(step)
            seen = _TAKE[step](run, seen)
        state = status_of(seen)
        if not seen.busy:
            remember_bill(run, state)
            if state.is_live and state.host and is_due(run.lease):
                renew(run)
    if step in (Step.DESTROY, Step.CLOSE):
        state.teardown = "pending"
    if state.lease.attempt and run.lease.attempt:
        run.lease.attempt.host_id = state.lease.attempt.host_id
    return state


def remember_bill(run: Run, state: RunState) -> None:
    """So that a later command can tell when the bill stopped. The caller holds the lease's lock."""
    is_news = (state.lease.attempts, state.lease.sharing) != (run.lease.attempts, run.lease.sharing)
    if (run.traits.rents or run.lease.sharing) and state.host and is_news:
        seen = state.lease.model_copy(deep=True)
        run.lease.attempts, run.lease.sharing = seen.attempts, seen.sharing
        run.save(share=False)
    remember_stop(run, run.sightings)


def _park(run: Run, seen: Snapshot) -> Snapshot:
    assert seen.host and run.provider
    lease = status_of(seen).lease
    lease.teardown = seen.lease.teardown
    try:
        run.provider.park(seen.host)
        host = run.find_host()
    except FacejobError as error:
        return replace(seen, provider_trouble=seen.provider_trouble or str(error))
    return replace(seen, at=time.time(), lease=lease, host=host) if host else seen


def _copy_from_staging(run: Run, seen: Snapshot) -> Snapshot:
    assert seen.result
    try:
        return replace(seen, records=copy_from_staging(run, seen.result), staged=False, result_is_whole=True)
    except FacejobError as error:
        return replace(seen, damage=str(error), store_trouble=None if isinstance(error, CorruptError) else str(error))


def _destroy(run: Run, seen: Snapshot) -> Snapshot:
    host = seen.host
    assert host
    try:
        is_gone = destroy(run, host)
    except FacejobError as error:
        is_gone, seen = False, replace(seen, provider_trouble=str(error))
    if not is_gone:
        return _park(run, seen) if seen.traits.rents and seen.traits.can_park and host.bills else seen
    return _gone(run, seen, status_of(seen).lease)


def _gone(run: Run, seen: Snapshot, lease: Lease) -> Snapshot:
    assert seen.host
    now, lease.teardown = time.time(), seen.lease.teardown
    ended_at: float | None = now
    if run.traits.rents and run.lease.attempt:  # If it went before we asked, the time is left to be estimated.
        asked_at = run.lease.attempt.seen_billing_at or 0
        ended_at = asked_at if asked_at > seen.at else None
    gone = replace(seen, at=now, lease=lease, host=None, host_is_gone=True)
    return replace(gone, host_ended_at=ended_at if seen.host.bills else None)


def _abandon(run: Run, seen: Snapshot) -> Snapshot:
    lease = status_of(seen).lease
    assert seen.host and lease.attempt
    if seen.traits.rents:
        keep_log(run, lease.attempt, [])
    if not abandon(run, seen.host):
        return _park(run, seen) if seen.is_past_deadline and seen.traits.can_park and seen.host.bills else seen
    said = seen.heartbeat.detail if seen.heartbeat and seen.heartbeat.refused else refusal(lease.attempt)
    lease.attempt.failure = said or seen.host.detail or "it did not start in time"
    return _gone(run, seen, lease)


def _close(run: Run, seen: Snapshot) -> Snapshot:
    assert seen.host and seen.lease.sharing and seen.lease.attempt
    if not holds_nothing(run):
        return _park(run, seen) if seen.is_past_deadline and seen.traits.can_park and seen.host.bills else seen
    seen.lease.sharing.closing = True
    if not seen.lease.sharing.report.turns:
        seen.lease.attempt.failure = seen.lease.sharing.report.closed or seen.host.detail or "it did not start in time"
    return _destroy(run, seen)


def _record(run: Run, seen: Snapshot) -> Snapshot:
    run.lease = status_of(seen).lease
    gone = run.lease.teardown == "confirmed"
    if gone:
        forget(run)
    run.save(share=gone and (run.ours or run.traits.rents), only_in=seen.records)
    return replace(seen, lease=run.lease)


_TAKE: dict[Step, Callable[[Run, Snapshot], Snapshot]] = {
    Step.COPY_FROM_STAGING: _copy_from_staging,
    Step.DESTROY: _destroy,
    Step.ABANDON: _abandon,
    Step.CLOSE: _close,
    Step.RECORD: _record,
    Step.PARK: _park,
}


def abandon(run: Run, host: Host) -> bool:
    """Destroy a host, if its job provably never started. True once it is gone.

    The agent writes its heartbeat and then reads the control. We do the reverse, so one of us sees the other.
    """
    with suppress(FacejobError):
        if run.lease.sharing:
            return holds_nothing(run, unused=True) and destroy(run, host)
        run.primary.write(RunControl(cancel=True))
        heartbeat = run.primary.read(Heartbeat)
        return not (heartbeat and heartbeat.job_started_at) and destroy(run, host)
    return False


def destroy(run: Run, host: Host) -> bool:
    """True if the provider then says that it is gone."""
    assert run.provider
    asked_at, attempt = time.time(), run.lease.attempt
    if run.provider.destroy(host) is not False and attempt and run.traits.rents and host.bills:
        attempt.seen_billing_at = asked_at
    return run.find_host() is None


def forget(run: Run) -> None:
    with suppress(ServiceError):
        if provider := run.provider:
            provider.forget(run.lease.lease_id)
    drop_letters(run)


def close_lease(run: Run) -> None:
    """The provider has said that the host no longer exists. The caller saves the run."""
    run.lease.mark_gone(time.time())
    forget(run)
