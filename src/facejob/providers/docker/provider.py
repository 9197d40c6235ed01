"""Docker on this machine. The run's folder is mounted, so recovery needs no container."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from docker import APIClient
from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.images.engine import connect_engine
from facejob.providers.docker.containers import (
    OCCUPIED,
    container_state,
    exec_in_container,
    remove_container,
    remove_followers,
    start_container,
)
from facejob.providers.docker.overlays import overlays_for, remove_overlays
from facejob.providers.gpu_queue import make_gpu_queue
from facejob.providers.host_folder import CONTAINER_FOLDER, HostFolder
from facejob.providers.local.provider import LocalProvider
from facejob.providers.protocol import Host, HostRequest
from facejob.records.launch import Launch
from facejob.store.retry import ServiceError

_REMOVAL_SECONDS = 30
_LOOPBACK = r"(//|=)(localhost|127\.[0-9.]+|\[::1\])([:/&]|$)"


def network_for(launch: Launch, settings: Settings) -> str | None:
    """A container reaches a store on the host's loopback only from the host's network."""
    urls = [access.url for access in (*launch.stores, *launch.input_access.values())]
    urls += [launch.hook.url] if launch.hook else []
    on_loopback = any(re.search(_LOOPBACK, url) for url in (*urls, launch.env.get("HF_ENDPOINT", "")))
    return settings.docker_network or ("host" if on_loopback else None)


class DockerProvider(LocalProvider):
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

    def folder(self, lease_id: str) -> str:
        return CONTAINER_FOLDER

    def create(self, request: HostRequest) -> str:
        lease_id = request.lease_id
        folder = HostFolder(self.root / lease_id)
        folder.root.mkdir(0o700, parents=True, exist_ok=True)
        for path in folder.home, folder.tmp:
            path.mkdir(parents=True, exist_ok=True)
        folder.tmp.chmod(0o1777)
        # In a rootless engine, the container's root is this user.
        rootless = os.getuid() != 0 and "rootless" in str(self._engine.info().get("SecurityOptions"))
        user = "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"
        network = network_for(request.launch, self.settings)
        if request.launch.nodes:  # An overlay can't be mounted twice.
            folder.nodes.mkdir(exist_ok=True)
            for rank in reversed(range(request.launch.spec.nodes)):
                start_container(self._engine, request, folder, user, network, rank=rank)
            return lease_id
        queue = str(make_gpu_queue()) if request.launch.queues_for_gpus else None
        if not rootless and (overlays := overlays_for(request, folder)):
            with suppress(ServiceError):  # Not every engine and file system can. The agent then copies the input.
                start_container(self._engine, request, folder, user, network, overlays, gpu_queue=queue)
                return lease_id
            self._remove_container(lease_id)
        start_container(self._engine, request, folder, user, network, gpu_queue=queue)
        return lease_id

    def _remove_container(self, lease_id: str) -> None:
        """Wait until its name is free and its overlays are unmounted, even if the engine is removing it already."""
        remove_container(self._engine, lease_id)
        deadline = time.monotonic() + _REMOVAL_SECONDS
        while container_state(self._engine, lease_id) and time.monotonic() < deadline:
            time.sleep(self.pace)

    def find(self, lease_id: str, host_id: str | None = None) -> Host | None:
        host = super().find(lease_id)
        if host and host.state == "running":
            return host
        state = container_state(self._engine, lease_id)
        if state in OCCUPIED:
            return Host(lease_id, lease_id, "running")
        return super().find(lease_id) or (Host(lease_id, lease_id, "stopped") if state else None)

    def exec_command(self, host: Host, command: Sequence[str], *, terminal: bool) -> list[str]:
        return exec_in_container(host.lease_id, command, terminal=terminal)

    def wake(self, host: Host, request: HostRequest) -> None:
        remove_container(self._engine, host.lease_id)
        remove_followers(self._engine, host.lease_id)
        super().wake(host, request)

    def destroy(self, host: Host) -> None:
        folder = HostFolder(self.root / host.lease_id)
        if folder.nodes.exists():
            remove_followers(self._engine, host.lease_id)
        if folder.overlays.exists():
            self._remove_container(host.lease_id)
            if not self._agent_lives(host.lease_id):
                remove_overlays(self._engine, folder)
        else:
            remove_container(self._engine, host.lease_id)
        super().destroy(host)
