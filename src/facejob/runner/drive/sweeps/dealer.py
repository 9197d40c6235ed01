"""A sweep on shared hosts. All its cells are dealt out at the start, so the hosts need no driver to finish them.

A driver only improves on that: it moves cells from a host that is gone, or that has agreed to give them up.
"""

import itertools
import math
import threading
import time
from collections import defaultdict, deque
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from facejob.base.errors import FacejobError, NoHostError
from facejob.base.parallel import in_order
from facejob.base.threads import in_background
from facejob.base.units import GIB
from facejob.inputs.registry import path_here
from facejob.providers.registry import traits_of
from facejob.records.hosts import Lease
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.drive.driver import Driver, next_try, retry_of
from facejob.runner.drive.launcher import withdraw
from facejob.runner.drive.moves import Cell
from facejob.runner.hosts.boot import Boot
from facejob.runner.hosts.offers import offers_within_quote
from facejob.runner.hosts.sharing import ask_back, changing, has_given_up, new_lease, stop_taking_runs
from facejob.runner.hosts.teardown import settle
from facejob.runner.ledger import LedgerEntry
from facejob.runner.runs.cost import cost_lines
from facejob.runner.runs.receipt import ask_for_bill, make_receipt
from facejob.runner.runs.run import Run
from facejob.runner.runs.sharing import read_report
from facejob.runner.runs.state import RunState
from facejob.store.layout import Records

_MOST_HOSTS_LOST = 3
"""In a row, with no cell run between them."""
_LARGEST_COPY = GIB
_TICK = 0.1


def shares_hosts(spec: Spec) -> bool:
    """A shared container must copy an input that one of its own would see in place, so a large one rules it out."""
    copied = sum(given.size for given in spec.inputs if path_here(given))
    return traits_of(spec.provider).serves_many_runs and spec.nodes == 1 and not spec.spot and copied <= _LARGEST_COPY


class _Handle(Run):
    """The dealer's own hold on a lease, which stays with it wherever its runs are moved."""

    def __init__(self, client: Client, spec: Spec, lease: Lease) -> None:
        super().__init__(client, LedgerEntry(spec=spec, lease_id=lease.lease_id), lease, ours=True)

    def reload(self) -> None:
        self.lease = self.client.ledger.lease(self.lease.lease_id) or self.lease

    def save(self, *, share: bool = True, only_in: Records | None = None) -> None:
        self.client.ledger.save_lease(self.lease)


@dataclass(eq=False)
class _Lane:
    """A host, and the cells that the driver has yet to follow on it."""

    run: "_Handle"
    cells: deque[Cell]
    limit: float = 0
    head: Cell | None = None
    last: Run | None = None
    is_up: bool = False
    asked_back: list[Cell] = field(default_factory=list)
    worker: Future[None] | None = None


