"""A background process that ends a rented host's bill when the command that rented it is gone.

A host that never starts a process has no watchdog, and neither RunPod nor Vast.ai has a timer.
It also renews the host's credentials.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.base.threads import in_background
from facejob.runner.client import Client
from facejob.runner.hosts.provisioning.renewal import is_due
from facejob.runner.hosts.steps import next_step
from facejob.runner.hosts.teardown import remember_bill, settle
from facejob.runner.runs.run import Run
from facejob.runner.runs.snapshot import peek_at
from facejob.runner.runs.status import status_of

_POLLS_APART = 4
# It loads nothing until the command's end of the pipe closes. A program that uses the API may just stop following.
_SLEEPER = """
import os, sys, threading, time
marker, patience, lease_id, settings = sys.argv[1:]
reader, until = threading.Thread(target=os.read, args=(0, 1), daemon=True), time.time() + float(patience)
reader.start()
while os.path.exists(marker) and reader.is_alive() and time.time() < until:
    reader.join(0.5)
if os.path.exists(marker):
    from facejob.runner.hosts.guard import guard
    guard(lease_id, settings)
"""
_guards: dict[str, subprocess.Popen[bytes]] = {}


def start_guard(run: Run) -> None:
    """The lease must be in the ledger."""
    client, lease_id, attempt = run.client, run.lease.lease_id, run.lease.attempt
    if lease_id in _guards or not (run.ours and attempt and attempt.allowance):
        return
    home = client.settings.home
    arguments = home / "ledger/open" / lease_id, attempt.allowance.boot_limit, lease_id
    settings = json.dumps(asdict(client.settings), default=str)
    process = _guards[lease_id] = subprocess.Popen(
        [sys.executable, "-P", "-c", _SLEEPER, *map(str, arguments), settings],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
    )
    in_background(process.wait).add_done_callback(lambda _: _guards.pop(lease_id).communicate())


def guard(lease_id: str, settings: str) -> None:
    fields = json.loads(settings)
    client = Client(Settings(**fields | {"home": Path(fields["home"])}))
    with client.ledger.working_on(f"guard-{lease_id}", wait=False) as alone:
        while alone and (run := _billing_run(client, lease_id)):
            assert run.lease.attempt and run.provider
            with suppress(FacejobError, OSError):
                _look_after(run)
            pace, attempt = run.provider.pace, run.lease.attempt
            time.sleep(min(_POLLS_APART * pace, max(pace, attempt.deadline - time.time())))


def _look_after(run: Run) -> None:
    """It holds the lease's lock as little as it can, since commands find the run busy meanwhile."""
    seen = peek_at(run)
    if next_step(seen) or is_due(run.lease):
        settle(run)
        return
    with run.client.ledger.working_on(run.lease.lease_id, wait=False) as free:
        run.reload()
        if free and run.lease == seen.lease:
            remember_bill(run, status_of(seen))


def _billing_run(client: Client, lease_id: str) -> Run | None:
    runs = (Run.from_ledger(client, entry) for entry in client.ledger.open_entries() if entry.lease_id == lease_id)
    return next((run for run in runs if run.lease.teardown != "parked"), None)
