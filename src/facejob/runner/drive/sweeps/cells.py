"""A sweep's cells, each on a host of its own: at most `max_parallel` at a time, inside the order's limit."""

from concurrent.futures import wait
from queue import Empty, SimpleQueue

from facejob.base.errors import FacejobError
from facejob.base.threads import in_background
from facejob.providers.registry import traits_of
from facejob.runner.drive.driver import Driver
from facejob.runner.drive.moves import Cell
from facejob.runner.drive.sweeps.budget import Budget
from facejob.runner.hosts.boot import cancel, seal_unstarted
from facejob.store.retry import ServiceError


def advance_all(driver: Driver, cells: list[Cell], *, only_start: bool) -> None:
    """A cell's error goes to the driver's `problems`. With `only_start`, it stops at what hosts do by themselves."""
    order, cancelled = driver.order, driver.client.reporter.cancelled
    queued = traits_of(order.spec.provider).takes_whole_sweep
    if queued:
        _hand_over(driver, cells)
    if only_start:
        return
    budget = Budget(order.total_limit, order.worst_case_usd, sum(sum(cell.spent_on.values()) for cell in cells))
    waiting = SimpleQueue[Cell]()
    for cell in sorted(cells, key=lambda cell: cell.wants_run):
        waiting.put(cell)
    workers = [in_background(lambda: _work(driver, waiting, budget)) for _ in cells[: order.max_parallel]]
    while wait(workers, 0.2).not_done:
        if queued and cancelled.is_set():
            queued = False
            for run in (cell.run for cell in cells if cell.run and cell.is_live and not cell.followed):
                cancel(run)
    for worker in workers:
        worker.result()


def _hand_over(driver: Driver, cells: list[Cell]) -> None:
    order, client = driver.order, driver.client
    wanted = [cell for cell in cells if cell.wants_run]
    for turn, cell in enumerate(wanted):
        if not client.reporter.cancelled.is_set():
            driver.advance(cell, only_start=True, lane=f"{order.order_id}-{turn % order.max_parallel}")
    runs = [cell.run for cell in cells if cell.run and cell.is_live]
    try:
        client.provider(order.spec.provider).hand_over([run.lease.lease_id for run in runs], order.max_parallel)
    except ServiceError:
        raise  # It may have taken them all the same.
    except FacejobError as refusal:
        for run in (run for run in runs if not run.find_host()):
            if run.entry.staging_store:
                run.primary.store.delete_all(run.primary.prefix)
                run.entry.staging_store = None
            seal_unstarted(run, "failed", str(refusal))
        raise
    if wanted:
        client.reporter.note("the cluster has the whole sweep, and goes on without this command.")


def _work(driver: Driver, waiting: "SimpleQueue[Cell]", budget: Budget) -> None:
    while True:
        try:
            cell = waiting.get_nowait()
        except Empty:
            return
        try:
            _advance_within(driver, budget, cell)
        except FacejobError as error:
            driver.problems.append(error)
            driver.client.reporter.note(f"cell {cell.number + 1}: {error}")


def _advance_within(driver: Driver, budget: Budget, cell: Cell) -> None:
    reporter = driver.client.reporter
    # After one cell's error, the next would meet the same fault.
    if cell.wants_run and (driver.problems or reporter.cancelled.is_set()):
        cell.wants_run = cell.may_retry = False
    if not cell.wants_run and not cell.is_live:
        return driver.advance(cell)
    if not budget.reserve(already_running=not cell.wants_run):
        return reporter.note(f"cell {cell.number + 1} was not started: its worst case would pass --max-cost.")
    try:
        return driver.advance(cell)
    finally:
        receipt = cell.receipt
        budget.settle(receipt.cost.total_usd if receipt and receipt.teardown != "pending" else None)
