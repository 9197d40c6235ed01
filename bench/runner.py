"""facejob's own overhead and transfers, against Metaflow, MLflow, dstack and s5cmd."""

import hashlib
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench.measure import Timed, end_of, side_by_side, since_end
from bench.peers import FLOW, QUIET, peer
from tests.rigs import engine as engines
from tests.rigs.processes import free_port, program, serving
from tests.rigs.s3 import BUCKET, ENV, S3Server
from tests.rigs.user import FACEJOB, User

# Each prints when its last write ended.
CHECKPOINTS = """
for number in range(4):
    number and time.sleep(3)
    block = os.urandom(2**20)
    with open(f"epoch{number}.pt", "wb") as file:
        for _ in range(256): file.write(block)
print("END", time.time())
"""
WORK = """
os.sched_setaffinity(0, {0})
started = time.time()
for number in range(int(sys.argv[1])):
    sum(range(int(sys.argv[2])))
    block = os.urandom(2**20)
    with open(f"epoch{number}.pt", "wb") as file:
        for _ in range(256): file.write(block)
print("END", time.time() - started)
"""
LARGE = """
block = os.urandom(2**20)
with open("model.pt", "wb") as file:
    for _ in range({megabytes}): file.write(block)
print("END", time.time())
"""
SMALL = """
for number in range(2000): write(f"{number}.bin", os.urandom(8192))
print("END", time.time())
"""
NOTHING = 'print("END", time.time())'


