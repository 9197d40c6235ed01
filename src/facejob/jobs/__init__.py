"""The built-in experiments. Importing this package or a job's `definition` never imports torch."""

from importlib import import_module
from pathlib import Path
from typing import Any

from facejob.jobs.definition import BuiltinJob


def builtin_names() -> list[str]:
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/definition.py"))


def builtin_job(name: str) -> BuiltinJob[Any]:
    job: BuiltinJob[Any] = import_module(f"{__name__}.{name}.definition").JOB
    return job
