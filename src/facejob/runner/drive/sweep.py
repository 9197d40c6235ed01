"""A grid of runs. Its id comes from what it runs, so running it again finishes only what is missing."""

import itertools
import json
import math
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from queue import Empty, SimpleQueue
from typing import Any

from facejob.base.errors import Exit, FacejobError
from facejob.base.parallel import in_order
from facejob.base.threads import in_background
from facejob.base.units import usd
from facejob.images.recipe import digest_of
from facejob.records.ids import first_id_of_cell, next_run_id, spell
from facejob.records.receipt import Receipt
from facejob.records.spec import Spec
from facejob.records.sweep import Sweep
from facejob.runner.client import Client
from facejob.runner.drive.actions import cancel
from facejob.runner.drive.driver import continuing, finish, offers_within_quote
from facejob.runner.drive.follow import follow
from facejob.runner.drive.launcher import Launcher
from facejob.runner.drive.start import Confirm, agree, check
from facejob.runner.plan.plan import Plan, make_plan, spec_of
from facejob.runner.plan.request import RunRequest
from facejob.runner.runs.lookup import tries_of
from facejob.runner.runs.receipt import make_receipt
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import observe
from facejob.store.layout import sweep_records

MOST_CELLS = 10_000


@dataclass
class SweepOutcome:
    sweep_id: str
    cells: list[Mapping[str, Any]]
    runs: list[Receipt | None]
    """None for a cell that was not started."""
    problems: list[FacejobError] = field(default_factory=list)

    @property
    def exit(self) -> Exit:
        """The first of its runs' codes in the table's order."""
        codes = {receipt.exit if receipt else Exit.JOB_FAILED for receipt in self.runs}
        if not any(self.runs):
            codes |= {problem.exit_code for problem in self.problems}
        codes |= {problem.exit_code for problem in self.problems if problem.exit_code != Exit.USAGE}
        return next(Exit(code) for code in (2, 6, 4, 7, 1, 3, 5, 0) if code in codes)


def split_values(text: str) -> list[str]:
    """At commas outside brackets, so that a value may be a JSON list."""
    values, depth = [""], 0
    for character in text:
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            values.append("")
        else:
            values[-1] += character
    return [value.strip() for value in values if value.strip()]


def cells_of(grid: Mapping[str, Sequence[Any]], params: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    if not grid:
        raise FacejobError("a sweep needs a grid: --grid KEY=A,B.")
    for key, values in grid.items():
        if key in params:
            raise FacejobError(f"{key} is given both with -p and with --grid.")
        if not values or len(set(map(str, values))) < len(values):
            raise FacejobError(f"the grid of {key} is empty or has a value twice.")
    if (count := math.prod(map(len, grid.values()))) > MOST_CELLS:
        raise FacejobError(f"the grid has {count:,} cells. A sweep has at most {MOST_CELLS:,}.")
    names = sorted(grid)
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*(grid[name] for name in names))]


@dataclass
class _Cell:
    number: int
    spec: Spec
    last: Run | None = None
    state: RunState | None = None
    spent: float = 0

    @property
    def needs_a_run(self) -> bool:
        return not self.state or not (self.state.is_live or self.state.status in ("succeeded", "held"))


class _Budget:
    """Each cell's worst case is set aside before it starts, and replaced by its cost when it ends."""

    def __init__(self, limit: float | None, worst_case: float, spent: float) -> None:
        self._left, self._worst_case = (limit or math.inf) - spent, worst_case
        self._running = 0
        self._changed = threading.Condition()

    def reserve(self, *, already_running: bool = False) -> bool:
        with self._changed:
            if not already_running:
                self._changed.wait_for(lambda: self._left >= self._worst_case or not self._running)
                if self._left < self._worst_case:
                    return False
            self._left -= self._worst_case
            self._running += 1
            return True

    def settle(self, cost: float | None) -> None:
        """None means that the host may still be billing."""
        with self._changed:
            self._left += 0 if cost is None else self._worst_case - cost
            self._running -= 1
            self._changed.notify_all()


def run_sweep(
    client: Client,
    request: RunRequest,
    grid: Mapping[str, Sequence[Any]],
    confirm: Confirm,
    *,
    max_parallel: int = 1,
    name: str = "",
    detach: bool = False,
) -> SweepOutcome:
    values = cells_of(grid, request.params)
    if request.publish or request.resume or max_parallel < 1:
        raise FacejobError("a sweep takes no --publish or --resume, and a --max-parallel of at least 1.")
    plan = make_plan(client, replace(request, max_cost=None), values)
    if detach and plan.spec.provider != "kubernetes":
        raise FacejobError("only Kubernetes can go on with a sweep by itself. Elsewhere, run it again to finish it.")
    if len({json.dumps([variant.command, variant.params]) for variant in plan.variants}) < len(values):
        raise FacejobError("two cells of the grid have the same parameters.")
    code = check(client, plan)
    sweep_id = _sweep_id(plan, name)
    with client.ledger.working_on(sweep_id, wait=False) as free:
        if not free:
            raise FacejobError(f"sweep {sweep_id} is being run by another command on this machine.")
        cells = list(in_order(lambda number: _look_at(client, plan, sweep_id, number), range(len(values)), 8))
        missing = sum(cell.needs_a_run for cell in cells)
        client.reporter.note(f"sweep {sweep_id}: {missing} of {len(cells)} cells to run")
        plan.runs, plan.total_limit = missing, request.max_cost
        worst_case = plan.quote.worst_case_usd if plan.quote else 0
        if request.max_cost is not None and not worst_case <= request.max_cost:
            raise FacejobError(
                f"one cell can cost {usd(worst_case)}, which is more than --max-cost. Raise it, or shorten --timeout."
            )
        if missing:
            agree(plan, confirm)
        launcher = Launcher.prepare(client, plan.spec, code, plan.typed_inputs)
        sweep_records(client.store(), sweep_id).write(
            Sweep(sweep_id=sweep_id, job=plan.job.name, cells=[dict(v) for v in values])
        )
        budget = _Budget(request.max_cost, worst_case, sum(cell.spent for cell in cells))
        driver = _Driver(client, plan, launcher, budget, SweepOutcome(sweep_id, values, [None] * len(cells)))
        with client.reporter.cancelling_on_interrupt():
            return driver.drive(cells, max_parallel, detach=detach)


