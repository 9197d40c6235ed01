"""`run`, `runs rerun` and `sweep`."""

import inspect
import shlex
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

from facejob.base.errors import FacejobError
from facejob.cli.commands.options import Gates, JobName, Json, NoGate, RunName, Store, Yes, client_for

if TYPE_CHECKING:
    from facejob.records.receipt import Receipt
    from facejob.runner.client import Client
    from facejob.runner.plan.plan import Plan
    from facejob.runner.plan.request import RunRequest


def _request(
    job: JobName = "",
    args: Annotated[
        list[str] | None, Argument(metavar="[-- SCRIPT_ARGS]", help="{KEY} is replaced by that parameter.")
    ] = None,
    command: Annotated[str | None, Option(metavar="LINE", help="A shell command to run, in the place of JOB.")] = None,
    params: Annotated[list[str] | None, Option("--param", "-p", metavar="KEY=VALUE", help="A parameter.")] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="A built-in job's set of parameters.")] = None,
    extras: Annotated[list[str] | None, Option("--extra", metavar="NAME", help="One of the project's extras.")] = None,
    groups: Annotated[list[str] | None, Option("--group", metavar="NAME", help="A dependency group to add.")] = None,
    ship: Annotated[list[str] | None, Option(metavar="GLOB", help="Code that would be left out.")] = None,
    dockerignore: Annotated[bool | None, Option(help="Whether .dockerignore selects the code.")] = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="NAME=SOURCE", help="A path, s3://, hf://, https://, run:RUN or sweep:ID."),
    ] = None,
    outputs: Annotated[
        list[str] | None, Option("--output", metavar="GLOB", help="What must be there, and not empty.")
    ] = None,
    exclude: Annotated[list[str] | None, Option(metavar="GLOB", help="Outputs that are not kept.")] = None,
    checkpoints: Annotated[
        list[str] | None, Option("--checkpoint", metavar="GLOB", help="Files that the job saves as one.")
    ] = None,
    tags: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="A word to find it by.")] = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="What it is for.")] = None,
    on: Annotated[
        str | None,
        Option(
            metavar="PROVIDER",
            help="local, docker, ssh://HOST, slurm[://HOST], runpod, vast, hf or kubernetes.",
        ),
    ] = None,
    gpu: Annotated[str | None, Option(metavar="TYPE[:N]", help="Such as a100, h100:2, 40gb or cheap.")] = None,
    store: Store = None,
    fallback_store: Annotated[str | None, Option(metavar="URL", help="Used if the store stays down.")] = None,
    secrets: Annotated[
        list[str] | None,
        Option("--secret", metavar="NAME", help="Passed on from the environment or keyring."),
    ] = None,
    env: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A variable for the job. It is recorded.")
    ] = None,
    disk: Annotated[int | None, Option(metavar="GB", help="A remote host's disk, besides the image.")] = None,
    memory: Annotated[float | None, Option(metavar="GB", help="Memory, in a container or from Slurm.")] = None,
    cpus: Annotated[int | None, Option(metavar="N", help="CPUs, in a container or from Slurm.")] = None,
    nodes: Annotated[int, Option(metavar="N", help="Run the command on N nodes, each with --gpu.")] = 1,
    timeout: Annotated[str | None, Option(metavar="TIME", help="Such as 30m. A rented host always has one.")] = None,
    grace: Annotated[str, Option(metavar="TIME", help="Between SIGTERM and SIGKILL.")] = "60s",
    hold: Annotated[str, Option(metavar="TIME", help="How long to wait for a store that is down.")] = "10m",
    max_cost: Annotated[float | None, Option(metavar="USD", help="Stop in time to stay under this.")] = None,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Use a host that can't park, with no fallback store.")
    ] = False,
    keep: Annotated[str | None, Option(metavar="TIME", help="Leave the host up that long, for the next run.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Don't take a host that an earlier run has kept.")] = False,
    spot: Annotated[bool, Option("--spot", help="Bid for a cheaper host, and resume when it is outbid.")] = False,
    resume: Annotated[str | None, Option(metavar="RUN", help="Start from that run's restore point.")] = None,
    resume_args: Annotated[
        str | None, Option(metavar="ARGS", help="Added to the command when a restore point was restored.")
    ] = None,
    retries: Annotated[int, Option(metavar="N", help="Resume on a new host if one is lost.")] = 0,
    metrics: Annotated[
        list[str] | None, Option(metavar="FILE", help="JSON, CSV or TensorBoard events with the final metrics.")
    ] = None,
    gates: Gates = None,
    publish: Annotated[str | None, Option(metavar="REPO", help="Publish to the Hub if the gate is passed.")] = None,
    no_gate: NoGate = False,
    notify: Annotated[
        str | None, Option(metavar="URL", help="Post JSON there when it ends, is held or leaves its GPU idle.")
    ] = None,
    driver: Annotated[
        str | None, Option(metavar="ssh://USER@HOST", help="Retry and publish from a machine that stays on.")
    ] = None,
) -> "RunRequest":
    flags = dict(locals())
    from facejob.runner.plan.request import RunRequest

    flags |= {
        "params": _pairs("-p", params),
        "inputs": _pairs("--input", inputs),
        "env": _pairs("--env", env),
    }
    if command is not None and job:
        flags |= {"job": "", "args": [job, *(args or ())]}
    return RunRequest.of(**flags)


