"""`facejob` as a user runs it, on the GPU or with the GPU hidden."""

import itertools
import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bench.jobs.rival import SOURCE_PATH
from facejob.jobs.common.cpus import usable_cpus


@dataclass(frozen=True)
class Order:
    job: str
    params: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Path] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    on_gpu: bool = True

    def but(self, **params: Any) -> "Order":
        return replace(self, params={**self.params, **params})

    @property
    def on_cpu(self) -> "Order":
        return replace(self, on_gpu=False)


@dataclass(frozen=True)
class Outputs:
    folder: Path

    @property
    def metrics(self) -> dict[str, Any]:
        return json.loads((self.folder / "metrics.json").read_text())

    def series(self, name: str, file: str = "metrics.jsonl") -> list[float]:
        rows = map(json.loads, (self.folder / file).read_text().splitlines())
        return [row[name] for row in rows if name in row]


class Runs:
    def __init__(self, root: Path, *, rehearsal: bool) -> None:
        self.root, self.rehearsal = root, rehearsal
        self._slots, self._numbers = threading.Semaphore(max(1, usable_cpus() // 2)), itertools.count()
        self.project = root / "project"  # A script is shipped with its folder.
        self.project.mkdir(parents=True)

    def new_home(self) -> Path:
        return self.root / f"home{next(self._numbers)}"

    def start(self, home: Path, *words: object, on_gpu: bool = True) -> "subprocess.Popen[str]":
        env = {name: value for name, value in os.environ.items() if not name.startswith("FACEJOB_")}
        env |= {"FACEJOB_HOME": str(home), "PYTHONPATH": SOURCE_PATH, "HF_HUB_OFFLINE": "1", "UV_OFFLINE": "1"}
        env |= {"OMP_NUM_THREADS": str(min(4, usable_cpus()))}
        env |= {} if on_gpu and not self.rehearsal else {"CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, "-m", "facejob", *map(str, words)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=self.project, env=env, text=True, stdout=pipe, stderr=pipe)

    def facejob(self, home: Path, *words: object, on_gpu: bool = True) -> str:
        with self._slots:
            process = self.start(home, *words, on_gpu=on_gpu)
            out, errors = process.communicate()
        assert process.returncode == 0, f"{' '.join(map(str, words))} ended with:\n{out[-3000:]}{errors[-1000:]}"
        return out

    def words(self, order: Order) -> list[str]:
        """Without --gpu, which would make the runs queue for the card instead of sharing it."""
        words = ["run", order.job, "--on", "local", "--timeout", "5m", *order.flags]
        words += [word for item in order.params.items() for word in ("-p", "{}={}".format(*item))]
        return words + [word for item in order.inputs.items() for word in ("--input", "{}={}".format(*item))]

    def fetch(self, home: Path) -> Outputs:
        out = self.root / f"out{next(self._numbers)}"
        self.facejob(home, "artifacts", "get", "last", "--out", out)
        return Outputs(out)

    def run(self, order: Order) -> Outputs:
        home = self.new_home()
        log = self.facejob(home, *self.words(order), on_gpu=order.on_gpu)
        assert (" on CPU, " in log) == (self.rehearsal or not order.on_gpu), f"{order.job} used the wrong device"
        return self.fetch(home)

    def all(self, *orders: Order) -> list[Outputs]:
        with ThreadPoolExecutor(len(orders)) as pool:
            return list(pool.map(self.run, orders))
