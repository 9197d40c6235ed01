"""Docker on this machine. The run's folder is mounted, so recovery needs no container."""

import os
import re
from functools import cached_property

from docker import APIClient
from facejob.errors import FacejobError
from facejob.images.engine import connect_engine
from facejob.providers.containers import OCCUPIED, container_state, remove_container, start_container
from facejob.providers.host_folder import CONTAINER_FOLDER
from facejob.providers.local import LocalProvider
from facejob.providers.protocol import Host, HostRequest
from facejob.records.launch import Launch
from facejob.settings import Settings

_LOOPBACK = r"(//|=)(localhost|127\.[0-9.]+|\[::1\])([:/&]|$)"


def network_for(launch: Launch, settings: Settings) -> str | None:
    """A container reaches a store on the host's loopback only from the host's network."""
    urls = [access.url for access in (*launch.stores, *launch.input_access.values())]
    on_loopback = any(re.search(_LOOPBACK, url) for url in (*urls, launch.env.get("HF_ENDPOINT", "")))
    return settings.docker_network or ("host" if on_loopback else None)


class DockerProvider(LocalProvider):
    name = "docker"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._settings = settings

    @cached_property
    def _engine(self) -> APIClient:
        url = os.environ.get("DOCKER_HOST", "")
        if url.startswith(("ssh://", "tcp://")) and not re.search(_LOOPBACK, url):
            raise FacejobError(f"DOCKER_HOST is {url}, another machine. Use --on ssh://USER@HOST for that.")
        return connect_engine()

    def engine(self) -> APIClient:
        return self._engine

    def check(self) -> None:
        super().check()
        self.engine()

    def folder(self, run_id: str) -> str:
        return CONTAINER_FOLDER

    def create(self, request: HostRequest) -> str:
        run_id = request.launch.spec.run_id
        (self.root / run_id).mkdir(0o700, parents=True, exist_ok=True)
        # In a rootless engine, the container's root is this user.
        rootless = os.getuid() != 0 and "rootless" in str(self._engine.info().get("SecurityOptions"))
        user = "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"
        network = network_for(request.launch, self._settings)
        start_container(self._engine, request, str(self.root / run_id), user, network)
        return run_id

    def find(self, run_id: str, host_id: str | None = None) -> Host | None:
        host = super().find(run_id)
        if host and host.state == "running":
            return host
        state = container_state(self._engine, run_id)
        if state in OCCUPIED:
            return Host(run_id, run_id, "running")
        return super().find(run_id) or (Host(run_id, run_id, "stopped") if state else None)

    def wake(self, host: Host, request: HostRequest) -> None:
        remove_container(self._engine, host.run_id)
        super().wake(host, request)

    def destroy(self, host: Host) -> None:
        remove_container(self._engine, host.run_id)
        super().destroy(host)
