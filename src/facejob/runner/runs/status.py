"""From a snapshot to a run's status. It asks nobody and changes nothing."""

from facejob.base.units import duration
from facejob.records.progress import Result
from facejob.runner.runs.cost import gone_at, note_sighting
from facejob.runner.runs.run import Run
from facejob.runner.runs.sharing import waiting
from facejob.runner.runs.snapshot import Snapshot, snapshot_of
from facejob.runner.runs.state import RunState

_TO_COPY = "its files are still to be copied from the host's machine"
_GIVEN_UP = "its spot host was taken away"
_LISTING_LAG = 120  # A host whose creation got no reply may take this long to be listed.


def look_at(run: Run) -> RunState:
    with snapshot_of(run, to_act=False) as snapshot:
        state = status_of(snapshot)
    if state.teardown == "confirmed":
        run.client.seen_gone.add(run.lease.lease_id)
    return state


def status_of(seen: Snapshot) -> RunState:
    state = RunState(
        "starting",
        lease=seen.lease.model_copy(deep=True),
        heartbeat=seen.heartbeat,
        manifest=seen.manifest,
        host=seen.host,
        trouble=seen.provider_trouble or seen.store_trouble,
    )
    if not seen.busy and (seen.traits.rents or not seen.result):
        note_sighting(state.lease, seen.of_its_host)
    if seen.result:
        _finished(seen, seen.result, state)
    else:
        _unfinished(seen, state)
    return state


def _finished(seen: Snapshot, result: Result, state: RunState) -> None:
    state.status, state.reason, state.result, state.records = result.status, result.reason, result, seen.records
    state.teardown = seen.lease.teardown
    if state.teardown == "confirmed" and seen.staged and seen.lease.sharing:
        state.to_do = _TO_COPY
    if state.teardown == "confirmed" or seen.busy:
        return
    state.teardown = "pending"
    if seen.damage:
        state.status, state.reason, state.result = "held", seen.damage, None
    elif seen.staged:
        state.to_do = _TO_COPY
    elif seen.host_is_gone:
        state.lease.mark_gone(seen.at, gone_at(state.lease.attempt, seen.of_its_host))
        state.teardown = "confirmed"
    elif not (seen.ours or seen.traits.rents):
        state.teardown = "confirmed"  # Nothing bills on another person's machine, and only it can tell.
    elif seen.lease.sharing:
        _left_to_others(seen, state)
    elif seen.agent_is_done and seen.traits.leaves_only_records:
        state.teardown = "confirmed"
    elif seen.agent_is_done:
        state.to_do = "its host is still to be released"


def _left_to_others(seen: Snapshot, state: RunState) -> None:
    """The run is done with a shared host that may still be there."""
    if seen.is_kept:
        state.teardown = "kept"
    elif seen.lease_is_spent and seen.traits.leaves_only_records and seen.host and seen.host.state != "running":
        state.teardown = "confirmed"
    elif seen.lease_is_spent:
        state.to_do = "its host is still to be released"


def _in_line(seen: Snapshot, state: RunState) -> None:
    """On a shared host that has not come to it yet."""
    assert seen.lease.sharing
    report = seen.lease.sharing.report
    if not seen.busy and (report.closed or seen.run_id in report.passed):
        state.status, state.reason = "lost", f"the job was never started: {report.closed or 'its host gave it up'}"
        _left_to_others(seen, state)
        return
    if report.serving:
        is_parked = seen.host and seen.host.state in ("held", "stopped")
        state.status = "queued"
        state.reason = f"its host is {'parked' if is_parked else 'busy'} with run {report.serving}"
    elif waiting(seen.lease)[:1] != [seen.run_id]:
        state.status, state.reason = "queued", "other runs come first on its host"
    if seen.lease_is_spent and not seen.busy:
        state.to_do = "its host can't go on, and is still to be released"


def _unfinished(seen: Snapshot, state: RunState) -> None:
    host, heartbeat, lease = seen.host, seen.heartbeat, state.lease
    if heartbeat:
        state.status, state.reason = heartbeat.status, heartbeat.detail
    if host and not (heartbeat and heartbeat.accepted):
        state.reason = host.detail
    if host and host.state == "queued":
        state.status, state.reason = "queued", host.detail
    if seen.awaits_its_turn and (seen.busy or not seen.host_is_gone):
        _in_line(seen, state)
        return
    if seen.busy:
        state.status = "saving" if state.status == "held" else state.status
        return
    if host and lease.attempt:
        lease.attempt.host_id = lease.attempt.host_id or host.id
    if seen.missed_its_start:
        state.to_do = "its host did not start, and is still to be released"
    if seen.host_is_gone and not seen.store_trouble:
        if (seen.job_started or lease.teardown == "confirmed" or seen.ours) and not _may_yet_be_listed(seen):
            _lost(seen, state)
            return
    elif host and lease.is_given_up:
        state.status, state.reason = "lost", _GIVEN_UP
        state.teardown = lease.teardown = "pending" if host.bills else "parked"
    elif outbid_at := seen.outbid_at:
        _outbid(seen, state, outbid_at)
    elif host and host.state in ("held", "stopped") and heartbeat and heartbeat.refused and seen.missed_its_start:
        state.status, state.reason = "lost", f"the job was never started: {heartbeat.detail}"
        state.teardown = lease.teardown = "parked"
    elif host and host.state in ("held", "stopped"):
        state.status, state.teardown, lease.teardown = "held", "parked", "parked"
        if not (heartbeat and heartbeat.status == "held"):
            state.reason = f"the host stopped before the outputs were stored. {host.detail}".strip()
            if seen.is_past_deadline:
                state.reason = "the host reached its deadline before the outputs were stored, and was parked."
    elif host and seen.host_is_dead:
        state.status, state.reason = "lost", f"the host went down and has been silent since. {host.detail}".strip()
        state.teardown = lease.teardown = "pending" if host.bills else "parked"
    elif host and state.status == "held" and not seen.traits.rents:
        state.status = "saving"  # Its agent is about to leave.
    if not host and not seen.ours and lease.teardown == "parked":
        state.status, state.teardown = "held", "parked"


def _outbid(seen: Snapshot, state: RunState, outbid_at: float) -> None:
    state.status, state.is_outbid = "queued", True
    state.reason = f"its host was outbid. Unless it returns within {duration(seen.outbid_patience)}, another is rented"
    if seen.ours and seen.at - outbid_at > seen.outbid_patience:
        state.reason, state.needs_new_host = "its host was outbid, and has not returned", True
        state.to_do = "another host is still to be rented"


def _may_yet_be_listed(seen: Snapshot) -> bool:
    attempt = seen.lease.attempt
    if not attempt or not seen.traits.rents or attempt.host_id or attempt.ended_at:
        return False
    return seen.at - attempt.created_at < _LISTING_LAG


def _lost(seen: Snapshot, state: RunState) -> None:
    heartbeat, attempt = seen.heartbeat, state.lease.attempt
    if state.lease.teardown != "confirmed":
        state.lease.mark_gone(seen.at, gone_at(attempt, seen.of_its_host))
    state.status, state.teardown = "lost", "confirmed"
    state.reason = _GIVEN_UP if state.lease.is_given_up else "the host vanished before the run was sealed"
    if seen.damage:
        state.reason = f"its host is gone, and {seen.damage}"
    elif not seen.job_started:
        why = (attempt and attempt.failure) or (heartbeat and heartbeat.detail)
        why = why or (state.lease.sharing.report.closed if state.lease.sharing else None)
        state.reason = f"the job was never started{f': {why}' if why else ''}"
