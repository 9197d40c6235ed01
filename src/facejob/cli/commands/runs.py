"""`runs`, `logs` and `recover`."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from facejob.base.errors import FacejobError
from facejob.cli.commands.options import Json, RunName, Store, client_for

if TYPE_CHECKING:
    from facejob.runner.client import Client


def _print_receipt(run: str, store: str | None, as_json: bool, *, full: bool) -> None:
    from facejob.cli.views.receipt import print_receipt
    from facejob.runner.runs.lookup import find_run
    from facejob.runner.runs.receipt import current_receipt

    with client_for(store, as_json) as client:
        found = current_receipt(find_run(client, run))
        client.reporter.close()
        print_receipt(found, as_json=as_json, store=store, full=full)


def show(run: RunName, store: Store = None, as_json: Json = False) -> None:
    """Show all that is known of a run."""
    _print_receipt(run, store, as_json, full=True)


def receipt(run: RunName, store: Store = None, as_json: Json = False) -> None:
    """Show a run's receipt."""
    _print_receipt(run, store, as_json, full=False)


def _see_sweep_through(client: "Client", typed: str, *, cancel: bool, as_json: bool) -> Exit:
    from facejob.cli.views.sweep import print_sweep
    from facejob.runner.drive.sweep import wait_for_sweep

    outcome = wait_for_sweep(client, typed, cancel=cancel)
    client.reporter.close()
    print_sweep(outcome, None, None, as_json=as_json)
    unsafe = min((receipt.safety_exit for receipt in outcome.runs if receipt and receipt.safety_exit), default=0)
    return Exit(unsafe if cancel else outcome.exit)


def wait(run: RunName, store: Store = None, as_json: Json = False) -> None:
    """Follow a run or a sweep to its end, then retry or publish if it asked for that."""
    from facejob.cli.views.receipt import print_receipt
    from facejob.runner.drive.driver import take_over
    from facejob.runner.runs.lookup import find_run, names_a_sweep

    with client_for(store, as_json) as client:
        if names_a_sweep(client, run):
            raise _see_sweep_through(client, run, cancel=False, as_json=as_json)
        ended = take_over(find_run(client, run))
        client.reporter.close()
        print_receipt(ended, as_json=as_json, store=store)
    raise Exit(ended.exit)


def cancel(run: RunName, store: Store = None, as_json: Json = False) -> None:
    """Stop a run or a sweep, and wait until its outputs are saved and its host is gone."""
    from facejob.cli.views.receipt import print_receipt
    from facejob.runner.drive.follow import follow
    from facejob.runner.hosts import boot
    from facejob.runner.runs.lookup import find_run, names_a_sweep
    from facejob.runner.runs.receipt import make_receipt

    with client_for(store, as_json) as client:
        if names_a_sweep(client, run):
            raise _see_sweep_through(client, run, cancel=True, as_json=as_json)
        found = find_run(client, run)
        boot.cancel(found)
        ended = make_receipt(found, follow(found, logs=False))
        client.reporter.close()
        print_receipt(ended, as_json=as_json, store=store)
    raise Exit(ended.safety_exit)


def extend(
    run: RunName,
    by: Annotated[str | None, Option(metavar="TIME", help="Add this much. The default is 1h.")] = None,
    timeout: Annotated[str | None, Option(metavar="TIME", help="The new timeout, from the job's start.")] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Move a run's timeout. Its --max-cost still holds."""
    from facejob.base.units import duration, parse_duration, usd
    from facejob.cli.views.output import emit_json
    from facejob.runner.drive import actions
    from facejob.runner.runs.lookup import find_run

    if by and timeout:
        raise FacejobError("give either --by or --timeout.")
    with client_for(store, as_json) as client:
        found = find_run(client, run)
        more, total = (
            parse_duration(by or "1h", "--by"),
            parse_duration(timeout, "--timeout") if timeout else None,
        )
        seconds = actions.extend(found, more, total)
        rate = found.lease.attempt.offer.usd_per_hour if found.lease.attempt else 0
        if as_json:
            return emit_json({"run_id": found.id, "timeout": seconds, "usd_per_hour": rate})
        cost = (
            f", which costs up to {usd(min(rate * seconds / 3600, found.spec.max_cost or float('inf')))}"
            if rate
            else ""
        )
        return print(f"Run {found.id} now has a timeout of {duration(seconds)}{cost}.")


def logs(
    run: RunName,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")] = False,
    raw: Annotated[bool, Option("--raw", help="The exact bytes, escape sequences and all. Not to a terminal.")] = False,
    node: Annotated[int | None, Option(metavar="K", help="Only the lines of this node, counted from 0.")] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Print a run's log."""
    from facejob.base.units import counted
    from facejob.cli.views.log import LogPrinter
    from facejob.runner.runs.logs import print_log
    from facejob.runner.runs.lookup import find_run

    if raw and sys.stdout.isatty():
        raise FacejobError("a raw log could take over the terminal. Send it to a file or a pipe.")
    with client_for(store, as_json) as client:
        printer = client.reporter = LogPrinter(raw=raw, node=node, as_json=as_json)
        found = find_run(client, run)
        if node is not None and node not in range(found.spec.nodes):
            raise FacejobError(f"run {found.id} has {counted(found.spec.nodes, 'node')}, numbered from 0.")
        if follow:
            from facejob.runner.drive.follow import watch

            watch(found)
        else:
            print_log(found)
        printer.finish(found.id)


def recover(
    run: RunName,
    to: Annotated[str | None, Option("--to", "--store", metavar="URL", help="Save to this store instead.")] = None,
    as_json: Json = False,
) -> None:
    """Finish saving a held run, and release its host."""
    from facejob.cli.views.receipt import print_receipt
    from facejob.runner.drive import actions
    from facejob.runner.runs.lookup import find_run
    from facejob.store.registry import normalize_url

    with client_for(None, as_json, to) as client:
        ended = actions.recover(find_run(client, run), to and normalize_url(to))
        client.reporter.close()
        print_receipt(ended, as_json=as_json)
    raise Exit(ended.safety_exit)
