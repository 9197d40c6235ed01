"""Built-in jobs as ordinary ones: their source is shipped like a user's."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import ValidationError

import facejob
from facejob.base.errors import FacejobError
from facejob.base.text import nearest
from facejob.images.selection import Selection
from facejob.jobs import builtin_job
from facejob.jobs.definition import BuiltinJob, JobError
from facejob.records.spec import Environment
from facejob.runner.plan.jobs.job import Job, LocalInputs, Variant
from facejob.runner.plan.jobs.project import ProjectJob
from facejob.runner.plan.request import RunRequest


def builtin(request: RunRequest) -> Job:
    job = builtin_job(request.job)
    if request.args:
        raise FacejobError(f"{job.name} takes -p KEY=VALUE, not arguments such as {request.args[0]}.")
    if request.preset and request.preset not in job.presets:
        raise FacejobError(f"{job.name} has no preset {request.preset}. {nearest(request.preset, job.presets)}")

    def variant(typed: Mapping[str, Any], inputs: LocalInputs) -> Variant:
        for name in inputs:
            if not any(fnmatchcase(name, accepted) for accepted in job.inputs):
                raise FacejobError(f"{job.name} takes no input called {name}. {nearest(name, job.inputs)}")
        params = _params(job, {**job.presets.get(request.preset or "", {}), **typed})
        with reporting_job_errors():
            job.check(params, inputs)

        def probe() -> None:
            with reporting_job_errors():
                job.probe(params, inputs)

        command = ["python", "-m", f"facejob.jobs.{job.name}"]
        return Variant(command, params.model_dump(mode="json"), job.outputs(params), job.is_sample(params), probe)

    return Job(
        name=job.name,
        root=None,
        select=lambda _: source_of([job.name, *job.uses]),
        environment=Environment(requirements=tuple(job.requirements)),
        dependencies_from="the job",
        variant=variant,
        declared=ProjectJob(gate=list(job.gates), publish_files=list(job.published)),
    )


@contextmanager
def reporting_job_errors() -> Iterator[None]:
    try:
        yield
    except JobError as error:
        raise FacejobError(str(error)) from None


def source_of(names: Sequence[str]) -> Selection:
    package, selection = Path(facejob.__file__).parent, Selection()
    globs = ("__init__.py", "jobs/*.py", "jobs/common/**/*.py", *(f"jobs/{name}/**/*.py" for name in names))
    for path in sorted(path for glob in globs for path in package.glob(glob)):
        selection.add(str(path.relative_to(package.parent)), str(path), path.stat())
    return selection


def _params(job: BuiltinJob[Any], typed: Mapping[str, Any]) -> Any:
    fields = job.params.model_fields
    values = {}
    for key, value in typed.items():
        name = key.replace("-", "_")
        if name not in fields:
            raise FacejobError(f"{job.name} has no parameter {key}. {nearest(name, fields)}")
        values[name] = _reading(value, fields[name].annotation)
    try:
        return job.params.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        said = problem["msg"].replace("Input should", "it should").removeprefix("Value error, ").rstrip(".")
        name = str(problem["loc"][0]) if problem["loc"] else ""
        subject = f"-p {name}={typed.get(name, values.get(name))}" if name else "the parameters"
        raise FacejobError(f"{subject}: {said}. See `facejob jobs show {job.name}`.") from None


def _reading(value: Any, annotation: Any) -> Any:
    """The first of text, JSON and a list with commas that the parameter's type accepts."""
    if not isinstance(value, str):
        return value
    from pydantic import TypeAdapter

    adapter = TypeAdapter(annotation)
    for read in str, json.loads, lambda text: [part.strip() for part in text.split(",")]:
        with suppress(ValueError):
            return adapter.validate_python(read(value))
    return value


def describe_parameters(job: BuiltinJob[Any]) -> Sequence[dict[str, Any]]:
    schema, defaults = job.params.model_json_schema()["properties"], job.params().model_dump(mode="json")
    return [
        {
            "name": name,
            "default": defaults[name],
            "choices": about.get("enum"),
            "description": about.get("description", ""),
        }
        for name, about in schema.items()
    ]