class Dealer:
    def __init__(self, driver: Driver, cells: list[Cell]) -> None:
        self._driver, self._client, self._order, self._cells = driver, driver.client, driver.order, cells
        self._reporter, self._lock = driver.client.reporter, threading.Lock()
        self._lanes: list[_Lane] = []
        self._homeless: list[tuple[Cell, Spec]] = []
        self._hosts_lost, self._ask_again_at = 0, 0.0
        self._boots = itertools.count()
        by_lease: dict[str, list[Cell]] = {}
        for cell in cells:
            if cell.run and cell.state and not cell.wants_run:
                by_lease.setdefault(cell.run.lease.lease_id, []).append(cell)
            elif cell.wants_run:
                self._homeless.append((cell, next_try(cell)))
        spent: defaultdict[str, float] = defaultdict(float)
        for lease_id, usd in (pair for cell in cells for pair in cell.spent_on.items()):
            spent[lease_id] += usd
        for lease_id, found in by_lease.items():
            self._take_up(found, spent, lease_id)
        self._left = (
            (self._order.total_limit or math.inf) - sum(spent.values()) - sum(lane.limit for lane in self._lanes)
        )

    def _take_up(self, cells: list[Cell], spent: dict[str, float], lease_id: str) -> None:
        """The cells that an earlier driver left on one lease."""
        run = cells[0].run
        assert run
        if not any(cell.is_live for cell in cells):
            for cell in cells:
                self._ended(cell)
            return
        place = {run_id: number for number, run_id in enumerate(run.lease.run_ids)}
        cells.sort(key=lambda cell: place.get(cell.run.id, 0) if cell.run else 0)
        limit = (run.lease.sharing and run.lease.sharing.limit) or 0
        self._lanes.append(
            _Lane(
                _Handle(self._client, run.spec, run.lease), deque(cells), max(limit, spent.pop(lease_id, 0)), is_up=True
            )
        )

    def work(self, *, only_start: bool) -> None:
        while True:
            self._retire_lanes()
            if self._reporter.cancelled.is_set():
                self._cancel()
            elif self._homeless and not self._driver.problems:
                self._deal(only_start)
            if only_start and self._has_a_host():
                return None
            only_start = False
            for lane in [lane for lane in self._lanes if not lane.worker]:
                lane.worker = in_background(partial(self._follow, lane))
            if not self._lanes:
                return self._finish()
            if not self._reporter.cancelled.is_set():
                self._even_out()
            wait([lane.worker for lane in self._lanes if lane.worker], _TICK, "FIRST_COMPLETED")

    def _has_a_host(self) -> bool:
        """Once the boots are over. Lanes that have none are left to be followed to their end."""
        for lane in self._lanes:
            if lane.worker:
                lane.worker.result()
                lane.worker = None
        return any(lane.is_up and lane.run.lease.teardown != "confirmed" for lane in self._lanes)

    def _deal(self, only_start: bool) -> None:
        """To new hosts while there is room and money for them, and otherwise to those that there are."""
        order = self._order
        with self._lock:
            homeless, self._homeless = self._homeless, []
        count = min(order.max_parallel - len(self._lanes), len(homeless))
        if order.total_limit and order.worst_case_usd:
            count = min(count, int(self._left / order.worst_case_usd + 1e-9))
        if count > 0 and self._hosts_lost < _MOST_HOSTS_LOST:
            limit = self._left / count if order.total_limit else 0
            self._left -= limit * count
            for number in range(count):
                self._open_lane(homeless[number::count], limit, only_start)
            return
        lanes = [lane for lane in self._lanes if lane.is_up and lane.run.lease.sharing and (lane.cells or lane.head)]
        # Under a cap, a host has no money for more than it was dealt until another has ended.
        if not order.total_limit:
            for number, lane in enumerate(lanes):
                homeless[number :: len(lanes)] = self._add_to(lane, homeless[number :: len(lanes)])
        with self._lock:
            self._homeless += [pair for pair in homeless if pair[0].wants_run]

    def _open_lane(self, dealt: list[tuple[Cell, Spec]], limit: float, only_start: bool) -> None:
        client, specs = self._client, [spec for _, spec in dealt]
        lease = new_lease(client, specs, limit or None)
        lane = _Lane(_Handle(client, specs[0], lease), deque(cell for cell, _ in dealt), limit)

        def work() -> None:
            try:
                self._boot(lane, dealt, lease)
            except FacejobError as error:
                self._fail(lane, dealt, lease, error)
            if not only_start:
                self._follow(lane)

        lane.worker = in_background(work)
        self._lanes.append(lane)

    def _boot(self, lane: _Lane, dealt: list[tuple[Cell, Spec]], lease: Lease) -> None:
        client, order, launcher = self._client, self._order, self._driver.launcher
        offers = offers_within_quote(client, dealt[0][1], order.providers)
        # Hosts that boot together would otherwise all ask for a marketplace's cheapest machine.
        if traits_of(offers[0].provider).rents_each_offer_once:
            turn = next(self._boots) % order.max_parallel % len(offers)
            offers = offers[turn:] + offers[:turn]
        with client.ledger.working_on(lease.lease_id):
            runs = self._enter(dealt, lease)
            boot = Boot(runs[0], iter(offers), launcher.deal(runs[0], [run.spec for run in runs]).request)
            while not boot.try_a_host():
                pass
        for run in (*runs[1:], lane.run):
            run.reload()
        if runs[0].entry.none_found:
            self._hosts_lost = _MOST_HOSTS_LOST
        lane.is_up = True

    def _enter(self, dealt: list[tuple[Cell, Spec]], lease: Lease) -> list[Run]:
        def enter(pair: tuple[Cell, Spec]) -> Run:
            cell, spec = pair
            cell.run = self._driver.launcher.register(spec, lease)
            cell.state, cell.wants_run = None, False
            self._reporter.state(spec.run_id, RunState("queued"))
            return cell.run

        return list(in_order(enter, dealt, 4))

    def _fail(self, lane: _Lane, dealt: list[tuple[Cell, Spec]], lease: Lease, error: FacejobError) -> None:
        """No host was had. While there are others, a lack of offers only makes the sweep slower."""
        if isinstance(error, NoHostError) and len(self._lanes) > 1:
            self._hosts_lost = _MOST_HOSTS_LOST
        else:
            self._driver.problems.append(error)
        self._reporter.note(f"a host could not be had: {error}")
        if lease.was_paid_for or any(not attempt.ended_at for attempt in lease.attempts):
            return
        if self._client.ledger.lease(lease.lease_id):
            lease.mark_gone(time.time())
            self._client.ledger.save_lease(lease)
        with self._lock:
            lane.cells.clear()
            for cell, spec in dealt:
                self._make_homeless(cell, spec)

    def _add_to(self, lane: _Lane, dealt: list[tuple[Cell, Spec]]) -> list[tuple[Cell, Spec]]:
        """Returns them all. Those that it did not take still want a run."""
        with suppress(FacejobError), changing(lane.run) as lease:
            assert lease.sharing
            fresh = [pair for pair in dealt if pair[1].run_id not in lease.run_ids]
            if fresh and lease.teardown == "pending" and not (lease.sharing.closing or lease.sharing.report.closed):
                with self._lock:
                    if not (lane.head or lane.cells):
                        return dealt
                    lease.run_ids += [spec.run_id for _, spec in fresh]
                    runs = self._enter(fresh, lease)
                    lane.cells += [cell for cell, _ in fresh]
                self._driver.launcher.deal(runs[0], [run.spec for run in runs]).hand_over()
                for run in runs:
                    run.reload()
        return dealt

    def _follow(self, lane: _Lane) -> None:
        while cell := self._next_on(lane):
            lane.last = _own(cell)
            cell.state = self._driver.follow(lane.last)
            if cell.state.status == "held" or (
                cell.state.status == "lost" and cell.state.host and cell.state.heartbeat
            ):
                break  # The host keeps its disk, and with it the cells that it had yet to run.
            self._ended(cell)
        with self._lock:
            lane.head = None
        if lane.last and not lane.cells and lane.last.lease.teardown == "pending":
            self._driver.follow(lane.last)

    def _next_on(self, lane: _Lane) -> Cell | None:
        with self._lock:
            if not lane.cells:
                lane.cells, lane.asked_back = deque(lane.asked_back), []
            lane.head = lane.cells.popleft() if lane.cells else None
            return lane.head

    def _ended(self, cell: Cell) -> None:
        run, state, spec = _own(cell), cell.state, None
        assert state
        sharing = state.lease.sharing
        if state.result and state.result.job_started_at:
            self._hosts_lost = 0
        if sharing and state.status == "lost" and not (state.heartbeat and state.heartbeat.job_started_at):
            report, bears_its_cost = sharing.report, state.lease.was_paid_for and state.lease.run_ids[0] == run.id
            if state.teardown != "confirmed" and not has_given_up(run, report, run.id):
                return
            has_a_record = any(turn.run_id == run.id for turn in report.turns) or (bears_its_cost and not report.turns)
            spec = retry_of(run, state, is_free=True) if has_a_record else run.spec
        elif state.lost_its_host and run.spec.retries:
            spec = retry_of(run, state)
            self._reporter.note(f"{state.reason}. Trying again, as run {spec.run_id}.")
        elif run.entry.none_found and len(self._lanes) > 1:
            spec = retry_of(run, state, is_free=True)
        if spec:
            with self._lock:
                self._make_homeless(cell, spec)

    def _make_homeless(self, cell: Cell, spec: Spec) -> None:
        cell.wants_run = True
        self._homeless.append((cell, spec))

    def _retire_lanes(self) -> None:
        for lane in [lane for lane in self._lanes if lane.worker and lane.worker.done()]:
            assert lane.worker
            self._lanes.remove(lane)
            try:
                lane.worker.result()
            except FacejobError as error:
                self._driver.problems.append(error)
                self._reporter.note(str(error))
            lane.run.reload()
            lease, sharing = lane.run.lease, lane.run.lease.sharing
            if lease.teardown == "confirmed" or not lease.attempts:
                self._left += lane.limit - sum(line.usd for line in cost_lines(lease, {}, rents=lane.run.traits.rents))
            if sharing and lease.attempts and not sharing.report.turns[1:]:
                self._hosts_lost += bool(self._homeless)

    def _even_out(self) -> None:
        """A host ends itself as soon as it has nothing to do, so it is given more while its last cell runs."""
        if time.monotonic() < self._ask_again_at:
            return
        pace = self._client.store(self._order.spec.store).pace
        for lane in [lane for lane in self._lanes if lane.asked_back]:
            self._ask_again_at = time.monotonic() + pace
            with suppress(FacejobError):
                self._collect_from(lane)
        up = [lane for lane in self._lanes if lane.is_up and lane.head and lane.run.lease.sharing]
        if len(up) < 2 or any(lane.asked_back for lane in self._lanes) or not any(not lane.cells for lane in up):
            return
        with self._lock:
            longest = max(up, key=lambda lane: len(lane.cells))
            longest.asked_back = [longest.cells.pop() for _ in range(len(longest.cells) // 2)][::-1]
            asked = [_own(cell).id for cell in longest.asked_back]
        with suppress(FacejobError):
            if asked:
                ask_back(longest.run, asked)

    def _collect_from(self, lane: _Lane) -> None:
        report = read_report(lane.run)
        begun = {turn.run_id for turn in report.turns} if report else set()
        with self._lock:
            given_up = [cell for cell in lane.asked_back if has_given_up(lane.run, report, _own(cell).id)]
            lane.cells += [cell for cell in lane.asked_back if _own(cell).id in begun]
            lane.asked_back = [cell for cell in lane.asked_back if cell not in given_up and cell not in lane.cells]
        for cell in given_up:
            cell.wants_run = True
        moving = [(cell, _own(cell).spec) for cell in given_up]
        takers = [other for other in self._lanes if other is not lane and other.is_up and other.head]
        if moving and takers:
            self._add_to(min(takers, key=lambda other: len(other.cells)), moving)
        with self._lock:
            self._homeless += [pair for pair in moving if pair[0].wants_run]

    def _cancel(self) -> None:
        """Hosts are told to start no more before their running cells are cancelled by those that follow them."""
        for lane in self._lanes:
            if lane.is_up and lane.run.lease.sharing and not lane.run.lease.sharing.closing:
                with suppress(FacejobError), changing(lane.run):
                    stop_taking_runs(lane.run)
                    lane.run.save()

    def _finish(self) -> None:
        if self._homeless and not self._reporter.cancelled.is_set() and not self._driver.problems:
            lacks = "hosts" if self._hosts_lost >= _MOST_HOSTS_LOST else "money: their worst case would pass --max-cost"
            self._reporter.note(f"{len(self._homeless)} of the cells were not started, for lack of {lacks}.")
        for cell, spec in self._homeless:
            cell.wants_run = False
            if cell.run and cell.run.id == spec.run_id:  # It never began, and so leaves no trace.
                withdraw(cell.run)
                cell.run = cell.state = None
        bills: dict[str, list[float | None]] = {}

        def conclude(cell: Cell) -> None:
            run = _own(cell)
            cell.state, cell.followed = settle(run), True
            attempts = cell.state.lease.attempts
            if run.lease.lease_id not in bills:
                ask_for_bill(run, cell.state)
                bills[run.lease.lease_id] = [attempt.billed_usd for attempt in attempts]
            for attempt, billed in zip(attempts, bills[run.lease.lease_id], strict=False):
                attempt.billed_usd = billed
            cell.receipt = make_receipt(run, cell.state)
            self._driver.tell_if_lost(cell)

        for _ in in_order(conclude, [cell for cell in self._cells if cell.run], 8):
            pass


def _own(cell: Cell) -> Run:
    assert cell.run
    return cell.run