class Bench:
    def __init__(self, folder: Path, s3: S3Server, rounds: int) -> None:
        self.user = User(folder / "user", **engines.ENV, **QUIET, HOME=str(folder))
        self.folder, self.s3, self.rounds, self.endpoint = folder, s3, rounds, s3.endpoint
        os.environ.update(ENV)  # Some rows read the store themselves.

    def call(self, *command: object, cwd: Path | None = None, **env: str) -> str:
        env = self.user.env | {"AWS_ENDPOINT_URL": self.endpoint, "FACEJOB_STORE": f"s3://{BUCKET}/facejob"} | env
        done = subprocess.run(
            [*map(str, command)], cwd=cwd or self.user.project, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def timed(self, *command: object, **options: object) -> float:
        started = time.perf_counter()
        self.call(*command, **options)
        return time.perf_counter() - started

    def row(self, work: str, name: str, theirs: Timed, ours: Timed, rounds: int = 0) -> str:
        return side_by_side(work, name, theirs, ours, max(rounds, self.rounds))

    def after_last_write(self, script: str, *flags: str) -> float:
        self.user.script(script)
        return since_end(self.call(FACEJOB, "run", "train.py", *flags))

    def s5cmd(self, *arguments: object) -> float:
        return self.timed(program("s5cmd"), "--log", "error", "--endpoint-url", self.endpoint, *arguments)

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / name).mkdir()
        return self.folder / name

    def forget_last_run(self) -> None:
        self.call(FACEJOB, "runs", "rm", "last", "--yes")

    def startup(self) -> Iterator[str]:
        dstack = peer("dstack")
        for work, arguments in ("`--help`", "--help"), ("`--dry-run`", "run face_or_not --gpu a100 --dry-run"):
            ours = lambda _: self.timed(FACEJOB, *arguments.split())  # noqa: B023, E731
            yield self.row(work, "dstack `--help`", lambda _: self.timed(dstack, "--help"), ours, 7)

    def noop(self) -> Iterator[str]:
        self.user.write("train.py", "")
        flow, project = self.fresh("flow"), self.fresh("mlproject")
        (flow / "flow.py").write_text(FLOW)
        metaflow = [peer("metaflow", "python"), "flow.py", "--datastore=s3", "--metadata=local", "--no-pylint", "run"]
        storage = {
            "METAFLOW_DATASTORE_SYSROOT_S3": f"s3://{BUCKET}/metaflow",
            "METAFLOW_S3_ENDPOINT_URL": self.endpoint,
        }
        yield self.row(
            "No-op job, `local` + S3",
            "Metaflow",
            lambda _: self.timed(*metaflow, cwd=flow, **storage),
            lambda _: self.timed(FACEJOB, "run", "train.py"),
            7,
        )
        entry = "entry_points: {main: {command: python3 train.py}}"
        (project / "MLproject").write_text(f"name: bench\ndocker_env: {{image: '{engines.BASE_IMAGE}'}}\n{entry}\n")
        tracking = {
            "MLFLOW_TRACKING_URI": f"sqlite:///{self.folder}/mlflow.db",
            "MLFLOW_S3_ENDPOINT_URL": self.endpoint,
        }
        self.call(peer("mlflow"), "experiments", "create", "-n", "bench", "-l", f"s3://{BUCKET}/mlflow", **tracking)
        mlflow = [peer("mlflow"), "run", project, "--experiment-name", "bench", "--build-image", "-A", "network=host"]

        def edited(folder: Path, edit: bool) -> None:
            (folder / "train.py").write_text(f"# {os.urandom(8).hex() * edit}")

        def theirs(edit: bool) -> float:
            edited(project, edit)
            return self.timed(*mlflow, **tracking)

        def ours(edit: bool) -> float:
            edited(self.user.project, edit)
            return self.timed(FACEJOB, "run", "train.py", "--on", "docker")

        theirs(False), ours(False)
        for work, edit in ("No-op job, `docker` + S3, warm", False), ("The same after a one-line edit", True):
            yield self.row(work, "MLflow Projects", lambda _, e=edit: theirs(e), lambda _, e=edit: ours(e))

    def _in_docker(self, script: str) -> tuple[Path, str]:
        work = self.fresh("work")
        source = self.user.script(script).read_text()
        return work, self.call(
            "docker", "run", "--rm", "-v", f"{work}:/w", "-w", "/w", engines.BASE_IMAGE, "python3", "-c", source
        )

    def checkpoints(self) -> Iterator[str]:
        def theirs(_: int) -> float:
            work, printed = self._in_docker(CHECKPOINTS)
            self.s5cmd("cp", f"{work}/", f"s3://{BUCKET}/s5cmd/checkpoints/")
            return since_end(printed)

        def ours(_: int) -> float:
            seconds = self.after_last_write(CHECKPOINTS, "--on", "docker")
            self.forget_last_run()
            return seconds

        yield self.row("Four 256 MiB checkpoints 3 s apart: last write to return", "`docker run`, s5cmd", theirs, ours)

    def slowdown(self) -> Iterator[str]:
        """The job has the first core to itself. facejob and MinIO share the others."""
        cores = os.sched_getaffinity(0)
        _confine_to(cores - {0})
        try:
            yield self._own_time("A one-core job's own time, saving 256 MiB every 3 s", 4, 300_000_000)
            yield self._own_time("The same, saving every second", 6, 100_000_000)
        finally:
            _confine_to(cores)

    def _own_time(self, work: str, *arguments: int) -> str:
        script = self.user.script(WORK)

        def alone(_: int) -> float:
            seconds = end_of(self.call(sys.executable, script, *arguments, cwd=self.fresh("work")))
            self.fresh("work")
            return seconds

        def watched(_: int) -> float:
            seconds = end_of(self.call(FACEJOB, "run", "train.py", "--", *arguments))
            self.forget_last_run()
            return seconds

        return self.row(work, "The job alone", alone, watched)

    def transfers(self, megabytes: int = 1024, where: str = "") -> Iterator[str]:
        size = "1 GiB" if megabytes == 1024 else f"{megabytes} MiB"
        yield from self._up_and_down(f"One {size} file{where}", LARGE.format(megabytes=megabytes), 0, 0)
        up = statistics.median(self.after_last_write(NOTHING) for _ in range(5))
        down = statistics.median(self.timed(FACEJOB, "artifacts", "get", "last") for _ in range(5))
        yield from self._up_and_down(f"2,000 files of 8 KiB{where}, over a no-op run", SMALL, up, down)

    def _up_and_down(self, work: str, script: str, less_up: float, less_down: float) -> Iterator[str]:
        """Each side first deletes its last upload, so that both write to a disk in the same state."""
        remote = f"s3://{BUCKET}/s5cmd/{secrets.token_hex(4)}/"

        def theirs(number: int) -> float:
            if number:
                self.s5cmd("rm", f"{remote}*")
            folder = self.fresh("work")
            printed = self.call(sys.executable, self.user.script(script), cwd=folder)
            self.s5cmd("cp", f"{folder}/", remote)
            return since_end(printed)

        def ours(number: int) -> float:
            if number:
                self.forget_last_run()
            self.fresh("work")
            return self.after_last_write(script) - less_up

        def fetched(_: int) -> float:
            return self.timed(FACEJOB, "artifacts", "get", "last", "-o", self.fresh("out")) - less_down

        yield self.row(f"{work}, up", "s5cmd", theirs, ours, 5)
        yield self.row(
            f"{work}, down", "s5cmd", lambda _: self.s5cmd("cp", f"{remote}*", f"{self.fresh('out')}/"), fetched, 5
        )
        if not less_down:

            def checked(_: int) -> float:
                seconds, started = self.s5cmd("cp", f"{remote}*", f"{self.fresh('out')}/"), time.perf_counter()
                with (self.folder / "out/model.pt").open("rb") as file:
                    hashlib.file_digest(file, "sha256")
                return seconds + time.perf_counter() - started

            yield self.row(f"{work}, down and checked", "s5cmd, then SHA-256", checked, fetched, 5)
        self.s5cmd("rm", f"{remote}*")
        self.forget_last_run()

    def far(self) -> Iterator[str]:
        port = free_port()
        link = [sys.executable, "-m", "bench.slow_link", port, self.s3.endpoint.rpartition(":")[2]]
        with serving(link, port, self.folder / "link.log"):
            self.endpoint = f"http://127.0.0.1:{port}"
            yield from self.transfers(256, ", slow link")
            self.endpoint = self.s3.endpoint

    def lines(self) -> Iterator[str]:
        self.user.script("for _ in range(12): print('END', time.time()); time.sleep(0.37)")
        self.user.env["FACEJOB_STORE"] = self.s3.url("lines")

        def worst(user: User, *arguments: str, skip: int = 0) -> float:
            lines = iter(user.start(*arguments).stdout.readline, b"")
            return max([since_end(line.decode()) for line in lines if line.startswith(b"END")][skip:])

        for on in "local", "docker":
            seconds = worst(self.user, "run", "train.py", "--on", on)
            yield f"| A printed line reaching the terminal, `{on}`, worst | | | {seconds:.2f} s | |"
        self.user("run", "train.py", "--detach")
        seconds = worst(self.user.elsewhere(), "logs", "last", "-f", skip=3)
        yield f"| The same through the store, worst | | | {seconds:.2f} s | |"


def _confine_to(cores: set[int]) -> None:
    """This process and the servers that it started."""
    for process in psutil.Process(), *psutil.Process().children():
        for thread in process.threads():
            os.sched_setaffinity(thread.id, cores)
