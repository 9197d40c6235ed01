"""The Python API. Import these from `facejob`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.settings import load_settings
from facejob.records.receipt import Receipt
from facejob.runner.client import Client
from facejob.runner.drive.driver import take_over
from facejob.runner.drive.start import run_job
from facejob.runner.plan.plan import Plan
from facejob.runner.plan.request import RunRequest
from facejob.runner.runs import artifacts
from facejob.runner.runs.lookup import find_run
from facejob.runner.runs.receipt import current_receipt
from facejob.runner.runs.run import Run

PathLike = str | os.PathLike[str]


def run(job: PathLike = "", *, detach: bool = False, yes: bool = False, **flags: Any) -> Receipt:
    """Run a job to its end. `flags` are those of `facejob run`, as fields of `RunRequest`.

    A job that fails gives a receipt. What stops a run from starting raises FacejobError.
    """

    def confirm(_: Plan) -> bool:
        if not yes:
            raise FacejobError("this run rents a host. Pass yes=True, and perhaps max_cost.")
        return True

    request = RunRequest.of(job=job, **flags)
    client = Client(load_settings(store=request.store, fallback_store=request.fallback_store))
    return _published(run_job(client, request, confirm, detach=detach))


def _published(ended: Receipt) -> Receipt:
    if ended.publish_failure:
        raise FacejobError(ended.publish_failure.error)
    return ended


def _find(run: str | Receipt, store: PathLike | None) -> Run:
    client = Client(load_settings(store=os.fspath(store) if store else None))
    return find_run(client, run if isinstance(run, str) else run.run_id)


def wait(run: str | Receipt, *, store: PathLike | None = None) -> Receipt:
    """Wait for a run to end, and carry out its retries and publishing."""
    return _published(take_over(_find(run, store)))


def receipt(run: str | Receipt, *, store: PathLike | None = None) -> Receipt:
    """Where a run stands now."""
    return current_receipt(_find(run, store))


def fetch(
    run: str | Receipt,
    out: PathLike,
    paths: Sequence[str] = (),
    *,
    version: int | None = None,
    store: PathLike | None = None,
) -> list[Path]:
    """Download a run's files, hash-checked, and return where they are."""
    fetched = artifacts.fetch(_find(run, store), Path(out), [paths] if isinstance(paths, str) else paths, version)
    return sorted(Path(out, entry.name) for entry in (*fetched.written, *fetched.already_right))
