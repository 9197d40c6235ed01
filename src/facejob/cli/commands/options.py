"""Options that several commands share, and the client that they make."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from facejob.runner.client import Client
    from facejob.runner.reporter import Reporter

RunName = Annotated[str, Argument(metavar="RUN", help="A name, an id, its start, or `last`.")]
JobName = Annotated[
    str,
    Argument(
        metavar="JOB",
        help="A built-in job, train.py, .py::function, .sh or .ipynb, or a job in facejob.toml.",
    ),
]
Store = Annotated[
    str | None,
    Option("--store", metavar="URL", help="A folder, s3://BUCKET/PREFIX or hf://buckets/OWNER/NAME."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Don't ask.")]
Gates = Annotated[
    list[str] | None,
    Option("--gate", metavar="EXPR", help="Such as 'test_accuracy>=0.95'. Replaces the job's own."),
]
NoGate = Annotated[bool, Option("--no-gate", help="Publish although there is no gate.")]


@contextmanager
def client_for(store: str | None, as_json: bool, fallback_store: str | None = None) -> Iterator["Client"]:
    """Progress goes to the terminal while it is open. Afterwards, any host that may be billing is named."""
    from facejob.base.settings import load_settings
    from facejob.cli.views.billing import mention_hosts
    from facejob.runner.client import Client

    reporter = _reporter(logs_to_stdout=not as_json)
    client = Client(load_settings(store=store, fallback_store=fallback_store), reporter)
    try:
        yield client
    finally:
        reporter.close()
        mention_hosts(client)


def _reporter(*, logs_to_stdout: bool) -> "Reporter":
    if sys.stderr.isatty() and (sys.stdout.isatty() or not logs_to_stdout) and os.environ.get("TERM") != "dumb":
        from facejob.cli.views.live import LiveReporter

        return LiveReporter()
    from facejob.cli.views.progress import PlainReporter

    return PlainReporter(logs_to_stdout=logs_to_stdout)
