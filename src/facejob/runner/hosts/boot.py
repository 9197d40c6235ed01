"""Getting a host on which the agent has passed its checks."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from facejob.base.errors import FacejobError, TeardownError
from facejob.base.units import duration, usd
from facejob.providers.host_folder import START
from facejob.providers.protocol import Host, HostRequest, NoCapacity
from facejob.records.hosts import Attempt, Offer
from facejob.records.manifest import Manifest
from facejob.records.progress import Heartbeat, Outcome, Result
from facejob.records.spec import RunControl
from facejob.runner.hosts.failed_boot import keep_log, refusal
from facejob.runner.hosts.guard import start_guard
from facejob.runner.hosts.offers import MOST_BOOTS
from facejob.runner.hosts.provisioning.allowance import affordable
from facejob.runner.hosts.provisioning.host_request import longest_timeout, renewal_time
from facejob.runner.hosts.provisioning.renewal import is_due, renew
from facejob.runner.hosts.sight import keeping_sight_of_host
from facejob.runner.hosts.spot import give_up
from facejob.runner.hosts.steps import Step, release_step
from facejob.runner.hosts.teardown import TEARDOWN_POLLS, abandon, close_lease, destroy, settle
from facejob.runner.runs.cost import gone_at, note_heartbeat
from facejob.runner.runs.receipt import failure_notes
from facejob.runner.runs.run import Run
from facejob.runner.runs.snapshot import peek_at
from facejob.runner.runs.state import RunState
from facejob.store.layout import NAMES
from facejob.store.logs import chunks_after
from facejob.store.retry import ServiceError, TransientError

CANCELLED = "cancelled on request"
_POLLS_BETWEEN_LOGS = 4


@dataclass
class Boot:
    """Its progress is in the lease, so a new one takes up the host that a killed command was waiting for."""

    run: Run
    offers: Iterator[Offer]
    request_for: Callable[[Offer, float], HostRequest]
    """From an offer, and what has been spent."""
    wait: bool = True
    _secrets: list[str] = field(default_factory=list)

    def try_a_host(self) -> bool:
        """True once there is a live agent, or the run is sealed as failed or cancelled."""
        run, attempt, request = self.run, self.run.lease.attempt, None
        if not attempt or attempt.ended_at:
            if not (offer := self._next_offer()):
                return self._give_up()
            if run.client.reporter.cancelled.is_set():
                seal_unstarted(run, "cancelled", CANCELLED)
                return True
            request = self.request_for(offer, self._spent)
            attempt = self._enter(request)
        failure: FacejobError | None = None
        start_guard(run)
        try:
            if request:
                self._secrets = request.launch.secret_values()
                _create(run, attempt, request)
            if not self.wait:
                return True
            with keeping_sight_of_host(run):
                if self._wait_for_agent(attempt):
                    return True
        except FacejobError as error:
            failure = error
        attempt.failure = str(failure or CANCELLED)
        if failure and run.traits.rents:
            keep_log(run, attempt, self._secrets)
        if not _release(run, attempt):
            return True  # The job started after all.
        if not failure:
            seal_unstarted(run, "cancelled", CANCELLED)
            return True
        if not isinstance(failure, NoCapacity) or not run.traits.rents:
            if not run.lease.was_paid_for:
                raise FacejobError(str(failure))
            return self._give_up()
        for line in failure_notes(attempt):
            run.client.reporter.note(line)
        records = run.primary
        left = [records.prefix + NAMES[kind] for kind in (RunControl, Heartbeat)]
        records.store.delete([*left, *(chunk.key(records) for chunk in chunks_after(records, 0))])
        return False

    @property
    def _spent(self) -> float:
        return sum(self.run.spec.earlier_tries.values()) + sum(
            attempt.offer.usd_per_hour * attempt.billed_seconds(attempt.ended_at) / 3600 + attempt.traffic_usd
            for attempt in self.run.lease.attempts
            if attempt.host_id and attempt.ended_at
        )

    def _next_offer(self) -> Offer | None:
        attempts = self.run.lease.attempts
        if sum(bool(attempt.host_id) for attempt in attempts) >= MOST_BOOTS:
            return None
        untried = (offer for offer in self.offers if all(offer != attempt.offer for attempt in attempts))
        terms = self.run.spec, self._spent, self.run.client.boot_limit
        return next((offer for offer in untried if affordable(offer, *terms)), None)

    def _enter(self, request: HostRequest) -> Attempt:
        run, offer = self.run, request.offer
        run.client.provider(offer.provider).wait_for_turn()
        attempt = Attempt(offer=offer, created_at=time.time(), allowance=request.launch.allowance)
        if attempt.allowance:
            attempt.allowance.started_at = attempt.created_at
            attempt.renew_at = renewal_time(request.launch.stores, attempt.deadline)
        run.lease.attempts.append(attempt)
        run.lease.longest_timeout = longest_timeout(request, run.client.boot_limit)
        run.save(share=run.traits.rents)
        if run.traits.rents:
            run.client.reporter.step(f"renting {offer.gpu} from {offer.provider} at {usd(offer.usd_per_hour)} an hour")
        return attempt

    def _give_up(self) -> bool:
        attempt = self.run.lease.attempt
        self.run.entry.none_found = True
        why = attempt.failure if attempt else "what is left of --max-cost pays for none."
        seal_unstarted(self.run, "failed", f"no host could be had: {why}")
        return True

    def _wait_for_agent(self, attempt: Attempt) -> bool:
        """False if the run was cancelled first."""
        run, reporter, host_files = self.run, self.run.client.reporter, self.run.host_files
        assert run.provider
        limit = attempt.allowance.boot_limit if attempt.allowance else run.client.boot_limit
        host: Host | None = None
        read_log_at = time.monotonic() + _POLLS_BETWEEN_LOGS * run.provider.pace
        while True:
            try:
                host = run.find_host()
                if host and host.bills and run.traits.rents:
                    attempt.seen_billing_at = run.sightings.billing_at
                heartbeat = host_files.read(Heartbeat) if host_files else run.heartbeat()
                if heartbeat:
                    note_heartbeat(attempt, heartbeat)
                    if heartbeat.refused:
                        raise NoCapacity(f"the host could not start the job: {heartbeat.detail}")
                    if heartbeat.accepted and attempt.allowance:  # Installing has no limit but the job's.
                        limit = attempt.deadline - attempt.created_at
                is_under_way = heartbeat and heartbeat.accepted and not heartbeat.proving_gpu
                # A run can be sealed before its first heartbeat is stored, and a shared host outlives it.
                if is_under_way or ((not host or run.lease.sharing) and run.result()[0]):
                    if run.traits.rents:
                        run.save(share=False)
                    return True
                if heartbeat and heartbeat.accepted and _is_cancelled(run):
                    run.control(cancel=True)
                    return True
                if host and host.state == "queued":  # That may take days, and is followed like the rest of the run.
                    return True
                if not host_files and _is_cancelled(run):
                    return False
            except ServiceError as error:
                reporter.step(f"waiting for the host\t{error}")
            else:
                if not host or host.state not in ("booting", "running"):
                    if host_files and (run.heartbeat() or Heartbeat(started_at=0)).accepted:
                        return True
                    raise NoCapacity(f"the host could not start the job: {self._last_words(attempt, host)}")
                if is_due(run.lease):
                    renew(run)
                reporter.state(run.id, RunState("starting", heartbeat.detail if heartbeat else host.detail, host=host))
                if run.traits.rents and host.state == "running" and not heartbeat and time.monotonic() > read_log_at:
                    read_log_at = time.monotonic() + _POLLS_BETWEEN_LOGS * run.provider.pace
                    keep_log(run, attempt, self._secrets)
                    if said := refusal(attempt):
                        raise NoCapacity(f"the host could not start the job: {said}")
            if run.traits.rents and time.time() - attempt.created_at > limit:
                said = f" {host.detail}" if host and host.detail else ""
                raise NoCapacity(f"the host did not start within {duration(limit)}.{said}")
            time.sleep(run.provider.pace if host_files else min(run.provider.pace, 2))

    def _last_words(self, attempt: Attempt, host: Host | None) -> str:
        if not host and self.run.traits.rents:
            keep_log(self.run, attempt, self._secrets)
        last_line = refusal(attempt) or "".join(attempt.log_tail[-1:])
        return (host and host.detail) or last_line or "it was gone at once."


def _is_cancelled(run: Run) -> bool:
    return run.client.reporter.cancelled.is_set() or (run.primary.read(RunControl) or RunControl()).cancel


def _create(run: Run, attempt: Attempt, request: HostRequest) -> None:
    assert run.provider
    attempt.created_at = time.time()
    if run.traits.rents:  # If we are killed before the reply, the bill is counted from here.
        run.save(share=False)
    try:
        attempt.host_id = run.provider.create(request)
        attempt.created_at = time.time() if run.traits.rents else attempt.created_at  # The bill starts with the reply.
    except TransientError as error:
        # Only the reply may have been lost. Asking again could rent a second host.
        attempt.created_at = error.sent_at or attempt.created_at
        for _ in range(4):
            time.sleep(run.provider.pace)
            if host := run.find_host():
                attempt.host_id = host.id
                break
        else:
            raise NoCapacity(str(error)) from None
    run.save(share=run.traits.rents)


def _release(run: Run, attempt: Attempt) -> bool:
    """False if the job has started on it after all."""
    assert run.provider
    for _ in range(TEARDOWN_POLLS if run.traits.rents else 100):
        with suppress(ServiceError):
            host = run.find_host()
            attempt.host_id = attempt.host_id or (host.id if host else None)
            if host and run.traits.rents and host.bills:
                attempt.seen_billing_at = run.sightings.billing_at
            elif host and run.traits.rents and not attempt.is_parked:
                attempt.mark_parked(gone_at(attempt, peek_at(run)))
            # The host's own folder tells even while the store is down.
            started = run.host_files.store.find(START) is not None if host and run.host_files else None
            step = host and release_step(host, started_on_its_disk=started)
            if not host or (step and {Step.DESTROY: destroy, Step.ABANDON: abandon}[step](run, host)):
                if run.traits.rents and attempt.host_id:
                    attempt.ended_at = (
                        attempt.seen_billing_at if host and host.bills else gone_at(attempt, peek_at(run))
                    )
                attempt.ended_at = attempt.ended_at or time.time()
                run.save(share=False)
                return True
            if started or ((heartbeat := run.heartbeat()) and heartbeat.job_started_at):
                attempt.failure = None
                return False
        time.sleep(run.provider.pace)
    run.save()
    raise TeardownError(
        f"{attempt.failure} The host of run {run.id} could not be released, and may be billing "
        f"{usd(attempt.offer.usd_per_hour)} an hour. Run `facejob gc`, or end it on {run.provider.name}."
    )


def seal_unstarted(run: Run, status: Outcome, reason: str) -> None:
    close_lease(run)
    run.save()
    _write_empty_result(run, status, reason)


def _write_empty_result(run: Run, status: Outcome, reason: str) -> None:
    now = time.time()
    records = run.records(run.spec.store)
    manifest = records.commit(Manifest(files=[]))
    times = dict.fromkeys(("started_at", "job_ended_at", "sealed_at"), now)
    records.write(
        Result.model_validate({"status": status, "reason": reason, "manifest": manifest, "file_count": 0, **times})
    )


def cancel(run: Run) -> None:
    state = settle(run)
    if not state.is_live:
        run.client.reporter.note(f"run {run.id} is {state.status} already.")
        return
    run.control(cancel=True)
    if state.is_outbid and run.ours:  # No agent is there to hear it.
        give_up(run)
        return
    if state.status == "queued" and run.lease.sharing and not run.heartbeat():
        _write_empty_result(run, "cancelled", CANCELLED)  # Its host would see to that only in its turn.
        return
    # No agent is listening yet. If the command that started the run still waits, it releases the host.
    if state.host and state.host.state == "booting":
        with run.client.ledger.working_on(run.lease.lease_id, wait=False) as free:
            if free and abandon(run, state.host):
                seal_unstarted(run, "cancelled", CANCELLED)
