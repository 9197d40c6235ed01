"""An image that only a Docker engine can make, built on the user's machine for Apptainer."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from docker import APIClient
from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.images.build import Builder
from facejob.images.bundle import Bundle
from facejob.images.engine import connect_engine, translating
from facejob.images.recipe import Variables
from facejob.providers.slurm.apptainer import is_for_apptainer_only
from facejob.providers.slurm.login import Show
from facejob.records.spec import Environment
from facejob.store.retry import ServiceError


class DockerImage(NamedTuple):
    engine: APIClient
    tag: str
    id: str

    @classmethod
    def if_needed(
        cls, environment: Environment, code: Bundle, variables: Variables, settings: Settings, show: Show, platform: str
    ) -> "DockerImage | None":
        """None if the login node can get the job's image by itself."""
        base = environment.base_image
        if not environment.dockerfile and not environment.apt:
            return cls._if_only_here(base) if base and not is_for_apptainer_only(base) else None
        if base and is_for_apptainer_only(base) and not environment.dockerfile:
            raise FacejobError(
                f"apt packages can't be added to {base}. Put them in that image, or name a Docker image."
            )
        try:
            engine = connect_engine()
        except ServiceError:
            raise FacejobError(
                "apt packages and Dockerfiles are built by Docker, and there is none on this machine. Use --on "
                "slurm://USER@HOST from one that has it, give a base_image that has what the job needs, or set "
                "slurm_runtime to uv to go without."
            ) from None
        system = Environment(apt=environment.apt, dockerfile=environment.dockerfile, base_image=base)
        builder = Builder(engine, settings.docker_network, show, platform)
        return cls(engine, *builder.runtime(system, code, variables, gpu=False))

    @classmethod
    def _if_only_here(cls, tag: str) -> "DockerImage | None":
        with suppress(ServiceError), translating(f"inspect {tag}"):
            found = (engine := connect_engine()).inspect_image(tag)
            return None if found["RepoDigests"] else cls(engine, tag, found["Id"])
        return None

    @contextmanager
    def saved(self) -> Iterator[Path]:
        with tempfile.NamedTemporaryFile() as file:
            with translating(f"save {self.tag}"):
                file.writelines(self.engine.get_image(self.tag))
                file.flush()
            yield Path(file.name)
