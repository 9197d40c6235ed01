"""What can be done to a run that exists: extend, recover, remove."""

import time
from collections.abc import Callable
from contextlib import suppress

from facejob.base.errors import CorruptError, FacejobError, HeldError, TeardownError
from facejob.base.text import some
from facejob.base.units import counted, duration
from facejob.records.receipt import Receipt
from facejob.runner.client import within
from facejob.runner.drive.driver import take_over
from facejob.runner.drive.follow import follow
from facejob.runner.drive.launcher import erase, forget_run
from facejob.runner.hosts.boot import cancel
from facejob.runner.hosts.leases import look_at_host
from facejob.runner.hosts.recover import wake
from facejob.runner.hosts.sharing import changing, stop_taking_runs
from facejob.runner.hosts.spot import take_back
from facejob.runner.hosts.teardown import TEARDOWN_POLLS, close_lease, destroy, settle
from facejob.runner.plan.resume import check_has_no_heirs
from facejob.runner.runs.run import Run
from facejob.runner.runs.sharing import sibling, waiting
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import look_at
from facejob.store.retry import ServiceError


def extend(run: Run, more: float | None, timeout: float | None) -> float:
    """Returns the new timeout."""
    state = look_at(run)
    if state.status not in ("queued", "starting", "running"):
        raise FacejobError(f"run {run.id} is {state.status}, so its timeout no longer matters.")
    before = run.latest_control().timeout or run.spec.timeout
    if timeout is None:
        if before is None:
            raise FacejobError(f"run {run.id} has no timeout. Give it one with --timeout.")
        timeout = before + (more or 0)
    if timeout <= 0:
        raise FacejobError(f"a timeout of 0 would stop the job at once. For that: `facejob runs cancel {run.id}`.")
    longest = run.lease.longest_timeout
    if longest is not None and timeout > max(longest, before or 0):
        raise FacejobError(
            f"run {run.id} can have a timeout of at most {duration(max(longest, before or 0))}: then its store "
            f"credentials or its provider's timer run out. Let it end, and go on with --resume {run.id}."
        )
    run.control(timeout=timeout)
    return timeout


def recover(run: Run, destination: str | None) -> Receipt:
    state = settle(run)
    if _holds_the_only_copy(state):
        if run.lease.sharing:  # It is woken to save, not to go on with its other runs.
            with suppress(FacejobError), changing(run):
                within(5, "", lambda: stop_taking_runs(run))
                run.save(share=False)
        if run.lease.is_given_up:
            check_has_no_heirs(run)  # Saving would prune the restore point that they use.
            take_back(run)
        wake(run, destination)
    elif state.status in ("queued", "starting", "running") and not state.trouble:
        raise FacejobError(f"run {run.id} is {state.status}, and nothing is held. See `facejob runs wait {run.id}`.")
    return take_over(run, logs=False)


def check_removable(run: Run, look: Callable[[Run], RunState] = look_at, *, discard: bool) -> RunState:
    try:
        state = look(run)
    except CorruptError:  # Only a run whose host is gone raises this.
        state = RunState("failed", teardown="confirmed")
    may_yet_end = look is look_at and state.to_do
    if state.is_live and not may_yet_end and not (discard and not run.provider and not run.traits.rents):
        trouble = f" {state.trouble}" if state.trouble else ""
        raise FacejobError(f"run {run.id} is {state.status}.{trouble} Cancel it first: `facejob runs cancel {run.id}`.")
    if _holds_the_only_copy(state) and not discard:
        raise FacejobError(
            f"the only copy of the outputs of run {run.id} is on its host. Save them with "
            f"`facejob recover {run.id}`, or throw them away with --discard."
        )
    check_has_no_heirs(run)
    return state


def remove(run: Run, *, discard: bool) -> None:
    state = check_removable(run, settle, discard=discard)
    if state.teardown != "confirmed" and (run.provider or run.traits.rents):
        if not run.lease.sharing or _holds_the_only_copy(state):
            _destroy_for_good(run)
        elif not _has_other_runs(run):  # Nothing would be left to find its host by.
            release(run, lambda _: True)
    erase(run)
    if run.ours:  # Otherwise it was a copy.
        forget_run(run)


def _holds_the_only_copy(state: RunState) -> bool:
    """A rented host that went down may still be listed, with its disk."""
    is_down = state.status == "lost" and state.host and state.heartbeat and state.heartbeat.job_started_at
    return state.status == "held" or bool(is_down)


def _has_other_runs(run: Run) -> bool:
    others = run.lease.model_copy(update={"run_ids": [name for name in run.lease.run_ids if name != run.id]})
    return bool(run.client.ledger.entry_on(others) if run.ours else others.run_ids)


def release(run: Run, confirm: Callable[[str], bool]) -> bool:
    """End the run's lease. Whatever is still on it is cancelled and saved first, if the user agrees."""
    run, state = look_at_host(run)
    lease_id, sharing = run.lease.lease_id, state.lease.sharing
    queued = waiting(state.lease) if sharing else []
    live = list(dict.fromkeys([*([run.id] if state.is_live else []), *queued]))
    if live and not _holds_the_only_copy(state):
        if not confirm(f"Host {lease_id} still has {counted(len(live), 'run')}: {some(live)}. Cancel them?"):
            return False
        for run_id in reversed(live):
            cancel(sibling(run, run_id))
        state = follow(run, logs=False)
    if _holds_the_only_copy(state):
        raise HeldError(
            f"host {lease_id} has the only copy of the outputs of run {run.id}. Save them with "
            f"`facejob recover {run.id}`, or throw them away with `facejob runs rm {run.id} --discard`."
        )
    if sharing and state.teardown != "confirmed":
        with changing(run):
            stop_taking_runs(run)
            run.save()
    if follow(run, logs=False).teardown != "confirmed":
        raise TeardownError(f"host {lease_id} is not known to be gone. See `facejob gc`.")
    return True


def _destroy_for_good(run: Run) -> None:
    for _ in range(TEARDOWN_POLLS if run.provider else 0):
        assert run.provider
        with suppress(ServiceError):
            if not (host := run.find_host()) or destroy(run, host):
                close_lease(run)
                return run.save(share=False)
        time.sleep(max(run.provider.pace, 0.5))
    raise TeardownError(f"the host of run {run.id} is not known to be gone, so its record stays. See `facejob gc`.")
