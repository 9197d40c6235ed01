"""What the user asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class RunRequest:
    """The flags of `facejob run`. Text values in `params` are read as `-p` reads them."""

    job: str
    params: Mapping[str, Any] = field(default_factory=dict)
    preset: str | None = None
    args: Sequence[str] = ()
    inputs: Mapping[str, str] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    exclude: Sequence[str] = ()
    checkpoints: Sequence[str] = ()
    on: str | None = None
    gpu: str | None = None
    store: str | None = None
    fallback_store: str | None = None
    secrets: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    disk: int | None = None
    memory: float | None = None
    timeout: str | None = None
    grace: str = "60s"
    hold: str = "10m"
    max_cost: float | None = None
    accept_loss: bool = False
    resume: str | None = None
    resume_args: str | Sequence[str] | None = None
    retries: int = 0
    gates: Sequence[str] = ()
    publish: str | None = None
    no_gate: bool = False
    not_code: Sequence[Path] = ()
    """What this command writes into the project."""
