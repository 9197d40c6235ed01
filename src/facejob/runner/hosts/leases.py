"""`hosts list`: every lease that may still have a host. It only looks."""

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.base.text import some
from facejob.providers.registry import configured
from facejob.records.hosts import Hosts
from facejob.runner.client import Client, within
from facejob.runner.runs.cost import cost_lines
from facejob.runner.runs.lookup import open_run
from facejob.runner.runs.run import Run
from facejob.runner.runs.sharing import sibling, waiting
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import look_at
from facejob.store.layout import lease_records


@dataclass(frozen=True)
class LeaseRow:
    lease_id: str
    provider: str
    gpu: str
    state: str
    """`starting`, `busy`, `idle`, `parked`, `ending` or `unknown`."""
    run_id: str
    """The one that it has now, or had last."""
    run_ids: list[str]
    queued: int
    usd_per_hour: float
    cost_usd: float
    """So far."""
    deadline: str | None
    """When it ends by itself, at the latest."""
    ours: bool
    """It was leased from this machine."""


def run_on(client: Client, lease_id: str) -> Run | None:
    """One of a lease's runs. A host that is not shared is named for its only run."""
    lease = client.ledger.lease(lease_id)
    if lease and (entry := client.ledger.entry_on(lease)):
        return Run.from_ledger(client, entry)
    if run := open_run(client, lease_id):
        return run
    hosts = lease_records(client.store(), lease_id).read(Hosts)
    runs = (open_run(client, run_id) for run_id in reversed(hosts.run_ids if hosts else []))
    return next((run for run in runs if run and run.lease.lease_id == lease_id), None)


def look_at_host(run: Run) -> tuple[Run, RunState]:
    """Through the run that has the host now."""
    state = look_at(run)
    serving = state.lease.sharing and state.lease.sharing.report.serving
    if serving and serving != run.id:
        run = sibling(run, serving)
        state = look_at(run)
    return run, state


def open_leases(client: Client) -> list[Run]:
    """Those in the ledger, and those of other machines that a provider lists."""
    runs = {entry.lease_id: Run.from_ledger(client, entry) for entry in client.ledger.open_entries()}
    for name in configured():
        try:
            for host in within(10, name, client.provider(name).hosts):
                if host.lease_id not in runs and (run := run_on(client, host.lease_id)):
                    runs[host.lease_id] = run
        except FacejobError as error:
            client.reporter.note(f"the hosts on {name} can't be listed: {error}")
    return list(runs.values())


def list_leases(client: Client) -> list[LeaseRow]:
    def row(run: Run) -> LeaseRow | None:
        try:
            run, state = look_at_host(run)
        except FacejobError as error:
            state = RunState("starting", lease=run.lease, trouble=str(error))
        return None if state.teardown == "confirmed" else _row(run, state)

    return list(filter(None, in_order(row, open_leases(client), 8)))


def find_lease(client: Client, typed: str) -> Run:
    """By its id, by that of one of its runs, or by the start of either."""
    start = typed.strip().lower()
    runs = [
        run
        for run in open_leases(client)
        if start and any(name.startswith(start) for name in (run.lease.lease_id, run.id, *run.lease.run_ids))
    ]
    if len(runs) > 1:
        raise FacejobError(f"{typed} may mean the hosts {some(run.lease.lease_id for run in runs)}. Type more of it.")
    if not runs:
        raise FacejobError(f"there is no host {typed}. See `facejob hosts list`.")
    return runs[0]


def _row(run: Run, state: RunState) -> LeaseRow:
    lease, attempt = state.lease, state.lease.attempt
    offer, report = attempt and attempt.offer, lease.sharing and lease.sharing.report
    queued = len(waiting(lease)) if lease.sharing else int(state.status == "queued")
    deadline = attempt.deadline if attempt else math.inf
    if state.trouble and not state.host:
        doing = "unknown"
    elif state.teardown == "parked":
        doing = "parked"
    elif state.is_live or state.status == "held" or queued:
        doing = "busy" if state.host and state.host.state == "running" else "starting"
    elif state.teardown == "kept" and report:
        doing, deadline = "idle", report.kept_until
    else:
        doing = "ending"
    rate = (offer.parked_usd_per_day / 24 if doing == "parked" else offer.usd_per_hour) if offer else 0
    has_deadline = doing != "parked" and 0 < deadline < time.time() + 10**9
    return LeaseRow(
        lease_id=lease.lease_id,
        provider=run.provider_name,
        gpu=f"{offer.gpu}:{offer.gpu_count}".removesuffix(":1") if offer and offer.gpu else run.spec.gpu or "",
        state=doing,
        run_id=report.turns[-1].run_id if report and report.turns else run.id,
        run_ids=lease.run_ids,
        queued=queued,
        usd_per_hour=rate,
        cost_usd=round(sum(line.usd for line in cost_lines(lease, {}, rents=run.traits.rents)), 6),
        deadline=datetime.fromtimestamp(deadline, UTC).isoformat(timespec="seconds") if has_deadline else None,
        ours=run.ours,
    )