def _pairs(flag: str, typed: Iterable[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in typed or ():
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            example = f"data={text}" if flag == "--input" else "KEY=VALUE"
            raise FacejobError(f"{flag} {text} has no name and value. Write {flag} {example}.")
        if pairs.setdefault(key.strip(), value) != value:
            raise FacejobError(f"{flag} gives {key} two values.")
    return pairs


def _with_request_flags(command: Callable[..., None], without: Iterable[str] = ()) -> Callable[..., None]:
    """Typer reads the signature, so the flags of `_request` are put in place of `**flags`."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
    shared = [p for p in inspect.signature(_request).parameters.values() if p.name not in without]
    parameters = sorted([*shared, *own], key=lambda parameter: parameter.default is not parameter.empty)
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def confirming(client: "Client", yes: bool) -> Callable[["Plan"], bool]:
    def confirm(plan: "Plan") -> bool:
        from facejob.cli.views.output import ask, print_fields
        from facejob.cli.views.plan import quote_fields

        client.reporter.close()
        print_fields(quote_fields(plan), sys.stderr)
        return yes or ask("Rent it?")

    return confirm


DryRun = Annotated[bool, Option("--dry-run", help="Show the plan. Build, upload and rent nothing.")]

Name = Annotated[str | None, Option(metavar="TEXT", help="Works wherever the run's id does.")]
Detach = Annotated[bool, Option("--detach", help="Return once it has started. A driver goes on in the background.")]


@_with_request_flags
def run(
    name: Name = None,
    dry_run: DryRun = False,
    detach: Detach = False,
    yes: Yes = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Run a job and store its outputs."""
    from facejob.runner.plan.plan import make_plan

    request = _request(**flags).model_copy(update={"name": name})
    with client_for(request.store, as_json, request.fallback_store) as client:
        receipt = _carry_out(client, make_plan(client, request), dry_run, detach, yes, as_json)
    raise _exit(receipt, detach)


def _carry_out(
    client: "Client", plan: "Plan", dry_run: bool, detach: bool, yes: bool, as_json: bool
) -> "Receipt | None":
    if dry_run:
        from facejob.cli.views.plan import print_plan
        from facejob.runner.plan.dry_run import with_sizes_and_quote

        print_plan(client, with_sizes_and_quote(client, plan), as_json=as_json)
        return None
    from facejob.cli.views.receipt import print_receipt
    from facejob.runner.drive.start import run_plan

    store = plan.request.store
    try:
        receipt = run_plan(client, plan, confirming(client, yes), detach=detach)
    except KeyboardInterrupt:
        if client.reporter.cancelled.is_set():
            where = f" --store {shlex.quote(store)}" if store else ""
            client.reporter.note(f"stopped waiting. The host goes on saving: see `facejob runs wait last{where}`.")
        raise
    client.reporter.close()
    print_receipt(receipt, as_json=as_json, store=store)
    return receipt


def _exit(receipt: "Receipt | None", detach: bool) -> Exit:
    if not receipt:
        return Exit(0)
    was_started = not receipt.no_host and receipt.status != "cancelled"
    return Exit(0 if detach and was_started else receipt.exit)


@partial(_with_request_flags, without=("job", "command", "preset", "extras", "groups", "ship", "dockerignore"))
def rerun(
    context: Context,
    run: RunName,
    name: Name = None,
    unpinned: Annotated[bool, Option("--unpinned", help="Resolve the packages' versions anew.")] = False,
    dry_run: DryRun = False,
    detach: Detach = False,
    yes: Yes = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Run stored code again, with its packages, inputs and arguments. Flags override."""
    from facejob.cli.views.rerun import confirm_foreign, mention_other_versions
    from facejob.runner.plan.rerun.plan import plan_rerun
    from facejob.runner.runs.lookup import find_run

    asked = _request(**flags).model_copy(update={"name": name})
    sources = {flag: context.get_parameter_source(flag) for flag in (*flags, "name")}
    typed = [flag for flag, source in sources.items() if source and source.name == "COMMANDLINE"]
    with client_for(asked.store, as_json, asked.fallback_store) as client:
        earlier = find_run(client, run)
        plan = plan_rerun(earlier, asked, typed, pinned=not unpinned)
        if not earlier.ours and not dry_run:
            confirm_foreign(earlier, plan, yes=yes)
        if receipt := _carry_out(client, plan, dry_run, detach, yes, as_json):
            mention_other_versions(earlier, receipt)
    raise _exit(receipt, detach)


@_with_request_flags
def sweep(
    grid: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="The values of one parameter.")] = None,
    ranges: Annotated[
        list[str] | None, Option("--range", metavar="KEY=LOW:HIGH[:log]", help="Where --sample draws a parameter.")
    ] = None,
    sample: Annotated[int | None, Option(metavar="N", help="Draw this many cells at random.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Of --sample.")] = 0,
    max_parallel: Annotated[int, Option(metavar="N", help="Runs at a time.")] = 1,
    sort: Annotated[str | None, Option(metavar="METRIC[:min|max]", help="Order of the final table.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write the table here.")] = None,
    name: Annotated[str, Option(help="Makes it a new sweep, though all else is the same.")] = "",
    dry_run: DryRun = False,
    detach: Annotated[bool, Option("--detach", help="Return at once. A driver goes on in the background.")] = False,
    yes: Yes = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Run a grid or a random sample of parameters. Run it again to finish what is missing."""
    from facejob.cli.views.sweep import print_sweep
    from facejob.runner.drive.sweep import run_sweep
    from facejob.runner.plan.search_space import SearchSpace

    # Shipping the table would change the code, and so make the next command a new sweep.
    request = _request(**flags).model_copy(update={"not_code": [csv.resolve()] if csv else []})
    space = SearchSpace.parse(_pairs("--grid", grid), _pairs("--range", ranges), sample, seed)
    if csv and (csv.is_dir() or not csv.parent.is_dir()):
        raise FacejobError(f"--csv {csv} is a folder, or is in one that doesn't exist.")
    with client_for(request.store, as_json, request.fallback_store) as client:
        if dry_run:
            from facejob.cli.views.plan import print_plan
            from facejob.runner.plan.dry_run import plan_only

            plan = plan_only(client, request.model_copy(update={"max_cost": None}), space.cells(request.params))
            plan.runs, plan.total_limit = len(plan.variants), request.max_cost
            plan.max_parallel = max_parallel
            print_plan(client, plan, as_json=as_json)
            return
        confirm = confirming(client, yes)
        outcome = run_sweep(client, request, space, confirm, max_parallel=max_parallel, name=name, detach=detach)
        client.reporter.close()
        print_sweep(outcome, sort, csv, as_json=as_json)
    raise Exit(outcome.exit)
