"""A provider from another package: a plain process that, like a remote host, is heard only through the store."""

import os
import shutil
import subprocess
import sys

import psutil

from facejob.providers.protocol import Host, Provider
from facejob.providers.registry import ProviderKind
from facejob.providers.traits import Traits

KIND = ProviderKind("facejob_bare_host:BareHost", Traits(runs_in="process", shares_our_disk=True))


class BareHost(Provider):
    pace = 0.1

    @property
    def _root(self):
        return self.settings.home / "bare-hosts"

    def folder(self, lease_id):
        return str(self._root / lease_id / "run")

    def create(self, request):
        os.makedirs(self.folder(request.lease_id), exist_ok=True)
        agent = subprocess.Popen(
            [sys.executable, "-P", "-m", "facejob.agent"],
            env=os.environ | request.launch.to_env(),
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL),
        )
        (self._root / request.lease_id / "pid").write_text(str(agent.pid))
        return request.lease_id

    def hosts(self):
        return [
            Host(path.parent.name, path.parent.name, "running" if _is_alive(int(path.read_text())) else "stopped")
            for path in self._root.glob("*/pid")
        ]

    def wake(self, host, request):
        self.create(request)

    def destroy(self, host):
        shutil.rmtree(self._root / host.id, ignore_errors=True)


def _is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
