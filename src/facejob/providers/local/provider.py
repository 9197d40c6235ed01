"""This machine: the agent is a detached process."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.providers.host_folder import AGENT_LOG, ENDED
from facejob.providers.local.spawn import start_agent
from facejob.providers.protocol import Host, HostRequest, Provider
from facejob.records.base import RUN_ID_PATTERN
from facejob.store.backends.folder import FolderStore
from facejob.store.protocol import Store


def ended_host(lease_id: str, host_files: Store) -> Host:
    """The host of a run whose agent is no longer there."""
    ended = (host_files.find(ENDED) or b"").decode(errors="replace")
    if ended.startswith("refused "):
        return Host(lease_id, lease_id, "failed", ended.removeprefix("refused "))
    said = (host_files.find(AGENT_LOG) or b"").decode(errors="replace").strip().rpartition("\n")[2]
    return Host(lease_id, lease_id, "held" if ended == "held" else "stopped", said)


class LocalProvider(Provider):
    pace = 0.02

    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name, settings)
        self.root = settings.home / "hosts"

    def check(self) -> None:
        if sys.platform == "win32":
            raise FacejobError("a job can't run on Windows itself. Use WSL, or give --gpu or --on ssh://USER@HOST.")
        self.root.mkdir(0o700, parents=True, exist_ok=True)

    def folder(self, lease_id: str) -> str:
        return str(self.root / lease_id)

    def host_files(self, lease_id: str) -> Store:
        return FolderStore(self.root / lease_id, durable=False)

    def create(self, request: HostRequest) -> str:
        lease_id = request.lease_id
        (self.root / lease_id).mkdir(0o700, parents=True, exist_ok=True)
        places = {"folder": str(self.root / lease_id), "trash": str(self.root / ".trash")}
        launch = request.launch.model_copy(update=places)
        if (said := start_agent(launch.encode()).strip()) and not self._agent_lives(lease_id):
            raise FacejobError(f"the agent could not start: {said.splitlines()[-1]}")
        return lease_id

    def exec_command(self, host: Host, command: Sequence[str], *, terminal: bool) -> list[str]:
        return list(command)

    def wake(self, host: Host, request: HostRequest) -> None:
        LocalProvider.create(self, request)

    def hosts(self) -> list[Host]:
        names = os.listdir(self.root) if self.root.is_dir() else []
        return [host for name in names if re.fullmatch(RUN_ID_PATTERN, name) and (host := self.find(name))]

    def find(self, lease_id: str, host_id: str | None = None) -> Host | None:
        if (self.root / lease_id).is_symlink():  # It leads to a run that goes on from this one.
            return None
        if self._agent_lives(lease_id):
            return Host(lease_id, lease_id, "running")
        return ended_host(lease_id, self.host_files(lease_id)) if (self.root / lease_id).is_dir() else None

    def _agent_lives(self, lease_id: str) -> bool:
        """An agent holds a lock on its folder, which no reused process id can fake."""
        import fcntl  # Windows imports this module for the providers that build on it.

        try:
            descriptor = os.open(self.root / lease_id, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
        return False

    def destroy(self, host: Host) -> None:
        """A live agent is left to end by itself, as it does once it has sealed the run."""
        folder = self.root / host.lease_id
        if self._agent_lives(host.lease_id):
            return
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists():  # The job made folders read-only.
            for parent, names, _ in os.walk(folder):
                for path in (os.path.join(parent, name) for name in names):
                    with suppress(OSError):
                        if not os.path.islink(path):
                            os.chmod(path, 0o700)
            shutil.rmtree(folder, ignore_errors=True)
