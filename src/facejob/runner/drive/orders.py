"""Taking up an order from the ledger, whoever placed it and however far it has come."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.base.threads import in_background
from facejob.records.order import Order
from facejob.records.receipt import Receipt
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.drive.driver import Driver
from facejob.runner.drive.moves import Cell
from facejob.runner.hosts.teardown import settle
from facejob.runner.runs.lookup import tries_of
from facejob.runner.runs.receipt import make_receipt, own_cost
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import look_at

_WATCH_SECONDS = 1


@dataclass
class Progress:
    runs: list[Receipt | None]
    """Each cell's latest try. None for one that was not started."""
    problems: list[FacejobError] = field(default_factory=list)


def cell_as_it_stands(client: Client, spec: Spec, number: int) -> Cell:
    cell = Cell(spec, number)
    for run in tries_of(client, spec.run_id):
        if run.spec.sweep != spec.sweep:
            raise FacejobError(f"run {run.id} belongs to another sweep. Give this one a --name.")
        cell.run, cell.state, cell.tries = run, settle(run), cell.tries + 1
        if cell.state.trouble and cell.state.is_live and not cell.state.host:
            raise FacejobError(f"can't tell what has become of run {run.id}: {cell.state.trouble}")
        if not cell.state.is_live:
            cell.spent_on[run.lease.lease_id] = cell.spent_on.get(run.lease.lease_id, 0) + own_cost(run, cell.state)
    return cell


def cells_of(client: Client, order: Order) -> list[Cell]:
    numbers = range(len(order.cells))
    cells = list(in_order(lambda number: cell_as_it_stands(client, order.spec_of(number), number), numbers, 8))
    for cell in cells:
        cell.wants_run = order.wanted.get(cell.number) == cell.tries
    return cells


def carry_out(driver: Driver, cells: list[Cell], *, only_start: bool = False) -> Progress:
    """The caller has the order's lock, and closes the order."""
    with _sharing_cancellation(driver.client, driver.order.order_id):
        if driver.order.spec.sweep:
            _carry_out_sweep(driver, cells, only_start=only_start)
        else:
            driver.advance(cells[0], only_start=only_start)
    return Progress([cell.receipt or _so_far(cell) for cell in cells], driver.problems)


def _carry_out_sweep(driver: Driver, cells: list[Cell], *, only_start: bool) -> None:
    from facejob.runner.drive.sweeps.cells import advance_all
    from facejob.runner.drive.sweeps.dealer import Dealer, shares_hosts

    if shares_hosts(driver.order.spec):
        Dealer(driver, cells).work(only_start=only_start)
    else:
        advance_all(driver, cells, only_start=only_start)


@contextmanager
def _sharing_cancellation(client: Client, order_id: str) -> Iterator[None]:
    """Through the ledger, both ways: with other commands, and with the driver that may come after this one."""
    over, cancelled = threading.Event(), client.reporter.cancelled

    def share() -> None:
        while not over.wait(0.25):
            if cancelled.is_set() or client.ledger.is_cancelled(order_id):
                client.ledger.cancel_order(order_id)
                return cancelled.set()
        return None

    if client.ledger.is_cancelled(order_id):
        cancelled.set()
    sharing = in_background(share)
    try:
        yield
    finally:
        over.set()
        sharing.result()


def see_through(client: Client, order_id: str) -> Progress | None:
    """Follow the driver that has the order, and take over if it dies. None if there is no such order."""
    if not (order := client.ledger.order(order_id)):
        return None
    with _leading(client, order):
        if not client.ledger.order(order_id):
            order.wanted = {}
        driver, cells = Driver(client, order, logs=False), cells_of(client, order)
        with client.reporter.cancelling_on_interrupt():
            progress = carry_out(driver, cells)
        driver.close(cells)
        return progress


def _so_far(cell: Cell) -> Receipt | None:
    if not cell.run or cell.wants_run:
        return None
    state = cell.state or (RunState("queued", lease=cell.run.lease) if cell.spec.sweep else look_at(cell.run))
    return make_receipt(cell.run, state, with_artifacts=False)


@contextmanager
def _leading(client: Client, order: Order) -> Iterator[None]:
    """Hold the order's lock. While another driver has it, show its runs, and pass Ctrl-C on."""
    order_id, waited, ended = order.order_id, False, set[int]()
    while True:
        with client.ledger.driving(order_id) as free:
            if free:
                yield
                return
        with client.reporter.cancelling_on_interrupt():
            if not waited:
                client.reporter.note(f"another driver on this machine has {order_id}. This command follows it.")
            waited = True
            _show(client, order, ended)
            time.sleep(_WATCH_SECONDS)
        if client.reporter.cancelled.is_set():
            client.ledger.cancel_order(order_id)


def _show(client: Client, order: Order, ended: set[int]) -> None:
    """Cells run in order, so it looks only a little past those that are running."""
    for number in [number for number in range(len(order.cells)) if number not in ended][: 2 * order.max_parallel]:
        with suppress(FacejobError):
            for run in tries_of(client, order.cells[number].run_id)[-1:]:
                client.reporter.state(run.id, state := look_at(run))
                if not state.is_live and not state.lost_its_host:
                    ended.add(number)
