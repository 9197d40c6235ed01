"""Sharing a provider's rate limits between all the runs and commands of this machine."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

from facejob.base.portable import lock
from facejob.providers.protocol import Host


class Rations:
    def __init__(self, home: Path, account: str) -> None:
        self._folder = home / "cache" / "providers" / hashlib.sha256(account.encode()).hexdigest()[:16]

    @contextmanager
    def _locked(self, name: str) -> Iterator[IO[str]]:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with (self._folder / name).open("a+", encoding="utf-8") as file:
            file.seek(0)
            lock(file, wait=True)
            yield file

    def listed(self, lease_id: str, list_hosts: Callable[[], list[Host]], pause: Callable[[], float]) -> Host | None:
        """The host, if a recent listing has it booting or running. Anything else has to be asked afresh.

        `pause` says for how long a listing that was just made must serve.
        """
        with self._locked("hosts") as file:
            hosts = None
            with suppress(ValueError, TypeError):
                at, until, fields = json.load(file)
                hosts = [Host(**each) for each in fields] if at <= time.time() < until else None
            if hosts is None:
                at, hosts = time.time(), list_hosts()
                file.truncate(0)
                json.dump([at, time.time() + pause(), [asdict(host) | {"listed_at": at} for host in hosts]], file)
        return next((h for h in hosts if h.lease_id == lease_id and h.state in ("booting", "running")), None)

    @contextmanager
    def changing_hosts(self) -> Iterator[None]:
        try:
            yield
        finally:
            with self._locked("hosts") as file:
                file.truncate(0)

    def wait_for_turn(self, spacing: float) -> None:
        """Turns are at least `spacing` apart."""
        with self._locked("turn") as file:
            with suppress(ValueError):
                time.sleep(min(max(float(file.read()) + spacing - time.time(), 0), spacing))
            file.truncate(0)
            file.write(str(time.time()))
