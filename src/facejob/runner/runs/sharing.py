"""Reading a shared lease, and dividing its life among its runs. Nothing here changes it."""

from contextlib import suppress
from dataclasses import dataclass, field

from facejob.base.errors import CorruptError
from facejob.records.allowance import Allowance, Span
from facejob.records.hosts import Attempt, Hosts, Lease
from facejob.records.progress import Heartbeat
from facejob.records.sharing import HostReport, Sharing, Turn
from facejob.runner.client import within
from facejob.runner.runs.run import Run

CLOSING_SECONDS = 15
"""An idle host has this long to end itself before a client does it."""


def sibling(run: Run, run_id: str) -> Run:
    """Another run of the same lease."""
    if run_id == run.id:
        return run
    entry = run.client.ledger.read(run_id) if run.ours else None
    entry = entry or run.entry.model_copy(update={"spec": run.spec.model_copy(update={"run_id": run_id})})
    return Run(run.client, entry, run.lease, ours=run.ours)


def read_report(run: Run) -> HostReport | None:
    with suppress(CorruptError):
        return within(run.answer_seconds, run.spec.store, lambda: run.lease_records.read(HostReport))
    return None


def refresh_copy(run: Run) -> None:
    """A run's own copy of a shared lease says only where the lease is."""
    if hosts := within(run.answer_seconds, run.spec.store, lambda: run.lease_records.read(Hosts)):
        run.lease = hosts.lease_of(run.id)


def lease_now(run: Run, now: float) -> tuple[Lease, Heartbeat | None]:
    """With what its host has reported since. Also the host's last sign of life, whichever run that came from."""
    lease = run.lease.model_copy(deep=True)
    sharing, attempt = lease.sharing, lease.attempt
    assert sharing
    if lease.teardown == "confirmed" or not attempt or attempt.failure:
        return lease, None
    if report := read_report(run):
        sharing.report = believed(sharing, report, lease.run_ids, now)
    report, heartbeat = sharing.report, None
    if report.serving:
        served = sibling(run, report.serving)
        (found, failure), heartbeat = served.result(), served.heartbeat()
        if found:
            ended_at = found[1].sealed_at - (heartbeat.clock_ahead if heartbeat else 0)
            turn = report.turns[-1]
            turn.ended_at, turn.traffic_gb = min(max(ended_at, turn.began_at), now), report.traffic_gb
        elif failure:
            raise failure
    if report.serving:
        return lease, heartbeat
    if attempt.allowance and report.turns and not waiting(lease):
        ended_at = report.turns[-1].ended_at or now
        idle = max(0, report.kept_until - ended_at)
        span = Span(stop=idle, end=idle + CLOSING_SECONDS)
        attempt.allowance = Allowance(started_at=ended_at, boot_limit=span.end, quoted=span)
    return lease, _sign_of_life(report) if report.at else None


def _sign_of_life(report: HostReport) -> Heartbeat:
    at = max([report.at, *(turn.ended_at or 0 for turn in report.turns[-1:])])
    has_served = bool(report.turns)
    return Heartbeat(
        at=at,
        started_at=at,
        accepted=has_served,
        job_started_at=at if has_served else None,
        refused=bool(report.closed),
        traffic_gb=report.traffic_gb,
    )


def believed(sharing: Sharing, report: HostReport, run_ids: list[str], now: float) -> HostReport:
    """Nobody who can write the report can lengthen the bill: a turn ends once, and is kept no longer than asked."""
    known, ours = sharing.report, set(run_ids)
    turns = {turn.run_id: turn for turn in known.turns if turn.ended_at}
    for turn in report.turns:
        if turn.run_id in ours and turn.run_id not in turns:
            changes = {
                "began_at": min(turn.began_at, now),
                "ended_at": turn.ended_at and min(turn.ended_at, now),
                "keep": min(turn.keep, sharing.longest_keep),
            }
            turns[turn.run_id] = turn.model_copy(update=changes)
    passed = {run_id: proof for run_id, proof in (known.passed | report.passed).items() if run_id in ours}
    closed = known.closed or report.closed
    return HostReport(
        at=min(report.at, now), turns=[*turns.values()], passed=passed, closed=closed, traffic_gb=report.traffic_gb
    )


def waiting(lease: Lease) -> list[str]:
    """The runs that its host is still to start."""
    assert lease.sharing
    report = lease.sharing.report
    if report.closed or lease.sharing.closing:
        return []
    over = {*report.passed, *(turn.run_id for turn in report.turns)}
    return [run_id for run_id in lease.run_ids if run_id not in over]


@dataclass
class Part:
    """A run's part of a lease. The parts of all its runs make up its whole life."""

    own: Lease
    """As if the run had had a host to itself, from its turn's start to its end."""
    idle: list[Attempt] = field(default_factory=list)
    """The spells between turns that it asked for with --keep, or that followed it."""


def part_of(lease: Lease, run_id: str, now: float) -> Part:
    attempt, turns = lease.attempt, lease.sharing.report.turns if lease.sharing else []
    if not attempt or attempt.failure or not turns:
        is_first = not lease.sharing or lease.run_ids[:1] == [run_id]
        return Part(lease if is_first else Lease())
    part, end = Part(Lease()), attempt.ended_at or now
    last_billed = min(end, attempt.first_parked_at or attempt.parked_at or end)
    at, moved, keeper = attempt.created_at, (0.0, 0.0), turns[0]

    def spell(until: float | None, traffic: tuple[float, float]) -> Attempt:
        """From where the last one stopped. With no `until`, all that is left, parking included."""
        nonlocal at, moved
        gb = [max(0, min(traffic[way], attempt.traffic_gb[way]) - moved[way]) for way in (0, 1)]
        piece = attempt.model_copy() if until is None else Attempt(offer=attempt.offer, created_at=at, ended_at=at)
        piece.created_at, piece.traffic_gb, piece.clock_ahead = at, (gb[0], gb[1]), attempt.clock_ahead
        if until is not None:
            at = piece.ended_at = max(at, min(until, last_billed))
        moved = moved[0] + gb[0], moved[1] + gb[1]
        return piece

    following: list[Turn | None] = [*turns[1:], None]
    for turn, after in zip(turns, following, strict=True):
        was_parked = not after and last_billed < min(end, turn.ended_at or end)
        is_open = not after and (was_parked or not turn.ended_at)
        own = spell(None if is_open else turn.ended_at or at, attempt.traffic_gb if not after else turn.traffic_gb)
        if turn.run_id == run_id:
            part.own.attempts = [*(lease.attempts[:-1] if turn is turns[0] else ()), own]
        if is_open:
            break
        keeper = turn if turn.kept_until >= keeper.kept_until or keeper.kept_until <= at else keeper
        idle = spell(after.began_at if after else None, moved)
        if keeper.run_id == run_id:
            part.idle.append(idle)
    return part
