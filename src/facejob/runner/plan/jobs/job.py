"""A job, whichever way it was named."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from facejob.images.selection import Selection
from facejob.records.spec import Environment, Input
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
    """The folder that it starts in. None for a built-in job."""
    workdir: str = ""
    """That folder's path within the code."""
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
    working_disk_gb: int = 0
    earlier_inputs: Sequence[Input] = ()
    """Those of the run that it repeats."""

    def placed(self, glob: str, *, inputs: Sequence[str] = (), anywhere: bool = False) -> str:
        """A glob that starts where the job does, as one that starts at the top of the code."""
        stays = not self.workdir or glob.startswith(("/", "~")) or (anywhere and "/" not in glob.rstrip("/"))
        stays = stays or glob.removeprefix("./").partition("/")[0] in inputs
        return glob if stays else posixpath.normpath(f"{self.workdir}/{glob}")
