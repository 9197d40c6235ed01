"""Docker on a machine of your own, over SSH."""

import re
from collections.abc import Sequence
from functools import cached_property

from docker import APIClient
from facejob.base.settings import Settings
from facejob.images.engine import connect_engine
from facejob.providers.docker.containers import (
    OCCUPIED,
    container_state,
    exec_in_container,
    remove_container,
    start_container,
)
from facejob.providers.docker.provider import network_for
from facejob.providers.gpu_queue import MAKE_GPU_QUEUE
from facejob.providers.host_folder import CONTAINER_FOLDER, HostFolder
from facejob.providers.local.provider import ended_host
from facejob.providers.protocol import Host, HostRequest, Provider
from facejob.records.base import RUN_ID_PATTERN
from facejob.store.backends.ssh import SshHost, SshStore
from facejob.store.protocol import Store
from facejob.store.retry import RetryBudget

_PREPARE = """
root="${FACEJOB_HOME:-$HOME/.local/share/facejob}/remote"
umask 077 && mkdir -p "$root/hosts" "$root/store" && echo "$(id -u):$(id -g) $root"
"""


class SshProvider(Provider):
    pace = 0.5

    def __init__(self, name: str, settings: Settings) -> None:
        self._host = SshHost(name)
        super().__init__(self._host.url, settings)

    def _run(self, script: str, *arguments: str) -> str:
        return RetryBudget().call(lambda: b"".join(self._host.run(script, *arguments))).decode()

    @cached_property
    def _account(self) -> tuple[str, str]:
        user, _, root = self._run(_PREPARE).splitlines()[-1].partition(" ")
        return user, root

    @cached_property
    def _engine(self) -> APIClient:
        assert self._account  # Logging in first gives the clearer error.
        return connect_engine(self.name)

    def engine(self) -> APIClient:
        return self._engine

    def check(self) -> None:
        self.engine()

    def staging_store(self) -> str:
        return f"{self.name}{self._account[1]}/store"

    def _path(self, lease_id: str) -> str:
        return f"{self._account[1]}/hosts/{lease_id}"

    def folder(self, lease_id: str) -> str:
        return CONTAINER_FOLDER

    def host_files(self, lease_id: str) -> Store:
        return SshStore(self.name + self._path(lease_id))

    def create(self, request: HostRequest) -> str:
        lease_id = request.lease_id
        folder = HostFolder(self._path(lease_id))
        self._run('mkdir -p "$1" "$2" && chmod 1777 "$2"', str(folder.home), str(folder.tmp))
        network = network_for(request.launch, self.settings)
        queue = self._run(MAKE_GPU_QUEUE).splitlines()[-1] if request.launch.queues_for_gpus else None
        start_container(self._engine, request, folder, self._account[0], network, gpu_queue=queue)
        return lease_id

    def exec_command(self, host: Host, command: Sequence[str], *, terminal: bool) -> list[str]:
        return self._host.command(exec_in_container(host.lease_id, command, terminal=terminal), terminal=terminal)

    def wake(self, host: Host, request: HostRequest) -> None:
        remove_container(self._engine, host.lease_id)
        self.create(request)

    def hosts(self) -> list[Host]:
        names = self._run('ls "$1"', self._path("")).split()
        return [host for name in names if re.fullmatch(RUN_ID_PATTERN, name) and (host := self.find(name))]

    def find(self, lease_id: str, host_id: str | None = None) -> Host | None:
        state = container_state(self._engine, lease_id)
        if state in OCCUPIED:
            return Host(lease_id, lease_id, "running")
        if state or self._run('[ ! -d "$1" ] || echo yes', self._path(lease_id)).endswith("yes\n"):
            return ended_host(lease_id, self.host_files(lease_id))
        return None

    def destroy(self, host: Host) -> None:
        remove_container(self._engine, host.lease_id)
        self._run('chmod -R u+rwX "$1" 2>/dev/null; rm -rf "$1"', self._path(host.lease_id))
