"""Sending only what changed: checkpoints that are mostly frozen, and a large input after a small edit."""

import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.measure import Timed, row, since_end
from bench.runner import Bench
from tests.rigs.clouds import RunPod
from tests.rigs.processes import program
from tests.rigs.s3 import BUCKET, FaultyProxy
from tests.rigs.user import FACEJOB

UPLINK = 25e6
# Each defines `save(step)`, which writes about 200 MB of which 2% is new.
RAW = """
import random
frozen = random.Random(0).randbytes(196_000_000)
def save(step): write(f"step-{step}.bin", frozen + os.urandom(4_000_000))
"""
_ENCODER = """
import torch
torch.manual_seed(0)
layers = [torch.nn.TransformerEncoderLayer(768, 12, 3072) for _ in range(7)]
model = torch.nn.Sequential(*layers, torch.nn.Linear(768, 1300))
def train(step):
    model[-1].weight.data = torch.rand(1300, 768, generator=torch.Generator().manual_seed(time.time_ns()))
    return [1 / number for number in range(1, 50 * step)]
"""
TORCH = f"""{_ENCODER}
def save(step): torch.save({{"losses": train(step), "model": model.state_dict()}}, f"step-{{step}}.pt")
"""
LIGHTNING = f"""{_ENCODER}
def save(step):
    with open(f"step-{{step}}.ckpt", "wb") as file:
        torch.save({{"losses": train(step), "model": model.state_dict()}}, file)
"""
SAFETENSORS = f"""{_ENCODER}
from safetensors.torch import save_file
def save(step):
    os.mkdir(f"step-{{step}}")
    about = {{"losses": json.dumps(train(step))}}
    save_file(model.state_dict(), f"step-{{step}}/model.safetensors", about)
"""
FORMATS = {
    "raw bytes": RAW,
    "safetensors": SAFETENSORS,
    "`torch.save` to an open file": LIGHTNING,
    "`torch.save` to a numbered path": TORCH,
}
THE_LAST = """
save(1)
wait_for("stored")
save(2)
print("END", time.time())
"""


class Deltas(Bench):
    def frozen_bytes(self) -> Iterator[str]:
        for name, saver in FORMATS.items():
            with FaultyProxy(self.s3) as proxy:
                self.user.script(f"{saver}\nfor step in range(8): save(step)")
                self.user.env["FACEJOB_STORE"] = self.s3.url("frozen", through=proxy)
                files = self.user.json("run", "train.py")["artifacts"]
                whole, sent, requests = sum(file["size"] for file in files), proxy.uploaded, len(proxy.requests)
                self.user("artifacts", "verify", "last")
                self.user("runs", "rm", "last", "--yes")
            figures = f"{whole / 1e6:,.0f} MB | {sent / 1e6:.0f} MB in {requests:,} requests | {whole / sent:.2f}x"
            yield f"| Eight checkpoints, 2% changed, {name}: bytes sent | Whole uploads | {figures} |"

    def frozen_time(self) -> Iterator[str]:
        for name in FORMATS:
            yield from self._last_checkpoint(name)

    def _last_checkpoint(self, name: str) -> Iterator[str]:
        """The first checkpoint is stored at full speed. Then the link slows down, and the second is timed."""
        script, stored = self.user.script(FORMATS[name] + THE_LAST), self.user.signals / "stored"
        with FaultyProxy(self.s3) as proxy:
            restic = [program("restic"), "-q", "--repo", f"s3:{proxy.url}/{BUCKET}/restic-{secrets.token_hex(4)}"]
            self.user.env["RESTIC_PASSWORD"] = "bench"

            def ours() -> float:
                stored.unlink(missing_ok=True)
                self.user.env["FACEJOB_STORE"] = self.s3.url(secrets.token_hex(4), through=proxy)
                running = self.user.start("run", "train.py")
                self.user.committed(lambda files: any(file.complete for file in files))
                os.sync()
                proxy.uplink = UPLINK
                stored.touch()
                seconds, proxy.uplink = since_end(self.user.finish(running).stdout), None
                self.user("runs", "rm", "last", "--yes")
                return seconds

            work = self.fresh("work")
            stored.touch()
            self.call(sys.executable, script, cwd=work)
            first, second = sorted(path for path in work.rglob("*") if path.is_file())

            def slowly(*command: object) -> float:
                os.sync()
                proxy.uplink = UPLINK
                seconds, proxy.uplink = self.timed(*command), None
                return seconds

            self.call(*restic, "init")
            self.call(*restic, "backup", first)
            peers = {
                "s5cmd": slowly(program("s5cmd"), "--endpoint-url", proxy.url, "cp", second, f"s3://{BUCKET}/s5cmd/"),
                "restic": slowly(*restic, "backup", second),
            }
            seconds = sorted(ours() for _ in range(self.rounds))[self.rounds // 2]
        for peer, theirs in peers.items():
            yield row(f"The last on a 25 MB/s link, {name}: last write to return", peer, theirs, seconds)

    def changed_input(self, count: int = 100_000) -> Iterator[str]:
        """No host is to be had, so facejob's time is that of the whole command up to renting one."""
        data, remote = self.fresh("data"), f"{BUCKET}/synced"
        fill(data, count, 1000)
        self.user.script("")
        rclone = [program("rclone"), "sync", "--fast-list", "--update", "--use-server-modtime", "--s3-provider=Minio"]
        rclone += ["--s3-env-auth", f"--s3-endpoint={self.endpoint}", data, f":s3:{remote}"]

        def after_an_edit(send: Callable[[], float]) -> Timed:
            def timed(_: int) -> float:
                for number in range(0, count, count // 10):
                    (data / f"{number // 1000}/{number}.txt").write_text(secrets.token_hex(500))
                return send()

            return timed

        def ours() -> float:
            flags = ["--gpu", "h100", "--yes", "--input", f"data={data}", "--store", self.s3.url("inputs")]
            started = time.perf_counter()
            self.user("run", "train.py", *flags, expect=6)
            return time.perf_counter() - started

        peers = {
            "`s5cmd sync`": lambda: self.s5cmd("sync", f"{data}/", f"s3://{remote}/"),
            "`rclone sync`": lambda: self.timed(*rclone),
        }
        with RunPod(self.fresh("cloud")) as cloud:
            self.user.env |= cloud.env
            yield row(f"A {count:,}-file input, the first time", "`s5cmd sync`", peers["`s5cmd sync`"](), ours())
            for name, theirs in peers.items():
                yield self.row("The same after 10 files change", name, after_an_edit(theirs), after_an_edit(ours))
        yield from self._fetch_many(data, f"s3://{remote}/*")

    def _fetch_many(self, data: Path, remote: str) -> Iterator[str]:
        """s5cmd's copy of the input is costly to make, so it serves for this row too."""
        self.user.script(f"import shutil; shutil.copytree({str(data)!r}, 'out', copy_function=shutil.copyfile)")
        self.call(FACEJOB, "run", "train.py")
        yield self.row(
            "Fetching as many output files",
            "`s5cmd cp`",
            lambda _: self.s5cmd("cp", remote, f"{self.fresh('out')}/"),
            lambda _: self.timed(FACEJOB, "artifacts", "get", "last", "-o", self.fresh("out")),
        )


def fill(folder: Path, count: int, size: int) -> None:
    for number in range(count):
        if number % 1000 == 0:
            (folder / str(number // 1000)).mkdir(parents=True)
        (folder / f"{number // 1000}/{number}.txt").write_text(secrets.token_hex(size // 2))
    time.sleep(2)  # A file newer than this is hashed again by the next run.
