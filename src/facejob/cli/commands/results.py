"""`publish`, `report` and `ui`."""

import sys
from contextlib import suppress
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


def ui(
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="On 127.0.0.1. The default is a free one.")] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the URL.")] = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """See runs, curves, logs, files and costs in a browser."""
    import os
    import webbrowser

    from facejob.base.settings import load_settings
    from facejob.base.threads import in_background
    from facejob.cli.views.billing import mention_hosts
    from facejob.cli.views.output import emit_json, tell
    from facejob.reports.ui.server import Server
    from facejob.runner.client import Client

    client = Client(load_settings(store=store))
    with Server(client, port) as server, suppress(KeyboardInterrupt):
        emit_json({"url": server.url}) if as_json else print(server.url)
        sys.stdout.flush()
        tell(f"showing {client.store_url}. Whoever has this URL can read and cancel its runs. Ctrl-C stops it.")
        # With no display, a text browser would take the terminal.
        has_display = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if has_display and sys.stdout.isatty() and not no_browser:
            in_background(lambda: webbrowser.open(server.url_for_one_visit()))
        server.serve_forever()
    mention_hosts(client)
