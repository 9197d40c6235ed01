"""An SSH server that runs commands for the holder of one key. It needs nothing of the image, not even root.

Its argument is a listening socket. It reads the keys from stdin, and ends when that is closed.
"""

import fcntl
import io
import logging
import os
import pty
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import paramiko
from paramiko.common import (
    AUTH_FAILED,
    AUTH_SUCCESSFUL,
    OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED,
    OPEN_SUCCEEDED,
)

from facejob.base.threads import in_background
from facejob.providers.lease_ssh import private_key_file

_LOGIN_SECONDS, _MOST_LOGINS = 20, 64
_BLOCK = 1 << 16
# Python in a threaded process can't safely run between fork and exec, so the terminal is taken by opening it anew.
_TAKE_TERMINAL = 'exec <"$0" >"$0" 2>&1; exec /bin/sh -c "$1"'


class _Login(paramiko.ServerInterface):
    def __init__(self, client_key: str) -> None:
        self._client_key = client_key
        self._terminals: dict[int, tuple[int, int]] = {}
        self.commands: dict[int, bytes] = {}
        self.asked = threading.Condition()

    def get_allowed_auths(self, username: str) -> str:
        return "publickey"

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        return AUTH_SUCCESSFUL if key.get_base64() == self._client_key else AUTH_FAILED

    def check_channel_request(self, kind: str, chanid: int) -> int:
        return OPEN_SUCCEEDED if kind == "session" else OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

    def check_channel_pty_request(
        self, channel: paramiko.Channel, term: bytes, width: int, height: int, *_: object
    ) -> bool:
        self._terminals[channel.get_id()] = pty.openpty()
        return self.check_channel_window_change_request(channel, width, height)

    def check_channel_window_change_request(
        self, channel: paramiko.Channel, width: int, height: int, *_: object
    ) -> bool:
        if terminal := self._terminals.get(channel.get_id()):
            fcntl.ioctl(terminal[0], termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))
        return bool(terminal)

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        with self.asked:
            self.commands[channel.get_id()] = command
            self.asked.notify_all()
        return True

    def carry_out(self, channel: paramiko.Channel) -> None:
        number = channel.get_id()
        with suppress(OSError, EOFError):
            with self.asked:
                self.asked.wait_for(lambda: number in self.commands, _LOGIN_SECONDS)
            if command := self.commands.pop(number, None):
                terminal = self._terminals.get(number)
                code = _in_terminal(channel, command, *terminal) if terminal else _in_pipes(channel, command)
                channel.send_exit_status(code if code >= 0 else 128 - code)
                # The reply to the request comes from the transport's thread, and must not follow the close.
                assert channel.transport
                channel.transport.global_request("keepalive@openssh.com")
        if terminal := self._terminals.pop(number, None):
            os.close(terminal[0])
        channel.close()


def _copy(read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
    with suppress(OSError, EOFError, ValueError):
        while data := read(_BLOCK):
            write(data)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _in_pipes(channel: paramiko.Channel, command: bytes) -> int:
    pipe = subprocess.PIPE
    with subprocess.Popen(["/bin/sh", "-c", command], stdin=pipe, stdout=pipe, stderr=pipe, process_group=0) as process:
        assert process.stdin and process.stdout and process.stderr
        stdin, stdout, stderr = os.dup(process.stdin.fileno()), process.stdout.fileno(), process.stderr.fileno()
        process.stdin.close()

        def feed() -> None:
            _copy(channel.recv, partial(_write_all, stdin))
            os.close(stdin)

        in_background(feed)
        errors = in_background(lambda: _copy(partial(os.read, stderr), channel.sendall_stderr))
        _copy(partial(os.read, stdout), channel.sendall)
        if channel.closed:
            os.killpg(process.pid, signal.SIGHUP)
        errors.result()
    return process.returncode


def _in_terminal(channel: paramiko.Channel, command: bytes, master: int, slave: int) -> int:
    arguments: list[str | bytes] = ["/bin/sh", "-c", _TAKE_TERMINAL, os.ttyname(slave), command]
    try:
        process = subprocess.Popen(arguments, stdin=slave, start_new_session=True)
    finally:
        os.close(slave)

    def feed() -> None:
        _copy(channel.recv, partial(_write_all, master))
        if channel.closed:
            process.send_signal(signal.SIGHUP)

    in_background(feed)
    shown = in_background(lambda: _copy(partial(os.read, master), channel.sendall))
    code = process.wait()
    with suppress(TimeoutError):  # A process in the background may keep the terminal open.
        shown.result(1)
    return code


def _serve(connection: socket.socket, host_key: paramiko.PKey, client_key: str, logins: threading.Semaphore) -> None:
    login = _Login(client_key)
    with paramiko.Transport(connection) as transport:
        try:
            transport.add_server_key(host_key)
            transport.start_server(threading.Event(), login)
            channel = transport.accept(_LOGIN_SECONDS)
        finally:
            logins.release()
        while channel or (transport.is_authenticated() and transport.is_active()):
            if channel:
                in_background(partial(login.carry_out, channel))
            channel = transport.accept(60)


def _accept(listener: socket.socket, host_key: paramiko.PKey, client_key: str) -> None:
    """Only so many may be logging in at a time, since the port is public."""
    logins = threading.Semaphore(_MOST_LOGINS)
    while logins.acquire():
        try:
            connection = listener.accept()[0]
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError:
            logins.release()
        else:
            in_background(partial(_serve, connection, host_key, client_key, logins))


def main() -> None:
    logging.disable()
    seed, client_key = sys.stdin.readline().strip().split(":")
    host_key = paramiko.Ed25519Key.from_private_key(io.StringIO(private_key_file(bytes.fromhex(seed))))
    in_background(lambda: _accept(socket.socket(fileno=int(sys.argv[1])), host_key, client_key))
    sys.stdin.read()


if __name__ == "__main__":
    main()
