"""python -m bench.scale [PART]...: memory and time on inputs far larger than usual."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.deltas import fill
from bench.measure import peak_memory
from tests.rigs.clouds import RunPod
from tests.rigs.s3 import S3Server, minio
from tests.rigs.user import User


def timed(user: User, *arguments: object) -> str:
    started = time.perf_counter()
    assert user.start(*arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait() == 0, arguments
    return f"{time.perf_counter() - started:.1f} s"


def run_measuring_the_agent(user: User, script: str) -> str:
    user.script(f"wait_for('watched')\n{script}")
    user("run", "train.py", "--detach")
    pid, peak, started = user.agent().pid, 0, time.perf_counter()
    user.tell("watched")
    while so_far := peak_memory(pid):
        peak = so_far
        time.sleep(0.02)
    seconds = time.perf_counter() - started
    assert user.json("runs", "list")[0]["status"] == "succeeded"
    return f"agent's peak memory {peak / 1e6:.0f} MB; written and stored in {seconds:.1f} s"


def large_file(user: User, _: S3Server) -> Iterator[str]:
    script = (
        "block = os.urandom(2**20)\nwith open('model.pt', 'wb') as file:\n  for _ in range(10240): file.write(block)"
    )
    yield f"One 10 GiB file | {run_measuring_the_agent(user, script)}"
    user("runs", "rm", "last", "--yes")


def many_files(user: User, _: S3Server) -> Iterator[str]:
    script = "for n in range(100_000): n % 1000 or os.mkdir(str(n // 1000)); write(f'{n // 1000}/{n}', b'%1000d' % n)"
    yield f"100,000 output files | {run_measuring_the_agent(user, script)}"
    commands = {verb: timed(user, "artifacts", verb, "last") for verb in ("list", "get", "verify")}
    yield "Their `artifacts` commands | " + ", ".join(f"`{verb}` {seconds}" for verb, seconds in commands.items())


def long_log(user: User, _: S3Server) -> Iterator[str]:
    script = "for _ in range(1024): print(('x' * 127 + '\\n') * 8192, end='')"
    yield f"1 GiB of log | {run_measuring_the_agent(user, script)}; `logs` {timed(user, 'logs', 'last')}"


def large_project(user: User, _: S3Server) -> Iterator[str]:
    user.script("")
    fill(user.project, 50_000, 100)
    first, second = (timed(user, "run", "train.py") for _ in range(2))
    yield f"A no-op job in a 50,000-file project | first {first}, then {second}"


def large_input(user: User, _: S3Server) -> Iterator[str]:
    """No host is to be had, so the time is that of preflight and upload alone."""
    user.script("")
    fill(user.folder / "data", 400_000, 100)
    with RunPod(user.folder) as cloud:
        user.env |= cloud.env
        times = []
        for _ in range(2):
            started = time.perf_counter()
            user("run", "train.py", "--gpu", "h100", "--yes", "--input", f"data={user.folder}/data", expect=6)
            times.append(f"{time.perf_counter() - started:.1f} s")
    yield f"Sending a 400,000-file input | first {times[0]}, again unchanged {times[1]}"


def large_sweep(user: User, _: S3Server) -> Iterator[str]:
    user.script("write('model.pt', b'w')")
    del user.env["FACEJOB_STORE"]
    sweep = ("sweep", "train.py", "--grid", "n=" + ",".join(map(str, range(200))), "--max-parallel", "2")
    first, second = (timed(user, *sweep) for _ in range(2))
    yield f"A sweep of 200 local runs, two at a time | {first}; again, with nothing missing, {second}"


PARTS = [large_file, many_files, long_log, large_project, large_input, large_sweep]

if __name__ == "__main__":
    for part in PARTS:
        if part.__name__ in sys.argv or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as name, minio(Path(name, "minio")) as server:
                for row in part(User(Path(name, "user"), FACEJOB_STORE=server.url("scale")), server):
                    print(f"| {row} |", flush=True)
