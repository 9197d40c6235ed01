"""Talking to a Docker engine."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from docker.errors import APIError, DockerException
from docker.errors import NotFound as DockerNotFound

import docker
from docker import APIClient
from facejob.store.protocol import NotFound
from facejob.store.retry import ServiceError

_TIMEOUT_SECONDS = 1800  # Committing a layer with CUDA in it is silent for minutes.


def connect_engine(url: str | None = None) -> APIClient:
    """Without a URL, the engine that the `docker` command would use."""
    try:
        if url:
            return APIClient(url, use_ssh_client=True, timeout=_TIMEOUT_SECONDS)
        return docker.from_env(use_ssh_client=True, timeout=_TIMEOUT_SECONDS).api
    except DockerException as error:
        where = url or os.environ.get("DOCKER_HOST") or "this machine"
        if "Permission denied" in str(error):
            raise ServiceError(f"you may not use the Docker engine on {where}. Join the docker group.") from None
        raise ServiceError(f"no Docker engine answers on {where}. Start it, or use --on local.") from None


@contextmanager
def translating(doing: str) -> Iterator[None]:
    try:
        yield
    except DockerNotFound as error:
        raise NotFound(f"Docker could not {doing}: {error.explanation}") from None
    except APIError as error:
        said = str(error.explanation)
        if "could not select device driver" in said:
            said = "it has no GPU support. Install the NVIDIA Container Toolkit, or drop --gpu."
        raise ServiceError(f"Docker could not {doing}: {said}") from None
    except (DockerException, OSError) as error:
        raise ServiceError(f"Docker could not {doing}: {error}") from None


def read_stream(events: Iterable[dict[str, Any]], doing: str, show: Callable[[str], None]) -> list[Any]:
    """Builds, pulls and pushes report failure inside a successful reply. Returns their `aux` objects."""
    extras, said = [], ""
    for event in events:
        if "error" in event:
            lines = "".join(f"\n  {line}" for line in said.strip().splitlines()[-12:])
            raise ServiceError(f"Docker could not {doing}: {event['error'].strip()}{lines}")
        if "aux" in event:
            extras.append(event["aux"])
        if text := event.get("stream", "").strip():
            said = f"{said[-4000:]}\n{text}"
            show(text.splitlines()[-1])
        elif "progress" in event:
            show(f"{event.get('status')} {event['progress'].rpartition(']')[2].strip()}")
    return extras
