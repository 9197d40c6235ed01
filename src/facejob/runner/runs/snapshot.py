"""Reading what the ledger, the provider and the stores say of a run. Nothing here judges or changes it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace

from facejob.base.errors import CorruptError, FacejobError
from facejob.providers.protocol import Host
from facejob.providers.traits import Traits
from facejob.records.allowance import Allowance
from facejob.records.hosts import Lease
from facejob.records.manifest import Manifest
from facejob.records.progress import Heartbeat, Result
from facejob.records.spec import RunControl
from facejob.runner.client import within
from facejob.runner.runs.run import Run, Sightings
from facejob.runner.runs.sharing import CLOSING_SECONDS, lease_now, refresh_copy, sibling, waiting
from facejob.store.layout import Records
from facejob.store.retry import ServiceError

_SILENT_POLLS = 60
_OUTBID_POLLS = 24
_NEAR_DEADLINE_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    at: float
    traits: Traits
    lease: Lease
    boot_limit: float
    allowance: Allowance | None = None
    """The ledger's, with what `runs extend` has added on any machine."""
    silence_limit: float = 300
    ours: bool = True
    busy: bool = False
    """Another command is starting or recovering the run."""
    staged: bool = False
    """Its files go to a store on the host's machine first."""

    host: Host | None = None
    host_is_gone: bool = False
    """The provider has said so. No `host` alone may mean that it could not be asked."""
    host_ended_at: float | None = None
    sightings: Sightings = field(default_factory=Sightings)
    provider_trouble: str | None = None

    heartbeat: Heartbeat | None = None
    result: Result | None = None
    records: Records | None = None
    result_is_whole: bool = False
    """The manifest that the result names was read back. That is done only once the host could go."""
    manifest: Manifest | None = None
    damage: str | None = None
    """Why the result can't be relied on."""
    store_trouble: str | None = None
    store_pace: float = 1

    run_id: str = ""
    last_heard: Heartbeat | None = None
    """Of a shared host, whichever run it came from."""

    @property
    def job_started(self) -> bool:
        return bool(self.heartbeat and self.heartbeat.job_started_at)

    @property
    def agent_is_done(self) -> bool:
        """A rented host goes on running after its agent has sealed the run."""
        is_over = self.host and self.result and (self.traits.rents or self.host.state != "running")
        return bool(is_over and not self.lease.sharing)

    @property
    def awaits_its_turn(self) -> bool:
        sharing = self.lease.sharing
        if not sharing or self.result or (self.heartbeat and self.heartbeat.accepted):
            return False
        return all(turn.run_id != self.run_id for turn in sharing.report.turns)

    @property
    def of_its_host(self) -> "Snapshot":
        """For the bill, what counts on a shared host is the last that was heard of any run."""
        return replace(self, heartbeat=self.last_heard, result=None) if self.lease.sharing else self

    @property
    def lease_is_spent(self) -> bool:
        """A shared host has nothing left to do, or can't do it, and seems to hold nothing."""
        sharing, host, attempt = self.lease.sharing, self.host, self.lease.attempt
        if not (sharing and host and attempt) or self.store_trouble:
            return False
        report, is_down = sharing.report, host.state in ("held", "stopped", "failed")
        if report.serving or not (report.turns or report.closed or sharing.closing):
            has_begun = self.last_heard and self.last_heard.job_started_at
            is_late = not report.turns and self.traits.rents and self.at - attempt.created_at > self.boot_limit
            return not has_begun and (is_down or is_late or self.is_past_deadline)
        if is_down or self.is_past_deadline:
            return True
        # Where waiting costs nothing, the host is given time to end by itself.
        patience = 0 if self.traits.rents else CLOSING_SECONDS
        idle_until = 0 if report.closed or sharing.closing else report.kept_until
        heard = self.last_heard.at if self.last_heard else attempt.created_at
        return not waiting(self.lease) and self.at >= max(idle_until, heard) + patience

    @property
    def is_kept(self) -> bool:
        """Its host is there for other runs."""
        sharing = self.lease.sharing
        if not sharing or sharing.report.closed or self.host_is_gone or self.lease_is_spent:
            return False
        is_waiting = not sharing.closing and self.at < sharing.report.kept_until
        return bool(sharing.report.serving or waiting(self.lease) or is_waiting)

    @property
    def outbid_at(self) -> float | None:
        """A provider may show it just like a host that has parked itself, but that one has said so."""
        attempt, is_held = self.lease.attempt, self.heartbeat and self.heartbeat.status == "held"
        if not (attempt and attempt.offer.spot and self.host and self.host.state == "held"):
            return None
        if is_held or self.result or self.is_past_deadline:
            return None
        return attempt.parked_at if attempt.is_parked else self.at

    @property
    def outbid_patience(self) -> float:
        """About as long as a new host takes to boot."""
        return self.silence_limit * _OUTBID_POLLS / _SILENT_POLLS

    @property
    def missed_its_start(self) -> bool:
        attempt = self.lease.attempt
        if not (self.ours and self.host and attempt) or self.result or self.job_started or self.store_trouble:
            return False
        if self.lease.sharing:
            return False
        limit = min(self.boot_limit, self.allowance.boot_limit) if self.allowance else self.boot_limit
        late = self.at - attempt.created_at > limit and not (self.heartbeat and self.heartbeat.accepted)
        refused = self.traits.rents and bool(self.heartbeat and self.heartbeat.refused)
        return refused or self.host.state == "failed" or (self.traits.rents and late) or self.is_past_deadline

    @property
    def is_past_deadline(self) -> bool:
        attempt, allowance = self.lease.attempt, self.allowance
        if not (self.ours and attempt and allowance):
            return False
        return self.at >= allowance.deadline(allowance.traffic_seconds(attempt.traffic_gb))

    @property
    def host_is_dead(self) -> bool:
        """The provider still lists it, but it has failed, and has been silent for too long to wait for."""
        heartbeat, attempt = self.heartbeat, self.lease.attempt
        if not (self.traits.rents and self.host and self.host.state == "failed" and heartbeat and self.job_started):
            return False
        heard = max(heartbeat.at - heartbeat.clock_ahead, (attempt and attempt.woken_at) or 0)
        return self.at - heard > self.silence_limit


