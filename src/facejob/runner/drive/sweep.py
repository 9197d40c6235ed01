"""A grid of runs. Its id comes from what it runs, so running it again finishes only what is missing."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from facejob.base.errors import Exit, FacejobError
from facejob.base.parallel import in_order
from facejob.base.units import usd
from facejob.images.recipe import digest_of
from facejob.providers.registry import traits_of
from facejob.records.ids import first_id_of_cell, spell
from facejob.records.receipt import Receipt
from facejob.records.spec import Input
from facejob.records.sweep import Sweep
from facejob.runner.client import Client
from facejob.runner.drive.driver import Driver
from facejob.runner.drive.moves import Cell
from facejob.runner.drive.start import Confirm, agree, check, order_of
from facejob.runner.hosts.teardown import settle
from facejob.runner.plan.plan import Plan, make_plan, spec_of
from facejob.runner.plan.request import RunRequest
from facejob.runner.plan.search_space import SearchSpace
from facejob.runner.runs.lookup import tries_of
from facejob.runner.runs.receipt import make_receipt, own_cost
from facejob.runner.runs.state import RunState
from facejob.store.layout import sweep_records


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


def run_sweep(
    client: Client,
    request: RunRequest,
    space: SearchSpace,
    confirm: Confirm,
    *,
    max_parallel: int = 1,
    name: str = "",
    detach: bool = False,
) -> SweepOutcome:
    values = space.cells(request.params)
    if request.publish or request.resume or max_parallel < 1:
        raise FacejobError("a sweep takes no --publish or --resume, and a --max-parallel of at least 1.")
    plan = make_plan(client, request.model_copy(update={"max_cost": None}), values)
    if detach and not traits_of(plan.spec.provider).takes_whole_sweep:
        raise FacejobError(f"{plan.spec.provider} can't go on with a sweep by itself. Run it again to finish it.")
    if len({json.dumps([variant.command, variant.params]) for variant in plan.variants}) < len(values):
        raise FacejobError("two cells of the grid have the same parameters.")
    code = check(client, plan)
    sweep_id = _sweep_id(plan, name, space)
    with client.ledger.working_on(sweep_id, wait=False) as free:
        if not free:
            raise FacejobError(f"sweep {sweep_id} is being run by another command on this machine.")
        cells = list(in_order(lambda number: _look_at(client, plan, sweep_id, number), range(len(values)), 8))
        missing = sum(cell.wants_run for cell in cells)
        client.reporter.note(f"sweep {sweep_id}: {missing} of {len(cells)} cells to run")
        plan.runs, plan.total_limit = missing, request.max_cost
        worst_case = plan.quote.worst_case_usd if plan.quote else 0
        if request.max_cost is not None and not worst_case <= request.max_cost:
            raise FacejobError(
                f"one cell can cost {usd(worst_case)}, which is more than --max-cost. Raise it, or shorten --timeout."
            )
        if missing:
            agree(plan, confirm)
        order = order_of(plan, code, sweep_id, [cell.spec for cell in cells])
        order.max_parallel = max_parallel
        driver = Driver(client, order, logs=False)
        driver.launcher.prepare()
        sweep = Sweep(sweep_id=sweep_id, job=plan.job.name, cells=[dict(cell) for cell in values])
        sweep_records(client.store(), sweep_id).write(sweep)
        client.ledger.save_order(order)
        client.reporter.sweep([(cell.spec.run_id, values[cell.number]) for cell in cells])
        with client.reporter.cancelling_on_interrupt():
            driver.advance_all(cells, detach=detach)
        driver.close(cells)
    return SweepOutcome(
        sweep_id, values, [_so_far(cell) if detach else cell.receipt for cell in cells], driver.problems
    )


def _so_far(cell: Cell) -> Receipt | None:
    return make_receipt(cell.run, cell.state or RunState("starting", lease=cell.run.lease)) if cell.run else None


def _sweep_id(plan: Plan, name: str, space: SearchSpace) -> str:
    spec = plan.spec
    runs = [[variant.command, variant.params] for variant in plan.variants]
    if space.sample:  # A larger sample adds cells to the same sweep.
        runs = [runs[0], space.identity]
    inputs = [[given.name, _content_of(given)] for given in spec.inputs]
    identity = json.dumps([name, spec.store, spec.job, spec.code.sha256, spec.env, inputs, runs], sort_keys=True)
    return spell(int(digest_of(identity), 16), 12)


def _content_of(given: Input) -> str:
    if given.digest and given.member and not given.prefixes:  # The digest may be of all that `member` is in.
        return f"{given.digest}/{given.member}"
    return given.digest or " ".join(filter(None, [given.source, given.version]))


def _look_at(client: Client, plan: Plan, sweep_id: str, number: int) -> Cell:
    run_id = first_id_of_cell(sweep_id, number)
    cell = Cell(spec_of(plan, plan.variants[number]).model_copy(update={"run_id": run_id, "sweep": sweep_id}), number)
    for run in tries_of(client, run_id):
        if run.spec.sweep != sweep_id:
            raise FacejobError(f"run {run.id} belongs to another sweep. Give this one a --name.")
        cell.run, cell.state = run, settle(run)
        if cell.state.trouble and cell.state.is_live and not cell.state.host:
            raise FacejobError(f"can't tell what has become of run {run.id}: {cell.state.trouble}")
        if not cell.state.is_live:
            cell.spent += own_cost(run, cell.state)
    cell.wants_run = not cell.state or not (cell.state.is_live or cell.state.status in ("succeeded", "held"))
    return cell
