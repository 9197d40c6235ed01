"""`facejob run`: plan, check, ask, start, and see it through."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from facejob.base.errors import FacejobError
from facejob.images.bundle import Bundle
from facejob.records.order import Order, OrderedRun
from facejob.records.receipt import Receipt
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.drive.detached.background import leave_driver
from facejob.runner.drive.driver import Driver
from facejob.runner.drive.moves import Cell
from facejob.runner.drive.orders import carry_out
from facejob.runner.drive.warm import find_warm, warm_offer
from facejob.runner.plan.plan import Plan, make_plan
from facejob.runner.plan.preflight import preflight
from facejob.runner.plan.quote import make_quote
from facejob.runner.plan.renting import add_quote, narrow_providers
from facejob.runner.plan.request import RunRequest
from facejob.runner.runs.run import Run

if TYPE_CHECKING:
    from facejob.runner.drive.detached.remote import RemoteDriver

Confirm = Callable[[Plan], bool]
"""Shown the quote before anything is rented."""


def check(client: Client, plan: Plan, *, may_be_warm: bool = False) -> tuple[Bundle, Run | None]:
    """The code, and the last run of a kept host that this one can take."""
    if plan.rented:
        narrow_providers(plan)
    code = preflight(client, plan)
    warm = find_warm(client, plan.spec, plan.providers) if may_be_warm else None
    if warm and plan.rented:
        plan.quote = make_quote([warm_offer(warm)], plan.spec, client.boot_limit, plan.job.expected_minutes)
        plan.spec.provider, plan.spec.max_usd_per_hour = warm.provider_name, plan.quote.max_usd_per_hour
    elif plan.rented:
        add_quote(client, plan, dry_run=False)
    if plan.spec.spot and plan.quote:  # Nothing else bounds the number of restarts.
        plan.spec.max_cost = plan.spec.max_cost or plan.quote.worst_case_usd
    for note in plan.notes:
        client.reporter.note(note)
    return code, warm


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
        notify=plan.request.notify,
        code=str(code.path),
        fresh=plan.request.fresh or plan.spec.spot,
        total_limit=plan.total_limit,
        worst_case_usd=plan.quote.worst_case_usd if plan.quote else 0,
    )


def remote_driver(client: Client, plan: Plan) -> "RemoteDriver | None":
    if not plan.request.driver:
        return None
    from facejob.runner.drive.detached.remote import RemoteDriver

    return RemoteDriver(client, plan, plan.request.driver)


def go_on_in_background(client: Client, order: Order) -> None:
    log = leave_driver(client, order.order_id)
    client.reporter.note(f"a driver goes on in the background, while this machine is awake. Its log: {log}")


def stand_by(client: Client, order: Order, *, detach: bool) -> None:
    """A spot run counts on being started again, so that must not depend on this command."""
    if order.spec.spot and not detach:
        leave_driver(client, order.order_id)


def run_job(client: Client, request: RunRequest, confirm: Confirm, *, detach: bool = False) -> Receipt:
    return run_plan(client, make_plan(client, request), confirm, detach=detach)


def run_plan(client: Client, plan: Plan, confirm: Confirm, *, detach: bool = False) -> Receipt:
    remote = remote_driver(client, plan)
    code, warm = check(client, plan, may_be_warm=not (remote or plan.request.fresh or plan.spec.spot))
    if remote:
        remote.disclose(plan)
    agree(plan, confirm)
    spec = plan.spec
    order = order_of(plan, code, spec.run_id, [spec])
    quoted = plan.quote.offers if plan.quote and not warm else ()
    driver, cell = Driver(client, order, quoted=quoted, warm=warm), Cell(spec, wants_run=True)
    driver.launcher.prepare()
    if remote:
        order.wanted = {0: 0}
        receipt = remote.hand_over(order, detach=detach).runs[0]
    else:
        with client.ledger.driving(order.order_id):
            client.ledger.save_order(order)
            stand_by(client, order, detach=detach)
            try:
                with client.reporter.cancelling_on_interrupt():
                    receipt = carry_out(driver, [cell], only_start=detach).runs[0]
                if detach and cell.run and (spec.retries or spec.publish or spec.spot or cell.run.entry.staging_store):
                    go_on_in_background(client, order)
            finally:
                driver.close([cell])
    assert receipt
    return receipt