@contextmanager
def snapshot_of(run: Run, *, to_act: bool = True) -> Iterator[Snapshot]:
    """Unless it is `busy`, no other command acts on the run meanwhile."""
    if not run.ours or run.lease.teardown == "confirmed":
        yield _read(run, busy=False)
        return
    with ExitStack() as locks:
        # The runs of one lease are often looked at together, and must not take each other for its boot.
        if is_shared := run.lease.sharing:
            locks.enter_context(run.client.ledger.taking_turns(run.lease.lease_id))
        free = locks.enter_context(run.client.ledger.working_on(run.lease.lease_id, wait=False))
        run.reload()
        if is_shared and not to_act:
            locks.close()
        yield _read(run, busy=not free)


def peek_at(run: Run) -> Snapshot:
    """It keeps no other command waiting, so no step may be taken on its word."""
    return _read(run, busy=False)


def _allowance(run: Run) -> Allowance | None:
    attempt = run.lease.attempt
    if not attempt or not attempt.allowance or attempt.ended_at:
        return None
    if attempt.deadline - time.time() < _NEAR_DEADLINE_SECONDS and not attempt.is_parked:
        with suppress(FacejobError):
            control = within(3, "", lambda: run.primary.read(RunControl))
            if control and control.timeout:
                longest = max(run.lease.longest_timeout or control.timeout, run.spec.timeout or 0)
                return attempt.allowance.with_timeout(min(control.timeout, longest))
    return attempt.allowance


def _read(run: Run, *, busy: bool) -> Snapshot:
    """The provider is asked before the store, so that a host that is gone can't have a result on its way."""
    if run.lease.sharing and not run.ours and run.lease.teardown != "confirmed":
        with suppress(FacejobError):
            refresh_copy(run)
    seen = Snapshot(
        run_id=run.id,
        at=time.time(),
        traits=run.traits,
        lease=run.lease,
        boot_limit=run.client.boot_limit,
        allowance=_allowance(run),
        ours=run.ours,
        busy=busy,
        staged=bool(run.entry.staging_store),
        host_is_gone=run.lease.teardown == "confirmed",
    )
    try:
        if not seen.host_is_gone and run.provider:
            host = run.find_host()
            seen = replace(seen, host=host, host_is_gone=host is None, silence_limit=_SILENT_POLLS * run.provider.pace)
            seen = replace(seen, at=time.time(), sightings=run.sightings)
    except FacejobError as error:
        seen = replace(seen, provider_trouble=str(error))
    found, failure = None, None
    if run.lease.sharing:
        try:
            seen = _with_report(run, seen)
        except ServiceError as error:
            seen = replace(seen, store_trouble=str(error))
    if not (seen.host and seen.host.state in ("queued", "running", "held") and run.host_files):
        found, failure = run.result()
        seen = seen if found or seen.host else replace(seen, damage=run.damaged_result)
    if found and run.traits.rents and run.lease.teardown != "confirmed":
        with suppress(ServiceError):  # Its last one tells when the bill stopped.
            seen = replace(seen, heartbeat=run.heartbeat())
    if found:
        return _with_result(seen, *found)
    try:
        seen = replace(seen, heartbeat=None if failure and not run.host_files else run.heartbeat())
        seen = replace(seen, store_pace=run.primary.store.pace) if seen.heartbeat and run.traits.rents else seen
    except ServiceError as error:
        failure = error
    return replace(seen, store_trouble=str(failure) if failure else seen.store_trouble)


def _with_report(run: Run, seen: Snapshot) -> Snapshot:
    lease, last_heard = lease_now(run, seen.at)
    serving = lease.sharing and lease.sharing.report.serving
    allowance = lease.attempt.allowance if lease.attempt else None
    allowance = _allowance(sibling(run, serving)) if serving else allowance
    return replace(seen, at=time.time(), lease=lease, last_heard=last_heard, allowance=allowance)


def _with_result(seen: Snapshot, records: Records, result: Result) -> Snapshot:
    seen = replace(seen, records=records, result=result)
    if seen.lease.sharing and seen.lease.sharing.report.serving == seen.run_id:  # It was sealed just now.
        turn = seen.lease.sharing.report.turns[-1]
        turn.ended_at = max(turn.began_at, seen.at)
    if not seen.agent_is_done or seen.busy or seen.staged:
        return seen
    try:
        manifest = records.named_manifest(result.manifest)
    except CorruptError as error:
        return replace(seen, damage=str(error))
    except FacejobError as error:
        return replace(seen, store_trouble=str(error))
    return replace(seen, result_is_whole=True, manifest=manifest)
