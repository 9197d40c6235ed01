"""The one loop that carries an order out: booting with failover, retries, a sweep's cells and publishing.

It keeps nothing that the ledger and the stores can't tell again, so it can be killed at any move.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from facejob.base.errors import FacejobError, NoHostError
from facejob.records.hosts import Lease, Offer
from facejob.records.ids import next_run_id
from facejob.records.order import Order, OrderedRun
from facejob.records.receipt import Failure, Receipt
from facejob.records.spec import Spec
from facejob.runner.client import Client, within
from facejob.runner.drive import spot
from facejob.runner.drive.follow import follow
from facejob.runner.drive.launcher import Launcher
from facejob.runner.drive.moves import Cell, Move, next_move
from facejob.runner.drive.warm import find_warm, take_warm
from facejob.runner.hosts.boot import Boot
from facejob.runner.hosts.offers import offers_within_quote
from facejob.runner.hosts.sharing import new_lease
from facejob.runner.hosts.spot import give_up
from facejob.runner.hosts.teardown import settle
from facejob.runner.plan.resume import continuing
from facejob.runner.runs.lookup import open_run
from facejob.runner.runs.lost import notify_if_lost
from facejob.runner.runs.receipt import ask_for_bill, make_receipt, own_cost
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import look_at

_TURN_SECONDS = 0.2
_TRYING_AGAIN = (Move.RETRY, Move.LEAVE_SPOT_HOST)

_RUNS_PER_SUMMARY, _SUMMARY_SECONDS = 100, 10
"""After so many runs, the store's summary of its runs is brought up to date."""


def take_over(run: Run, *, logs: bool = True) -> Receipt:
    """Carry out what is left of the order for a run that an earlier command started."""
    order = run.client.ledger.order(run.entry.order_id) if run.ours and run.entry.order_id else None
    providers = list(dict.fromkeys(attempt.offer.provider for attempt in run.lease.attempts)) or [run.spec.provider]
    order = order or Order(order_id=run.id, spec=run.spec, cells=[OrderedRun.of(run.spec)], providers=providers)
    cell = Cell(run.spec, run=run)
    with ExitStack() as lead:
        driver = Driver(run.client, order, cancellable=False, logs=logs, lead=lead)
        driver.advance(cell)
        if not run.spec.sweep and driver.leads():
            driver.close([cell])
    assert cell.receipt
    return cell.receipt


