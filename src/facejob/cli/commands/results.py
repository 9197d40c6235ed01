"""`publish` and `report`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from facejob.base import errors
from facejob.base.settings import FETCHED_FOLDER
from facejob.cli.commands.options import Gates, Json, NoGate, RunName, Store, client_for


def publish(
    run: RunName,
    repo: Annotated[str, Argument(metavar="REPO", help="OWNER/NAME on the Hugging Face Hub.")],
    gates: Gates = None,
    model: Annotated[
        list[str] | None, Option(metavar="PATH", help="The model's file or folder, where the run has several.")
    ] = None,
    include: Annotated[list[str] | None, Option(metavar="GLOB", help="Also publish these outputs.")] = None,
    no_gate: NoGate = False,
    public: Annotated[bool, Option("--public", help="Create a new repository public.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the verdict and the files.")] = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Publish a run's model to the Hub, if it passes its gate."""
    from facejob.base.units import size
    from facejob.cli.views.output import emit_json, print_fields
    from facejob.runner.publish import publish as publishing
    from facejob.runner.runs.artifacts import artifact_of
    from facejob.runner.runs.lookup import find_run

    with client_for(store, as_json) as client:
        found = find_run(client, run)
        outcome = publishing.publish(
            found,
            repo,
            gates=gates or (),
            model=model or (),
            include=include or (),
            no_gate=no_gate,
            public=public,
            dry_run=dry_run,
        )
        client.reporter.close()
        files, made = {path: artifact_of(stored) for path, stored in outcome.files.items()}, outcome.publication
        if as_json:
            where = {"commit": made and made.commit, "url": made and made.url}
            emit_json(
                {
                    "run_id": found.id,
                    "repo": repo,
                    "passed": outcome.passed,
                    "gates": outcome.verdicts,
                    "files": [asdict(file) | {"repo_path": path} for path, file in files.items()],
                    **where,
                }
            )
        else:
            verb = "was published" if made else "would be published" if outcome.passed else "is not published"
            print(f"Run {found.id} {verb} to {repo}{f': {outcome.objection}' if outcome.objection else ''}.")
            print_fields(
                [
                    *(
                        ("gate", f"{'passed' if v.passed else 'MISSED'} {v.gate} ({v.detail})")
                        for v in outcome.verdicts
                    ),
                    *(
                        ("file", f"{path} ({size(file.size)}{f', from {file.path}' * (file.path != path)})")
                        for path, file in files.items()
                        if outcome.passed
                    ),
                    ("file", outcome.passed and outcome.adds_card and "README.md (a generated card)"),
                    ("commit", made and made.url),
                ]
            )
    raise Exit(errors.Exit.SUCCEEDED if outcome.passed else errors.Exit.GATE_MISSED)


def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Runs, or the id of a sweep.")],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE")] = Path(FETCHED_FOLDER, "report.html"),
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Compare runs in one self-contained HTML file."""
    from facejob.base.text import one_line
    from facejob.cli.views.output import emit_json
    from facejob.reports.page import write_report

    with client_for(store, as_json) as client:
        page = write_report(client, runs)
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
        return emit_json({"out": one_line(out)}) if as_json else print(f"Wrote {one_line(out)}.")
