"""How a built-in job describes itself to the runner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict


class JobError(Exception):
    """Bad input. The message names the cause and the next step, and is shown without a traceback."""


class JobParams(BaseModel):
    """Base of a job's `-p` values. Every field has a default and a description."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())


Precision = Literal["auto", "fp32", "tf32", "bf16", "fp16"]
PRECISION = "Of training. `auto` is bf16 where the hardware has it, fp16 with loss scaling on other GPUs, else fp32."
EXPORT_ONNX = "Also write the model as ONNX, checked under onnxruntime."

IMAGES = ("numpy>=1.26", "pillow>=10.1", "pillow-heif>=0.18", "pydantic>=2.10")
"""What every job requires."""
TO_EXPORT_ONNX = ("onnx>=1.16", "onnxruntime>=1.18", "onnxscript>=0.5", "torch>=2.9")

Params = TypeVar("Params", bound=JobParams)

Inputs = Mapping[str, Path | None]
"""The inputs given, by name. The path is None for one that is not on this machine."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a run takes, if it doesn't stop early."""

    gpu_seconds: float = 0
    """On one A100."""
    images: int = 0
    """That it decodes."""
    other_seconds: float = 0
    disk_bytes: float = 0
    """Beside its inputs."""
    gpu_bytes: float = 0
    most_gpus: int = 1
    """That it can keep busy, over all nodes."""


@dataclass(frozen=True, kw_only=True)
class BuiltinJob(Generic[Params]):
    """A job that runs as `python -m facejob.jobs.<name>`, shipped with `facejob.jobs.common`."""

    name: str
    summary: str
    params: type[Params]
    requirements: Sequence[str]
    requirements_to_read: Callable[[Params, Inputs], Sequence[str]] = lambda _params, _inputs: ()
    """What only some inputs require."""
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
    needs: Callable[[Params, Inputs], Needs]
    uses: Sequence[str] = ()
    """Other packages of `facejob.jobs` that are shipped with it."""
