"""Finds the job's finished files, and judges which versions are complete.

A kill closes files too. So a closed file is complete only if it was renamed into place, or the job lived on
or exited 0. Anything else is suspect.
"""

import threading
import time
from collections.abc import Collection, Mapping

from facejob.agent.captures import Backlog, Capture, Spool
from facejob.agent.closes import Closes
from facejob.agent.process import JobProcess
from facejob.agent.tree import Tree, stamp_of
from facejob.records.units import MIB

LIVES_ON_SECONDS = 1
_SCAN_SECONDS = 0.05
_CLOCK_TICK_NS = 15_000_000  # Two writes within one tick of the file clock get the same stamp.
_OPEN_FILE_SECONDS = 30
_OPEN_FILE_LIMIT = 64 * MIB
_MOST_SMALL_COPIES = 64


class Watcher:
    def __init__(self, tree: Tree, spool: Spool, shipped: Mapping[str, int]) -> None:
        self.tree, self.spool, self._shipped = tree, spool, shipped
        self.backlog = Backlog(spool)
        self.latest: dict[str, Capture] = {}
        self.present: set[str] = set()
        self.finished = threading.Event()
        self._closes: Closes | None = None
        self._settling: dict[str, Capture] = {}
        self._open_since: dict[str, float] = {}
        self._accept(spool.recall(), remember=False)

    def inherit(self, names: Collection[str]) -> None:
        captures = [capture for name, capture in self._changed().items() if name in names]
        for capture in captures:
            capture.complete = capture.inherited = True
        self._accept(captures)

    def listen(self) -> Closes:
        """Call it before the job starts."""
        self._closes = Closes(self.tree.folder, self.tree.excluded)
        return self._closes

    def follow(self, job: JobProcess) -> None:
        pause = _SCAN_SECONDS
        while not job.exited.wait(pause):
            started = time.monotonic()
            changed = self._changed(job.exited)
            pause = max(_SCAN_SECONDS, 10 * (time.monotonic() - started))
            self._judge(changed, job, started)
            del changed

    def _judge(self, changed: dict[str, Capture], job: JobProcess, now: float) -> None:
        if job.exited.is_set():
            return
        self._settle(changed, now)
        fresh = {name: capture for name, capture in changed.items() if name not in self._settling}
        writing = job.writing() if fresh else set()
        if fresh and self._closes:
            self._closes.catch_up()
        small = sum(capture.size < MIB for capture in fresh.values())
        for name, capture in fresh.items():
            if job.exited.is_set():
                return
            if self._real_path(name) in writing:
                self._keep_a_glimpse(capture, job, now)
            elif not 0 <= time.time_ns() - capture.changed_ns < _CLOCK_TICK_NS and not self._emptied(capture):
                self._open_since.pop(name, None)
                worth_copying = small <= _MOST_SMALL_COPIES or capture.size >= MIB
                if not worth_copying or self.spool.copy(capture, needless=job.exited.is_set):
                    capture.closed_at = self._closed_at(name, default=time.monotonic())
                    self._settling[name] = capture
        self._settle(changed, now)

    def _settle(self, changed: Mapping[str, Capture], alive_at: float) -> None:
        """The job was alive at that time, and later writes or deletions show it too."""
        settled = [
            capture
            for name, capture in self._settling.items()
            if capture.closed_at + LIVES_ON_SECONDS <= alive_at
            or name not in changed
            or changed[name].stamp != capture.stamp
        ]
        for capture in settled:
            del self._settling[capture.name]
            capture.complete = True
        self._accept(settled)
        if settled:
            for name in {capture.name for capture in settled} - self.present:
                del self.latest[name]
            self.backlog.forget_deleted(self.present, all_of_them=False)

    def _keep_a_glimpse(self, capture: Capture, job: JobProcess, now: float) -> None:
        """A file that stays open, such as TensorBoard's, goes up now and then as suspect."""
        due = now - self._open_since.setdefault(capture.name, now) >= _OPEN_FILE_SECONDS
        known = self.latest.get(capture.name)
        if due and capture.size <= _OPEN_FILE_LIMIT and not (known and known.stamp == capture.stamp):
            self._open_since[capture.name] = now
            if self.spool.copy(capture, needless=job.exited.is_set, may_grow=True):
                self._accept([capture], remember=False)

    def _emptied(self, capture: Capture) -> bool:
        """A large file that is being truncated looks closed and empty for a while."""
        return capture.size == 0 and capture.name in self.latest and self.latest[capture.name].size > 0

    def finish(self, *, exited_0: bool, exited_at: float, cut_off: Collection[str]) -> None:
        """Judge what is left, once no process of the job is."""
        if self._closes:
            self._closes.catch_up()
        changed = self._changed(unlock=True)
        self._settle(changed, exited_at)
        captures = []
        for name, found in changed.items():
            known = self.latest.get(name)
            if known and known.stamp == found.stamp and (known.complete or not self._closes):
                continue
            capture = self._settling.pop(name, None) or found
            lived_on = self._closed_at(name, default=exited_at) + LIVES_ON_SECONDS <= exited_at
            capture.complete = (exited_0 or lived_on) and self._real_path(name) not in cut_off
            captures.append(capture)
        self._accept(captures, remember=False)
        self.spool.remember(capture for capture in captures if capture.complete != exited_0)
        self.backlog.forget_deleted(self.present, all_of_them=exited_0)

    def _changed(self, give_up: threading.Event | None = None, *, unlock: bool = False) -> dict[str, Capture]:
        """The files that are neither as they were shipped nor known to be complete."""
        changed, present = {}, set()
        for name, found in self.tree.walk(unlock=unlock):
            stamp = stamp_of(found)
            if give_up and give_up.is_set():
                return {}
            if self._shipped.get(name) != stamp:
                present.add(name)
                known = self.latest.get(name)
                if not (known and known.complete and known.stamp == stamp):
                    changed[name] = Capture(name, self._real_path(name), found.st_size, found.st_mtime_ns, stamp)
                    changed[name].changed_ns = found.st_ctime_ns
        for name in self.latest.keys() - present:
            del self.latest[name]
        self.present = present
        return changed

    def _real_path(self, name: str) -> str:
        return f"{self.tree.folder}/{self.tree.link_targets.get(name, name)}"

    def _closed_at(self, name: str, default: float) -> float:
        known = self._closes.closed_at(self.tree.link_targets.get(name, name)) if self._closes else None
        return default if known is None else known

    def _accept(self, captures: list[Capture], *, remember: bool = True) -> None:
        if remember:
            self.spool.remember(captures)
        self.latest.update((capture.name, capture) for capture in captures)
        self.backlog.add(captures)
