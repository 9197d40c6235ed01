"""`doctor --live`: one short rental that proves each step on the user's own account."""

import platform
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.base.secrets import find_secret, secret_forms
from facejob.base.text import nearest
from facejob.base.units import duration, usd
from facejob.providers.registry import key_of, renting_providers, traits_of
from facejob.runner.client import Client
from facejob.runner.doctor import Check
from facejob.runner.drive.actions import remove
from facejob.runner.drive.driver import take_over
from facejob.runner.drive.start import Confirm, run_job
from facejob.runner.hosts.boot import cancel
from facejob.runner.hosts.recover import wake
from facejob.runner.hosts.teardown import settle
from facejob.runner.plan.request import RunRequest
from facejob.runner.runs import artifacts
from facejob.runner.runs.lookup import find_run
from facejob.runner.runs.receipt import current_receipt
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import look_at
from facejob.store.registry import scheme_of

_MOST_USD = 0.25
_STEP_POLLS, _LEAST_STEP_SECONDS = 36, 45
_OWN_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN")
_FILES = {"first.bin": b"1" * 2**20, "second.bin": b"2" * 2**20}
# It has the host parked as a hung agent would: by the watchdog, with a file that may exist nowhere else.
_JOB = """\
import json, pathlib, subprocess, sys, time
query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
pathlib.Path("gpu.txt").write_bytes(subprocess.check_output(query))
pathlib.Path("first.bin").write_bytes(b"1" * 2**20)
for _ in range(600):
    if json.loads(pathlib.Path("../heartbeat.json").read_bytes())["bytes_sent"] >= 2**20:
        break
    time.sleep(0.1)
pathlib.Path("second.bin").write_bytes(b"2" * 2**20)
if sys.argv[1] == "park":
    allowance = pathlib.Path("../lease/allowance.json")
    allowance.write_text(json.dumps({**json.loads(allowance.read_bytes()), "quoted": {"stop": 0, "end": 0}}))
    time.sleep(600)
"""


def live_checks(client: Client, provider: str, gpu: str, confirm: Confirm) -> list[Check]:
    """Nothing in them is secret or names the store. The run and its host are removed afterwards."""
    if provider not in renting_providers():
        raise FacejobError(f"{provider} rents no GPUs. {nearest(provider, renting_providers())}")
    about = f"facejob {version('facejob')}, Python {platform.python_version()} on {sys.platform}"
    checks = [Check("set-up", "ok", f"{about}, {provider}, a store on {scheme_of(client.store_url)}")]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "live_check.py").write_text(_JOB)
        request = RunRequest.of(
            job=Path(folder, "live_check.py"),
            args=["park" if traits_of(provider).can_park else "exit"],
            on=provider,
            gpu=gpu,
            timeout="5m",
            grace="5s",
            hold="1m",
            max_cost=_MOST_USD,
            accept_loss=True,
        )
        run = find_run(client, run_job(client, request, confirm, detach=True).run_id)
    try:
        checks += _steps(run)
    finally:
        checks.append(_clean_up(run))
    return [Check(check.name, check.outcome, _fit_to_share(client, provider, check.detail)) for check in checks]


def _steps(run: Run) -> Iterator[Check]:
    receipt = current_receipt(run)
    yield from (Check("failed boot", "failed" if receipt.no_host else "ok", note) for note in receipt.notes)
    if receipt.no_host or not receipt.host:
        yield Check("rent", "failed", receipt.reason)
        return
    offer = receipt.host
    took = duration(time.time() - run.lease.attempts[-1].created_at)
    yield Check("rent", "ok", f"{offer.gpu} at {usd(offer.usd_per_hour)} an hour; its agent was ready after {took}")
    if run.traits.can_park:
        yield _step(run, "park", "the watchdog parked it with the host's own key", lambda s: s.teardown == "parked")
        try:
            if settle(run).status != "held":
                raise FacejobError("there was no parked host to recover.")
            wake(run, None)
            yield _step(run, "recover", "a new agent sealed the run", lambda state: bool(state.result))
        except FacejobError as error:
            yield Check("recover", "failed", str(error))
    yield _step(run, "self-release", "the host ended itself", lambda state: state.teardown == "confirmed")
    files: dict[str, bytes] = {}
    with suppress(FacejobError), tempfile.TemporaryDirectory() as out:
        artifacts.fetch(run, Path(out), [], None)
        files = {path.name: path.read_bytes() for path in Path(out).iterdir() if path.is_file()}
    card = files.get("gpu.txt", b"").decode(errors="replace").strip()
    yield Check("GPU", "ok" if card else "failed", f"{card}; it passed the agent's check" if card else "no report")
    missing = [name for name, data in _FILES.items() if files.get(name) != data]
    yield Check("upload", "failed" if missing else "ok", f"{missing[0]} is missing" if missing else "2 MiB came back")


def _step(run: Run, name: str, meaning: str, is_done: Callable[[RunState], bool]) -> Check:
    """It only looks, so that the host has to do the work."""
    assert run.provider
    run.client.reporter.step(f"checking: {name}")
    began, limit = time.monotonic(), max(_STEP_POLLS * run.provider.pace, _LEAST_STEP_SECONDS)
    while not is_done(state := look_at(run)):
        if time.monotonic() - began > limit or state.teardown == "confirmed":
            said = " ".join(filter(None, [state.reason, state.trouble, state.host.detail if state.host else ""]))
            return Check(name, "failed", f"after {duration(time.monotonic() - began)} it was {state.status}. {said}")
        time.sleep(run.provider.pace)
    return Check(name, "ok", f"{meaning}, in {duration(time.monotonic() - began)}")


def _clean_up(run: Run) -> Check:
    try:
        if settle(run).is_live:
            cancel(run)
        cost = take_over(run, logs=False).cost.total_usd
        remove(run, discard=True)
    except FacejobError as error:
        return Check("clean-up", "failed", f"{error} Run `facejob runs rm {run.id} --discard`.")
    return Check("clean-up", "ok", f"the host is gone. By our estimate this cost {usd(cost)}")


def _fit_to_share(client: Client, provider: str, text: str) -> str:
    places = [url for url in (client.store_url, client.fallback_url) if url]
    places += [url.partition("://")[2].partition("?")[0] for url in places]
    for hidden in secret_forms(filter(None, [key_of(provider), *map(find_secret, _OWN_SECRETS), *places])):
        text = text.replace(hidden, "***")
    return text
