"""Scans the job's files, and follows each from version to version."""

import os
import stat
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from facejob.agent.file_kinds import Kind, is_log_name, is_model_name, is_temporary_name
from facejob.agent.job.process import RunningJob, Writer
from facejob.agent.outputs import databases, formats
from facejob.agent.outputs.file_events import FileEvents, History
from facejob.agent.outputs.outbox import Outbox
from facejob.agent.outputs.saves import Saves
from facejob.agent.outputs.tree import Found, Tree
from facejob.agent.outputs.verdicts import (
    LIVES_ON_SECONDS,
    Circumstances,
    JobEnd,
    after_writer_went,
    on_a_full_disk,
    stays_open,
)
from facejob.agent.outputs.versions import Verdict, Version
from facejob.base.units import KIB, MIB
from facejob.records.manifest import FileEntry
from facejob.store.protocol import SourceChanged
from facejob.store.upload import LocalFile

_SCAN_SECONDS = 0.05
_CLOCK_TICK = 0.015  # Two writes within one tick of the file clock get the same time.
_IDLE_SECONDS = 2
_DATABASE_SECONDS = 5
_BULK = 1000  # Of so many new files at once, the small ones are not opened or matched into saves.
_NO_HISTORY = History()


@dataclass(slots=True)
class _File:
    version: Version
    inode: int = 0
    stamp: int = 0
    changed_ns: int = 0
    serial: int = 0
    writes: int = 0
    writer: Writer | None = None
    """At the last look."""
    ends: int = 0
    """A hash of its first and last bytes, which appending leaves in place."""
    due_at: float = 0
    """When a growing file is next taken."""
    was_whole: bool = False


@dataclass
class _Look:
    now: float
    writers: Mapping[int, Writer]
    serial: int
    is_bulk: bool
    end: JobEnd | None


