"""The SSH port of a host whose provider has no channel of its own."""

import os
import select
import socket
import subprocess
import sys
import time
from contextlib import suppress

from facejob.base.threads import in_background
from facejob.providers.lease_ssh import KEYS_VARIABLE, PORT_VARIABLE


def listen_for_ssh(folder: str) -> None:
    """The server costs memory, so it starts only when someone knocks, and in a process of its own."""
    keys, port = os.environ.pop(KEYS_VARIABLE, ""), os.environ.pop(PORT_VARIABLE, "")
    if keys and port:
        with suppress(OSError):  # The job runs all the same.
            address, _, number = port.rpartition(":")
            listener = socket.create_server((address, int(number)))
            in_background(lambda: _serve(listener, keys, folder))


def _serve(listener: socket.socket, keys: str, folder: str) -> None:
    command = [sys.executable, "-I", "-m", "facejob.agent.shell.server", str(listener.fileno())]
    while select.select([listener], [], []):
        with (
            suppress(OSError),
            subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], cwd=folder) as server,
        ):
            assert server.stdin
            os.write(server.stdin.fileno(), f"{keys}\n".encode())
            server.wait()
        time.sleep(5)
