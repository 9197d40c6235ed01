"""`storage`, `runs rm`, `artifacts prune` and `cache prune`."""

from typing import Annotated

from typer import Argument, Option

from facejob.cli.commands.history import Before, Jobs, Since, Statuses, Tags, Users, Where, query_of
from facejob.cli.commands.options import Json, Store, Yes, client_for

Runs = Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Names or ids, unless filters choose them.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only show what would be deleted.")]


def storage(
    limit: Annotated[int, Option("--limit", "-n", min=0, help="How many of the largest. 0 is all.")] = 15,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Show what takes the space: runs, uploaded inputs and this machine's caches."""
    from facejob.cli.views.output import emit_json
    from facejob.cli.views.tidy import print_storage
    from facejob.runner.tidy.caches import Caches
    from facejob.runner.tidy.usage import store_usage

    with client_for(store, as_json) as client:
        usage, cached = store_usage(client), Caches(client).find(("environments", "images", "files"))
        client.reporter.close()
        if as_json:
            return emit_json({**vars(usage), "cache": [item.described() for item in cached]})
        return print_storage(usage, cached, limit or None)


def _agreed(question: str, *, yes: bool, dry_run: bool) -> bool:
    import sys

    from facejob.cli.views.output import ask

    sys.stdout.flush()
    return not dry_run and (yes or ask(question))


def remove(
    runs: Runs = None,
    tags: Tags = None,
    statuses: Statuses = None,
    jobs: Jobs = None,
    users: Users = None,
    since: Since = None,
    before: Before = None,
    where: Where = None,
    discard: Annotated[bool, Option("--discard", help="Also throw away outputs that are held on a host.")] = False,
    force: Annotated[bool, Option("--force", help="Also a run that an ended one took as an input.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Delete runs and their files."""
    from facejob.base.units import counted, size
    from facejob.cli.views.output import emit_json
    from facejob.cli.views.tidy import print_removal, showing
    from facejob.runner.tidy.removal import Removal

    query = query_of(tags, statuses, jobs, users, since, before, where)
    with client_for(store, as_json) as client:
        removal = Removal(client, discard=discard, force=force)
        removal.plan(runs or (), query)
        with showing(client, as_json=as_json):
            print_removal(removal)
        ids, total = [doomed.run.id for doomed in removal.runs], sum(doomed.size or 0 for doomed in removal.runs)
        which = f"run {ids[0]}" if len(ids) == 1 else counted(len(ids), "run")
        question = f"Delete {which} and all {'its' if len(ids) == 1 else 'their'} files ({size(total)}), for good?"
        if removed := bool(ids) and _agreed(question, yes=yes, dry_run=dry_run):
            for count, _ in enumerate(removal.carry_out(), 1):
                if len(ids) > 20:
                    client.reporter.step(f"deleting\t{count:,} of {len(ids):,}")
            client.reporter.close()
        if as_json:
            skipped = [item._asdict() for item in removal.skipped]
            one = {"run_id": ids[0]} if len(ids) == 1 else {}
            return emit_json({**one, "removed": removed, "run_ids": ids, "size": total, "skipped": skipped})
        return print(f"Removed {which}." if removed else "Nothing was removed.")


def prune_artifacts(
    runs: Runs = None,
    tags: Tags = None,
    statuses: Statuses = None,
    jobs: Jobs = None,
    users: Users = None,
    since: Since = None,
    before: Before = None,
    where: Where = None,
    keep: Annotated[int, Option(metavar="N", min=1, help="How many of each series stay.")] = 1,
    dry_run: DryRun = False,
    yes: Yes = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Delete old checkpoints, and keep the newest, the best and final models."""
    from facejob.base.units import counted, size
    from facejob.cli.views.output import emit_json
    from facejob.cli.views.tidy import print_pruning, showing
    from facejob.runner.tidy.pruning import plan_pruning

    query = query_of(tags, statuses, jobs, users, since, before, where)
    with client_for(store, as_json) as client:
        plans, skipped = plan_pruning(client, runs or (), query, keep)
        with showing(client, as_json=as_json):
            print_pruning(plans, skipped)
        total, files = sum(plan.size for plan in plans), counted(sum(len(plan.dropped) for plan in plans), "old file")
        if removed := bool(plans) and _agreed(f"Delete {files} ({size(total)}), for good?", yes=yes, dry_run=dry_run):
            for plan in plans:
                plan.carry_out()
        if as_json:
            listed = [
                {"run_id": plan.run.id, "path": entry.path, "version": entry.version, "size": entry.size}
                for plan in plans
                for entry in plan.dropped
            ]
            return emit_json(
                {"removed": removed, "files": listed, "size": total, "skipped": [s._asdict() for s in skipped]}
            )
        nothing = "Nothing was removed." if plans else "There are no old checkpoints to delete."
        return print(f"Removed {files}, which freed {size(total)}." if removed else nothing)


def prune_cache(
    kinds: Annotated[
        list[str] | None,
        Argument(metavar="[KIND]...", help="environments, images, inputs or files. The default is all."),
    ] = None,
    unfinished: Annotated[bool, Option("--unfinished", help="Also inputs whose upload has not finished.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Delete cached environments and images, and uploaded inputs that no run refers to."""
    from facejob.base.errors import FacejobError
    from facejob.base.units import size
    from facejob.cli.views.output import emit_json
    from facejob.cli.views.tidy import print_cached, showing
    from facejob.runner.tidy.caches import KINDS, Caches

    with client_for(store, as_json) as client:
        found = Caches(client, unfinished=unfinished).find(kinds or KINDS)
        with showing(client, as_json=as_json):
            print_cached(found)
        going = [item for item in found if not item.kept]
        question = f"Delete them ({size(sum(item.size for item in going))})?"
        if removed := bool(going) and _agreed(question, yes=yes, dry_run=dry_run):
            for item in going:
                try:
                    item.remove()
                except (FacejobError, OSError) as error:
                    item.kept = str(error)
                    client.reporter.note(f"{item.name} stays: {error}")
        total = sum(item.size for item in going if not item.kept)
        if as_json:
            return emit_json({"removed": removed, "items": [item.described() for item in found], "size": total})
        return print(f"Freed {size(total)}." if removed else "Nothing was removed.")
