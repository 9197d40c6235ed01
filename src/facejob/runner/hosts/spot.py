"""Giving up a spot host that was outbid, and destroying it once its work has been done again.

Progress is counted in seconds of training since the first try began, without those that were lost.
"""

import math
import time
from collections.abc import Mapping
from contextlib import suppress

from facejob.base.errors import FacejobError, TeardownError
from facejob.records.spec import Spec
from facejob.runner.hosts.teardown import TEARDOWN_POLLS, close_lease, destroy, settle
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.store.retry import ServiceError


def give_up(run: Run) -> RunState:
    """Afterwards its host doesn't train, and never will again.

    An agent that starts reads the control first. So once that is written, it is enough to see the host stopped.
    """
    with run.client.ledger.working_on(run.lease.lease_id):
        run.reload()
        is_settled = not run.lease.attempt or run.lease.attempt.reached is not None
        if not (is_settled or run.lease.teardown == "confirmed"):
            run.control(moved=True)
            _stop(run)
    state = settle(run)
    with run.client.ledger.working_on(run.lease.lease_id):
        run.reload()
        if run.lease.attempt and not is_settled and not state.result:
            run.lease.attempt.reached = _reached(run.spec, state)
            run.save()
    return settle(run)


def take_back(run: Run) -> None:
    """So that it can be woken to save what it has."""
    with run.client.ledger.working_on(run.lease.lease_id):
        run.reload()
        assert run.lease.attempt
        run.lease.attempt.reached = None
        run.save()


def _stop(run: Run) -> None:
    assert run.provider
    is_asked = False
    for _ in range(TEARDOWN_POLLS):
        with suppress(ServiceError):
            if not (host := run.find_host()) or (is_asked and not host.bills):
                return
            run.provider.park(host)  # Otherwise it starts again when our bid leads.
            is_asked = True
        time.sleep(run.provider.pace)
    raise TeardownError(f"the host of run {run.id} could not be stopped, so no other was rented. See `facejob gc`.")


def _reached(spec: Spec, state: RunState) -> float:
    heartbeat, attempt = state.heartbeat, state.lease.attempt
    if not (heartbeat and heartbeat.job_started_at and attempt):
        return spec.trained_seconds
    stopped_at = max((attempt.parked_at or time.time()) + attempt.clock_ahead, heartbeat.at)
    return spec.trained_seconds + stopped_at - heartbeat.job_started_at


def stored_progress(spec: Spec, state: RunState) -> float:
    heartbeat, result = state.heartbeat, state.result
    if state.status == "succeeded":
        return math.inf
    if result and result.job_started_at and not result.interrupted:
        return spec.trained_seconds + result.job_ended_at - result.job_started_at
    if heartbeat and heartbeat.job_started_at and heartbeat.point_at:
        return spec.trained_seconds + max(0, heartbeat.point_at - heartbeat.job_started_at)
    return spec.trained_seconds


def not_needed(reached: Mapping[str, float], stored: float, *, goes_on: bool) -> list[str]:
    """Of the hosts that were given up. Once the run is over, the one that came furthest has all that the others do."""
    furthest = max(reached, key=lambda name: reached[name], default=None)
    return [name for name, far in reached.items() if far <= stored or not (goes_on or name == furthest)]


def given_up_tries(run: Run) -> dict[str, Run]:
    """Among this one and those before it, the ones that still have a host."""
    ledger = run.client.ledger
    entries = map(ledger.read, (*run.spec.earlier_tries, run.id) if run.spec.spot and run.ours else ())
    tries = (Run.from_ledger(run.client, entry) for entry in entries if entry)
    return {old.id: old for old in tries if old.lease.is_given_up and old.lease.teardown != "confirmed"}


def release_given_up(run: Run, state: RunState, *, goes_on: bool) -> None:
    """`run` is the latest try. What fails now is tried again by the next call."""
    tries = given_up_tries(run)
    reached = {name: old.lease.attempt.reached or 0 for name, old in tries.items() if old.lease.attempt}
    for old in (tries[name] for name in not_needed(reached, stored_progress(run.spec, state), goes_on=goes_on)):
        with suppress(FacejobError), run.client.ledger.working_on(old.lease.lease_id, wait=False) as free:
            old.reload()
            if free and old.lease.is_given_up and (not (host := old.find_host()) or destroy(old, host)):
                close_lease(old)
                old.save()
