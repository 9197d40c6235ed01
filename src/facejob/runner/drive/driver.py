"""Seeing a run through: following it, then the retries and the publishing that it asked for."""

from contextlib import suppress

from facejob.base.errors import Exit, FacejobError, NoHostError
from facejob.images.bundle import Bundle
from facejob.providers.registry import KEYS, key_of
from facejob.records.hosts import Offer
from facejob.records.ids import next_run_id
from facejob.records.receipt import Receipt
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.drive.follow import follow
from facejob.runner.drive.launcher import Launcher, host_store
from facejob.runner.plan.quote import MOST_OFFERS, expected_usd, live_offers
from facejob.runner.plan.renting import need_of
from facejob.runner.runs.artifacts import code_archive
from facejob.runner.runs.lookup import open_run
from facejob.runner.runs.receipt import ask_for_bill, make_receipt
from facejob.runner.runs.resume import inheritance
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.store.protocol import NotFound


def finish(run: Run, *, launcher: Launcher | None = None, cancellable: bool = False, logs: bool = True) -> Receipt:
    reporter = run.client.reporter
    while True:
        state = follow(run, cancellable=cancellable, logs=logs)
        if not lost_its_host(state) or run.spec.retries == 0 or reporter.cancelled.is_set():
            break
        if not (again := open_run(run.client, next_run_id(run.id))):
            if not run.ours:
                reporter.note("retries are started only from the machine that started the run.")
                break
            reporter.note(f"{state.reason}. Trying again, as run {next_run_id(run.id)}.")
            try:
                again = _retry(run, state, launcher)
            except FacejobError as error:
                reporter.note(f"it could not be tried again: {error}")
                break
        run = again
    ask_for_bill(run)
    receipt = make_receipt(run, state)
    if run.spec.publish and receipt.exit == Exit.SUCCEEDED and not receipt.published:
        if run.ours:
            from facejob.runner.publish.publish import publish_as_intended

            publish_as_intended(run, receipt)
        else:
            reporter.note(f"publishing is left to the machine that started the run, or to `facejob publish {run.id}`.")
    return receipt


def lost_its_host(state: RunState) -> bool:
    return state.teardown == "confirmed" and (state.status == "lost" or bool(state.result and state.result.interrupted))


def _retry(run: Run, state: RunState, launcher: Launcher | None) -> Run:
    client, spec = run.client, run.spec
    cost = make_receipt(run, state, with_artifacts=False).cost.total_usd - sum(spec.earlier_tries.values())
    changes = {"retries": spec.retries - 1, "earlier_tries": {**spec.earlier_tries, run.id: cost}}
    again = continuing(run, spec.model_copy(update=changes))
    launcher = launcher or Launcher.prepare(client, spec, Bundle(code_archive(run), spec.code.sha256), {})
    providers = list(dict.fromkeys(attempt.offer.provider for attempt in run.hosts.attempts)) or [spec.provider]
    return launcher.start(again, offers_within_quote(client, again, providers))


def continuing(run: Run, spec: Spec) -> Spec:
    """The spec under the next id, going on from the run's restore point if it has one."""
    changes: dict[str, object] = {"run_id": next_run_id(run.id)}
    with suppress(NotFound):
        changes |= inheritance(host_store(run.client, spec), run).spec_changes
    return spec.model_copy(update=changes)


def offers_within_quote(client: Client, spec: Spec, providers: list[str]) -> list[Offer]:
    """Offers go stale, so each later host is chosen afresh, at no more than the confirmed rate."""
    if spec.provider not in KEYS:
        return []
    offers, failures = live_offers(client, [name for name in providers if key_of(name)], need_of(spec))
    if fitting := [offer for offer in offers if offer.usd_per_hour <= (spec.max_usd_per_hour or 0)]:
        return sorted(fitting, key=lambda offer: expected_usd(offer, spec.timeout or 0))[:MOST_OFFERS]
    raise NoHostError(" ".join(["there is no offer at or below the confirmed quote now.", *failures]))
