"""A port on this machine that leads to one beside a job. Each connection is a command there, so no port is opened."""

import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from facejob.base.errors import FacejobError
from facejob.base.threads import in_background
from facejob.runner.inside.shell import script_command
from facejob.runner.runs.run import Run
from facejob.store.retry import ServiceError

_BLOCK = 1 << 16
_RELAY = f"""
import os, socket, sys, threading
try:
    there = socket.create_connection(("localhost", int(sys.argv[1])))
except OSError as error:
    sys.exit(f"nothing answers on the job's port {{sys.argv[1]}} ({{error.strerror}}).")
there.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
def send():
    try:
        while data := os.read(0, {_BLOCK}):
            there.sendall(data)
        there.shutdown(socket.SHUT_WR)
    except OSError:
        pass
threading.Thread(target=send, daemon=True).start()
try:
    while data := there.recv({_BLOCK}):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
finally:
    os._exit(0)
"""
_BOOT_ID, _NETWORK = "/proc/sys/kernel/random/boot_id", "/proc/self/ns/net"


class Ports(NamedTuple):
    local: int
    remote: int

    @classmethod
    def parse(cls, typed: str) -> "Ports":
        found = re.fullmatch(r"(?:([0-9]{1,5}):(?:localhost:|127\.0\.0\.1:)?)?([0-9]{1,5})", typed.strip())
        ports = found and cls(int(found[1] or found[2]), int(found[2]))
        if not ports or not ports.remote or max(ports) > 65535:
            raise FacejobError(f"can't read the ports {typed!r}. Write LOCAL:REMOTE, such as 6006:6006, or one port.")
        return ports


def forward(run: Run, wanted: Sequence[Ports], on_open: Callable[[list[Ports]], None]) -> None:
    """Until the run's host is gone. A local port of 0 is any free one."""
    shares_our_network = _network_of(run) == _our_network()
    with ExitStack() as listening:
        opened = []
        for ports in wanted:
            # Listening would take the job's port from it, and lead back here.
            if not (shares_our_network and ports.local == ports.remote):
                relay = script_command(run, 'exec "$facejob_python" -I -S -c "$@"', [_RELAY, str(ports.remote)])
                listener = listening.enter_context(_listen(ports))
                ports = ports._replace(local=listener.getsockname()[1])
                in_background(partial(_accept, listener, relay, _once_a_minute(run.client.reporter.note)))
            opened.append(ports)
        on_open(opened)
        while _has_host(run):
            time.sleep(max(1, run.provider.pace if run.provider else 0))


def _has_host(run: Run) -> bool:
    with suppress(ServiceError):
        return bool((host := run.find_host()) and host.state == "running")
    return True


def _network_of(run: Run) -> list[str]:
    """It also shows at once whether the host can be reached."""
    command = script_command(run, f"cat {_BOOT_ID}; readlink {_NETWORK}; true")
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise FacejobError(f"can't reach run {run.id}: {_last_line(done.stderr)}")
    return done.stdout.split()


def _our_network() -> list[str] | None:
    with suppress(OSError):
        return [Path(_BOOT_ID).read_text().strip(), os.readlink(_NETWORK)]
    return None


def _listen(ports: Ports) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", ports.local))
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise FacejobError(
            f"can't listen on port {ports.local} ({why}). Give 0:{ports.remote} for a free one."
        ) from None


def _accept(listener: socket.socket, relay: list[str], tell: Callable[[str], None]) -> None:
    while listener.fileno() >= 0:
        with suppress(ConnectionError):
            in_background(partial(_carry, listener.accept()[0], relay, tell))


def _carry(connection: socket.socket, relay: list[str], tell: Callable[[str], None]) -> None:
    pipe = subprocess.PIPE
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connection:
        process = subprocess.Popen(relay, stdin=pipe, stdout=pipe, stderr=pipe)
        assert process.stdin and process.stdout and process.stderr
        stdin, said = process.stdin, in_background(process.stderr.read)

        def send() -> None:
            with suppress(OSError), stdin:
                while data := connection.recv(_BLOCK):
                    stdin.write(data)
                    stdin.flush()

        in_background(send)
        with suppress(OSError), process.stdout:
            while data := os.read(process.stdout.fileno(), _BLOCK):
                connection.sendall(data)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        with process.stderr:
            if process.wait() > 0 and (text := said.result().decode(errors="replace").strip()):
                tell(text.partition("\n")[0].removeprefix("facejob: "))


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("facejob: ")


def _once_a_minute(tell: Callable[[str], None]) -> Callable[[str], None]:
    """A browser tries again and again."""
    told: dict[str, float] = {}

    def once(text: str) -> None:
        if time.monotonic() - told.get(text, float("-inf")) > 60:
            told[text] = time.monotonic()
            tell(text)

    return once