def _sweep_id(plan: Plan, name: str) -> str:
    spec = plan.spec
    runs = [[variant.command, variant.params] for variant in plan.variants]
    inputs = [[given.name, given.digest or given.source] for given in spec.inputs]
    identity = json.dumps([name, spec.store, spec.job, spec.code.sha256, spec.env, inputs, runs], sort_keys=True)
    return spell(int(digest_of(identity), 16), 12)


def _look_at(client: Client, plan: Plan, sweep_id: str, number: int) -> _Cell:
    run_id = first_id_of_cell(sweep_id, number)
    cell = _Cell(number, spec_of(plan, plan.variants[number]).model_copy(update={"run_id": run_id, "sweep": sweep_id}))
    for run in tries_of(client, run_id):
        if run.spec.sweep != sweep_id:
            raise FacejobError(f"run {run.id} belongs to another sweep. Give this one a --name.")
        cell.last, cell.state = run, observe(run)
        if cell.state.trouble and cell.state.is_live and not cell.state.host:
            raise FacejobError(f"can't tell what has become of run {run.id}: {cell.state.trouble}")
        if not cell.state.is_live:
            total = make_receipt(run, cell.state, with_artifacts=False).cost.total_usd
            cell.spent += total - sum(run.spec.earlier_tries.values())
    return cell


@dataclass
class _Driver:
    client: Client
    plan: Plan
    launcher: Launcher
    budget: _Budget
    outcome: SweepOutcome
    _halted: bool = False

    def drive(self, cells: list[_Cell], max_parallel: int, *, detach: bool) -> SweepOutcome:
        self.client.reporter.sweep([(cell.spec.run_id, self.outcome.cells[cell.number]) for cell in cells])
        if self.plan.spec.provider == "kubernetes":
            missing = [cell for cell in cells if cell.needs_a_run]
            for turn, cell in enumerate(missing):
                if not self.client.reporter.cancelled.is_set():
                    cell.last = self._start(cell, lane=f"{self.outcome.sweep_id}-{turn % max_parallel}")
                    cell.state = RunState("starting")
            self.client.reporter.note("the cluster has the whole sweep, and goes on without this command.")
        if detach:
            self.outcome.runs = [make_receipt(c.last, c.state) if c.last and c.state else None for c in cells]
            return self.outcome
        waiting = SimpleQueue[_Cell]()
        for cell in sorted(cells, key=lambda cell: cell.needs_a_run):
            waiting.put(cell)
        workers = [in_background(lambda: self._work(waiting)) for _ in range(min(max_parallel, len(cells)))]
        while wait(workers, 0.2).not_done:
            if self.client.reporter.cancelled.is_set() and self.plan.spec.provider == "kubernetes":
                self._cancel_waiting(cells)
        for worker in workers:
            worker.result()
        return self.outcome

    def _cancel_waiting(self, cells: list[_Cell]) -> None:
        for cell in cells:
            if cell.last and cell.state and cell.state.is_live and not self.outcome.runs[cell.number]:
                cell.state = RunState("cancelled")
                cancel(cell.last)

    def _work(self, waiting: "SimpleQueue[_Cell]") -> None:
        while True:
            try:
                cell = waiting.get_nowait()
            except Empty:
                return
            try:
                self.outcome.runs[cell.number] = self._see_through(cell)
            except FacejobError as error:
                self.outcome.problems.append(error)
                self.client.reporter.note(f"cell {cell.number + 1}: {error}")
                self._halted = True  # The next cell would meet the same fault.

    def _see_through(self, cell: _Cell) -> Receipt | None:
        live = bool(cell.state and cell.state.is_live)
        stopped = self._halted or self.client.reporter.cancelled.is_set()
        if not live and (stopped or not cell.needs_a_run):
            if not cell.last:
                return None
            state = follow(cell.last, logs=False)
            return make_receipt(cell.last, state)
        if not self.budget.reserve(already_running=live):
            self.client.reporter.note(f"cell {cell.number + 1} was not started: its worst case would pass --max-cost.")
            return None
        cost = None
        try:
            run = cell.last if live and cell.last else self._start(cell)
            receipt = finish(run, launcher=self.launcher, cancellable=True, logs=False)
            cost = receipt.cost.total_usd if receipt.teardown != "pending" else None
            return receipt
        finally:
            self.budget.settle(cost)

    def _start(self, cell: _Cell, lane: str | None = None) -> Run:
        spec, state = cell.spec, cell.state
        if cell.last and state:
            # A job that failed by itself starts afresh: its files may be the cause.
            by_itself = state.status == "failed" and not (state.result and state.result.interrupted)
            spec = (
                spec.model_copy(update={"run_id": next_run_id(cell.last.id)})
                if by_itself
                else continuing(cell.last, spec)
            )
        offers = offers_within_quote(self.client, spec, self.plan.providers)
        return self.launcher.start(spec, offers, wait=lane is None, lane=lane)
