"""`jobs` and `image`."""

from typing import Annotated, Any

from typer import Option

from facejob.base.errors import FacejobError
from facejob.cli.commands.options import JobName, Json, client_for

Gpu = Annotated[bool, Option("--gpu", help="With PyTorch's CUDA build, on the default base.")]


def list_jobs(as_json: Json = False) -> None:
    """List the built-in jobs and those in facejob.toml."""
    from facejob.base.settings import project_file
    from facejob.cli.views.output import emit_json, print_table
    from facejob.jobs import builtin_job, builtin_names
    from facejob.runner.plan.jobs.project import project_jobs

    path = project_file()
    summaries = {name: builtin_job(name).summary for name in builtin_names()}
    own = project_jobs(path) if path else {}
    summaries |= {name: job.description or job.script or str(job.command) for name, job in own.items()}
    with client_for(None, as_json):
        if as_json:
            return emit_json(
                [{"name": name, "summary": text, "builtin": name not in own} for name, text in summaries.items()]
            )
        return print_table(["JOB", "SUMMARY"], summaries.items())


def show(job: JobName, as_json: Json = False) -> None:
    """Show a job's parameters, inputs and outputs."""
    from facejob.base.text import one_line
    from facejob.cli.views.output import emit_json, print_fields, print_table
    from facejob.jobs import builtin_job
    from facejob.reports.tables import shown
    from facejob.runner.plan.jobs.builtin import describe_parameters
    from facejob.runner.plan.plan import resolve_job
    from facejob.runner.plan.request import RunRequest

    resolved = resolve_job(RunRequest(job=job))
    declared = resolved.declared
    about: dict[str, Any] = {
        "name": resolved.name,
        "summary": declared.description,
        "params": [{"name": n, "default": v, "choices": None, "description": ""} for n, v in declared.params.items()],
        "presets": {},
        "inputs": declared.inputs,
        "outputs": declared.outputs,
        "gates": declared.gate,
        "requirements": resolved.environment.requirements,
    }
    if resolved.root is None:
        own = builtin_job(job)
        about |= {"summary": own.summary, "params": describe_parameters(own), "presets": own.presets}
        about |= {"inputs": own.inputs, "outputs": own.outputs(own.params())}
    with client_for(None, as_json):
        if as_json:
            return emit_json(about)
        print(one_line(f"{about['name']}: {about['summary']}".removesuffix(": ")))
        print_fields(
            [
                *(("input", f"{name}: {text}") for name, text in about["inputs"].items()),
                *(
                    ("preset", f"{name}: {' '.join(f'{k}={shown(v)}' for k, v in values.items())}")
                    for name, values in about["presets"].items()
                ),
                *(
                    (name, ", ".join(about[key]))
                    for name, key in [("outputs", "outputs"), ("gate", "gates"), ("needs", "requirements")]
                ),
            ]
        )
        rows = [
            [
                p["name"],
                shown(p["default"]),
                p["description"] + f" One of: {', '.join(map(str, p['choices'] or ()))}." * bool(p["choices"]),
            ]
            for p in about["params"]
        ]
        return print_table(["PARAMETER", "DEFAULT", ""], rows) if rows else None


def build(job: JobName, gpu: Gpu = False, as_json: Json = False) -> None:
    """Build a job's image. Layers that have not changed are reused."""
    from facejob.cli.views.output import emit_json
    from facejob.runner.imaging import build_image

    with client_for(None, as_json) as client:
        builder, image = build_image(client, job, gpu=gpu)
        client.reporter.close()
        if as_json:
            return emit_json({"image": image.tag, "id": image.id, "built": builder.built})
        client.reporter.note(f"built: {', '.join(builder.built)}" if builder.built else "nothing has changed")
        return print(image.tag)


def push(
    job: JobName,
    registry: Annotated[str | None, Option(metavar="REPOSITORY", help="The default is FACEJOB_REGISTRY.")] = None,
    public: Annotated[bool, Option("--public", help="Even if anyone can pull it, and so read the code.")] = False,
    gpu: Gpu = False,
    as_json: Json = False,
) -> None:
    """Build a job's image, code included, and push it."""
    from facejob.cli.views.output import emit_json
    from facejob.runner.imaging import push_image

    with client_for(None, as_json) as client:
        if not (registry := registry or client.settings.registry):
            raise FacejobError("there is no registry. Give --registry HOST/NAME, or set FACEJOB_REGISTRY.")
        reference = push_image(client, job, registry, gpu=gpu, public=public)
        client.reporter.close()
        return emit_json({"image": reference}) if as_json else print(reference)
