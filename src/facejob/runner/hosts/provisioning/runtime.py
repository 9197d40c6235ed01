"""What a run's job will run in: a local Python, a built image, or a base image that sets itself up."""

from dataclasses import dataclass, field

from facejob.base.errors import FacejobError
from facejob.base.secrets import find_secret
from facejob.images import recipe
from facejob.images.bundle import Bundle
from facejob.providers.protocol import RegistryLogin
from facejob.providers.registry import traits_of
from facejob.records.spec import Spec
from facejob.runner.client import Client

PULL_USER, PULL_TOKEN = "FACEJOB_REGISTRY_USER", "FACEJOB_REGISTRY_TOKEN"
_RENTED_PLATFORM = "linux/amd64"


@dataclass(frozen=True)
class Runtime:
    image: str | None = None
    digest: str | None = None
    python: str = "python3"
    code: str | None = None
    """Where the host finds the code's tar, if not in the store."""
    wrapper: tuple[str, ...] = ()
    bootstraps: bool = False
    login: RegistryLogin | None = field(default=None, repr=False)


def describe_runtime(client: Client, spec: Spec) -> str:
    base = spec.environment.dockerfile or spec.environment.base_image or recipe.DEFAULT_BASE
    traits = traits_of(spec.provider)
    if traits.has_login_node:
        return "prepared on the login node: a cached environment, or the job's image for Apptainer"
    if not traits.uses_containers:
        return "none: a Python on this machine"
    if not traits.pulls_images:
        return f"built on {base}"
    if client.settings.registry:
        return f"built on {base}, pushed to {client.settings.registry} without the code"
    return f"{base}; the host installs the rest"


def prepare_runtime(client: Client, spec: Spec, code: Bundle) -> Runtime:
    settings, environment, show = client.settings, spec.environment, client.reporter.step
    traits = traits_of(spec.provider)
    if traits.has_login_node:
        return Runtime(**client.provider(spec.provider).prepare(spec, code.path, show)._asdict())
    variables = recipe.Variables.of(spec.env, spec.secrets)
    if not traits.uses_containers:
        from facejob.images.environments import python_for

        python = settings.python or python_for(environment, code, variables, client.cache, show)
        return Runtime(python=python, code=str(code.path))
    python = recipe.JOB_PYTHON if recipe.needs_installing(environment) else "python3"
    remote = traits.pulls_images
    if remote and not settings.registry:
        if environment.dockerfile:
            raise FacejobError("a job with its own Dockerfile needs a registry. Set FACEJOB_REGISTRY.")
        base = environment.base_image or recipe.DEFAULT_BASE
        return Runtime(
            base,
            base.partition("@")[2] or None,
            python,
            bootstraps=True,
            login=pull_login(base) if environment.base_image else None,
        )

    from facejob.images.build import Builder
    from facejob.images.engine import connect_engine

    engine = client.provider(spec.provider).engine() if not remote else connect_engine()
    assert engine
    builder = Builder(engine, settings.docker_network, show, _RENTED_PLATFORM if traits.rents else None)
    image = builder.runtime(environment, code, variables, gpu=bool(spec.gpu))
    if not remote:
        image = builder.with_code(image, spec.job, code)
        return Runtime(image.tag, image.id, python, code=recipe.CODE_IN_IMAGE)

    from facejob.images.push import anyone_can_pull, push

    assert settings.registry
    repository = repository_of(settings.registry)
    login = pull_login(repository)
    # The code goes through the store, so only a Dockerfile or compiling can have put any into the image.
    is_public = anyone_can_pull(engine, repository)
    if is_public and (environment.dockerfile or environment.compiles or environment.url_variables):
        held = "your Dockerfile may copy code" if environment.dockerfile else "the image has your own packages"
        raise FacejobError(f"anyone can pull from {repository}, and {held}. Make it private.")
    is_its_own = repository.partition("/")[0].endswith(traits.own_registries)
    if not is_public and not login and traits.private_images == "needs login":
        raise FacejobError(f"{repository} is private. Set {PULL_USER} and {PULL_TOKEN} to a token that can only pull.")
    if not is_public and traits.private_images == "never" and not is_its_own:
        raise FacejobError(f"{spec.provider} can't log in to a registry. Use a public one, or unset FACEJOB_REGISTRY.")
    reference = push(engine, image, repository, show)
    return Runtime(reference, reference.partition("@")[2], python, login=login)


def repository_of(registry: str) -> str:
    """A bare server gets the repository `facejob`."""
    name = registry.partition("://")[2] or registry
    return name.rstrip("/") if "/" in name.rstrip("/") else f"{name.rstrip('/')}/facejob"


def pull_login(image: str) -> RegistryLogin | None:
    user, token = find_secret(PULL_USER), find_secret(PULL_TOKEN)
    return (
        RegistryLogin(image.partition("/")[0] if _names_server(image) else "docker.io", user, token)
        if user and token
        else None
    )


def _names_server(image: str) -> bool:
    first, slash, _ = image.partition("/")
    return bool(slash) and (first == "localhost" or "." in first or ":" in first)
