"""A job's side of the job contract: parameters and inputs in, metrics out."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from facejob.jobs.definition import BuiltinJob, JobError, Params

INPUT_PREFIX = "FACEJOB_INPUT_"


def run_job(job: BuiltinJob[Params], main: Callable[[Params], None]) -> None:
    params = job.params.model_validate_json(os.environ.get("FACEJOB_PARAMS", "{}"))
    try:
        job.check(params, inputs())
        main(params)
    except JobError as error:
        sys.exit(f"error: {error}")


def inputs() -> dict[str, Path]:
    return {
        name.removeprefix(INPUT_PREFIX).lower(): Path(value)
        for name, value in sorted(os.environ.items())
        if name.startswith(INPUT_PREFIX)
    }


def scratch() -> Path:
    return Path(os.environ["FACEJOB_SCRATCH"])


@contextmanager
def replacing(path: Path | str) -> Iterator[Path]:
    """Yield a temporary path and rename it into place, so that a kill never leaves half a file."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".partial-{target.name}")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path | str, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path | str, value: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")
