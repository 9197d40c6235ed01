"""From a bare base image to a job's first line, with PyTorch and a 1 GiB input. A rented host bills all of it."""

import os
import re
import statistics
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from bench.measure import side_by_side
from tests.rigs import engine as engines
from tests.rigs.clouds import RunPod
from tests.rigs.machines import trusting_our_index
from tests.rigs.processes import program, until
from tests.rigs.s3 import BUCKET, ENV, S3Server
from tests.rigs.user import User

JOB = """\
import os, time, torch
print("FIRST", time.time(), os.path.getsize("data"))
"""
PLAIN = """
pip install --quiet --no-cache-dir --break-system-packages --root-user-action ignore {torch}
s5cmd --log error --endpoint-url {endpoint} cp s3://{bucket}/boot/data data
python3 /train.py
"""
INPUT_BYTES = 2**30


class Boot:
    """Each rival gets a new container, and fetches its packages from the index. s5cmd is in the image already."""

    def __init__(self, folder: Path, s3: S3Server, rounds: int) -> None:
        self.folder, self.s3, self.rounds, self.engine = folder, s3, rounds, engines.engine_with_base()
        self.user = User(
            folder / "boot", **engines.ENV, FACEJOB_STORE=s3.url("boot/store"), FACEJOB_AGENT_LIBRARIES="store"
        )
        self.torch, self.heartbeats = f"torch=={version('torch').partition('+')[0]}", []

    def boot(self) -> Iterator[str]:
        self.user.write("train.py", JOB)
        self.user.write("requirements.txt", self.torch)
        self.s3.write("boot/data", os.urandom(2**20) * (INPUT_BYTES // 2**20))
        work = "Bare base to the job's first line, with PyTorch and a 1 GiB input"
        yield side_by_side(work, "`pip install`, s5cmd", self.plain, self.ours, self.rounds)
        yield f"| Bare base to the first heartbeat | | | {statistics.median(self.heartbeats):.2f} s | |"

    def plain(self, _: int) -> float:
        script = PLAIN.format(torch=self.torch, endpoint=self.s3.endpoint, bucket=BUCKET)
        volumes, trust = trusting_our_index()
        volumes += [f"{program('s5cmd')}:/usr/bin/s5cmd:ro", f"{self.user.project}/train.py:/train.py:ro"]
        started = time.time()
        options = {"volumes": volumes, "environment": ENV | trust, "network_mode": "host", "remove": True}
        said = self.engine.containers.run(engines.BASE_IMAGE, ["sh", "-ec", script], **options)
        return _first_line_at(said.decode()) - started

    def ours(self, _: int) -> float:
        with RunPod(self.folder, self.engine) as cloud:
            self.user.env |= cloud.env | {"FACEJOB_PROVIDER_POLL": "5s"}
            source = self.s3.url("boot/data")
            command = self.user.start("run", "train.py", "--gpu", "a100", "--yes", "--input", f"data={source}")
            [machine] = until(lambda: command.poll() is not None or list(cloud.machines), 300, 0.02)
            run = f"boot/store/runs/{machine.name.removeprefix('facejob-')}/heartbeat.json"
            until(lambda: self.s3.keys(run), 300, 0.05)
            self.heartbeats.append(time.time() - machine.created_at)
            command.wait(900)
            return _first_line_at(self.user.finish(command).stdout) - machine.created_at


def _first_line_at(said: str) -> float:
    found = re.search(rf"FIRST ([\d.]+) {INPUT_BYTES}", said)
    assert found, said
    return float(found[1])
