"""What is to be done next about a run's host. These functions only decide, so that they can be tested as tables."""

from enum import Enum, auto

from facejob.providers.protocol import Host
from facejob.runner.runs.snapshot import Snapshot
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import status_of

_FAILED_POLLS = 60
_UNPARKED_POLLS = 2


class Step(Enum):
    COPY_FROM_STAGING = auto()
    DESTROY = auto()
    ABANDON = auto()
    """Destroy it only after making sure that its job never starts."""
    CLOSE = auto()
    """Destroy a shared host, after making sure that it holds nothing and starts nothing."""
    RECORD = auto()
    """Write down that the host is gone or parked."""
    PARK = auto()
    WAKE = auto()


def next_step(seen: Snapshot) -> Step | None:
    if seen.lease.sharing and seen.result and seen.staged and not (seen.busy or seen.damage):
        return Step.COPY_FROM_STAGING  # Whatever has become of its host.
    if seen.busy or seen.lease.teardown == "confirmed":
        return None
    must_stop = seen.is_past_deadline or seen.host_is_dead or seen.lease.is_given_up
    must_park = seen.host and seen.host.bills and seen.traits.can_park and must_stop
    if seen.damage and (seen.result or seen.host):
        return Step.PARK if must_park else None
    if seen.result and seen.staged:
        return Step.COPY_FROM_STAGING
    if seen.agent_is_done and seen.result_is_whole:
        return Step.DESTROY
    if seen.lease_is_spent:
        return Step.CLOSE
    if seen.missed_its_start:
        return Step.ABANDON
    if must_park:
        return Step.PARK
    return Step.RECORD if status_of(seen).lease.teardown != seen.lease.teardown else None


def rescue_step(state: RunState, *, woken_before: bool, polls_failed: float, polls_unparked: float) -> Step | None:
    """For a driver that has watched the run for a while. Neither step loses a disk."""
    if not state.host:
        return None
    if state.host.state == "stopped" and state.status == "held" and not woken_before:
        return Step.WAKE
    return Step.PARK if polls_failed > _FAILED_POLLS or polls_unparked > _UNPARKED_POLLS else None


def release_step(host: Host, *, started_on_its_disk: bool | None) -> Step | None:
    """For a host that we have given up booting. `started_on_its_disk` is None if we can't look there."""
    if started_on_its_disk is None:
        return Step.ABANDON
    return Step.DESTROY if not started_on_its_disk and host.state != "running" else None
