"""The jobs in facejob.toml."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, PositiveFloat, PositiveInt, ValidationError

from facejob.base.errors import FacejobError
from facejob.base.settings import read_toml
from facejob.base.text import nearest
from facejob.records.base import Model
from facejob.runner.plan.jobs.commands import check_typing

_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Texts = Annotated[list[str], _ONE_OR_MORE]
PathText = Annotated[str, AfterValidator(lambda text: text.strip().replace("\\", "/"))]
Paths = Annotated[list[PathText], _ONE_OR_MORE]


class ProjectJob(Model):
    model_config = ConfigDict(extra="forbid", strict=True)

    command: str | list[str] | None = None
    script: PathText | None = None
    description: str = ""
    params: dict[str, Any] = {}
    requirements: Texts | None = None
    extras: Texts = []
    groups: Texts = []
    ship: Paths = []
    dockerignore: bool | None = None
    apt: Texts = []
    base_image: str | None = None
    dockerfile: PathText | None = None
    inputs: dict[str, str] = {}
    outputs: Paths = []
    exclude: Paths = []
    checkpoints: Paths = []
    resume_args: str | list[str] = []
    env: dict[str, str | int | float] = {}
    secrets: Texts = []
    gpu: str | None = None
    disk: PositiveInt | None = None
    memory: PositiveFloat | None = None
    timeout: str | None = None
    metrics: Paths = []
    gate: Texts = []
    publish_files: Paths = []


def project_jobs(path: Path) -> dict[str, ProjectJob]:
    tables = read_toml(path).get("jobs", {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise FacejobError(f"in {path}, each job must be a table of its own: [jobs.NAME].")
    return {name: _job(table, f"in {path}, jobs.{name}") for name, table in tables.items()}


def _job(table: dict[str, Any], where: str) -> ProjectJob:
    if unknown := [key for key in table if key not in ProjectJob.model_fields]:
        raise FacejobError(f"{where} has the unknown key {unknown[0]}. {nearest(unknown[0], ProjectJob.model_fields)}")
    try:
        job = ProjectJob.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
        key, wanted = problem["loc"][0], problem["msg"].replace("Input should", "should")
        raise FacejobError(f"{where}.{key} {wanted}, not {table[str(key)]!r}.") from None
    if bool(job.command) == bool(job.script):
        raise FacejobError(f"{where} needs either command or script.")
    if job.base_image and job.dockerfile:
        raise FacejobError(f"{where} has both base_image and dockerfile. Keep one.")
    if bad := [name for name in job.apt if not re.fullmatch(r"[a-z0-9][\w.+:=~-]*", name)]:
        raise FacejobError(f"{where}.apt has {bad[0]!r}, which is not one package's name.")
    for key in "command", "resume_args":
        if isinstance(line := getattr(job, key), str):
            check_typing(line, f"{where}.{key}")
    return job
