"""The one loop that carries an order out: booting with failover, retries, a sweep's cells and publishing.

It keeps nothing that the ledger and the stores can't tell again, so it can be killed at any move.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue

from facejob.base.errors import FacejobError, NoHostError
from facejob.base.threads import in_background
from facejob.providers.registry import traits_of
from facejob.records.hosts import Offer
from facejob.records.ids import next_run_id
from facejob.records.order import Order, OrderedRun
from facejob.records.receipt import Receipt
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.drive.budget import Budget
from facejob.runner.drive.follow import follow
from facejob.runner.drive.launcher import Launcher
from facejob.runner.drive.moves import Cell, Move, next_move
from facejob.runner.hosts.boot import Boot, cancel
from facejob.runner.hosts.offers import offers_within_quote
from facejob.runner.plan.resume import continuing
from facejob.runner.runs.lookup import open_run
from facejob.runner.runs.receipt import ask_for_bill, make_receipt, own_cost
from facejob.runner.runs.run import Run
from facejob.runner.runs.status import look_at


def take_over(run: Run, *, logs: bool = True) -> Receipt:
    """Carry out what is left of the order for a run that an earlier command started."""
    order = run.client.ledger.order(run.entry.order_id) if run.ours and run.entry.order_id else None
    providers = list(dict.fromkeys(attempt.offer.provider for attempt in run.lease.attempts)) or [run.spec.provider]
    order = order or Order(order_id=run.id, spec=run.spec, cells=[OrderedRun.of(run.spec)], providers=providers)
    driver, cell = Driver(run.client, order, cancellable=False, logs=logs), Cell(run.spec, run=run)
    driver.advance(cell)
    if not run.spec.sweep:
        driver.close([cell])
    assert cell.receipt
    return cell.receipt


class Driver:
    def __init__(
        self, client: Client, order: Order, *, quoted: Sequence[Offer] = (), cancellable: bool = True, logs: bool = True
    ) -> None:
        """`quoted` are the offers that the user has just confirmed. They serve the first host."""
        self.launcher = Launcher(client, order)
        self.problems: list[FacejobError] = []
        self._client, self._order, self._reporter = client, order, client.reporter
        self._quoted, self._cancellable, self._logs = list(quoted), cancellable, logs

    def advance(self, cell: Cell, *, only_start: bool = False, lane: str | None = None) -> None:
        """Until there is no move left. The lease is locked while its host boots, so that others leave it alone."""
        before_retry = None
        with ExitStack() as lock:
            self._resume_boot(cell, lock)
            while move := next_move(cell, cancelled=self._reporter.cancelled.is_set(), only_start=only_start):
                try:
                    if move is Move.RETRY:
                        before_retry = replace(cell)
                    self._make(move, cell, lock, lane)
                except FacejobError as error:
                    if not before_retry or move not in (Move.RETRY, Move.BOOT):
                        raise
                    lock.close()
                    self._reporter.note(f"it could not be tried again: {error}")
                    vars(cell).update(vars(before_retry), may_retry=False)

    def _make(self, move: Move, cell: Cell, lock: ExitStack, lane: str | None) -> None:
        if move is Move.START:
            return self._start(cell, _next_try(cell), lock, lane)
        run = cell.run
        assert run
        match move:
            case Move.BOOT:
                self._boot(cell, run, lock)
            case Move.FOLLOW:
                cell.state, cell.followed = follow(run, cancellable=self._cancellable, logs=self._logs), True
            case Move.RETRY:
                self._retry(cell, run, lock)
            case Move.MAKE_RECEIPT:
                assert cell.state
                ask_for_bill(run, cell.state)
                cell.receipt = make_receipt(run, cell.state)
            case Move.PUBLISH:
                self._publish(cell, run)
        return None

    def _start(self, cell: Cell, spec: Spec, lock: ExitStack, lane: str | None = None) -> None:
        offers = self._quoted or offers_within_quote(self._client, spec, self._order.providers)
        self._quoted = []
        self.launcher.prepare(cell.run)
        lock.enter_context(self._client.ledger.working_on(spec.run_id))
        run = self.launcher.register(spec)
        cell.run, cell.state, cell.wants_run, cell.followed = run, None, False, False
        cell.boot = Boot(run, iter(offers), partial(self.launcher.host_request, run, lane), wait=lane is None)

    def _resume_boot(self, cell: Cell, lock: ExitStack) -> None:
        """If the command that was waiting for a rented host has died, failover goes on from here."""
        run = cell.run
        if not run or cell.wants_run or not (run.ours and run.traits.rents) or run.lease.teardown != "pending":
            return
        state = look_at(run)
        if (
            state.status not in ("queued", "starting")
            or not state.host
            or (state.heartbeat and state.heartbeat.accepted)
        ):
            return

        def fresh_offers() -> Iterator[Offer]:
            with suppress(NoHostError):
                yield from offers_within_quote(self._client, run.spec, self._order.providers)

        if lock.enter_context(self._client.ledger.working_on(run.lease.lease_id, wait=False)):
            run.reload()
            if run.lease.attempt and not run.lease.attempt.ended_at:
                cell.boot = Boot(run, fresh_offers(), partial(self.launcher.host_request, run, None))
                return
        lock.close()

    def _boot(self, cell: Cell, run: Run, lock: ExitStack) -> None:
        assert cell.boot
        with self.launcher.withdrawing_on_failure(run):
            if not cell.boot.try_a_host():
                return
        cell.boot = None
        lock.close()
        if not run.spec.sweep and not run.spec.earlier_tries:
            self._reporter.note(f"run {run.id} on {run.provider_name}, stored in {run.spec.store}")

    def _retry(self, cell: Cell, run: Run, lock: ExitStack) -> None:
        assert cell.state
        if again := open_run(self._client, next_run_id(run.id)):
            cell.run, cell.state, cell.followed = again, None, False
            self._resume_boot(cell, lock)
        elif not run.ours:
            self._reporter.note("retries are started only from the machine that started the run.")
            cell.may_retry = False
        else:
            self._reporter.note(f"{cell.state.reason}. Trying again, as run {next_run_id(run.id)}.")
            tries = {**run.spec.earlier_tries, run.id: own_cost(run, cell.state)}
            spec = run.spec.model_copy(update={"retries": run.spec.retries - 1, "earlier_tries": tries})
            self._start(cell, continuing(run, spec), lock)

    def _publish(self, cell: Cell, run: Run) -> None:
        assert cell.receipt
        cell.may_publish = False
        if run.ours:
            from facejob.runner.publish.publish import publish_as_intended

            publish_as_intended(run, cell.receipt)
        else:
            self._reporter.note(
                f"publishing is left to the machine that started the run, or to `facejob publish {run.id}`."
            )

    def advance_all(self, cells: list[Cell], *, detach: bool) -> None:
        """At most `max_parallel` at a time, inside the order's limit. A cell's error goes to `problems`."""
        order, cancelled = self._order, self._reporter.cancelled
        queued = traits_of(order.spec.provider).takes_whole_sweep
        if queued:
            for turn, cell in enumerate([cell for cell in cells if cell.wants_run]):
                if not cancelled.is_set():
                    self.advance(cell, only_start=True, lane=f"{order.order_id}-{turn % order.max_parallel}")
            self._reporter.note("the cluster has the whole sweep, and goes on without this command.")
        if detach:
            return
        budget = Budget(order.total_limit, order.worst_case_usd, sum(cell.spent for cell in cells))
        waiting = SimpleQueue[Cell]()
        for cell in sorted(cells, key=lambda cell: cell.wants_run):
            waiting.put(cell)
        workers = [in_background(lambda: self._work(waiting, budget)) for _ in cells[: order.max_parallel]]
        while wait(workers, 0.2).not_done:
            if queued and cancelled.is_set():
                queued = False
                for run in (cell.run for cell in cells if cell.run and cell.is_live and not cell.followed):
                    cancel(run)
        for worker in workers:
            worker.result()

    def _work(self, waiting: "SimpleQueue[Cell]", budget: Budget) -> None:
        while True:
            try:
                cell = waiting.get_nowait()
            except Empty:
                return
            try:
                self._advance_within(budget, cell)
            except FacejobError as error:
                self.problems.append(error)
                self._reporter.note(f"cell {cell.number + 1}: {error}")

    def _advance_within(self, budget: Budget, cell: Cell) -> None:
        # After one cell's error, the next would meet the same fault.
        if cell.wants_run and (self.problems or self._reporter.cancelled.is_set()):
            cell.wants_run = cell.may_retry = False
        if not cell.wants_run and not cell.is_live:
            return self.advance(cell)
        if not budget.reserve(already_running=not cell.wants_run):
            return self._reporter.note(f"cell {cell.number + 1} was not started: its worst case would pass --max-cost.")
        try:
            return self.advance(cell)
        finally:
            receipt = cell.receipt
            budget.settle(receipt.cost.total_usd if receipt and receipt.teardown != "pending" else None)

    def close(self, cells: list[Cell]) -> None:
        """An order with nothing left to do is dropped, along with any signed URL in it."""
        if not any(cell.is_live or (cell.state and cell.state.status == "held") for cell in cells):
            self._client.ledger.remove_order(self._order.order_id)


def _next_try(cell: Cell) -> Spec:
    if not cell.run or not cell.state:
        return cell.spec
    # A job that failed by itself starts afresh: its files may be the cause.
    if cell.state.status == "failed" and not (cell.state.result and cell.state.result.interrupted):
        return cell.spec.model_copy(update={"run_id": next_run_id(cell.run.id)})
    return continuing(cell.run, cell.spec)
