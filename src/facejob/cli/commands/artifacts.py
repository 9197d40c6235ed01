"""`artifacts`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from facejob.base.settings import FETCHED_FOLDER
from facejob.cli.commands.options import Json, RunName, Store, client_for

Out = Annotated[Path | None, Option("--out", "-o", metavar="DIR", help=f"The default is {FETCHED_FOLDER}/RUN.")]


def list_files(run: RunName, store: Store = None, as_json: Json = False) -> None:
    """List every stored version of a run's files."""
    from facejob.base.units import size
    from facejob.cli.views.output import emit_json, print_table
    from facejob.runner.runs.artifacts import listed, stored_versions
    from facejob.runner.runs.lookup import find_run

    with client_for(store, as_json) as client:
        found = find_run(client, run)
        files = listed(stored_versions(found))
        if as_json:
            return emit_json(files)
        if not files:
            return print(f"Run {found.id} has no stored files.")
        rows = (
            [
                f.path,
                f.version,
                size(f.size),
                f.sha256[:16],
                "unfinished"
                if not f.complete
                else "deleted"
                if f.deleted
                else "inherited"
                if f.inherited
                else "complete",
            ]
            for f in files
        )
        return print_table(["PATH", "VERSION", "SIZE", "SHA-256", "STATE"], rows, ["VERSION", "SIZE"])


def get(
    run: RunName,
    paths: Annotated[
        list[str] | None, Argument(metavar="[PATH]...", help="Files, folders or globs. The default is all.")
    ] = None,
    out: Out = None,
    version: Annotated[int | None, Option(metavar="N", help="Instead of the newest complete one.")] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Fetch a run's files, checking their hashes."""
    from facejob.base.text import one_line, some
    from facejob.base.units import counted, size
    from facejob.cli.views.output import emit_json
    from facejob.runner.runs.artifacts import fetch
    from facejob.runner.runs.lookup import find_run

    with client_for(store, as_json) as client:
        found = find_run(client, run)
        out = out or Path(FETCHED_FOLDER, found.id)
        fetched = fetch(found, out, paths or (), version)
        files = [*fetched.written, *fetched.already_right]
        if suspect := [entry.path for entry in files if not entry.complete]:
            client.reporter.note(f"the job may not have finished saving {some(suspect)}.")
        if as_json:
            listed = [{"path": e.path, "size": e.size, "sha256": e.sha256, "version": e.version} for e in files]
            return emit_json(
                {"run_id": found.id, "out": one_line(out), "files": listed, "written": len(fetched.written)}
            )
        skipped = f"; {len(fetched.already_right):,} were there already" if fetched.already_right else ""
        total = size(sum(entry.size for entry in files))
        return print(
            f"{counted(len(files), 'file')} ({total}) in {one_line(out)}, all matching their SHA-256{skipped}."
        )


def verify(run: RunName, store: Store = None, as_json: Json = False) -> None:
    """Read every stored version back and check its hash."""
    from facejob.base.units import counted, size
    from facejob.cli.views.output import emit_json
    from facejob.runner.runs.artifacts import fetch
    from facejob.runner.runs.lookup import find_run

    with client_for(store, as_json) as client:
        found = find_run(client, run)
        checked = fetch(found, None).written
        total = sum(entry.size for entry in checked)
        if as_json:
            return emit_json({"run_id": found.id, "verified": len(checked), "size": total})
        return print(
            f"{counted(len(checked), 'stored version')} ({size(total)}) read back, all matching their SHA-256."
        )


def code(run: RunName, out: Out = None, store: Store = None, as_json: Json = False) -> None:
    """Fetch the exact code that a run was given."""
    from facejob.base.text import one_line
    from facejob.base.units import counted
    from facejob.cli.views.output import emit_json
    from facejob.runner.runs.artifacts import fetch_code
    from facejob.runner.runs.lookup import find_run

    with client_for(store, as_json) as client:
        found = find_run(client, run)
        out = out or Path(FETCHED_FOLDER, f"{found.id}-code")
        count = fetch_code(found, out)
        if as_json:
            return emit_json({"run_id": found.id, "out": one_line(out), "sha256": found.spec.code.sha256})
        return print(f"{counted(count, 'file')} of code in {one_line(out)}.")
