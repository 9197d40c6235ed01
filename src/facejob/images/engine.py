"""Talking to a Docker engine."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from docker.errors import APIError, DockerException
from docker.errors import NotFound as DockerNotFound

import docker
from docker import APIClient
from facejob.store.protocol import NotFound
from facejob.store.retry import ServiceError

_TIMEOUT_SECONDS = 1800  # Committing a layer with CUDA in it is silent for minutes.
URLS: "WeakKeyDictionary[APIClient, str]" = WeakKeyDictionary()
"""Of the engines that the `docker` command would not use by itself."""


def connect_engine(url: str | None = None) -> APIClient:
    """Without a URL, the engine that the `docker` command would use."""
    try:
        if url:
            URLS[engine := APIClient(url, use_ssh_client=True, timeout=_TIMEOUT_SECONDS)] = url
            return engine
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


def proxy_variables(engine: APIClient) -> dict[str, str]:
    """Those of Docker's own settings. Given as a container's environment, they would be committed with it."""
    return dict(engine._proxy_configs.get_environment())  # type: ignore[attr-defined]


def run_and_commit(
    engine: APIClient, image: str, files: bytes, script: str, network: str | None, show: Callable[[str], None]
) -> tuple[str | None, str]:
    """Runs a script from the tar `files`. Returns the new image's id if it succeeded, and what it printed."""
    config, host_config = engine.inspect_image(image)["Config"], engine.create_host_config(network_mode=network)
    container = engine.create_container(
        image, [script], entrypoint=["/bin/sh", "-e"], host_config=host_config, use_config_proxy=False
    )["Id"]
    try:
        engine.put_archive(container, "/", files)
        engine.start(container)
        said = ""
        for chunk in engine.logs(container, stream=True, follow=True):
            said += (text := chunk.decode(errors="replace"))
            show(text.strip().rpartition("\n")[2])
        if engine.wait(container)["StatusCode"]:
            return None, said
        config |= {"Entrypoint": config.get("Entrypoint") or [], "Cmd": config.get("Cmd") or ["/bin/sh"]}
        return engine.commit(container, conf=config)["Id"], said
    finally:
        engine.remove_container(container, v=True, force=True)
