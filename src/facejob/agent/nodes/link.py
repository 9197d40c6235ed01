"""The connection between the lead and one follower. Both ends prove that they have the run's key."""

import json
import os
import socket
import struct
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

_HANDSHAKE_SECONDS = 20
_KEEP_ALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 10}
"""The kernel notices in a minute that the other machine is gone, and a suspended job doesn't look like that."""


class Message(NamedTuple):
    kind: str
    fields: dict[str, Any]
    data: bytes


class Link:
    def __init__(self, peer: socket.socket, key: str, *, leads: bool) -> None:
        """Raises OSError if the other end is not of this run."""
        self._socket, self._sending = peer, threading.Lock()
        peer.setblocking(True)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self._connection: Connection[Any, Any] = Connection(os.dup(peer.fileno()))
        self._wait_at_most(_HANDSHAKE_SECONDS)
        try:
            for step in (deliver_challenge, answer_challenge) if leads else (answer_challenge, deliver_challenge):
                step(self._connection, key.encode())
        except (AuthenticationError, AssertionError, EOFError, OSError) as error:
            self.close()
            raise OSError(f"the other end is not of this run ({error})") from None
        self._wait_at_most(0)

    def _wait_at_most(self, seconds: int) -> None:
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", seconds, 0))

    def send(self, kind: str, data: bytes = b"", **fields: Any) -> None:
        """That the link is broken shows in `messages`."""
        with self._sending, suppress(OSError):
            self._connection.send_bytes(json.dumps([kind, fields]).encode() + b"\n" + data)

    def messages(self) -> Iterator[Message]:
        """Until the other end is gone."""
        with suppress(EOFError, OSError):
            while True:
                head, _, data = self._connection.recv_bytes().partition(b"\n")
                kind, fields = json.loads(head)
                yield Message(kind, fields, data)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


def without_secrets(text: str, secrets: Mapping[str, str]) -> str:
    """A link is not encrypted, and each node has the secrets in its own launch."""
    if not secrets:
        return text
    name, value = max(secrets.items(), key=lambda item: len(item[1]))
    others = {other: secret for other, secret in secrets.items() if other != name}
    return f"\0{name}\0".join(without_secrets(piece, others) for piece in (text.split(value) if value else [text]))


def with_secrets(text: str, secrets: Mapping[str, str]) -> str:
    return "".join(secrets[piece] if number % 2 else piece for number, piece in enumerate(text.split("\0")))
