"""One training that loses its host again and again, and what came of it."""

import random
import re
import shutil
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from bench.campaign.stored import stored_run
from bench.libraries.catalog import LIBRARIES, SAVE_EVERY
from tests.rigs.processes import until
from tests.rigs.s3 import FaultyProxy
from tests.rigs.user import User

STEP_SECONDS = 0.1
UPLINK = 2_000_000
"""Every script saves over 3 MB, about once a second."""
WEIGHTS = "final/model.safetensors"
ENV = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}


class Violation(Exception):
    pass


@dataclass
class Outcome:
    library: str
    seed: int
    steps: int
    started_from: list[int] = field(default_factory=list)
    lost_at: list[int] = field(default_factory=list)
    stored: list[int] = field(default_factory=list)
    """The step in the restore point after each loss."""
    seconds: int = 0
    violation: str | None = None


def draw_moments(chance, losses, steps):
    """The steps at which the host is lost. Some are before or in the first save, and the last is late."""
    early = [chance.randrange(1, SAVE_EVERY)] * (losses >= 4) + [SAVE_EVERY] * (losses >= 2)
    last = steps - chance.randint(15, 25)
    return early + sorted(chance.randint(SAVE_EVERY + 1, last) for _ in range(losses - len(early) - 1)) + [last]


class Training:
    def __init__(self, name, seed, losses, s3, folder, python):
        self.library, self.s3, self.python = LIBRARIES[name], s3, python
        self.chance, self.prefix = random.Random(f"{name} {seed}"), f"libraries/{name}"
        self.outcome = Outcome(name, seed, steps=SAVE_EVERY * (8 + losses))
        self.moments = draw_moments(self.chance, losses, self.outcome.steps)
        self.user = User(folder, **ENV, FACEJOB_PYTHON=str(python), TMPDIR=str(folder), HF_HOME=str(folder / "hf"))
        self.script = self.user.write("train.py", (Path(__file__).parent / "scripts" / self.library.script).read_text())

    def run(self):
        began = time.monotonic()
        with FaultyProxy(self.s3) as self.proxy:
            self.user.env["FACEJOB_STORE"] = self.s3.url(self.prefix, through=self.proxy)
            try:
                expected = self._unbroken()
                if self._broken() != expected:
                    raise Violation("its weights are not those of the unbroken run")
                if not any(self.outcome.started_from):
                    raise Violation("no checkpoint was ever stored")
            except Violation as violation:
                self.outcome.violation = str(violation)
            finally:
                self.user.clean_up()
        self.outcome.seconds = round(time.monotonic() - began)
        return self.outcome

    def _unbroken(self):
        (folder := self.user.folder / "unbroken").mkdir()
        command = [self.python, self.script, f"--steps={self.outcome.steps}", "--pause=0"]
        done = subprocess.run(command, cwd=folder, env=self.user.env, capture_output=True, text=True)
        if done.returncode:
            raise Violation(f"the unbroken run failed: {done.stderr[-1500:]}")
        return (folder / WEIGHTS).read_bytes()

    def _broken(self):
        outcome, library = self.outcome, self.library
        flags = ["--output", WEIGHTS, "--retries", len(self.moments)]
        flags += [f"--resume-args={library.resume_args}"] if library.resume_args else []
        command = ["run", "train.py", *flags, "--", f"--steps={outcome.steps}", f"--pause={STEP_SECONDS}"]
        self.proxy.uplink = UPLINK
        for moment in self.moments:
            self._start(command)
            self._wait_for(lambda moment=moment: self._step() >= moment)
            if moment == SAVE_EVERY:
                self._wait_for(lambda: any(self.host.glob("work/checkpoints/*")), pause=0.001)
            else:
                time.sleep(self.chance.uniform(0, STEP_SECONDS))
            self._lose_the_host()
            outcome.stored.append(library.step_in(stored_run(self.s3, self.prefix, self.host.name).point()))
            command = ["runs", "wait", self.host.name]
        self._start(command)
        until(lambda: self._step() >= outcome.steps or self.command.poll() is not None, seconds=600)
        self.proxy.uplink = None  # Nothing is at stake any more.
        if self.command.wait(200):
            raise self._ended()
        return self.user.files(self.host.name, WEIGHTS)[WEIGHTS]

    def _start(self, arguments):
        with (self.user.folder / "said").open("wb") as said:
            self.command = self.user.start(*arguments, stdout=said, stderr=said)
        self.host = self._wait_for(lambda: next(self.user.home.glob("hosts/*/job.log"), None)).parent
        start = int(self._wait_for(lambda: re.search(r"starting from step (\d+)\n", self._log()))[1])
        self.outcome.started_from.append(start)
        if start < (stored := max(self.outcome.stored, default=0)):
            raise Violation(f"it started from step {start}, although step {stored} had been stored")

    def _log(self):
        with suppress(FileNotFoundError):
            return (self.host / "job.log").read_text(errors="replace")
        return ""

    def _step(self):
        return max(map(int, re.findall(r"finished step (\d+)\n", self._log())), default=0)

    def _wait_for(self, condition, pause=0.02):
        until(lambda: condition() or self.command.poll() is not None, seconds=600, pause=pause)
        if self.command.poll() is not None:
            raise self._ended()
        return condition()

    def _ended(self):
        said = (self.user.folder / "said").read_text(errors="replace")
        return Violation(f"facejob exited {self.command.returncode}: {said[-1500:]}")

    def _lose_the_host(self):
        for process in self.user.processes():  # All stop first, so that none sees another die.
            with suppress(psutil.Error):
                process.suspend()
        self.outcome.lost_at.append(self._step())
        self.user.clean_up()
        until(lambda: not self.user.processes())
        shutil.rmtree(self.user.home / "hosts")