class Watcher:
    def __init__(self, tree: Tree, outbox: Outbox, declared: Sequence[str] = ()) -> None:
        self.tree, self.outbox = tree, outbox
        self._saves = Saves(declared)
        self.events = FileEvents(tree.folder, tree.excluded, self._saves.lockstep.count)
        self._files: dict[str, _File] = {}
        self._settling: dict[Version, float] = {}
        self._databases: set[str] = set()
        self._looked_at = time.time()
        self._sigterm: tuple[float, Mapping[int, Writer]] | None = None
        self.on_new_model: Callable[[], None] = lambda: None

    @property
    def latest(self) -> dict[str, Version]:
        """Of each file that the job has now."""
        return {name: file.version for name, file in self._files.items()}

    def inherit(self, entries: Mapping[str, FileEntry]) -> list[Version]:
        """The restored files, before the job starts. They are stored already."""
        versions = []
        for name, path, found in self.tree.walk(final=True):
            if entry := entries.get(name):
                version = Version.of(name, path, entry.size, found.st_mtime_ns, found.st_mtime)
                version.verdict, version.inherited, version.is_link = Verdict.WHOLE, True, bool(entry.link)
                version.entry = replace(entry, modified=found.st_mtime_ns / 1e9)
                self._note(self._files.setdefault(name, _File(version)), found)
                if version.kind == Kind.MODEL:
                    version.format = formats.read_format(path, version.size, None).format
                versions.append(version)
        self._saves.adopt(versions)
        self.outbox.inherit(versions)
        return versions

    def recall(self) -> None:
        """Go on from an earlier agent's verdicts."""
        known = self.outbox.recall()
        self._saves.adopt(version for version in known if version.save)
        for version in known:
            if not version.save:
                self._saves.begin(version)
            self._files[version.name] = _File(version, was_whole=True)

    def follow(self, job: RunningJob) -> None:
        pause = _SCAN_SECONDS
        while not job.exited.wait(pause):
            started, worked = time.monotonic(), time.thread_time()
            if not self._look(job.writers, job.exited, None):
                return
            # A look that was slow because the host is busy must not make the next one rarer still.
            pause = max(_SCAN_SECONDS, 10 * (time.thread_time() - worked), time.monotonic() - started)
            self.outbox.refill(self._saves.unfinished, needless=job.exited.is_set)

    def expect_sigterm(self, job: RunningJob) -> None:
        self._sigterm = time.time(), job.writers()

    def finish(self, end: JobEnd) -> None:
        """Judge what is left, once no process of the job is."""
        self._look(dict, threading.Event(), end)
        self.outbox.finish(self.latest.values(), succeeded=end.succeeded)

    def _look(self, writers: Callable[[], Mapping[int, Writer]], give_up: threading.Event, end: JobEnd | None) -> bool:
        now = time.time()
        changed, present = self._scan(give_up, now, final=end is not None)
        self.events.catch_up()
        serial = self.events.serial
        # What has an event after this is still changing, so all that we take was there at one moment.
        changed = changed if end else list(_looked_at_again(changed))
        look = _Look(now, writers() if changed else {}, serial, len(changed) > _BULK, end)
        self.events.catch_up()
        if give_up.is_set():
            self.events.touch(name for name, *_ in changed)
            return False
        arrivals = {_stamp(found) for *_, found in changed}
        self._make_up_for_missed(self.events.take_removed(), present)
        for name in self._files.keys() - present:
            self._delete(name, now, moved=self._files[name].stamp in arrivals or is_temporary_name(name))
        for name, path, found in sorted(changed, key=lambda item: item[2].st_ctime_ns):
            self._observe(name, path, found, look)
        self._looked_at = now
        self._settle(look)
        self._finish_saves(look)
        return True

    def _scan(self, give_up: threading.Event, now: float, *, final: bool) -> tuple[list[Found], set[str]]:
        self.events.catch_up()
        touched = self.events.take_touched()
        changed: dict[str, Found] = {}
        present, side_files = set(), []
        for name, path, found in self.tree.walk(final=final):
            if give_up.is_set():
                self.events.touch(touched)
                break
            present.add(name)
            if name.endswith(databases.SIDE_FILES):
                side_files.append((name, path, found))
                continue
            file = self._files.get(name)
            if file and file.version.growing and not final and now < file.due_at:
                continue
            is_same = file and (file.stamp, file.changed_ns) == (_stamp(found), found.st_ctime_ns)
            if not file or not is_same or file.writer or name in touched or file.version.verdict == Verdict.WRITING:
                changed[name] = name, path, found
        for side_file in side_files:
            self._see_side_file(side_file, changed, present, now, final=final)
        return list(changed.values()), present

    def _see_side_file(
        self, side: Found, changed: dict[str, Found], present: set[str], now: float, *, final: bool
    ) -> None:
        name, path = (text.rpartition("-")[0] for text in side[:2])
        if name not in self._databases and not _is_database(path):
            changed[side[0]] = side
            return
        self._databases.add(name)
        if final:
            databases.fold_in_journal(path)
            if os.path.exists(side[1]):
                changed[side[0]] = side
        if side[0] not in changed:
            present.discard(side[0])
        file = self._files.get(name)
        if final or not file or (now >= file.due_at and side[2].st_mtime > file.version.at - _CLOCK_TICK):
            with suppress(OSError):
                changed[name] = name, path, os.stat(path)

    def _make_up_for_missed(self, removed: Iterable[str], present: set[str]) -> None:
        """A step's folder shows what the next one must have, even if it went before we had seen all of it."""
        for name in removed:
            file = self._files.get(name)
            if name in present or (file and file.version.verdict != Verdict.WRITING) or is_temporary_name(name):
                continue
            version = file.version if file else Version.of(name, f"{self.tree.folder}/{name}", 0, 0, self._looked_at)
            is_gone = version.place.is_step and not (self.tree.folder / version.place.folder).exists()
            if is_gone and version.kind > Kind.PLAIN and name not in self.tree.excluded:
                if not file:
                    self._saves.begin(self._files.setdefault(name, _File(version)).version)
                version.verdict, version.modified_ns = Verdict.WHOLE, 0
                self._saves.close(version)

    def _delete(self, name: str, now: float, *, moved: bool) -> None:
        version = self._files.pop(name).version
        self._databases.discard(name)
        at = now if self.events.was_deleted_last(name) else self._looked_at
        self._lived_on(version)
        self._saves.delete(version, at, moved=moved)
        self.outbox.delete(version, at)

    def _observe(self, name: str, path: str, found: os.stat_result, look: _Look) -> None:
        file, history = self._files.get(name), self.events.history(name) or _NO_HISTORY
        writer = look.writers.get(found.st_ino)
        if writer and writer.reads and not (file and file.version.growing) and _is_database(path):
            self._databases.add(name)
        if name in self._databases and not look.end:
            return self._take_database(name, path, found, look)
        if file and not look.end and _is_being_truncated(file, found):
            return None
        if file and self._is_unchanged(file, path, found, history, writer):
            return self._note(file, found, history)
        if file and file.version.verdict != Verdict.WRITING and _has_grown(file, path, found, writer):
            return self._take_growing(file, path, found, look, writer)
        if not file or file.version.verdict != Verdict.WRITING:
            # After exit 0 nothing is held back for the rest of its save.
            is_minor = bool(not file and look.is_bulk and look.end and look.end.succeeded) and found.st_size < 64 * KIB
            file = self._begin(name, path, found, file, look.now, in_no_save=is_minor)
        version, moved = file.version, file.stamp != _stamp(found)
        version.size, version.modified_ns = found.st_size, found.st_mtime_ns
        version.at = found.st_ctime
        version.original = version.location = path
        if version.kind == Kind.STATE and version.size >= MIB:
            version.kind = Kind.MODEL
        was_open_by, file.writer = file.writer, writer
        self._note(file, found, history)
        in_flux = history.serial > look.serial or 0 <= time.time() - found.st_ctime < _CLOCK_TICK
        if writer:
            if stays_open(version, writer, look.now, has_whole_version=file.was_whole):
                return self._take_growing(file, path, found, look, writer)
            in_flux |= writer.reads or look.now - version.at < _IDLE_SECONDS or not self._read(version, look)
        if in_flux and not look.end:
            file.writer = writer or was_open_by
            return None
        file.writer = None
        self._close(file, history, look, None if writer else was_open_by, moved)
        return None

    def _is_unchanged(
        self, file: _File, path: str, found: os.stat_result, history: History, writer: Writer | None
    ) -> bool:
        version = file.version
        if not file.stamp:  # It is known from the journal.
            version.original, version.location = path, version.location if version.is_held else path
            return not version.growing and (version.size, version.modified_ns) == (found.st_size, found.st_mtime_ns)
        if file.stamp != _stamp(found) or version.verdict == Verdict.WRITING or version.name in self._databases:
            return False
        if version.growing and file.writer:
            file.writer = writer
            return bool(writer and not writer.reads)
        if version.is_link or (history.serial and history.serial == file.serial):
            return True  # Only its mode or its links have changed.
        # Writes through a map may leave the time as it was, and a job can set it back.
        with suppress(SourceChanged):
            if version.entry or (version.is_held and os.stat(version.location).st_ino != found.st_ino):
                known = version.entry.sha256 if version.entry else version.sha256()
                return LocalFile(version.name, path, version.size, version.modified_ns).sha256() == known
        return True

    def _note(self, file: _File, found: os.stat_result, history: History = _NO_HISTORY) -> None:
        file.inode, file.stamp, file.changed_ns = found.st_ino, _stamp(found), found.st_ctime_ns
        file.serial = history.serial

    def _begin(
        self, name: str, path: str, found: os.stat_result, file: _File | None, now: float, *, in_no_save: bool = False
    ) -> _File:
        version = Version.of(name, path, found.st_size, found.st_mtime_ns, min(now, found.st_ctime))
        version.is_link = stat.S_ISLNK(found.st_mode)
        if file:
            earlier = file.version
            self._lived_on(earlier)
            self._saves.replace(earlier)
            version.in_place = file.inode == found.st_ino
            file.was_whole |= bool(earlier.save) and not earlier.growing and not earlier.inherited
            file.version, file.writer, file.stamp = version, None, 0
        self._saves.begin(version, in_no_save=in_no_save)
        return self._files.setdefault(name, _File(version))

    def _read(self, version: Version, look: _Look) -> bool | None:
        is_minor = version.size < 64 * KIB and (look.is_bulk or version.kind == Kind.PLAIN)
        if version.is_link or (is_minor and not is_model_name(version.name)):
            return None
        previous = self._saves.previous_of(version)
        version.format, whole = formats.read_format(
            version.original, version.size, previous.format if previous else None
        )
        return whole

    def _close(self, file: _File, history: History, look: _Look, writer: Writer | None, moved: bool) -> None:
        version, end = file.version, look.end
        previous = self._saves.previous_of(version)
        earlier_size = previous.size if previous else None
        whole = self._read(version, look)
        if version.is_link:
            self.outbox.spool.hold_link(version)
        closed_at = history.closed_at or look.now
        if whole is not None:
            version.verdict = Verdict.WHOLE if whole else Verdict.TORN
        elif history.renamed or version.is_link or (end and is_log_name(version.name)):
            version.verdict = Verdict.WHOLE
        elif self._is_disk_full(version, look) and (verdict := on_a_full_disk(version.size, earlier_size)):
            version.verdict = verdict
        elif previous and previous.format and not version.format:
            version.verdict = Verdict.SUSPECT
        elif earlier_size and not version.size and version.kind == Kind.MODEL and not end:
            return  # A large file that is being truncated looks closed and empty for a while.
        elif writer and not writer.is_alive() and not (end and closed_at + LIVES_ON_SECONDS <= end.at):
            version.verdict = self._after_writer_went(file, end, writer, moved)
        else:
            version.verdict, self._settling[version] = Verdict.CLOSED, closed_at
        if not look.is_bulk and not version.format and not end:
            file.ends = _ends(version.original, version.size)
        writes, file.writes = max(1, history.writes - file.writes), history.writes
        self._saves.lockstep.see(version, history.writes)
        self._saves.close(
            version, writes, alone=(look.is_bulk and version.kind < Kind.MODEL) or bool(end and end.succeeded)
        )
        if version.format == formats.SQLITE:
            self._databases.add(version.name)

    def _is_disk_full(self, version: Version, look: _Look) -> bool:
        return version.kind > Kind.PLAIN and not look.is_bulk and self.outbox.spool.was_full_since(version.at)

    def _after_writer_went(self, file: _File, end: JobEnd | None, writer: Writer | None, moved: bool) -> Verdict:
        version, previous = file.version, self._saves.previous_of(file.version)
        sent_at, open_then = self._sigterm or (float("inf"), {})
        after_sigterm = version.at > sent_at - _CLOCK_TICK and file.inode not in open_then
        earlier_size, exit_code = previous.size if previous else None, end.exit_code if end else None
        how = Circumstances(earlier_size, writer, moved, after_sigterm, exit_code)
        return after_writer_went(version.size, how)

    def _lived_on(self, version: Version) -> None:
        if self._settling.pop(version, None):
            version.verdict = Verdict.WHOLE

    def _settle(self, look: _Look) -> None:
        end = look.end
        for version, closed_at in list(self._settling.items()):
            if closed_at + LIVES_ON_SECONDS <= (end.at if end else look.now) or (end and end.succeeded):
                self._lived_on(version)
            elif end:
                del self._settling[version]
                version.verdict = self._after_writer_went(self._files[version.name], end, None, True)
        for version in self._saves.pending if end else ():
            file = self._files.get(version.name)
            if end and file and file.version is version and version.verdict != Verdict.TORN:
                if file.inode in end.cut_off and not version.format and not is_log_name(version.name):
                    version.verdict = Verdict.SUSPECT
                elif end.succeeded and file.inode and not self.outbox.was_cut_off(version):
                    version.verdict = Verdict.WHOLE

    def _finish_saves(self, look: _Look) -> None:
        end = look.end
        if end and end.succeeded:
            finished = self._saves.finish_all()
        else:
            # An agent that didn't see the job end can't tell a first save from half of a later one.
            finished = self._saves.judge(end.at if end else look.now, ended=bool(end and end.at))
        models = [version for version in finished if version.kind == Kind.MODEL and not version.growing]
        if models:
            self.on_new_model()
        self.outbox.add(finished, remember=not (end and end.succeeded))
        if models and self._clear_suspects(models[-1].began, end) and end and not end.succeeded:
            self._finish_saves(look)  # No other look will come.

    def _clear_suspects(self, before: float, end: JobEnd | None) -> bool:
        """A child that saved and left looks like one that was killed, until the job goes on to save again.

        So does all that was written while the agent hung. Of that, a file of a save may have lost its companions.
        """
        suspects = [v for v in self._saves.pending if v.verdict == Verdict.SUSPECT and v.first and v.at < before]
        cleared = [version for version in suspects if not end or end.succeeded or version.kind == Kind.PLAIN]
        for version in cleared:
            version.verdict = Verdict.WHOLE
            self._saves.close(version, alone=True)
        return bool(cleared)

    def _take_growing(self, file: _File, path: str, found: os.stat_result, look: _Look, writer: Writer | None) -> None:
        name, size = file.version.name, found.st_size
        if writer and name.endswith((".jsonl", ".ndjson", ".csv", ".tsv")):
            size = _whole_lines(path, size)
        self._add_growing(file, Version.of(name, path, size, found.st_mtime_ns, found.st_ctime))
        self._note(file, found, self.events.history(name) or _NO_HISTORY)
        file.writer, file.ends = writer, _ends(path, size)
        # It is hashed from its start each time, and sent from there unless it was only appended to.
        file.due_at = look.now + (max(10, size / MIB) if writer and writer.reads else max(1, size / (50 * MIB)))

    def _take_database(self, name: str, path: str, found: os.stat_result, look: _Look) -> None:
        version = Version.of(name, path, found.st_size, time.time_ns(), look.now)
        version.format = formats.SQLITE
        file = self._files.get(name) or self._begin(name, path, found, None, look.now)
        self._note(file, found)
        file.due_at = look.now + max(_DATABASE_SECONDS, found.st_size / MIB)
        if self.outbox.spool.hold_database(version):
            self._add_growing(file, version)
        else:
            file.stamp = -1
            self.outbox.fall_behind(f"the database {name} can't be copied: it is locked, or the disk is nearly full")

    def _add_growing(self, file: _File, version: Version) -> None:
        self._settling.pop(file.version, None)
        self._saves.stop_following(file.version)
        version.growing, version.verdict, version.kind = True, Verdict.WHOLE, min(version.kind, Kind.STATE)
        file.version = version
        self._saves.begin(version)
        self._saves.close(version)


