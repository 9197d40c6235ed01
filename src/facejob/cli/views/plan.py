"""A plan and its quote, for people and as JSON."""

import shlex
from typing import Any

from facejob.base.text import log_text, one_line
from facejob.base.units import counted, duration, size, usd
from facejob.cli.views.output import emit_json, print_fields
from facejob.images.dependencies.find import describe_environment
from facejob.providers.registry import traits_of
from facejob.records.hosts import Offer
from facejob.records.outside import as_written
from facejob.reports.tables import shown
from facejob.runner.client import Client
from facejob.runner.hosts.offers import disk_for
from facejob.runner.hosts.provisioning.runtime import describe_runtime
from facejob.runner.plan.dry_run import batch_script
from facejob.runner.plan.plan import Plan

_MOST_FILES = 8
_GUARD = (
    "a background process here ends a host that never starts, so keep this machine on until the job is running; "
    "after that the host enforces its own deadline"
)


def quote_fields(plan: Plan) -> list[tuple[str, object]]:
    quote, spec = plan.quote, plan.spec
    if not quote:
        return [("gpu", spec.gpu), ("timeout", duration(spec.timeout) if spec.timeout else "none")]
    best, runs = quote.offers[0], plan.runs
    price = f"list price of {best.listed_on}, not a live quote" if best.listed_on else "live"
    worst = min(runs * quote.worst_case_usd, plan.total_limit or float("inf"))
    phases = " + ".join(f"{phase} {duration(seconds)}" for phase, seconds in quote.worst_case_seconds.items())
    times = f", x {quote.tries} tries" * (quote.tries > 1) + f", x {runs} runs" * (runs > 1)
    capped = "; capped by --max-cost" if worst in (plan.request.max_cost, plan.total_limit) else ""
    basis = (
        f"for about {duration(quote.expected_seconds)} of training"
        if plan.job.expected_minutes
        else f"if it runs for all of {duration(quote.max_run_seconds)}"
    )
    traffic = "inside --max-cost" if spec.max_cost else "extra"
    longest = f"the job may run for {duration(quote.max_run_seconds)}"
    if quote.max_run_seconds < (spec.timeout or 0):
        longest = f"--max-cost stops the job after about {duration(quote.max_run_seconds)}, before its timeout"
    return [
        ("gpu", f"{best.gpu_count}x {best.gpu} ({best.gpu_memory_gb:.0f} GB) on {best.provider}"),
        ("rate", f"{usd(best.usd_per_hour)} an hour ({price})"),
        (
            "",
            len(quote.offers) > 1
            and f"if it is taken: {len(quote.offers) - 1} more, at up to {usd(quote.max_usd_per_hour)} an hour",
        ),
        *(_spot_fields(best) if spec.spot else ()),
        ("timeout", f"{duration(spec.timeout or 0)}; {longest}"),
        ("keep", spec.keep and f"{duration(spec.keep)} after the run, which the figures below include"),
        (
            "expected",
            f"{usd(min(runs * quote.expected_usd, worst))} {basis}{f', x {runs} runs' * (runs > 1)}",
        ),
        ("worst", f"{usd(worst)} ({phases}{times}{capped})"),
        (
            "disk",
            f"{disk_for(spec)} GB"
            + f"; {usd(best.parked_usd_per_day)} a day extra if it is parked" * bool(best.parked_usd_per_day),
        ),
        ("traffic", best.usd_per_gb_moved and f"up to {usd(best.usd_per_gb_moved)} a GB, {traffic}"),
        ("guard", not traits_of(best.provider).has_timer and _GUARD),
    ]


def _spot_fields(best: Offer) -> list[tuple[str, object]]:
    usual = best.on_demand_usd_per_hour
    saving = f"{1 - best.usd_per_hour / usual:.0%} against {usd(usual)} an hour on demand" if usual else None
    risk = (
        "the work since the newest stored checkpoint, each time the host is outbid; all of it, if the job saves none. "
        "Restarts are paid for inside the worst case"
    )
    return [("spot", f"saves {saving}" if saving else "there is no such host on demand to compare"), ("at risk", risk)]


def print_plan(client: Client, plan: Plan, *, as_json: bool) -> None:
    spec, files = plan.spec, sorted(plan.selection.files, key=lambda file: -file.size)
    if as_json:
        emit_json(_document(client, plan))
        return
    script = batch_script(client, plan)
    print(f"Dry run of {one_line(spec.job)}: nothing was built, uploaded or rented.")
    gates = ", ".join(spec.gates or spec.job_gates)
    print_fields(
        [
            ("command", shlex.join(spec.command)),
            ("on resume", shlex.join(spec.resume_args)),
            ("cells", len(plan.variants) > 1 and f"{len(plan.variants)}; this shows the first"),
            ("params", " ".join(f"{name}={shown(value)}" for name, value in spec.params.items())),
            ("sample", spec.sample and "yes: its figures will not be results"),
            (
                "code",
                f"{counted(len(files), 'file')}, {size(plan.selection.size)}, from {plan.job.root or 'facejob'}",
            ),
            *(("", f"{size(file.size):>10}  {file.name}") for file in files[:_MOST_FILES]),
            (
                "",
                len(files) > _MOST_FILES and f"{'':>10}  and {len(files) - _MOST_FILES:,} smaller (see --json)",
            ),
            (
                "needs",
                describe_environment(spec.environment, plan.job.dependencies_from),
            ),
            *(("input", f"{i.name}={i.source}{f' ({size(i.size)})' * bool(i.size)}") for i in spec.inputs),
            ("on", " or ".join(plan.providers) or "a rented host"),
            ("nodes", spec.nodes > 1 and spec.nodes),
            ("image", describe_runtime(client, spec)),
            *quote_fields(plan),
            ("store", spec.store),
            ("fallback", spec.fallback_store),
            ("outputs", ", ".join(map(as_written, spec.outputs)) or "none required; all that the job writes is kept"),
            ("gate", gates or "none"),
            ("publish", spec.publish),
            *(("note", note) for note in plan.notes),
        ]
    )
    if script:
        print(f"\nThe batch script:\n\n{log_text(script)}")
    if plan.left_to_set_up:
        print(
            "Left to set up:",
            *(f"  - {one_line(step[0].upper() + step[1:])}" for step in plan.left_to_set_up),
            sep="\n",
        )


def _document(client: Client, plan: Plan) -> dict[str, Any]:
    spec = plan.spec
    shown_fields = {
        "job",
        "command",
        "resume_args",
        "checkpoints",
        "params",
        "sample",
        "inputs",
        "outputs",
        "gpu",
        "nodes",
        "timeout",
        "store",
        "fallback_store",
        "publish",
    }
    return {
        "dry_run": True,
        **spec.model_dump(include=shown_fields),
        "runs": len(plan.variants),
        "providers": plan.providers,
        "files": [{"path": one_line(file.name), "size": file.size} for file in plan.selection.files],
        "requirements": spec.environment.requirements,
        "image": describe_runtime(client, spec),
        "gates": spec.gates or spec.job_gates,
        "quote": plan.quote,
        "max_run_seconds": plan.quote.max_run_seconds if plan.quote else spec.timeout,
        "batch_script": batch_script(client, plan),
        "left_to_set_up": plan.left_to_set_up,
        "notes": plan.notes,
    }
