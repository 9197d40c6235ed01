"""Dockerfiles that need BuildKit, which only the `docker` command can drive."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from docker import APIClient
from facejob.images.engine import URLS
from facejob.images.recipe import Variables
from facejob.store.retry import ServiceError

_FEATURES = re.compile(
    r"(?im)^\s*#\s*syntax\s*=|^\s*(RUN|COPY|ADD)\s+(--(?!from=|chown=)|(--\S+\s+)*(<<|--(chmod|link)))|^\s*--mount="
    r"|\$\{?(TARGET|BUILD)(PLATFORM|ARCH|OS)\b"
)


def needs_buildkit(dockerfile: str) -> bool:
    return bool(_FEATURES.search(dockerfile.replace("\\\n", " ")))


def build_with_buildkit(
    engine: APIClient, context: Path, options: Sequence[str], variables: Variables, show: Callable[[str], None]
) -> None:
    """Each of the job's secrets can be mounted, with its name as the id."""
    env = {**os.environ, **variables.secret, "DOCKER_BUILDKIT": "1"}
    env |= {"DOCKER_HOST": URLS[engine]} if engine in URLS else {}
    secrets = [f"--secret=id={name},env={name}" for name in variables.secret]
    for docker in filter(None, (shutil.which("docker", path=folder) for folder in os.get_exec_path())):
        command, said = [docker, "build", "--progress=plain", *options, *secrets, "-"], []
        with (
            context.open("rb") as tar,
            subprocess.Popen(command, env=env, stdin=tar, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process,
        ):
            for line in process.stdout or ():
                said.append(variables.masked(line.decode(errors="replace").rstrip()))
                show(said[-1])
        if not process.returncode:
            return
        if not any("buildx component is missing" in line for line in said):
            raise ServiceError("Docker could not build the Dockerfile:" + "".join(f"\n  {line}" for line in said[-15:]))
    raise ServiceError("the Dockerfile needs BuildKit. Install the `docker` command with its buildx plug-in.")
