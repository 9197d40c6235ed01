"""What a driver does when a spot run has lost its host."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from facejob.base.errors import NoHostError
from facejob.records.hosts import Offer
from facejob.records.receipt import Receipt
from facejob.records.spec import RunControl, Spec
from facejob.runner.hosts.offers import offers_within_quote
from facejob.runner.hosts.provisioning.allowance import affordable
from facejob.runner.hosts.spot import given_up_tries, release_given_up, stored_progress
from facejob.runner.runs import artifacts
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import look_at

if TYPE_CHECKING:
    from facejob.agent.job.restarts import Restarts

_POLLS_BETWEEN_SEARCHES = 60
"""A marketplace limits how many offers an account may see in a day."""
_RELEASE_TRIES = 4
_NO_PROGRESS = (
    "Two restarts in a row made no progress, so no other host was rented. The job must save a checkpoint before it is "
    "outbid, and go on from it. If it has to be told to, use --resume-args."
)


def restarts_after(run: Run, state: RunState) -> "Restarts":
    """The count that its agent would have made, had it been started again."""
    from facejob.agent.job.restarts import Restarts

    restarts = Restarts(**run.spec.restarts)
    with suppress(ValidationError):
        if state.heartbeat and state.heartbeat.restarts:
            restarts = TypeAdapter(Restarts).validate_python(state.heartbeat.restarts)
    point = artifacts.restore_point(artifacts.manifests_of(run, state))
    restarts.judge(restarts.judged + 1, [stored.entry for stored in point.files] if point else [])
    return restarts


def why_not_go_on(run: Run, state: RunState) -> str | None:
    from facejob.agent.job.restarts import MOST_STALLS

    control = run.primary.read(RunControl) or RunControl()
    if control.moved and state.result:
        return "Its host was woken only to save."
    if run.client.reporter.cancelled.is_set() or control.cancel:
        return "It was cancelled, so no other host was rented."
    return _NO_PROGRESS if restarts_after(run, state).stalls >= MOST_STALLS else None


def with_progress(spec: Spec, run: Run, state: RunState) -> Spec:
    """All tries share one timeout, but work that was lost doesn't use it up."""
    trained = stored_progress(run.spec, state)
    timeout = run.latest_control().timeout or spec.timeout or 0
    left = max(1, timeout - (trained - run.spec.trained_seconds))
    changes = {"trained_seconds": trained, "timeout": left, "restarts": vars(restarts_after(run, state))}
    return spec.model_copy(update=changes)


def other_offers(run: Run, own_cost: float, providers: list[str]) -> list[Offer]:
    """The machine that we were outbid on is left out, unless its host is gone."""
    client, attempt, spent = run.client, run.lease.attempt, own_cost + sum(run.spec.earlier_tries.values())
    taken = attempt.offer.id if attempt and run.lease.teardown != "confirmed" else None
    offers = [offer for offer in offers_within_quote(client, run.spec, providers) if offer.id != taken]
    if not offers:
        raise NoHostError("there is no other offer at or below the confirmed quote now.")
    if not (offers := [offer for offer in offers if affordable(offer, run.spec, spent, client.boot_limit)]):
        raise NoHostError("what is left of the cap pays for no other host.")
    return offers


def wait_for_return(run: Run) -> None:
    """Or until it is worth searching again."""
    assert run.provider
    for _ in range(_POLLS_BETWEEN_SEARCHES):
        if run.client.reporter.cancelled.wait(run.provider.pace) or not look_at(run).needs_new_host:
            return


def release_at_the_end(run: Run, state: RunState) -> None:
    for _ in range(_RELEASE_TRIES):
        release_given_up(run, state, goes_on=state.is_live or state.status == "held")
        if state.status != "succeeded" or not given_up_tries(run):
            return
        time.sleep(run.provider.pace if run.provider else 0)


def add_notes(run: Run, receipt: Receipt, stopped_because: str | None) -> None:
    if stopped_because:
        receipt.reason += f". {stopped_because.removesuffix('.')}"
    for run_id in given_up_tries(run):
        if receipt.status == "succeeded":
            receipt.teardown = "pending"
            receipt.notes.append(f"The outbid host of run {run_id} could not be destroyed. Run `facejob gc`.")
        else:
            receipt.notes.append(
                f"The outbid host of run {run_id} is parked, since it may hold newer work than the store. "
                f"Save that with `facejob recover {run_id}`, or drop it with `facejob runs rm {run_id} --discard`."
            )
