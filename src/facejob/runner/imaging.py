"""A job's whole image, for `facejob image`."""

from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.images.build import Builder, Image
from facejob.images.bundle import bundle_code
from facejob.images.engine import connect_engine
from facejob.images.recipe import Variables
from facejob.runner.client import Client
from facejob.runner.hosts.provisioning.runtime import repository_of
from facejob.runner.plan.plan import environment_of, not_code, resolve_job
from facejob.runner.plan.request import RunRequest


def build_image(client: Client, name: str, *, gpu: bool) -> tuple[Builder, Image]:
    job = resolve_job(RunRequest(job=name))
    inputs = [(job.root or Path.cwd()) / source for source in job.declared.inputs.values()]
    selection = job.select([*(path.resolve() for path in inputs), *not_code(client)])
    code = bundle_code(selection, client.cache)
    variables = Variables.of({name: str(value) for name, value in job.declared.env.items()}, job.declared.secrets)
    builder = Builder(connect_engine(), client.settings.docker_network, client.reporter.step)
    runtime = builder.runtime(environment_of(client, job, selection), code, variables, gpu=gpu)
    return builder, builder.with_code(runtime, job.name, code)


def push_image(client: Client, name: str, registry: str, *, gpu: bool, public: bool) -> str:
    from facejob.images.push import anyone_can_pull, is_loopback, push

    repository = repository_of(registry)
    builder, image = build_image(client, name, gpu=gpu)
    if not public and not is_loopback(repository) and anyone_can_pull(builder.engine, repository):
        raise FacejobError(
            f"anyone can pull from {repository}, and the image holds your code. Add --public to allow that."
        )
    return push(builder.engine, image, repository, client.reporter.step)
