"""Taking a host that an earlier run has kept."""

import time
from contextlib import suppress

from facejob.base.errors import FacejobError
from facejob.base.units import duration
from facejob.providers.registry import traits_of
from facejob.records.hosts import Offer
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.drive.launcher import Launcher, withdraw
from facejob.runner.hosts.offers import need_of
from facejob.runner.hosts.provisioning.allowance import affordable
from facejob.runner.hosts.sharing import changing, fit_of, holds_nothing, is_free, mounts_of
from facejob.runner.hosts.teardown import settle
from facejob.runner.runs.run import Run
from facejob.runner.runs.status import look_at
from facejob.store.retry import ServiceError

_LEAST_SECONDS = 2
"""A host that is about to end is not worth asking."""
_ANSWER_POLLS = 20
_LEAST_ANSWER_SECONDS = 30


def warm_offer(kept: Run) -> Offer:
    assert kept.lease.attempt
    return kept.lease.attempt.offer.model_copy(update={"boot_seconds": 0})


def find_warm(client: Client, spec: Spec, providers: list[str]) -> Run | None:
    """The last run of the cheapest idle host that fits. Only the ledger's are thought of, so only the user's own."""
    kept = [Run.from_ledger(client, entry) for entry in client.ledger.open_entries()]
    kept = [run for run in kept if run.lease.sharing and run.lease.sharing.longest_keep and run.lease.attempt]
    for run in sorted(kept, key=lambda run: warm_offer(run).usd_per_hour):
        if run.provider_name not in providers:
            continue
        with suppress(FacejobError):
            state = look_at(run)
            if state.teardown != "kept" or not is_free(state.lease, time.time() + _LEAST_SECONDS):
                continue
            if misfit := _misfit(run, spec):
                client.reporter.note(f"the kept host {run.lease.lease_id} is not used: {misfit}.")
                continue
            run.lease = state.lease
            return run
    return None


def _misfit(kept: Run, spec: Spec) -> str | None:
    sharing, offer, client = kept.lease.sharing, warm_offer(kept), kept.client
    assert sharing
    if sharing.fit != fit_of(client, spec):
        return "it has other packages, another store or other limits"
    if not set(mounts_of(spec)) <= set(sharing.mounts):
        return "it can't see this run's inputs"
    if not traits_of(offer.provider).rents:
        return None
    if not need_of(spec).gpu.fits(offer):
        return f"its GPU is {offer.gpu_count}x {offer.gpu}"
    if (spec.disk_gb or 0) > (sharing.disk_gb or 0) + 1:  # The estimate is rounded up, and has room to spare.
        return f"its disk has {sharing.disk_gb} GB"
    spent = sum(spec.earlier_tries.values())
    if offer.usd_per_hour > (spec.max_usd_per_hour or offer.usd_per_hour) or not affordable(
        offer, spec, spent, client.boot_limit
    ):
        return "it costs too much for this run"
    return None


def take_warm(launcher: Launcher, kept: Run, spec: Spec) -> Run | None:
    """None if the host has not taken the run, and never will."""
    seen, reporter = kept.lease, kept.client.reporter
    with changing(kept) as lease:
        if lease.run_ids != seen.run_ids or lease.teardown != "pending" or not lease.sharing or lease.sharing.closing:
            return None
        assert seen.sharing
        lease.sharing.report = seen.sharing.report
        lease.run_ids.append(spec.run_id)
        try:
            run = launcher.register(spec.model_copy(update={"provider": kept.provider_name}), lease)
            launcher.deal(run, [run.spec]).hand_over()
        except FacejobError:
            if entry := kept.client.ledger.read(spec.run_id):
                withdraw(Run(kept.client, entry, lease, ours=True))
            lease.run_ids.remove(spec.run_id)
            kept.save(share=False)
            raise
    left = duration(int(lease.sharing.report.kept_until - time.time()))
    reporter.note(f"taking the warm host {lease.lease_id}, which had {left} left. --fresh would start a new one.")
    if _is_accepted(run):
        return run
    with changing(run):
        holds_nothing(run)
        run.save()
    # While that host may still start it, the run can't be given to another.
    for _ in range(_ANSWER_POLLS):
        state = settle(run)
        if state.result or (state.heartbeat and state.heartbeat.job_started_at):
            break
        if state.teardown == "confirmed":
            reporter.note(f"the warm host did not take the run, so a new one is started ({state.reason}).")
            return None
        time.sleep(max(run.provider.pace if run.provider else 0, 1))
    return run


def _is_accepted(run: Run) -> bool:
    pace = run.primary.store.pace
    began = look_at_host_at = time.monotonic()
    while time.monotonic() - began < max(_ANSWER_POLLS * pace, _LEAST_ANSWER_SECONDS):
        with suppress(ServiceError):
            heartbeat = run.heartbeat()
            if heartbeat and heartbeat.refused:
                return False
            if (heartbeat and heartbeat.accepted) or run.client.reporter.cancelled.is_set():
                return True
            if time.monotonic() - look_at_host_at > 2 * pace:
                look_at_host_at, state = time.monotonic(), look_at(run)
                if not state.is_live:
                    return bool(state.result)
                if state.status != "queued":
                    began = time.monotonic()
        time.sleep(pace / 10)
    return False