class Driver:
    def __init__(
        self,
        client: Client,
        order: Order,
        *,
        quoted: Sequence[Offer] = (),
        warm: Run | None = None,
        cancellable: bool = True,
        logs: bool = True,
        unwatched: bool = False,
        lead: ExitStack | None = None,
    ) -> None:
        """`quoted` are the offers that the user has just confirmed. They serve the first host, unless `warm` does.

        The caller has the order's lock, unless it gives `lead`, where the lock is put once it is needed and free.
        """
        self.client, self.order, self.launcher = client, order, Launcher(client, order)
        self.problems: list[FacejobError] = []
        self._reporter, self._lead, self._unwatched = client.reporter, lead, unwatched
        self._warm = warm
        self._quoted, self._cancellable, self._logs = list(quoted), cancellable, logs

    def leads(self) -> bool:
        if self._lead:
            with ExitStack() as attempt:
                if attempt.enter_context(self.client.ledger.driving(self.order.order_id)):
                    self._lead.push(attempt.pop_all())
                    self._lead = None
        return not self._lead

    def advance(self, cell: Cell, *, only_start: bool = False, lane: str | None = None) -> None:
        """Until there is no move left. The lease is locked while its host boots, so that others leave it alone."""
        before_retry = None
        with ExitStack() as lock:
            self._resume_boot(cell, lock)
            while move := next_move(cell, cancelled=self._reporter.cancelled.is_set(), only_start=only_start):
                try:
                    if move in _TRYING_AGAIN:
                        before_retry = replace(cell)
                    self._make(move, cell, lock, lane)
                except FacejobError as error:
                    if not before_retry or move not in (*_TRYING_AGAIN, Move.BOOT):
                        raise
                    lock.close()
                    self._reporter.note(f"it could not be tried again: {error}")
                    vars(cell).update(vars(before_retry), may_retry=False)
                    if cell.run and cell.run.spec.spot:
                        cell.state = settle(cell.run)

    def _make(self, move: Move, cell: Cell, lock: ExitStack, lane: str | None) -> None:
        if move is Move.START:
            if cell.run and cell.run.spec.spot and cell.run.ours and cell.state and cell.state.host:
                cell.state = give_up(cell.run)
            return self._start(cell, next_try(cell), lock, lane)
        run = cell.run
        assert run
        match move:
            case Move.BOOT:
                self._boot(cell, run, lock)
            case Move.FOLLOW:
                cell.state, cell.followed = self.follow(run), True
            case Move.RETRY | Move.LEAVE_SPOT_HOST:
                self._retry(cell, run, lock)
            case Move.MAKE_RECEIPT:
                self._conclude(cell, run)
            case Move.PUBLISH:
                self._publish(cell, run)
        return None

    def _conclude(self, cell: Cell, run: Run) -> None:
        assert cell.state
        if run.spec.spot and run.ours and not open_run(self.client, next_run_id(run.id)):
            spot.release_at_the_end(run, cell.state)
            run.reload()
            cell.state = settle(run)
        ask_for_bill(run, cell.state)
        cell.receipt = make_receipt(run, cell.state)
        spot.add_notes(run, cell.receipt, cell.stopped_because)
        self.tell_if_lost(cell)

    def follow(self, run: Run) -> RunState:
        return follow(run, cancellable=self._cancellable, logs=self._logs, unwatched=self._unwatched)

    def tell_if_lost(self, cell: Cell) -> None:
        if cell.receipt and self.order.notify and cell.receipt.status == "lost" and self.leads():
            notify_if_lost(self.order.notify, cell.receipt, self._reporter)

    def _start(
        self, cell: Cell, spec: Spec, lock: ExitStack, lane: str | None = None, offers: Sequence[Offer] = ()
    ) -> None:
        client, quoted, warm, run = self.client, offers or self._quoted, self._warm, None
        self._quoted, self._warm = [], None
        self.launcher.prepare(cell.run)
        if cell.run and not (self.order.fresh or spec.sweep):
            warm = find_warm(client, spec, self.order.providers)
        if not (warm and (run := take_warm(self.launcher, warm, spec))):
            offers = quoted or offers_within_quote(client, spec, self.order.providers)
            # A run that a warm host has turned down is entered anew.
            lease = new_lease(client, [spec]) if spec.keep else Lease(lease_id=spec.run_id, run_ids=[spec.run_id])
            lock.enter_context(client.ledger.working_on(lease.lease_id))
            run = self.launcher.register(spec, lease if spec.keep or warm else None)
            cell.boot = Boot(run, iter(offers), self.launcher.request_for(run, lane), wait=lane is None)
        cell.run, cell.state, cell.wants_run, cell.followed = run, None, False, False
        if not cell.boot:
            self._announce(run)

    def _announce(self, run: Run) -> None:
        if not run.spec.sweep and not run.spec.earlier_tries:
            self._reporter.note(f"run {run.id} on {run.provider_name}, stored in {run.spec.store}")

    def _resume_boot(self, cell: Cell, lock: ExitStack) -> None:
        """If the command that was waiting for a rented host has died, failover goes on from here."""
        run = cell.run
        if not run or cell.wants_run or not (run.ours and run.traits.rents) or run.lease.teardown != "pending":
            return
        if run.lease.sharing and (run.spec.sweep or run.lease.run_ids != [run.id]):
            return  # The host is not this run's alone to give up.
        state = look_at(run)
        if (
            state.status not in ("queued", "starting")
            or not state.host
            or (state.heartbeat and state.heartbeat.accepted)
        ):
            return

        def fresh_offers() -> Iterator[Offer]:
            with suppress(NoHostError):
                yield from offers_within_quote(self.client, run.spec, self.order.providers)

        if lock.enter_context(self.client.ledger.working_on(run.lease.lease_id, wait=False)):
            run.reload()
            if run.lease.attempt and not run.lease.attempt.ended_at:
                cell.boot = Boot(run, fresh_offers(), self.launcher.request_for(run))
                return
        lock.close()

    def _boot(self, cell: Cell, run: Run, lock: ExitStack) -> None:
        assert cell.boot
        with self.launcher.withdrawing_on_failure(run):
            if not cell.boot.try_a_host():
                return
        cell.boot = None
        lock.close()
        self._announce(run)

    def _retry(self, cell: Cell, run: Run, lock: ExitStack) -> None:
        assert cell.state
        lease_id = run.lease.lease_id
        while not self.leads() and not self.client.ledger.read(next_run_id(run.id)) and run.lease.lease_id == lease_id:
            time.sleep(_TURN_SECONDS)
            run.reload()
        if run.lease.lease_id != lease_id:  # The other driver has moved it.
            cell.state, cell.followed = None, False
        elif again := open_run(self.client, next_run_id(run.id)):
            cell.run, cell.state, cell.followed = again, None, False
            self._resume_boot(cell, lock)
        elif not run.ours:
            self._reporter.note("retries are started only from the machine that started the run.")
            cell.may_retry = False
        elif run.spec.spot:
            self._leave_spot_host(cell, run, lock)
        else:
            self._reporter.note(f"{cell.state.reason}. Trying again, as run {next_run_id(run.id)}.")
            self._start(cell, retry_of(run, cell.state), lock)

    def _leave_spot_host(self, cell: Cell, run: Run, lock: ExitStack) -> None:
        """It is given up only once there is another to be had, since until then it may return."""
        state = cell.state = settle(run)
        if not (state.is_outbid or state.lost_its_host):
            cell.followed = False
            return
        if why := spot.why_not_go_on(run, state):
            cell.state, cell.may_retry, cell.stopped_because = give_up(run), False, why
            return
        try:
            offers = spot.other_offers(run, own_cost(run, state), self.order.providers)
        except NoHostError as error:
            if not state.is_outbid:
                raise
            self._reporter.note(f"{error} The outbid host is waited for.")
            spot.wait_for_return(run)
            cell.followed = False
            return
        self._reporter.note(f"{state.reason}. Going on from its restore point, as run {next_run_id(run.id)}.")
        state = cell.state = give_up(run)
        if state.lost_its_host:  # Otherwise it came back and finished just now.
            self._start(cell, spot.with_progress(retry_of(run, state, is_free=True), run, state), lock, offers=offers)

    def _publish(self, cell: Cell, run: Run) -> None:
        assert cell.receipt
        cell.may_publish = False
        if run.ours:
            from facejob.runner.publish.publish import publish_as_intended

            if not self.leads():
                while not self.leads():
                    time.sleep(_TURN_SECONDS)
                assert cell.state
                cell.receipt = make_receipt(run, cell.state)
            try:
                if not cell.receipt.published:
                    publish_as_intended(run, cell.receipt)
            except FacejobError as error:
                self._reporter.note(f"it was not published: {error}")
                self.problems.append(error)
                cell.receipt.publish_failure = Failure(error=str(error), exit=error.exit_code)
        else:
            self._reporter.note(
                f"publishing is left to the machine that started the run, or to `facejob publish {run.id}`."
            )

    def close(self, cells: list[Cell]) -> None:
        """An order with nothing left to do is dropped, along with any signed URL in it."""
        if not any(cell.is_live or (cell.state and cell.state.status == "held") for cell in cells):
            self.client.ledger.remove_order(self.order.order_id)
        if len(self.client.ledger.newest_first()) % _RUNS_PER_SUMMARY < sum(bool(cell.receipt) for cell in cells):
            from facejob.runner.history.catalog import share_summaries

            with suppress(FacejobError):
                within(_SUMMARY_SECONDS, "", lambda: share_summaries(self.client))


def retry_of(run: Run, state: RunState, *, is_free: bool = False) -> Spec:
    """`is_free` if it uses up none of --retries."""
    tries = {**run.spec.earlier_tries, run.id: own_cost(run, state)}
    return continuing(
        run, run.spec.model_copy(update={"retries": run.spec.retries - (not is_free), "earlier_tries": tries})
    )


def next_try(cell: Cell) -> Spec:
    if not cell.run or not cell.state:
        return cell.spec
    # A job that failed by itself starts afresh: its files may be the cause.
    if cell.state.status == "failed" and not (cell.state.result and cell.state.result.interrupted):
        return cell.spec.model_copy(update={"run_id": next_run_id(cell.run.id)})
    return continuing(cell.run, cell.spec)
