"""A cluster's login node: this machine, or one that the user's own `ssh` reaches."""

import os
import shlex
import subprocess
import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.store.backends.folder import FolderStore
from facejob.store.backends.ssh import SshHost, SshStore
from facejob.store.protocol import Store
from facejob.store.retry import RetryBudget, ServiceError

Show = Callable[[str], None]
# Many sites put Slurm on the PATH only in a login shell.
_FIND = """
folder=${1:-${FACEJOB_HOME:-$HOME/.local/share/facejob}/slurm}
case $folder in "~/"*) folder=$HOME/${folder#"~/"} ;; esac
show='printf "\\n%s\\n%s\\n%s\\n" "$0" "$PATH" "$SLURM_CONF"'
if command -v sbatch >/dev/null; then sh -c "$show" "$folder"; else bash -lc "$show" "$folder"; fi
"""


class _Account(NamedTuple):
    folder: str
    prelude: str
    """Shell text that makes Slurm's commands work."""


class LoginNode:
    def __init__(self, name: str, settings: Settings) -> None:
        _, is_remote, address = name.partition("://")
        self.ssh = SshHost(f"ssh://{address}") if is_remote else None
        self._settings, self._logging_in = settings, threading.Lock()
        if (folder := settings.slurm_folder) and not folder.startswith(("/", "~/")):
            raise FacejobError(f"slurm_folder is {folder}. Give a whole path on the cluster's shared disk.")

    @cached_property
    def _account(self) -> _Account:
        if not (ssh := self.ssh):
            folder = os.path.expanduser(self._settings.slurm_folder or self._settings.home / "slurm")
            return _Account(folder.rstrip("/"), "")
        with self._logging_in:
            ssh.stay_logged_in()
        said = RetryBudget().call(lambda: b"".join(ssh.run(_FIND, self._settings.slurm_folder or "")))
        folder, path, config = os.fsdecode(said).splitlines()[-3:]
        variables = [f"PATH={path}", *[f"SLURM_CONF={config}"] * bool(config)]
        return _Account(folder.rstrip("/"), f"export {shlex.join(variables)}\n")

    @property
    def folder(self) -> str:
        """facejob's own, on the shared disk."""
        return self._account.folder

    def store(self, path: str) -> Store:
        return SshStore(self.url_of(path)) if self.ssh else FolderStore(path, durable=False)

    def url_of(self, path: str) -> str:
        return self.ssh.url + path if self.ssh else path

    def command(self, script: str, *arguments: str, terminal: bool) -> list[str]:
        """What to run here so that the script runs there, with our input and output."""
        words = ["sh", "-c", self._account.prelude + script, "sh", *arguments]
        return self.ssh.command(words, terminal=terminal) if self.ssh else words

    def run(self, script: str, *arguments: str, stdin: Iterable[bytes] = ()) -> str:
        """The output of a shell script, tried once. Its arguments stay text, and what it makes is private."""
        script = f"{self._account.prelude}umask 077\n{script}"
        if self.ssh:
            return os.fsdecode(b"".join(self.ssh.run(script, *arguments, stdin=stdin)))
        done = subprocess.run(["sh", "-c", script, "sh", *arguments], input=b"".join(stdin), capture_output=True)
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").strip().splitlines()[-2:])
            raise ServiceError(said or f"a command on the login node exited {done.returncode}")
        return os.fsdecode(done.stdout)
