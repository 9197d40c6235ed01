"""What the user asked for."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError

from facejob.base.errors import FacejobError
from facejob.base.text import nearest
from facejob.records.base import Model
from facejob.records.notice import checked_hook_url


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, os.PathLike | int | float) else value


def _as_duration(value: Any) -> Any:
    return f"{value:f}s" if type(value) in (int, float) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(lambda one: [one] if isinstance(one, str | os.PathLike) else one)]
Duration = Annotated[str, BeforeValidator(_as_duration)]
"""Such as `30m`, or a number of seconds."""


class RunRequest(Model):
    """The flags of `facejob run`. Text values in `params` are read as `-p` reads them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    job: Text = ""
    command: str | None = None
    params: Mapping[str, Any] = {}
    preset: str | None = None
    args: Texts = []
    name: Text | None = None
    tags: Texts = []
    note: Text | None = None
    extras: Texts = []
    groups: Texts = []
    ship: Texts = []
    dockerignore: bool | None = None
    inputs: dict[str, Text] = {}
    outputs: Texts = []
    exclude: Texts = []
    checkpoints: Texts = []
    on: str | None = None
    gpu: str | None = None
    store: Text | None = None
    fallback_store: Text | None = None
    secrets: Texts = []
    env: dict[str, Text] = {}
    disk: int | None = None
    memory: float | None = None
    cpus: int | None = None
    nodes: int = 1
    timeout: Duration | None = None
    grace: Duration = "60s"
    hold: Duration = "10m"
    max_cost: float | None = None
    accept_loss: bool = False
    keep: Duration | None = None
    fresh: bool = False
    spot: bool = False
    resume: str | None = None
    resume_args: str | list[Text] | None = None
    retries: int = 0
    metrics: Texts = []
    gates: Texts = []
    publish: str | None = None
    no_gate: bool = False
    notify: Annotated[str, AfterValidator(checked_hook_url)] | None = Field(None, repr=False)
    driver: str | None = None
    not_code: Sequence[Path] = ()
    """What this command writes into the project."""

    @classmethod
    def of(cls, **flags: Any) -> "RunRequest":
        try:
            return cls.model_validate({name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
        name = str(problem["loc"][0])
        if name not in cls.model_fields:
            raise FacejobError(f"a run has no flag {name}. {nearest(name, cls.model_fields)}")
        raise FacejobError(f"{name} {problem['msg'].replace('Input should', 'should')}, not {flags[name]!r}.")
