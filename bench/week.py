"""python -m bench.week: a week of checkpoints through the agent's own watcher and uploader, with the waiting cut out.

The job saves every 10 simulated minutes, and goes on once that save is a restore point.
"""

import gc
import json
import os
import random
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import psutil

from facejob.agent.outputs.outbox import Outbox
from facejob.agent.outputs.tree import Tree
from facejob.agent.outputs.watcher import Watcher
from facejob.agent.upload.commits import Commits
from facejob.agent.upload.sync import Sync
from facejob.base.globs import Globs
from facejob.base.threads import in_background
from facejob.base.units import MIB
from facejob.providers.host_folder import HostFolder
from facejob.records.spec import Spec
from facejob.store.backends.folder import FolderStore
from facejob.store.layout import Records
from tests.rigs.checkpoints import safetensors, torch_zip

SAVES_A_DAY = 144


class TimedCommits(Commits):
    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.seconds: list[float] = []

    def commit(self, *, full: bool = False) -> str:
        started = time.thread_time()
        name = super().commit(full=full)
        self.seconds.append(time.thread_time() - started)
        return name


class Impatient(threading.Event):
    def wait(self, timeout: float | None = None) -> bool:
        return super().wait(0.02)


def save(work: Path, step: int, frozen: bytes) -> str:
    """As Trainer does. Returns the name of its last file."""
    (folder := work / f"checkpoint-{step}").mkdir()
    for name, data in {
        "model.safetensors": safetensors([frozen, os.urandom(50_000)], str(step)),
        "optimizer.pt": torch_zip([os.urandom(100_000)]),
        "trainer_state.json": json.dumps({"step": step}).encode(),
    }.items():
        (work.parent / "writing").write_bytes(data)  # No process is watched here, so no file may be seen open.
        (work.parent / "writing").rename(folder / name)
    with (work / "metrics.jsonl").open("a") as series:
        series.writelines(json.dumps({"step": step, "loss": random.random()}) + "\n" for _ in range(60))
    return f"{folder.name}/trainer_state.json"


def week(root: Path, frozen: bytes, kept: int | None, days: int = 7, saves: int = SAVES_A_DAY) -> Iterator[dict]:
    """Figures for each day."""
    folder, store = HostFolder(str(root)), FolderStore(root / "store", durable=False)
    folder.work.mkdir()
    store.pace, records = 0, Records(store, "runs/week/")
    watcher = Watcher(Tree(folder.work, Spec.model_construct()), Outbox(folder, print))
    commits, job = TimedCommits(records, folder.uploads, []), SimpleNamespace(exited=Impatient(), writers=dict)
    sync = Sync(watcher.outbox, records, commits, Globs([]))
    watcher.events.start()
    threads = [in_background(lambda: watcher.follow(job)), in_background(sync.follow)]
    try:
        for day in range(days):
            for step in range(day * saves, (day + 1) * saves):
                last = save(folder.work, step, frozen)
                while not sync.catalog.current(last) or watcher.outbox.batch:
                    assert not any(thread.done() for thread in threads), [thread.exception(0) for thread in threads]
                    time.sleep(0.005)
                if kept and step >= kept:
                    shutil.rmtree(folder.work / f"checkpoint-{step - kept}")
            gc.collect()
            started = time.thread_time()
            entries = len(records.latest_manifest().files)
            yield {
                "opening": time.thread_time() - started,
                "commit": statistics.mean(commits.seconds),
                "memory": psutil.Process().memory_info().rss,
                "objects": len(gc.get_objects()),
                "entries": entries,
                "keys": sum(1 for _ in store.list("runs/")),
            }
            commits.seconds.clear()
    finally:
        job.exited.set()
        watcher.outbox.finished.set()


if __name__ == "__main__":
    print("| The job | Day | Memory | Python objects | CPU for a commit | To open the run | Entries | Stored objects |")
    print("|---|---|---|---|---|---|---|---|")
    for job, size, kept in ("Keeps two", 9 * MIB, 2), ("Keeps all", MIB // 4, None):
        with tempfile.TemporaryDirectory() as name:
            for day, seen in enumerate(week(Path(name), os.urandom(size), kept), 1):
                row = "{:.0f} MB | {objects:,} | {:.1f} ms | {:.1f} ms | {entries:,} | {keys:,}"
                figures = row.format(seen["memory"] / 1e6, seen["commit"] * 1000, seen["opening"] * 1000, **seen)
                print(f"| {job} | {day} | {figures} |", flush=True)