def _stamp(found: os.stat_result) -> int:
    return hash((found.st_ino, found.st_size, found.st_mtime_ns))


def _is_database(path: str) -> bool:
    with suppress(OSError), Path(path).open("rb", buffering=0) as file:
        return file.read(len(formats.SQLITE_START)) == formats.SQLITE_START
    return False


def _looked_at_again(changed: Iterable[Found]) -> Iterable[Found]:
    for name, path, found in changed:
        with suppress(OSError):
            yield name, path, found if stat.S_ISLNK(found.st_mode) else os.stat(path)


def _is_being_truncated(file: _File, found: os.stat_result) -> bool:
    """Linux empties a file before it sets its times, so the next save would seem to have begun with the last."""
    version = file.version
    return (file.inode, version.modified_ns) == (found.st_ino, found.st_mtime_ns) and version.size > found.st_size == 0


def _has_grown(file: _File, path: str, found: os.stat_result, writer: Writer | None) -> bool:
    version = file.version
    if file.inode != found.st_ino or version.format or found.st_size < version.size:
        return False
    if version.growing and (writer or file.writer or found.st_size == version.size):
        return bool(writer or file.writer) or file.stamp == _stamp(found)
    if version.size == found.st_size or (version.size < 16 and not is_log_name(version.name)):
        return False
    return (version.growing or not is_model_name(version.name)) and _ends(path, version.size) == file.ends


def _ends(path: str, size: int) -> int:
    with suppress(OSError), Path(path).open("rb", buffering=0) as file:
        length = min(size, 256)
        return hash((os.pread(file.fileno(), length, 0), os.pread(file.fileno(), length, size - length)))
    return 0


def _whole_lines(path: str, size: int) -> int:
    """A resumed job would append to half a line."""
    start = max(0, size - 64 * KIB)
    with suppress(OSError, ValueError), Path(path).open("rb", buffering=0) as file:
        return start + os.pread(file.fileno(), size - start, start).rindex(b"\n") + 1
    return size
