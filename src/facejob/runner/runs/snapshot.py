"""Reading what the ledger, the provider and the stores say of a run. Nothing here judges or changes it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from facejob.base.errors import CorruptError, FacejobError
from facejob.providers.protocol import Host
from facejob.providers.traits import Traits
from facejob.records.allowance import Allowance
from facejob.records.hosts import Lease
from facejob.records.progress import Heartbeat, Result
from facejob.records.spec import RunControl
from facejob.runner.client import within
from facejob.runner.runs.run import Run
from facejob.store.layout import Records
from facejob.store.retry import ServiceError

_SILENT_POLLS = 60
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
    provider_trouble: str | None = None

    heartbeat: Heartbeat | None = None
    result: Result | None = None
    records: Records | None = None
    result_is_whole: bool = False
    """The manifest that the result names was read back. That is done only once the host could go."""
    damage: str | None = None
    """Why the result can't be relied on."""
    store_trouble: str | None = None

    @property
    def job_started(self) -> bool:
        return bool(self.heartbeat and self.heartbeat.job_started_at)

    @property
    def agent_is_done(self) -> bool:
        """A rented host goes on running after its agent has sealed the run."""
        return bool(self.host and self.result and (self.traits.rents or self.host.state != "running"))

    @property
    def missed_its_start(self) -> bool:
        attempt = self.lease.attempt
        if not (self.ours and self.host and attempt) or self.result or self.job_started or self.store_trouble:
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
def snapshot_of(run: Run) -> Iterator[Snapshot]:
    """Unless it is `busy`, no other command acts on the run meanwhile."""
    if not run.ours or run.lease.teardown == "confirmed":
        yield _read(run, busy=False)
        return
    with run.client.ledger.working_on(run.lease.lease_id, wait=False) as free:
        run.reload()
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
    seen = Snapshot(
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
            seen = replace(seen, at=time.time())
    except FacejobError as error:
        seen = replace(seen, provider_trouble=str(error))
    found, failure = None, None
    if not (seen.host and seen.host.state in ("queued", "running", "held") and run.host_files):
        try:
            found, failure = run.result()
        except CorruptError:
            if not seen.host:  # Otherwise the agent is about to notice, and write it again.
                raise
    if found and run.traits.rents and run.lease.teardown != "confirmed":
        with suppress(ServiceError):  # Its last one tells when the bill stopped.
            seen = replace(seen, heartbeat=run.heartbeat())
    if found:
        return _with_result(seen, *found)
    try:
        seen = replace(seen, heartbeat=None if failure and not run.host_files else run.heartbeat())
    except ServiceError as error:
        failure = error
    return replace(seen, store_trouble=str(failure) if failure else None)


def _with_result(seen: Snapshot, records: Records, result: Result) -> Snapshot:
    seen = replace(seen, records=records, result=result)
    if not seen.agent_is_done or seen.busy or seen.staged:
        return seen
    try:
        records.named_manifest(result.manifest)
    except CorruptError as error:
        return replace(seen, damage=str(error))
    except FacejobError as error:
        return replace(seen, store_trouble=str(error))
    return replace(seen, result_is_whole=True)
