"""Getting a host on which the agent has passed its checks."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from facejob.base.errors import FacejobError, TeardownError
from facejob.base.units import duration, usd
from facejob.providers.protocol import HostRequest, NoCapacity
from facejob.records.hosts import Attempt, Offer
from facejob.records.manifest import Manifest
from facejob.records.progress import Heartbeat, Outcome, Result
from facejob.records.spec import RunControl
from facejob.runner.hosts.host_request import longest_timeout
from facejob.runner.plan.quote import MOST_BOOTS, affordable
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import abandon
from facejob.store.layout import NAMES
from facejob.store.retry import ServiceError, TransientError

TEARDOWN_POLLS = 12
_CANCELLED = "cancelled on request"


def boot(run: Run, offers: Sequence[Offer], request_for: Callable[[Offer, float], HostRequest], *, wait: bool) -> None:
    """Returns with a live agent, or with the run sealed as failed or cancelled."""
    reporter = run.client.reporter
    for offer in offers:
        paid_for = [attempt for attempt in run.hosts.attempts if attempt.host_id]
        spent = sum(run.spec.earlier_tries.values()) + sum(
            attempt.offer.usd_per_hour * ((attempt.ended_at or 0) - attempt.created_at) / 3600 for attempt in paid_for
        )
        if len(paid_for) >= MOST_BOOTS or not affordable(offer, run.spec, spent):
            continue
        if reporter.cancelled.is_set():
            return seal_unstarted(run, "cancelled", _CANCELLED)
        request = request_for(offer, spent)
        attempt = Attempt(offer=offer, created_at=time.time())
        run.hosts.attempts.append(attempt)
        run.hosts.longest_timeout = longest_timeout(request, run.client.boot_limit)
        run.save(share=run.rented)
        if run.rented:
            reporter.step(f"renting {offer.gpu} from {offer.provider} at {usd(offer.usd_per_hour)} an hour")
        failure: FacejobError | None = None
        try:
            _create(run, attempt, request)
            if not wait or _wait_for_agent(run, attempt, request):
                return None
        except FacejobError as error:
            failure = error
        attempt.failure = str(failure or _CANCELLED)
        if not _release(run, attempt):
            return None  # The job started after all.
        if not failure:
            return seal_unstarted(run, "cancelled", _CANCELLED)
        if not isinstance(failure, NoCapacity) or not run.rented:
            if not any(attempt.host_id and attempt.offer.usd_per_hour for attempt in run.hosts.attempts):
                raise FacejobError(str(failure))
            break
        reporter.note(f"{offer.provider} {offer.gpu}: {failure}")
        run.primary.store.delete([run.primary.prefix + NAMES[kind] for kind in (RunControl, Heartbeat)])
    run.hosts.none_found = True
    why = run.attempt.failure if run.attempt else "what is left of --max-cost pays for none."
    return seal_unstarted(run, "failed", f"no host could be had: {why}")


def _create(run: Run, attempt: Attempt, request: HostRequest) -> None:
    assert run.provider
    try:
        attempt.host_id = run.provider.create(request)
    except TransientError as error:
        # Only the reply may have been lost. Asking again could rent a second host.
        for _ in range(4):
            time.sleep(run.provider.pace)
            if host := run.find_host():
                attempt.host_id = host.id
                break
        else:
            raise NoCapacity(str(error)) from None
    run.save(share=run.rented)


def _wait_for_agent(run: Run, attempt: Attempt, request: HostRequest) -> bool:
    """False if the run was cancelled first."""
    assert run.provider
    reporter, host_files, launch = run.client.reporter, run.host_files, request.launch
    limit = min(run.client.boot_limit, (launch.budget_seconds or float("inf")) - run.spec.reserved_seconds)
    while True:
        try:
            host = run.find_host()
            heartbeat = host_files.read(Heartbeat) if host_files else run.heartbeat()
            if (heartbeat and heartbeat.accepted) or (not host and run.result()[0]):
                return True
            if not host_files and (
                reporter.cancelled.is_set() or (run.primary.read(RunControl) or RunControl()).cancel
            ):
                return False
        except ServiceError as error:
            reporter.step(f"waiting for the host\t{error}")
        else:
            if not host or host.state not in ("booting", "running"):
                if host_files and (run.heartbeat() or Heartbeat(started_at=0)).accepted:
                    return True
                said = (heartbeat and heartbeat.detail) or (host and host.detail) or "it was gone at once."
                raise NoCapacity(f"the host could not start the job: {said}")
            reporter.state(run.id, RunState("starting", host.detail, host=host))
        if run.rented and time.time() - attempt.created_at > limit:
            raise NoCapacity(f"the host did not start within {duration(limit)}.")
        time.sleep(run.provider.pace if host_files else min(run.provider.pace, 2))


def _release(run: Run, attempt: Attempt) -> bool:
    """False if the job has started on it after all."""
    assert run.provider
    for _ in range(TEARDOWN_POLLS if run.rented else 100):
        with suppress(ServiceError):
            host = run.find_host()
            attempt.host_id = attempt.host_id or (host.id if host else None)
            # A window shows for certain whether the job has started, even while the store is down.
            if host and run.host_files and host.state != "running":
                run.provider.destroy(host)
                host = run.find_host()
            if not host or (not run.host_files and abandon(run, host)):
                attempt.ended_at = time.time()
                run.save(share=False)
                return True
            if (heartbeat := run.heartbeat()) and heartbeat.job_started_at:
                attempt.failure = None
                return False
        time.sleep(run.provider.pace)
    run.save()
    raise TeardownError(
        f"{attempt.failure} The host of run {run.id} could not be released, and may be billing "
        f"{usd(attempt.offer.usd_per_hour)} an hour. Run `facejob gc`, or end it on {run.provider.name}."
    )


def seal_unstarted(run: Run, status: Outcome, reason: str) -> None:
    now = time.time()
    run.mark_gone()
    run.save()
    records = run.records(run.spec.store)
    manifest = records.commit(Manifest(files=[]))
    times = dict.fromkeys(("started_at", "job_ended_at", "sealed_at"), now)
    records.write(
        Result.model_validate({"status": status, "reason": reason, "manifest": manifest, "file_count": 0, **times})
    )
