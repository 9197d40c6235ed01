"""python -m bench.commands [STORE]...: each command and the Python API, for a usual run and one ten times as big.

A cell has the seconds, the CPU seconds with those of a local agent, and the command's own peak memory. The Hub is the
tests' stand-in, so its times show only facejob's own work.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO
from urllib.request import urlopen

from bench.measure import peak_memory
from tests.rigs.hub import Hub
from tests.rigs.s3 import minio
from tests.rigs.user import FACEJOB, User

JOB = """
times = int(sys.argv[1])
write("model.safetensors", os.urandom(2**20) * 20 * times)
os.mkdir("samples")
for number in range(300 * times): write(f"samples/{number}.txt", os.urandom(4096))
for number in range(3 * times): write(f"epoch{number}.pt", os.urandom(4096))
with open("metrics.jsonl", "w") as series:
    for step in range(10_000 * times):
        print(json.dumps({"step": step, "loss": 1 / (1 + step), "lr": 0.1}), file=series)
        print(f"step {step} of {10_000 * times}, loss {1 / (1 + step)}")
write("metrics.json", b'{"accuracy": 1}')
"""
COMMANDS = (
    "run train.py --name first -- TIMES",
    "facejob.run('train.py', args=[TIMES])",
    "runs list --where accuracy>0 --sort accuracy",
    "runs show last",
    "runs receipt last",
    "runs diff first last",
    "runs edit last --tag best",
    "runs wait last",
    "runs cancel last",
    "recover last",
    "logs last",
    "artifacts list last",
    "artifacts get last -o ../fetched",
    "artifacts verify last",
    "artifacts code last -o ../code",
    "report first last -o ../report.html",
    "publish last me/model --no-gate",
    "ui --no-browser",
    "facejob.receipt('last')",
    "facejob.wait('last')",
    "facejob.fetch('last', '../called')",
    "storage",
    "gc",
    "hosts list",
    "jobs list",
    "jobs show icartoon",
    "gpus",
    "doctor",
    "artifacts prune last --yes",
    "runs rm first --yes",
    "cache prune --yes",
)


def visit_pages(printed: IO[str], run: str) -> None:
    address, _, token = printed.readline().strip().partition("?token=")
    for page in "runs", "spending", f"curves?runs={run}", *(f"{name}?run={run}" for name in ("run", "log", "files")):
        with urlopen(f"{address}{token}/{page}") as reply:
            reply.read()


def measured(user: User, command: list[str], use: Callable[[IO[str]], None] | None) -> str:
    """A command that serves is interrupted once it has been used."""
    started, output = time.perf_counter(), subprocess.PIPE if use else subprocess.DEVNULL
    with tempfile.TemporaryFile("w+") as said:
        process = subprocess.Popen(command, cwd=user.project, env=user.env, stdout=output, stderr=said, text=True)
        if use:
            try:
                use(process.stdout)
            finally:
                process.send_signal(signal.SIGINT)
        peak = 0  # The kernel's own figure for a child starts at its parent's size.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = peak_memory(process.pid) or peak
            time.sleep(0.005)
        _, status, used = ended
        said.seek(0)
        # `doctor` rightly says that the Hub's account has no bucket or token for rented hosts.
        assert not status or "doctor" in command, f"{command}: {said.read()[-2000:]}"
    return f"{time.perf_counter() - started:.2f}, {used.ru_utime + used.ru_stime:.2f}, {peak / 1e6:.0f} MB"


def cells(user: User, times: int) -> Iterator[str]:
    user.script(JOB)
    for typed in (typed.replace("TIMES", str(times)) for typed in COMMANDS):
        is_call, use = typed.startswith("facejob."), None
        if typed.startswith("ui "):
            use = partial(visit_pages, run=user.json("runs", "receipt", "last")["run_id"])
        command = [sys.executable, "-c", f"import facejob; {typed}"] if is_call else [FACEJOB, *typed.split()]
        yield measured(user, command, use)


def main() -> None:
    print("| Store | Command | Usual | Ten times |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name, minio(Path(name, "minio")) as s3, Hub(Path(name)) as hub:
        stores = {"folder": f"{name}/storeTIMES", "s3": s3.url("commandsTIMES"), "hub": "hf://buckets/me/runs/TIMES"}
        for kind in sys.argv[1:] or stores:
            columns = []
            for times in 1, 10:
                store = stores[kind].replace("TIMES", str(times))
                columns.append(cells(User(Path(name, f"{kind}{times}"), FACEJOB_STORE=store, **hub.env), times))
            for typed, usual, large in zip(COMMANDS, *columns, strict=True):
                print(f"| {kind} | `{typed}` | {usual} | {large} |", flush=True)


if __name__ == "__main__":
    main()
