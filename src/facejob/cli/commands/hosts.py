"""`hosts`."""

from typing import Annotated

from typer import Argument, Option

from facejob.base.errors import FacejobError
from facejob.cli.commands.options import Json, Store, Yes, client_for


def list_hosts(store: Store = None, as_json: Json = False) -> None:
    """List the hosts that are running, kept or parked, with their rate, cost so far and deadline."""
    from datetime import datetime

    from facejob.base.units import usd
    from facejob.cli.views.output import emit_json, print_table
    from facejob.runner.hosts.leases import list_leases

    with client_for(store, as_json) as client:
        leases = list_leases(client)
        client.seen_gone.update(lease.lease_id for lease in leases)  # The table says more than the reminder would.
        client.reporter.close()
        if as_json:
            return emit_json(leases)
        if not leases:
            return print("There are no hosts.")
        rows = [
            [
                lease.lease_id,
                lease.provider,
                lease.gpu,
                lease.state,
                lease.run_id + f" +{lease.queued} queued" * (lease.queued > 0 and len(lease.run_ids) > 1),
                usd(lease.usd_per_hour),
                usd(lease.cost_usd),
                datetime.fromisoformat(lease.deadline).astimezone().strftime("%m-%d %H:%M:%S")
                if lease.deadline
                else "",
            ]
            for lease in leases
        ]
        header = ["HOST", "ON", "GPU", "STATE", "RUN", "AN HOUR", "SO FAR", "ENDS BY"]
        return print_table(header, rows, ["AN HOUR", "SO FAR"])


def remove(
    hosts: Annotated[
        list[str] | None, Argument(metavar="HOST...", help="Its id, that of one of its runs, or the start of either.")
    ] = None,
    idle: Annotated[bool, Option("--idle", help="Every host that is only being kept.")] = False,
    yes: Yes = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Release hosts now. A run that is still on one is cancelled, and its outputs are saved first."""
    from facejob.cli.views.output import ask, emit_json
    from facejob.runner.drive.actions import release
    from facejob.runner.hosts.leases import find_lease, list_leases

    if bool(hosts) == idle:
        raise FacejobError("name the hosts, or give --idle. See `facejob hosts list`.")
    with client_for(store, as_json) as client:
        names = hosts or [lease.lease_id for lease in list_leases(client) if lease.state == "idle"]
        runs = {run.lease.lease_id: run for run in [find_lease(client, name) for name in names]}
        done = {name: release(run, lambda question: yes or ask(question)) for name, run in runs.items()}
        client.reporter.close()
        if as_json:
            emit_json([{"lease_id": name, "released": released} for name, released in done.items()])
        for name, released in {} if as_json else done.items():
            print(f"Released host {name}." if released else f"Host {name} was left as it is.")
        if not done and not as_json:
            print("There are no idle hosts.")
