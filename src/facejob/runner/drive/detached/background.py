"""Leaving a driver behind. It waits until no other has the order, so it also stands by for one that may die."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from facejob.base.settings import Settings
from facejob.base.text import one_line
from facejob.base.threads import in_background
from facejob.runner.client import Client
from facejob.runner.reporter import Reporter

ENTRY_POINT = "facejob.runner.drive.detached"


def settings_as_text(settings: Settings) -> str:
    return json.dumps(asdict(settings), default=str)


def settings_from(text: str, home: Path | None = None) -> Settings:
    fields = json.loads(text)
    return Settings(**fields | {"home": home or Path(fields["home"])})


def leave_driver(client: Client, order_id: str) -> Path:
    """Returns its log. It has this command's variables, and so its keys, in memory only."""
    log = client.ledger.driver_log(order_id)
    with log.open("ab") as file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", ENTRY_POINT, "drive", order_id],
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            start_new_session=True,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        )
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(settings_as_text(client.settings).encode())
    in_background(process.wait)
    return log


class LogReporter(Reporter):
    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)
        with suppress(OSError):
            print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {one_line(text)}", file=sys.stderr, flush=True)
