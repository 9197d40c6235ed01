"""What a host has cost, from its creation until it was gone. These functions only compute."""

import time

from facejob.records.hosts import Attempt, Lease
from facejob.records.progress import Heartbeat, quiet_beat_seconds
from facejob.records.receipt import CostLine
from facejob.records.spec import Spec
from facejob.runner.runs.snapshot import Snapshot
from facejob.runner.runs.state import RunState

_CLOSE_WATCH_SECONDS = 90
"""Looks that are no further apart than this tell more than the host's last word."""
_RELEASE_SECONDS = 0.4
"""From a host's last word until the provider has its request to be ended."""


def note_heartbeat(attempt: Attempt, heartbeat: Heartbeat) -> None:
    attempt.clock_ahead = heartbeat.clock_ahead
    gb_in, gb_out = heartbeat.traffic_gb
    _note_traffic(attempt, gb_in, gb_out + heartbeat.bytes_waiting / 1e9 * (heartbeat.status == "saving"))
    attempt.has_watchdog |= heartbeat.accepted
    # A host that parked with nobody watching tells the time once it is woken.
    was_parked_once = attempt.parked_at and attempt.woken_at and attempt.parked_at == attempt.first_parked_at
    if was_parked_once and attempt.created_at < (heartbeat.stopped_at or 0) < (attempt.woken_at or 0):
        attempt.parked_at = attempt.first_parked_at = heartbeat.stopped_at


def _note_traffic(attempt: Attempt, gb_in: float, gb_out: float) -> None:
    attempt.traffic_gb = max(gb_in, attempt.traffic_gb[0]), max(gb_out, attempt.traffic_gb[1])


def note_sighting(lease: Lease, seen: Snapshot) -> None:
    """Enter what the snapshot tells of the bill."""
    attempt, host = lease.attempt, seen.host
    if not attempt or attempt.ended_at:
        return
    attempt.allowance = seen.allowance or attempt.allowance
    if seen.heartbeat:
        note_heartbeat(attempt, seen.heartbeat)
    if seen.result:
        _note_traffic(attempt, *seen.result.traffic_gb)
    if host and host.bills:
        if attempt.is_parked:  # A provider may start it again by itself.
            attempt.woken_at = seen.at
        attempt.seen_billing_at = host.listed_at or seen.at
        attempt.lingers = bool(seen.result or (seen.heartbeat and seen.heartbeat.status == "held"))
    elif host and not attempt.is_parked:
        attempt.mark_parked(_bill_stopped_at(attempt, seen))


def gone_at(attempt: Attempt | None, seen: Snapshot) -> float:
    """Of a host that the provider has just said is gone."""
    if not attempt or seen.host_ended_at or attempt.is_parked:
        return seen.host_ended_at or seen.at
    return _bill_stopped_at(attempt, seen)


def _last_heard(attempt: Attempt, seen: Snapshot) -> float:
    """By the client's clock."""
    words = [*([seen.heartbeat.at] if seen.heartbeat else []), *([seen.result.sealed_at] if seen.result else [])]
    return max(words) - attempt.clock_ahead if words else 0


def _bill_stopped_at(attempt: Attempt, seen: Snapshot) -> float:
    """It lies between the last look that found the host billing and this one, which may be days later."""
    heartbeat, result, heard = seen.heartbeat, seen.result, _last_heard(attempt, seen)
    looked = max(attempt.created_at, attempt.woken_at or 0, attempt.seen_billing_at or 0, seen.sightings.billing_at)
    latest = min((at for at in (seen.sightings.stopped_at, attempt.seen_stopped_at) if at > looked), default=seen.at)
    earliest = min(max(heard, looked), latest)
    # An agent that is leaving goes on beating until its host stops.
    is_leaving = result or (heartbeat and (heartbeat.status == "held" or heartbeat.refused))
    if not seen.traits.rents:
        return earliest
    if is_leaving and heard > looked - 2:
        return min(earliest + _RELEASE_SECONDS, (earliest + latest) / 2)
    was_silent = seen.host or not seen.job_started or looked > heard + _CLOSE_WATCH_SECONDS
    if was_silent and (allowance := attempt.allowance):
        deadline = attempt.deadline if heartbeat else min(attempt.deadline, allowance.started_at + allowance.boot_limit)
        if earliest <= deadline <= seen.at:
            return deadline
    next_beat = heard + quiet_beat_seconds(seen.store_pace)
    if seen.job_started and not seen.store_trouble and looked < next_beat:
        latest = min(latest, max(earliest, next_beat))  # Or it would have beaten again.
    if latest - earliest < _CLOSE_WATCH_SECONDS and (attempt.seen_billing_at or not seen.job_started):
        return (earliest + latest) / 2
    return latest if looked > heard + _CLOSE_WATCH_SECONDS else earliest


def phases_of(spec: Spec, state: RunState) -> dict[str, float]:
    """The host's times are put on the client's clock."""
    attempt, result, report = state.lease.attempt, state.result, state.result or state.heartbeat
    if attempt and attempt.failure:
        return dict.fromkeys(("boot", "run", "save", "hold"), 0)
    ahead = attempt.clock_ahead if attempt else 0
    began = attempt.created_at if attempt else spec.created_at
    end = (attempt and attempt.ended_at) or time.time()
    end = min(end, result.sealed_at - ahead) if result else end
    hold = result.hold_seconds if result else 0
    if attempt and attempt.parked_at:
        end = min(end, attempt.first_parked_at or attempt.parked_at)
        hold = end if not result or attempt.woken_at else hold
    end = max(end, began)

    def within(at: float | None, latest: float) -> float:
        return min(max(at - ahead, began), latest) if at else latest

    job_ended = within(report.job_ended_at if report else None, end)
    job_started = within(report.job_started_at if report else None, job_ended)
    hold = min(hold, end - job_ended)
    return {"boot": job_started - began, "run": job_ended - job_started, "save": end - job_ended - hold, "hold": hold}


def cost_lines(lease: Lease, phases: dict[str, float], *, rents: bool) -> list[CostLine]:
    """They add up to the whole life of each of the lease's hosts."""
    now, attempt = time.time(), lease.attempt
    lines = [
        _line("failed boot", failed.billed_seconds(now), failed.offer.usd_per_hour)
        for failed in lease.attempts
        if failed.failure and failed.host_id
    ]
    rate = attempt.offer.usd_per_hour if attempt else 0
    lines += [_line(phase, seconds, rate) for phase, seconds in phases.items()]
    if attempt and rents and not attempt.failure:
        if (rest := attempt.billed_seconds(now) - sum(phases.values())) > 0.001:
            woken = "after a restart" if attempt.offer.spot else "recovery"
            lines.append(_line(woken if attempt.woken_at else "teardown", rest, rate))
        if attempt.parked_at:
            lines.append(_line("parked disk", attempt.parked_seconds(now), attempt.offer.parked_usd_per_day / 24))
    if traffic := round(sum(each.traffic_usd for each in lease.attempts), 6):
        lines.append(CostLine(item="traffic", seconds=0, usd_per_hour=0, usd=traffic))
    return lines


def _line(item: str, seconds: float, rate: float) -> CostLine:
    return CostLine(item=item, seconds=round(seconds, 3), usd_per_hour=rate, usd=round(rate * seconds / 3600, 6))
