"""A job, whichever way it was named."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from facejob.images.selection import Selection
from facejob.records.spec import Environment
from facejob.runner.plan.jobs.project import ProjectJob

LocalInputs = Mapping[str, Path | None]


@dataclass(frozen=True)
class Variant:
    """The job with one set of parameters."""

    command: list[str]
    params: dict[str, Any]
    outputs: Sequence[str] = ()
    sample: bool = False
    probe: Callable[[], None] = lambda: None
    """Checks that are too slow for a dry run."""


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    root: Path | None
    """The folder that its code comes from. None for a built-in job."""
    select: Callable[[Sequence[Path]], Selection]
    """Its code, without those paths."""
    environment: Environment
    dependencies_from: str
    variant: Callable[[Mapping[str, Any], LocalInputs], Variant]
    """Raises for wrong parameters or inputs."""
    declared: ProjectJob = field(default_factory=ProjectJob)
    python_path: Sequence[str] = ()
    rented_timeout: str = "1h"
    expected_minutes: float | None = None
