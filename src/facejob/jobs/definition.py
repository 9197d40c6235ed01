"""How a built-in job describes itself to the runner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict


class JobError(Exception):
    """Bad input. The message names the cause and the next step, and is shown without a traceback."""


class JobParams(BaseModel):
    """Base of a job's `-p` values. Every field has a default and a description."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())


Params = TypeVar("Params", bound=JobParams)

Inputs = Mapping[str, Path | None]
"""The inputs given, by name. The path is None for one that is not on this machine."""


@dataclass(frozen=True, kw_only=True)
class BuiltinJob(Generic[Params]):
    """A job that runs as `python -m facejob.jobs.<name>`, shipped with `facejob.jobs.common`."""

    name: str
    summary: str
    params: type[Params]
    requirements: Sequence[str]
    outputs: Callable[[Params], Sequence[str]]
    """Globs that must match a non-empty file when the job ends."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """What each accepted input is. A name may be a glob, such as `fit*`."""
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    is_sample: Callable[[Params], bool] = lambda _: False
    """True when the run uses sample or synthetic data, so that its figures are not results."""
    check: Callable[[Params, Inputs], None] = lambda _params, _inputs: None
    """Raises JobError for what can be seen quickly and without torch, before a host is started."""
    probe: Callable[[Params, Inputs], None] = lambda _params, _inputs: None
    """The same for slower checks, such as reaching a data set. A dry run and the host skip it."""
    gates: Sequence[str] = ()
    published: Sequence[str] = ()
    """Globs of the outputs that `facejob publish` sends by default: never photos or optimiser state."""
    expected_gpu_minutes: float = 10
    timeout: str = "1h"
    """The limit on a rented host."""
