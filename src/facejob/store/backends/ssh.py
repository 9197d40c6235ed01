"""A folder on another machine, through the user's own `ssh` command, keys and known hosts."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

from facejob.base.errors import FacejobError
from facejob.store.protocol import BLOCK, Listed, NotFound, Source, Store
from facejob.store.retry import ServiceError, TransientError

_MISSING, _UNREACHABLE = 44, 255
_WRITE = """
mkdir -p "${1%/*}" && partial="${1%/*}/.partial-$$" && trap 'rm -f "$partial"' EXIT &&
cat > "$partial" && [ "$(stat -c %s "$partial")" = "$2" ] &&
sync "$partial" && mv "$partial" "$1" && sync "${1%/*}" && sha256sum < "$1"
"""
_READ = f'[ -f "$1" ] || exit {_MISSING}; dd if="$1" bs=1M iflag=skip_bytes,count_bytes status=none $2'
_LIST = """[ ! -d "$1" ] || find "$1" -ignore_readdir_race -type f ! -name '.partial-*' -printf '%s %P\\0'"""
_MOST_SESSIONS = 6  # A server allows 10 on one connection, and ssh would log in anew for more.


class _Login(NamedTuple):
    is_the_users: bool
    sessions: threading.Semaphore


_LOGINS: dict[str, _Login] = {}


def _sharing_options() -> list[str]:
    """A socket's path may have 103 bytes on macOS, where TMPDIR alone takes half. Windows' ssh can't share."""
    if sys.platform == "win32":
        return []
    sockets = Path(f"/tmp/facejob-ssh-{os.getuid()}")
    with suppress(OSError):
        sockets.mkdir(0o700, exist_ok=True)
        if sockets.lstat().st_uid == os.getuid():
            return ["ControlMaster=auto", f"ControlPath={sockets}/%C", "ControlPersist=5"]
    return []


class SshHost:
    def __init__(self, url: str) -> None:
        self.url = f"ssh://{urlsplit(url).netloc}"
        found = re.fullmatch(r"ssh://((?:\w[\w.-]*@)?\w[\w.-]*)(?::([0-9]+))?", self.url)
        if not found:
            raise FacejobError("write an SSH host as ssh://USER@HOST[:PORT], with no password.")
        self._sharing = [f"-o{option}" for option in _sharing_options()]
        self._destination = [*(["-p", found[2]] if found[2] else []), "--", found[1]]

    def command(self, words: Sequence[str], *options: str, terminal: bool = False) -> list[str]:
        """Of two values for one option, ssh takes the first."""
        login = _LOGINS.get(self.url)
        sharing = [] if login and login.is_the_users else self._sharing
        usual = ["-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=10"]
        usual += ["-tt", "-oLogLevel=ERROR"] * terminal
        return ["ssh", *options, *usual, *sharing, *self._destination, shlex.join(words)]

    def stay_logged_in(self) -> None:
        """Open one connection for hours, or use the user's own. This one call may ask for a second factor."""
        if self.url in _LOGINS:
            return
        with suppress(FileNotFoundError), tempfile.TemporaryFile() as errors:
            call = partial(subprocess.call, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors)
            is_the_users = call(["ssh", "-O", "check", *self._destination]) == 0
            if not is_the_users:
                call(self.command(["true"], "-oBatchMode=no", "-oControlPersist=4h"))
            _LOGINS[self.url] = _Login(is_the_users, threading.Semaphore(_MOST_SESSIONS))

    def run(self, script: str, *arguments: str, stdin: Iterable[bytes] = ()) -> Generator[bytes, None, None]:
        """The output of a shell script. Its arguments stay text."""
        command = self.command(["sh", "-c", script, "sh", *arguments])
        pipe = subprocess.PIPE
        with _LOGINS[self.url].sessions if self.url in _LOGINS else nullcontext(), tempfile.TemporaryFile() as errors:
            try:
                process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors)
            except FileNotFoundError:
                raise ServiceError("there is no ssh command. Install an OpenSSH client.") from None
            with suppress(BrokenPipeError), process:
                assert process.stdin and process.stdout
                with suppress(BrokenPipeError), process.stdin:
                    process.stdin.writelines(stdin)
                while block := process.stdout.read(BLOCK):
                    yield block
            errors.seek(0)
            said = " ".join(errors.read().decode(errors="replace").strip().splitlines()[-2:])
        if process.wait() == _MISSING:
            raise NotFound(f"{self.url} has no {arguments[0]}")
        if re.search("Host key verification failed|Permission denied \\(", said):
            raise ServiceError(f"can't log in to {self.url}: {said} Make `ssh` work without a prompt first.")
        if process.returncode:
            kind = TransientError if process.returncode == _UNREACHABLE else ServiceError
            raise kind(f"{self.url} failed: {said or f'exit status {process.returncode}'}")


class SshStore(Store):
    pace = 0.5

    def __init__(self, url: str, credentials: None = None) -> None:
        super().__init__(url)
        self.host = SshHost(url)
        self.root = PurePosixPath(url.removeprefix(self.host.url))

    def _output(self, script: str, *arguments: str, stdin: bytes = b"") -> bytes:
        return self.retry_budget.call(lambda: b"".join(self.host.run(script, *arguments, stdin=[stdin])))

    def _write(self, key: str, source: Source) -> bool:
        reply = b"".join(self.host.run(_WRITE, f"{self.root}/{key}", str(source.size), stdin=source.blocks()))
        source.on_sent(source.size)
        return reply.startswith(source.sha256.encode())

    def _read(self, key: str, start: int, length: int | None) -> Generator[bytes, None, None]:
        return self.host.run(_READ, f"{self.root}/{key}", f"skip={start}" + f" count={length}" * bool(length))

    def list(self, prefix: str, after: str = "") -> Iterator[Listed]:
        folder = prefix[: prefix.rfind("/") + 1]
        lines = os.fsdecode(self._output(_LIST, f"{self.root}/{folder}")).split("\0")[:-1]
        found = (Listed(folder + name, int(size)) for size, name in (line.split(" ", 1) for line in lines))
        return iter(sorted(item for item in found if item.key.startswith(prefix) and item.key > after))

    def delete(self, keys: Iterable[str]) -> None:
        self._output("xargs -0r rm -f --", stdin=os.fsencode("".join(f"{self.root}/{key}\0" for key in keys)))

    def delete_all(self, prefix: str) -> None:
        self._output('rm -rf -- "$1"', f"{self.root}/{prefix}")
