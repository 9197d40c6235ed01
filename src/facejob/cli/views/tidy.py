"""What takes space, and what is about to be deleted."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from typing import TYPE_CHECKING

from facejob.base.text import one_line, some
from facejob.base.units import counted, size
from facejob.cli.views.output import print_table, styled

if TYPE_CHECKING:
    from facejob.runner.client import Client
    from facejob.runner.tidy.caches import Cached
    from facejob.runner.tidy.choosing import Skipped
    from facejob.runner.tidy.pruning import Pruning
    from facejob.runner.tidy.removal import Removal
    from facejob.runner.tidy.usage import StoreUsage


@contextmanager
def showing(client: "Client", *, as_json: bool) -> Iterator[None]:
    """Whoever is asked must see it, even when stdout is JSON."""
    client.reporter.close()
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        yield


def print_storage(usage: "StoreUsage", cached: Sequence["Cached"], limit: int | None) -> None:
    def heading(title: str, total: int) -> None:
        print(styled(f"{one_line(title)}: {size(total)}", "bold"))

    def rest(sizes: Sequence[int], noun: str) -> None:
        if limit and (others := sizes[limit:]):
            print(f"and {counted(len(others), f'more {noun}')}: {size(sum(others))}")

    heading(f"{counted(len(usage.runs), 'run')} in {usage.store}", sum(run.size for run in usage.runs))
    if usage.runs:
        rows = (
            [
                r.run_id,
                r.name or "",
                r.status or "no record",
                r.job or "",
                *map(size, (r.size, r.files, r.logs, r.code)),
            ]
            for r in usage.runs[:limit]
        )
        sizes = ["SIZE", "FILES", "LOG", "CODE"]
        print_table(["RUN", "NAME", "STATUS", "JOB", *sizes], rows, sizes)
        rest([run.size for run in usage.runs], "run")
    print()
    heading(counted(len(usage.inputs), "uploaded input"), sum(given.size for given in usage.inputs))
    if usage.inputs:
        rows = (
            [_short(given.prefix), size(given.size), some(given.used_by, 2) or "no run", some(given.sources, 2)]
            for given in usage.inputs[:limit]
        )
        print_table(["INPUT", "SIZE", "USED BY", "FROM"], rows, ["SIZE"])
        rest([given.size for given in usage.inputs], "input")
    print()
    heading("Caches on this machine", sum(item.size for item in cached))
    if counts := Counter(item.kind for item in cached):
        totals = {kind: size(sum(item.size for item in cached if item.kind == kind)) for kind in counts}
        print_table(["CACHE", "COUNT", "SIZE"], ([k, counts[k], totals[k]] for k in counts), ["COUNT", "SIZE"])
    print("\nFree some: facejob runs rm, facejob artifacts prune, facejob cache prune")


def _short(name: str) -> str:
    return name[:19] if name.startswith("inputs/") else name


def print_removal(removal: "Removal") -> None:
    rows = [
        [
            run.id,
            (summary.name if summary else run.spec.name) or "",
            summary.status if summary else "",
            run.spec.job,
            run.spec.user or "",
            datetime.fromtimestamp(min(max(run.spec.created_at, 0), 2**33)).strftime("%Y-%m-%d %H:%M"),
            "" if total is None else size(total),
        ]
        for run, summary, total in removal.runs
    ]
    if rows:
        print_table(["RUN", "NAME", "STATUS", "JOB", "USER", "STARTED", "SIZE"], rows, ["SIZE"])
    elif not removal.skipped:
        print("No run matches.")
    _print_skipped(removal.skipped)


def print_pruning(plans: Sequence["Pruning"], skipped: Sequence["Skipped"]) -> None:
    from facejob.agent.file_kinds import is_model_name

    for plan in plans:
        kept = {entry.path for entry in plan.kept.files}
        models = sorted(filter(is_model_name, kept))
        stays = f" It keeps {one_line(some(models, 8))}." if models else ""
        print(f"Run {plan.run.id} would be {size(plan.size)} smaller.{stays}")
        rows = [
            [entry.path + f" (version {entry.version})" * (entry.path in kept), size(entry.size)]
            for entry in sorted(plan.dropped, key=lambda entry: entry.path)
        ]
        if rows:
            print_table(["DELETE", "SIZE"], rows, ["SIZE"])
        print()
    _print_skipped(skipped)


def _print_skipped(skipped: Iterable["Skipped"]) -> None:
    for _, why in skipped:
        print(f"Left alone: {one_line(why)}")


def print_cached(found: Sequence["Cached"]) -> None:
    if going := [[item.kind, _short(item.name), size(item.size)] for item in found if not item.kept]:
        print_table(["KIND", "DELETE", "SIZE"], going, ["SIZE"])
    for item in found:
        if item.kept:
            print(one_line(f"Left alone: {_short(item.name)}, since {item.kept}."))
