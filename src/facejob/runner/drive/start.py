"""`facejob run`: plan, check, ask, start, and see it through."""

from collections.abc import Callable

from facejob.base.errors import FacejobError
from facejob.images.bundle import Bundle
from facejob.records.receipt import Receipt
from facejob.runner.client import Client
from facejob.runner.drive.driver import finish
from facejob.runner.drive.launcher import Launcher, preflight
from facejob.runner.plan.plan import Plan, make_plan
from facejob.runner.plan.renting import add_quote, narrow_providers
from facejob.runner.plan.request import RunRequest
from facejob.runner.runs.receipt import make_receipt
from facejob.runner.runs.status import observe

Confirm = Callable[[Plan], bool]
"""Shown the quote before anything is rented."""


def check(client: Client, plan: Plan) -> Bundle:
    if plan.rented:
        narrow_providers(plan)
    code = preflight(client, plan)
    if plan.rented:
        add_quote(client, plan, dry_run=False)
    for note in plan.notes:
        client.reporter.note(note)
    return code


def agree(plan: Plan, confirm: Confirm) -> None:
    if plan.rented and not confirm(plan):
        raise FacejobError("the quote was not accepted, so nothing was rented.")


def run_job(client: Client, request: RunRequest, confirm: Confirm, *, detach: bool = False) -> Receipt:
    plan = make_plan(client, request)
    code = check(client, plan)
    agree(plan, confirm)
    launcher = Launcher.prepare(client, plan.spec, code, plan.typed_inputs)
    with client.reporter.cancelling_on_interrupt():
        run = launcher.start(plan.spec, plan.quote.offers if plan.quote else [])
        client.reporter.note(f"run {run.id} on {run.provider_name}, stored in {run.spec.store}")
        if detach and not client.reporter.cancelled.is_set():
            return make_receipt(run, observe(run), with_artifacts=False)
        return finish(run, launcher=launcher, cancellable=True)
