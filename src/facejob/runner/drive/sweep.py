"""A grid of runs. Its id comes from what it runs, so running it again finishes only what is missing."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from facejob.base.errors import Exit, FacejobError
from facejob.base.parallel import in_order
from facejob.base.units import usd
from facejob.images.bundle import Bundle
from facejob.images.recipe import digest_of
from facejob.records.ids import first_id_of_cell, spell
from facejob.records.receipt import Receipt
from facejob.records.spec import Input
from facejob.records.sweep import Sweep
from facejob.runner.client import Client
from facejob.runner.drive.driver import Driver
from facejob.runner.drive.follow import follow
from facejob.runner.drive.moves import Cell
from facejob.runner.drive.orders import Progress, carry_out, cell_as_it_stands, see_through
from facejob.runner.drive.start import Confirm, agree, check, go_on_in_background, order_of, remote_driver, stand_by
from facejob.runner.hosts import boot
from facejob.runner.hosts.teardown import settle
from facejob.runner.plan.plan import Plan, make_plan, spec_of
from facejob.runner.plan.request import RunRequest
from facejob.runner.plan.search_space import SearchSpace
from facejob.runner.runs.lookup import runs_of_sweep
from facejob.runner.runs.receipt import make_receipt
from facejob.runner.runs.status import look_at
from facejob.store.layout import sweep_records

if TYPE_CHECKING:
    from facejob.runner.drive.detached.remote import RemoteDriver


@dataclass
class SweepOutcome:
    sweep_id: str
    cells: list[Mapping[str, Any]]
    runs: list[Receipt | None]
    """None for a cell that was not started."""
    problems: list[FacejobError] = field(default_factory=list)
    detached: bool = False
    """A driver goes on with it, so a cell that has not started still will."""

    @property
    def exit(self) -> Exit:
        """The first of its runs' codes in the table's order."""
        waiting = Exit.SUCCEEDED if self.detached and not self.problems else Exit.JOB_FAILED
        codes = {receipt.exit if receipt else waiting for receipt in self.runs}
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
    plan.max_parallel = max_parallel
    if len({json.dumps([variant.command, variant.params]) for variant in plan.variants}) < len(values):
        raise FacejobError("two cells of the grid have the same parameters.")
    remote = remote_driver(client, plan)
    code, _ = check(client, plan)
    sweep_id = _sweep_id(plan, name, space)
    with client.ledger.driving(sweep_id) as free:
        if free:
            progress = _place(client, plan, code, sweep_id, values, request.max_cost, confirm, remote, detach)
    if not free and detach:
        raise FacejobError(f"a driver on this machine has sweep {sweep_id} already. Leave out --detach to follow it.")
    if not free:
        client.reporter.sweep([(first_id_of_cell(sweep_id, number), cell) for number, cell in enumerate(values)])
        if not (followed := see_through(client, sweep_id)) or len(followed.runs) != len(values):
            raise FacejobError(f"another command on this machine has sweep {sweep_id}. Run this one after it.")
        progress = followed
    return SweepOutcome(sweep_id, values, progress.runs, progress.problems, detach)


def _place(
    client: Client,
    plan: Plan,
    code: Bundle,
    sweep_id: str,
    values: list[Mapping[str, Any]],
    limit: float | None,
    confirm: Confirm,
    remote: "RemoteDriver | None",
    detach: bool,
) -> Progress:
    cells = list(in_order(lambda number: _look_at(client, plan, sweep_id, number), range(len(values)), 8))
    wanted = {cell.number: cell.tries for cell in cells if cell.wants_run}
    client.reporter.note(f"sweep {sweep_id}: {len(wanted)} of {len(cells)} cells to run")
    plan.runs, plan.total_limit = len(wanted), limit
    worst_case = plan.quote.worst_case_usd if plan.quote else 0
    if limit is not None and not worst_case <= limit:
        raise FacejobError(
            f"one cell can cost {usd(worst_case)}, which is more than --max-cost. Raise it, or shorten --timeout."
        )
    if remote:
        remote.disclose(plan)
    if wanted:
        agree(plan, confirm)
    order = order_of(plan, code, sweep_id, [cell.spec for cell in cells])
    order.max_parallel, order.wanted = plan.max_parallel, wanted
    driver = Driver(client, order, logs=False)
    driver.launcher.prepare()
    sweep = Sweep(sweep_id=sweep_id, job=plan.job.name, cells=[dict(cell) for cell in values])
    sweep_records(client.store(), sweep_id).write(sweep)
    if remote:
        return remote.hand_over(order, detach=detach)
    client.ledger.save_order(order)
    stand_by(client, order, detach=detach)
    client.reporter.sweep([(cell.spec.run_id, values[cell.number]) for cell in cells])
    with client.reporter.cancelling_on_interrupt():
        progress = carry_out(driver, cells, only_start=detach)
    if detach and any(cell.wants_run or cell.is_live for cell in cells):
        go_on_in_background(client, order)
    else:
        driver.close(cells)
    return progress


def wait_for_sweep(client: Client, sweep_id: str, *, cancel: bool = False) -> SweepOutcome:
    """Follow a sweep to its end, and drive it if nothing else does. It starts only what was ordered here."""
    sweep, runs = runs_of_sweep(client, sweep_id)
    sweep_id, values = sweep.sweep_id, list[Mapping[str, Any]](sweep.cells)
    client.reporter.sweep([(first_id_of_cell(sweep_id, number), cell) for number, cell in enumerate(values)])
    if cancel:
        client.ledger.cancel_order(sweep_id)
    if progress := see_through(client, sweep_id):
        return SweepOutcome(sweep_id, values, progress.runs, progress.problems)
    for run in reversed(runs) if cancel else ():
        if run and look_at(run).is_live:
            boot.cancel(run)
    for run in filter(None, runs):
        follow(run, logs=False)
    return SweepOutcome(sweep_id, values, [make_receipt(run, settle(run)) if run else None for run in runs])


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
    spec = spec_of(plan, plan.variants[number]).model_copy(update={"run_id": run_id, "sweep": sweep_id})
    cell = cell_as_it_stands(client, spec, number)
    cell.wants_run = not cell.state or not (cell.state.is_live or cell.state.status in ("succeeded", "held"))
    return cell
