"""python -m bench.commands: each command and the Python API, on each store, for a usual run and one ten times as big.

The Hub is the tests' stand-in, so its times show only facejob's own work.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tests.rigs.hub import Hub
from tests.rigs.s3 import minio
from tests.rigs.user import FACEJOB, User

JOB = """
times = int(sys.argv[1])
write("model.safetensors", os.urandom(2**20) * 20 * times)
os.mkdir("samples")
for number in range(300 * times): write(f"samples/{number}.txt", os.urandom(4096))
with open("metrics.jsonl", "w") as series:
    for step in range(10_000 * times):
        print(json.dumps({"step": step, "loss": 1 / (1 + step), "lr": 0.1}), file=series)
        print(f"step {step} of {10_000 * times}, loss {1 / (1 + step)}")
write("metrics.json", b'{"accuracy": 1}')
"""
COMMANDS = (
    "runs list",
    "runs show last",
    "runs receipt last",
    "runs wait last",
    "runs cancel last",
    "recover last",
    "logs last",
    "artifacts list last",
    "artifacts get last -o ../fetched",
    "artifacts verify last",
    "artifacts code last -o ../code",
    "report last -o ../report.html",
    "publish last me/model --no-gate",
    "gc",
    "jobs list",
    "jobs show icartoon",
    "gpus",
    "doctor",
)
CALLS = ("receipt('last')", "wait('last')", "fetch('last', '../called')", "run('train.py', args=[{times}])")


def timings(user: User, times: int) -> Iterator[tuple[str, float]]:
    user.script(JOB)
    commands = {f"`{words.partition(' last')[0]}`": [FACEJOB, *words.split()] for words in COMMANDS}
    calls = {
        f"`facejob.{call.partition('(')[0]}()`": [sys.executable, "-c", f"import facejob; facejob.{call}"]
        for call in (call.format(times=times) for call in CALLS)
    }
    run, remove = [FACEJOB, "run", "train.py", "--", str(times)], [FACEJOB, "runs", "rm", "last", "--yes"]
    for name, command in {"`run`": run, **commands, **calls, "`runs rm`": remove}.items():
        started = time.perf_counter()
        done = subprocess.run(command, cwd=user.project, env=user.env, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        # `doctor` rightly says that the Hub's account has no bucket or token for rented hosts.
        assert done.returncode == 0 or name == "`doctor`", f"{name}: {done.stderr[-2000:]}"
        yield name, seconds


def main() -> None:
    cells: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as name, minio(Path(name, "minio")) as s3, Hub(Path(name)) as hub:
        for kind, store in enumerate((f"{name}/store", s3.url("commands"), "hf://buckets/me/runs")):
            users = {n: User(Path(name, f"{kind}-{n}"), FACEJOB_STORE=store, **hub.env) for n in (1, 10)}
            usual, large = (dict(timings(user, times)) for times, user in users.items())
            for command in usual:
                cells.setdefault(command, []).append(f"{usual[command]:.2f}, {large[command]:.2f}")
    print("| Seconds: usual, ten times | Folder | S3 | Hub |\n|---|---|---|---|")
    for command, row in cells.items():
        print(f"| {command} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
