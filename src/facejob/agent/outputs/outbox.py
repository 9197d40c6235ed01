"""What waits for the store: one restore point at a time, held against the job, and then the newest."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from facejob.agent.file_kinds import Kind, is_best_name, is_temporary_name
from facejob.agent.outputs.journal import Journal
from facejob.agent.outputs.saves import HEALTHY_SECONDS
from facejob.agent.outputs.spool import Spool
from facejob.agent.outputs.versions import Save, Verdict, Version
from facejob.base.units import MIB
from facejob.providers.host_folder import HostFolder

_DELETING_SECONDS = 10  # A folder that lost a file this recently may be about to lose the rest.
_SLOW_SECONDS = 5
_MOST_HOLDS = 1000
_MOST_FAILURES = 3
_SKIPPING = "the job saves faster than the store takes it, so only the newest save is sent next"
_UNFINISHED_SECONDS = {Verdict.WHOLE: 3, Verdict.SUSPECT: 3, Verdict.TORN: 30}


@dataclass
class Batch:
    """What turns the stored restore point into the next one."""

    versions: list[Version]
    deleted: list[Version]
    began: float = field(default_factory=time.time)
    recalled: bool = False
    closed: bool = False
    stalled: bool = False

    @property
    def has_model(self) -> bool:
        return any(version.kind == Kind.MODEL for version in self.versions)


class Outbox:
    def __init__(self, folder: HostFolder, say: Callable[[str], None]) -> None:
        self.spool, self._say = Spool(folder.spool), say
        self._journal = Journal(folder, self.spool)
        self.changed, self.finished = threading.Event(), threading.Event()
        self.succeeded = False
        self.behind: str | None = None
        self.unreadable: dict[str, str] = {}
        self.batch: Batch | None = None
        self._lock = threading.RLock()
        self._finished: dict[str, Version] = {}
        self._newest_of_series: dict[str, Version] = {}
        self._unsent: dict[str, Version] = {}
        self._deleted: dict[str, Version] = {}
        self._unfinished: list[Version] = []
        self._uncommitted: list[Version] = []
        self._cut_off: set[Version] = set()
        self._failures = Counter[Version]()
        self._said: dict[str, float] = {}
        self._fell_behind_at, self._has_point = 0.0, False

    @property
    def waiting_bytes(self) -> int:
        with self._lock:
            waiting = {*self._unsent.values(), *(self.batch.versions if self.batch else ())}
        return sum(version.size for version in waiting if not version.entry)

    def fall_behind(self, why: str, *, say: bool = True) -> None:
        self.behind, self._fell_behind_at = why, time.time()
        topic = why[-30:]  # Its start may name a file.
        if say and time.time() - self._said.get(topic, 0) > 600:
            self._said[topic] = time.time()
            self._say(f"saving has fallen behind: {why}.")

    def inherit(self, versions: Collection[Version]) -> None:
        self.add(versions)
        self._unsent.clear()
        self._has_point = bool(versions)

    def recall(self) -> list[Version]:
        sending, known = self._journal.recall()
        self._cut_off = {version for version in known if not version.save}
        self.add(sorted((version for version in known if version.save), key=lambda v: v.at), remember=False)
        if sending:
            self.batch = Batch(sending, [], recalled=True)
            self._unsent = {name: version for name, version in self._unsent.items() if version not in sending}
        return known

    def was_cut_off(self, version: Version) -> bool:
        """By an earlier agent's verdict."""
        return version in self._cut_off

    def add(self, versions: Collection[Version], *, remember: bool = True) -> None:
        """Those of finished saves, oldest first."""
        with self._lock:
            for version in versions:
                if older := self._unsent.pop(version.name, None):
                    self._skip(older, version)
                self._finished[version.name] = self._unsent[version.name] = version
                self._deleted.pop(version.name, None)
                if version.kind > Kind.PLAIN:
                    self._newest_of_series[version.place.series] = version
                if version.deleted_at:
                    self._deleted[version.name] = version
            if remember:
                self._journal.add([version for version in versions if not version.growing], self._finished.values())

    def delete(self, version: Version, at: float) -> None:
        with self._lock:
            if finished := self._finished.get(version.name):
                finished.deleted_at, self._deleted[version.name] = at, finished

    def _skip(self, version: Version, later: Version | None) -> None:
        if later and version.save and later.save and version.kind > Kind.PLAIN:
            version.save.merge_into(later.save)
        is_slow = self.batch and not self.batch.stalled and time.time() - self.batch.began > _SLOW_SECONDS
        if version.kind == Kind.MODEL and is_slow and not self.finished.is_set():
            self.fall_behind(_SKIPPING)
        version.dropped = True
        self._failures.pop(version, None)
        self.spool.release(version)

    def refill(self, unfinished: Mapping[Version, str], *, needless: Callable[[], bool]) -> None:
        """The watcher calls it after each look. Holds are taken only while no model is being sent."""
        now = time.time()
        for version in self._unfinished:
            if version.dropped:
                self.spool.release(version)
        self._unfinished = list(unfinished)
        for version, why in unfinished.items():
            is_stuck = version.verdict == Verdict.TORN or now - version.at > 2 * HEALTHY_SECONDS
            if version.kind == Kind.MODEL and is_stuck and version.at > self._fell_behind_at:
                self.fall_behind(f"{why}, so its save is not a restore point")
        with self._lock:
            batch = self.batch
            is_free = batch is None or batch.stalled
            is_busy = batch is not None and not is_free and not batch.closed and batch.has_model
            ready = self._ready(now) if is_free else self._rest_of_first_save(now)
            candidates = [*(ready if is_busy or is_free else self._unsent.values()), *unfinished]
        if is_busy:
            candidates = [version for version in candidates if version.size < MIB or version.save]
        self._hold(candidates, needless)
        with self._lock:
            if ready and self.batch is batch and not (batch and batch.closed and not batch.stalled):
                self._put_in_batch(ready, batch, is_free=is_free)
        if ready or unfinished:
            self.changed.set()

    def _hold(self, versions: Iterable[Version], needless: Callable[[], bool]) -> None:
        wanted = [
            version
            for version in versions
            if version.verdict in (Verdict.CLOSED, Verdict.WHOLE)
            and version.kind > Kind.PLAIN
            and not (version.is_held or version.entry or version.growing or version.unholdable)
            and (version.save or not is_temporary_name(version.name))
        ]
        for version in sorted(wanted, key=lambda version: -version.size)[: _MOST_HOLDS - self.spool.count]:
            if not needless() and version.can_be_read():
                version.unholdable = not self.spool.hold(version, needless=needless)

    def _put_in_batch(self, ready: list[Version], batch: Batch | None, *, is_free: bool) -> None:
        if batch and is_free and not batch.stalled:
            return  # The store has come back meanwhile.
        if batch and is_free:
            self._return(batch.versions)
            ready, batch = self._ready(time.time()), None
        self.batch = batch or Batch([], self._ready_deletions(time.time()))
        for version in ready:
            self.batch.versions.append(self._unsent.pop(version.name))
        if any(version.is_held for version in ready):
            self._journal.note_sending(self.batch.versions)

    def _return(self, versions: Iterable[Version]) -> None:
        for version in versions:
            if later := self._unsent.get(version.name):
                self._skip(version, later)
            elif not version.dropped:
                self._unsent[version.name] = version

    def _rest_of_first_save(self, now: float) -> list[Version]:
        """A first save shows no sign of being unfinished. If more of it comes while it is sent, that goes with it."""
        batch = self.batch
        if not batch or batch.closed or now - batch.began > HEALTHY_SECONDS:
            return []
        if not any(version.first and version.kind == Kind.MODEL for version in batch.versions):
            return []
        later = {v.save.root for v in self._unsent.values() if v.save and not v.first}
        return [v for v in self._unsent.values() if v.kind > Kind.PLAIN and v.save and v.save.root not in later]

    def _ready(self, now: float) -> list[Version]:
        """All that is unsent, less the saves whose bytes the job has taken away."""
        emptying = self._emptying(now) if self._unsent else set()
        blockers, postponed = [], set()
        for version in list(self._unsent.values()):
            newest = self._newest_of_series.get(version.place.series, version)
            is_gone = not version.entry and self._is_gone(version)
            gone_for_good = (
                is_gone and not version.followed_at and now - (version.deleted_at or now) > _DELETING_SECONDS
            )
            if version.deleted_at and (newest is not version or gone_for_good or self.succeeded):
                self._skip(self._unsent.pop(version.name), newest)
            elif version.place.folder in emptying and newest is not version:
                postponed.add(version)
            elif is_gone or version.place.folder in emptying:
                postponed.add(version)
                blockers.append(version)
        blocked = set() if self.succeeded else _saves_of(v for v in blockers if v.kind > Kind.PLAIN)
        ready = [v for v in self._unsent.values() if v not in postponed and v.save and v.save.root not in blocked]
        if self.batch and self.batch.stalled:  # What is held is given up only for something newer and whole.
            held = {version.name for version in self.batch.versions}
            if any(version.name in held for version in self._unsent.values() if version not in set(ready)):
                return []
            return ready if any(version.kind == Kind.MODEL for version in ready) else []
        return ready

    def _is_gone(self, version: Version) -> bool:
        is_in_doubt = version.replaced or version.deleted_at or version in self._failures
        return bool(is_in_doubt) and (self._failures[version] >= _MOST_FAILURES or not version.can_be_read())

    def _emptying(self, now: float) -> set[str]:
        recent = {
            version.place.folder
            for version in self._deleted.values()
            if version.place.is_step and version.kind and now - (version.deleted_at or 0) < _DELETING_SECONDS
        }
        if not recent or self.succeeded:
            return set()
        return recent & {version.place.folder for version in self._finished.values() if not version.deleted_at}

    def _ready_deletions(self, now: float) -> list[Version]:
        emptying = self._emptying(now)
        return [version for version in self._deleted.values() if version.place.folder not in emptying]

    def next_batch(self) -> Batch | None:
        """The one that was begun. Once the job has ended, the watcher no longer makes them, so this does."""
        with self._lock:
            if self.finished.is_set() and not self.batch and (ready := self._ready(time.time())):
                self._put_in_batch(ready, None, is_free=True)
            if self.batch:
                self.batch.stalled = False
            return self.batch

    def unsent_of(self, batch: Batch, failed: Mapping[Version, str]) -> list[Version]:
        """When there is nothing left, the batch takes no more."""
        with self._lock:
            # What a job left at exit 0 is kept even in part. A save that it had moved on from is not.
            fatal = [v for v in failed if not self.succeeded or v.dropped or v.replaced or v.deleted_at]
            broken = _saves_of(version for version in fatal if version.kind > Kind.PLAIN)
            folders = {version.place.folder for version in fatal if version.place.is_step}
            lost = {
                version
                for version in batch.versions
                if version in failed
                or (version.save and version.save.root in broken)
                or version.place.folder in folders
            }
            for version in lost & failed.keys():
                self._note_failure(version, failed[version])
            batch.versions = [version for version in batch.versions if version not in lost]
            self._return(lost)
            unsent = [version for version in batch.versions if not version.entry]
            batch.closed = not unsent
            return unsent

    def _note_failure(self, version: Version, why: str) -> None:
        self._failures[version] += 1
        self.unreadable[version.name] = why
        if version.kind == Kind.MODEL and version.unholdable and not self.finished.is_set():
            self.fall_behind(f"{version.name} was changed before it was stored, and the disk has no room for a copy")

    def deletions_with(self, batch: Batch) -> list[str]:
        """A deletion enters a point only with a later save that can take its place. Some libraries delete first."""
        sizes = Counter[str]()
        for version in batch.deleted:
            sizes[version.place.folder or version.name] += version.size * (version.kind == Kind.MODEL)
        newest = {version.place.series: version for version in batch.versions if not version.growing}
        models = [v for v in batch.versions if v.kind == Kind.MODEL and not is_best_name(v.name)]
        model_bytes, newest_model = sum(v.size for v in models), max(models, key=lambda v: v.at, default=None)
        last = max(newest.values(), key=lambda version: version.at, default=None)
        replaced, under_way = set(), {v.place.series for v in self._unfinished if not v.save and not v.dropped}
        for version in batch.deleted:
            group = version.place.folder if version.place.is_step else version.name
            successor, at = newest.get(version.place.series), version.deleted_at or 0
            if successor and successor is not version and successor.modified_ns >= version.modified_ns:
                replaced.add(group)
            elif not (size := sizes[version.place.folder or version.name]):
                if last and last.at >= at and last.kind >= version.kind:
                    replaced.add(group)
            elif newest_model and newest_model.at >= at and newest_model.modified_ns > version.modified_ns:
                is_a_match = 2 * model_bytes >= size and version.place.series not in under_way
                if is_a_match or newest_model.at - at > HEALTHY_SECONDS:
                    replaced.add(group)
        sent = {version.place.folder or version.name for version in batch.versions if version.deleted_at}
        return [
            version.name
            for version in batch.deleted
            if (version.place.folder if version.place.is_step else version.name) in replaced - sent
            and self._deleted.get(version.name) is version
        ]

    def sent(self, batch: Batch, deletions: Iterable[str]) -> None:
        with self._lock:
            self._uncommitted += batch.versions
            for version in batch.versions:
                self.unreadable.pop(version.name, None)
                self._failures.pop(version, None)
            for name in deletions:
                if name in self._deleted:
                    del self._deleted[name], self._finished[name]
            if batch.has_model:
                self._has_point = True
                self.behind = self.behind if self._fell_behind_at > batch.began else None
            elif self.behind and self.behind.startswith("the store"):
                self.behind = None

    def committed(self) -> None:
        with self._lock:
            while self._uncommitted:
                self.spool.release(self._uncommitted.pop())

    def take_next(self) -> None:
        """The sender is ready for another batch."""
        with self._lock:
            self.batch = None

    def unfinished_to_send(self) -> list[Version]:
        """Large files get a head start, and what stays unfinished is kept too."""
        if self.finished.is_set():
            return [version for version in self._unfinished if not version.entry and not self._failures[version]]
        now = time.time()
        return [
            version
            for version in self._unfinished
            if not (version.entry or version.dropped or version.save or self._failures[version])
            and not is_temporary_name(version.name)
            and (
                now - version.at >= _UNFINISHED_SECONDS.get(version.verdict, float("inf"))
                or (version.size >= MIB and version.is_held)
            )
        ]

    def failed_to_send(self, version: Version, why: str) -> None:
        self._failures[version] += 1
        self.unreadable[version.name] = why

    def guard_disk(self, until: threading.Event) -> None:
        while not until.wait(0.01 if self.spool.count else 0.05):
            written = sum(v.size for v in self._unfinished if v.kind == Kind.MODEL and not v.is_held)
            for version in self.spool.make_room(written):
                version.unholdable = True
                if not version.entry and not version.can_be_read():
                    self.fall_behind(f"{version.name} was given up before it was stored, since the job needs the disk")

    def finish(self, present: Iterable[Version], *, succeeded: bool) -> None:
        with self._lock:
            self._unfinished, self.succeeded = list(present), succeeded
            self._failures.clear()
            suspect = [version for version in self._unfinished if version.verdict == Verdict.SUSPECT]
            self._journal.add(suspect if succeeded else [], self._finished.values())
            if self.batch and self.batch.recalled:
                self.batch.deleted = self._ready_deletions(time.time())
            # The last state is whole, so with a point in the store there is no need to finish an older one.
            for version in self.batch.versions if self.batch and succeeded and self._has_point else ():
                later = self._finished.get(version.name)
                if not version.entry and (version.deleted_at or later is not version):
                    version.dropped = True

    def start_over(self, present: Iterable[Version]) -> None:
        """Make everything wait again, for another store."""
        with self._lock:
            self._failures.clear()
            begun = [*self._uncommitted, *(self.batch.versions if self.batch else ())]
            held, self._uncommitted = list({v.name: v for v in begun if v.is_held and not v.dropped}.values()), []
            self.batch = Batch(held, []) if held and not self.succeeded else None
            self._unsent = {name: v for name, v in self._finished.items() if not (self.batch and v in held)}
            for version in (*held, *self._finished.values(), *present):
                version.entry = None

    def finished_versions(self) -> list[Version]:
        with self._lock:
            return [*(self.batch.versions if self.batch else ()), *self._finished.values()]


def _saves_of(versions: Iterable[Version]) -> set[Save]:
    return {version.save.root for version in versions if version.save}
