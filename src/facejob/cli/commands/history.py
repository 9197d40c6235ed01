"""`runs list`, `runs edit` and `runs diff`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from facejob.base.errors import FacejobError
from facejob.cli.commands.options import Json, RunName, Store, client_for

if TYPE_CHECKING:
    from facejob.runner.history.query import Query

Tags = Annotated[list[str] | None, Option("--tag", metavar="TAG", help="Only runs that have it.")]
Statuses = Annotated[list[str] | None, Option("--status", metavar="STATUS", help="Such as failed,lost.")]
Jobs = Annotated[list[str] | None, Option("--job", metavar="JOB", help="Such as train.py.")]
Users = Annotated[list[str] | None, Option("--user", metavar="NAME", help="Who started it.")]
Since = Annotated[str | None, Option("--since", metavar="TIME", help="Such as 12h, 3d or 2027-01-31.")]
Before = Annotated[str | None, Option("--before", metavar="TIME", help="Older than that, such as 30d.")]
Where = Annotated[
    list[str] | None, Option("--where", metavar="EXPR", help="Of a metric or parameter, such as 'accuracy>0.9'.")
]
_SHOWN = 20


def query_of(
    tags: Tags,
    statuses: Statuses,
    jobs: Jobs,
    users: Users,
    since: Since,
    before: Before,
    where: Where,
    sort: str | None = None,
) -> "Query":
    from facejob.runner.history.query import Query

    return Query(
        tags=tags or (),
        statuses=statuses or (),
        jobs=jobs or (),
        users=users or (),
        since=since,
        before=before,
        where=where or (),
        sort=sort,
    )


def list_runs(
    file: Annotated[Path | None, Argument(metavar="[CSV_FILE]", hidden=True)] = None,
    tags: Tags = None,
    statuses: Statuses = None,
    jobs: Jobs = None,
    users: Users = None,
    since: Since = None,
    before: Before = None,
    where: Where = None,
    sort: Annotated[str | None, Option(metavar="METRIC[:min|max]", help="Best first.")] = None,
    columns: Annotated[
        list[str] | None, Option(metavar="A,B", help="Metrics, parameters, or name, tags, user, args, cost and so on.")
    ] = None,
    limit: Annotated[
        int | None, Option("--limit", "-n", min=0, help=f"How many: {_SHOWN}, or with --csv all. 0 is all.")
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, or write it to a file that is named next.")] = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """List the newest runs and any that still have a host, or those that match."""
    from facejob.base.text import one_line
    from facejob.base.units import counted
    from facejob.cli.views import run_table
    from facejob.cli.views.output import emit_json, tell
    from facejob.runner.history import listing

    if file and not as_csv:
        raise FacejobError(f"`runs list` takes filters, such as --tag {file} or --job {file}, and no argument.")
    if as_csv and as_json and not file:
        raise FacejobError("give either --csv or --json.")
    query = query_of(tags, statuses, jobs, users, since, before, where, sort)
    with client_for(store, as_json) as client:
        limit = (0 if as_csv else _SHOWN) if limit is None else limit
        found = listing.list_runs(client, query, limit or None)
        receipts = listing.receipts_of(client, found.runs) if as_json else []
        chosen = run_table.named_columns(client, columns, found) if columns else None
        client.reporter.close()
        if as_csv:
            text = run_table.as_csv(found.runs, chosen)
            if not file:
                sys.stdout.write(text)
            else:
                file.write_text(text, "utf-8", newline="")
                tell(f"wrote {counted(len(found.runs), 'run')} to {one_line(file)}.")
        if as_json:
            emit_json([receipt.model_dump(exclude={"artifacts", "packages", "published"}) for receipt in receipts])
        elif found.runs and not as_csv:
            run_table.print_runs(found.runs, chosen or run_table.default_columns(found, query))
        elif found.among and not as_csv:
            print(f"None of the {counted(len(found.among), 'run')} in {client.store_url} matches.")
        elif not as_csv:
            print(f"There are no runs in {client.store_url}. Try: facejob run face_or_not --preset sample")
        if found.matches and found.matches > len(found.runs):
            tell(f"these are {len(found.runs):,} of {found.matches:,} runs. `--limit 0` shows all.")


def edit(
    run: RunName,
    name: Annotated[str | None, Option(metavar="TEXT", help="Its new name. '' removes it.")] = None,
    tags: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="Add a tag.")] = None,
    untags: Annotated[list[str] | None, Option("--untag", metavar="TAG", help="Remove a tag.")] = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="Its new note. '' removes it.")] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Change a run's name, tags or note."""
    from facejob.cli.views.output import emit_json, print_fields
    from facejob.runner.runs.labels import edit_labels
    from facejob.runner.runs.lookup import find_run

    if name is None and note is None and not tags and not untags:
        raise FacejobError("say what to change: --name, --tag, --untag or --note.")
    with client_for(store, as_json) as client:
        found = find_run(client, run)
        labels = edit_labels(found, name=name, tags=tags or (), untags=untags or (), note=note)
        if as_json:
            return emit_json({"run_id": found.id, **labels.model_dump(exclude={"format"})})
        print(f"Run {found.id}" + " has no name, tags or note." * (not (labels.name or labels.tags or labels.note)))
        return print_fields([("name", labels.name), ("tags", ", ".join(labels.tags)), ("note", labels.note)])


def diff(
    a: Annotated[str, Argument(metavar="A", help="A run.")],
    b: Annotated[str, Argument(metavar="B", help="Another.")],
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Show how two runs differ: parameters, arguments, code, packages, inputs and metrics."""
    from facejob.cli.views.diff import print_diff
    from facejob.cli.views.output import emit_json
    from facejob.runner.history.diff import diff_runs
    from facejob.runner.runs.lookup import find_run

    with client_for(store, as_json) as client:
        found = diff_runs(find_run(client, a), find_run(client, b))
        return emit_json(found) if as_json else print_diff(found, a, b)
