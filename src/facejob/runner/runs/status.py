"""Judging where a run stands, and ending a host that is provably no longer needed."""

import time
from contextlib import suppress

from facejob.base.errors import CorruptError, FacejobError
from facejob.providers.protocol import Host
from facejob.records.progress import Heartbeat, Result
from facejob.records.spec import RunControl
from facejob.runner.hosts.staging_store import copy_from_staging
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.store.layout import Records
from facejob.store.retry import ServiceError

_LISTING_LAG = 120  # A host whose creation got no reply may take this long to be listed.


def observe(run: Run) -> RunState:
    if not run.ours or run.hosts.teardown == "confirmed":
        return _observe(run, busy=False)
    with run.client.ledger.working_on(run.id, wait=False) as free:
        run.reload()
        return _observe(run, busy=not free)


def _observe(run: Run, *, busy: bool) -> RunState:
    """The provider is asked before the store, so that a host that is gone can't have a result on its way."""
    state, gone = RunState("starting"), run.hosts.teardown == "confirmed"
    if not gone:
        try:
            if run.provider:
                state.host = run.find_host()
                gone = state.host is None
        except FacejobError as error:
            state.trouble = str(error)
    host, failure = state.host, None
    if not (host and host.state in ("running", "held") and run.host_files):
        try:
            found, failure = run.result()
        except CorruptError:
            if not host:
                raise
            found = None  # The agent is about to notice, and write it again.
        if found:
            return _finished(run, state, *found, gone=gone, busy=busy)
    try:
        state.heartbeat = None if failure and not run.host_files else run.heartbeat()
    except ServiceError as error:
        failure = error
    state.trouble = state.trouble or (str(failure) if failure else None)
    _unfinished(run, state, gone=gone and not failure, busy=busy, store_answers=not failure)
    return state


def _finished(run: Run, state: RunState, records: Records, result: Result, *, gone: bool, busy: bool) -> RunState:
    state.status, state.reason, state.result, state.records = result.status, result.reason, result, records
    state.teardown = run.hosts.teardown
    if state.teardown == "confirmed" or busy:
        return state
    ended_at = result.sealed_at
    try:
        if run.entry.staging_store:
            state.status = "saving"
            state.records = copy_from_staging(run, result)
            state.status = result.status
        if (host := state.host) and (run.rented or host.state != "running"):
            (state.records or records).named_manifest(result.manifest)
            gone, ended_at = destroy(run, host), time.time() if host.state == "running" else ended_at
    except CorruptError as error:
        state.status, state.reason, state.result = "held", str(error), None
        return state
    except FacejobError as error:
        state.trouble = str(error)
        if state.status == "saving":
            state.status, state.reason, state.result = "held", str(error), None
    if gone:
        run.mark_gone(ended_at)
        if run.ours or run.rented:
            run.save(only_in=state.records)
    # Nothing bills on another person's machine, and only it can tell.
    state.teardown = "confirmed" if gone or not (run.ours or run.rented) else "pending"
    return state


def _unfinished(run: Run, state: RunState, *, gone: bool, busy: bool, store_answers: bool) -> None:
    host, heartbeat, attempt = state.host, state.heartbeat, run.attempt
    started = bool(heartbeat and heartbeat.job_started_at)
    if heartbeat:
        state.status, state.reason = heartbeat.status, heartbeat.detail
    if host and not (heartbeat and heartbeat.accepted):
        state.reason = host.detail
    if busy:
        state.status = "saving" if state.status == "held" else state.status
        return
    if host and attempt:
        attempt.host_id = attempt.host_id or host.id
    if host and not started and store_answers and _missed_its_start(run, host, heartbeat):
        gone = abandon(run, host)
        if gone and attempt:
            attempt.failure = host.detail or "it did not start in time"
    unanswered = attempt and run.rented and not attempt.host_id and not attempt.ended_at
    if gone and (started or run.hosts.teardown == "confirmed" or run.ours):
        if not (unanswered and attempt and time.time() - attempt.created_at < _LISTING_LAG):
            _lost(run, state)
    elif host and host.state in ("held", "stopped"):
        state.status, state.teardown = "held", "parked"
        if not (heartbeat and heartbeat.status == "held"):
            state.reason = f"the host stopped before the outputs were stored. {host.detail}".strip()
        if attempt and run.hosts.teardown != "parked":
            run.hosts.teardown, attempt.parked_at = "parked", attempt.parked_at or time.time()
            run.save(share=False)
    elif host and state.status == "held" and not run.rented:
        state.status = "saving"  # Its agent is about to leave.
    elif not host and not run.ours and run.hosts.teardown == "parked":
        state.status, state.teardown = "held", "parked"


def _lost(run: Run, state: RunState) -> None:
    heartbeat = state.heartbeat
    if run.hosts.teardown != "confirmed":
        run.mark_gone(heartbeat.at if heartbeat and heartbeat.job_started_at else None)
        run.save()
    state.status, state.teardown = "lost", "confirmed"
    state.reason = "the host vanished before the run was sealed"
    if not (heartbeat and heartbeat.job_started_at):
        why = (run.attempt and run.attempt.failure) or (heartbeat and heartbeat.detail)
        state.reason = f"the job was never started{f': {why}' if why else ''}"


def _missed_its_start(run: Run, host: Host, heartbeat: Heartbeat | None) -> bool:
    if not run.ours or not run.attempt:
        return False
    late = time.time() - run.attempt.created_at > run.client.boot_limit
    return host.state == "failed" or (run.rented and late and not (heartbeat and heartbeat.accepted))


def abandon(run: Run, host: Host) -> bool:
    """Destroy a host, if its job provably never started. True once it is gone.

    The agent writes its heartbeat and then reads the control. We do the reverse, so one of us sees the other.
    """
    with suppress(FacejobError):
        run.primary.write(RunControl(cancel=True))
        heartbeat = run.primary.read(Heartbeat)
        return not (heartbeat and heartbeat.job_started_at) and destroy(run, host)
    return False


def destroy(run: Run, host: Host) -> bool:
    """True if the provider then says that it is gone."""
    assert run.provider
    run.provider.destroy(host)
    return run.find_host() is None
