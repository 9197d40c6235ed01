"""`facejob run`: plan, check, ask, start, and see it through."""

from collections.abc import Callable, Sequence

from facejob.base.errors import FacejobError
from facejob.images.bundle import Bundle
from facejob.records.order import Order, OrderedRun
from facejob.records.receipt import Receipt
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.drive.driver import Driver
from facejob.runner.drive.moves import Cell
from facejob.runner.plan.plan import Plan, make_plan
from facejob.runner.plan.preflight import preflight
from facejob.runner.plan.renting import add_quote, narrow_providers
from facejob.runner.plan.request import RunRequest
from facejob.runner.runs.receipt import make_receipt
from facejob.runner.runs.status import look_at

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


def order_of(plan: Plan, code: Bundle, order_id: str, specs: Sequence[Spec]) -> Order:
    return Order(
        order_id=order_id,
        spec=specs[0],
        cells=[OrderedRun.of(spec) for spec in specs],
        providers=plan.providers,
        typed_inputs=plan.typed_inputs,
        code=str(code.path),
        total_limit=plan.total_limit,
        worst_case_usd=plan.quote.worst_case_usd if plan.quote else 0,
    )


def run_job(client: Client, request: RunRequest, confirm: Confirm, *, detach: bool = False) -> Receipt:
    return run_plan(client, make_plan(client, request), confirm, detach=detach)


def run_plan(client: Client, plan: Plan, confirm: Confirm, *, detach: bool = False) -> Receipt:
    code = check(client, plan)
    agree(plan, confirm)
    order = order_of(plan, code, plan.spec.run_id, [plan.spec])
    driver, cell = (
        Driver(client, order, quoted=plan.quote.offers if plan.quote else ()),
        Cell(plan.spec, wants_run=True),
    )
    driver.launcher.prepare()
    client.ledger.save_order(order)
    try:
        with client.reporter.cancelling_on_interrupt():
            driver.advance(cell, only_start=detach)
    finally:
        driver.close([cell])
    assert cell.run
    return cell.receipt or make_receipt(cell.run, look_at(cell.run), with_artifacts=False)
