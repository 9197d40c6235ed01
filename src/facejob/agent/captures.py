"""Versions of files that wait for their upload, and the copies that keep them safe from the job."""

import json
import os
import secrets
import shutil
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from facejob.providers.host_folder import HostFolder
from facejob.records.globs import Globs
from facejob.records.units import MIB
from facejob.store.upload import LocalFile

_WAVE_BYTES = 128 * MIB
_WAVE_FILES = 20_000


@dataclass(slots=True)
class Capture(LocalFile):
    stamp: int
    complete: bool = False
    inherited: bool = False
    changed_ns: int = 0
    closed_at: float = 0
    stored: bool = False


class Spool:
    """The job may rewrite a file faster than it uploads, so uploads read from a copy when there is room."""

    def __init__(self, folder: HostFolder) -> None:
        self._folder = folder
        folder.spool.mkdir(exist_ok=True)

    def holds(self, capture: Capture) -> bool:
        return capture.location.startswith(f"{self._folder.spool}/")

    def copy(self, capture: Capture, *, needless: Callable[[], bool], may_grow: bool = False) -> bool:
        """False if the file changed meanwhile. True with no copy if there is no room or no need for one."""
        # The job must still be able to write its next checkpoints.
        if shutil.disk_usage(self._folder.spool).free < 4 * capture.size + 256 * MIB:
            return True
        path = f"{self._folder.spool}/{secrets.token_hex(8)}"
        try:
            with open(capture.location, "rb") as original, open(path, "xb") as copy:
                while copy.tell() < capture.size and not needless():
                    if not copy.write(original.read(min(4 * MIB, capture.size - copy.tell()))):
                        return False
                if copy.tell() < capture.size:
                    return True
                if not may_grow and not capture.matches(os.fstat(original.fileno())):
                    return False
            os.utime(path, ns=(capture.modified_ns, capture.modified_ns))
            capture.location = path
        except OSError:
            pass
        finally:
            if capture.location != path:
                with suppress(OSError):
                    os.unlink(path)
        return True

    def release(self, capture: Capture) -> None:
        if self.holds(capture):
            copy, capture.location = capture.location, f"{self._folder.work}/{capture.name}"
            with suppress(OSError):
                os.unlink(copy)

    def remember(self, captures: Iterable[Capture]) -> None:
        """Write verdicts down for a later agent. On a full disk they are lost, but no file is."""
        rows = ([c.name, c.size, c.modified_ns, c.stamp, c.complete, c.inherited, self._copy_name(c)] for c in captures)
        if first := next(rows, None):
            with suppress(OSError), self._folder.journal.open("a") as journal:
                # Each starts a line, in case a kill cut the one before.
                journal.writelines(f"\n{json.dumps(row)}" for row in chain([first], rows))

    def _copy_name(self, capture: Capture) -> str | None:
        return os.path.basename(capture.location) if self.holds(capture) else None

    def recall(self) -> list[Capture]:
        captures = {}
        with suppress(FileNotFoundError), self._folder.journal.open() as journal:
            for line in journal:
                with suppress(ValueError):
                    name, size, modified_ns, stamp, complete, inherited, copy = json.loads(line)
                    location = f"{self._folder.spool}/{copy}"
                    if not os.path.exists(location):
                        location = f"{self._folder.work}/{name}"
                    capture = Capture(name, location, size, modified_ns, stamp, complete, inherited)
                    captures[name, complete] = capture
        return sorted(captures.values(), key=lambda capture: not capture.complete)


class Backlog:
    """At most one complete and one suspect version of each file, so it can't grow with time."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._waiting: dict[tuple[str, bool], Capture] = {}
        self._lock = threading.RLock()
        self.changed = threading.Event()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def size(self) -> int:
        with self._lock:
            return sum(capture.size for capture in self._waiting.values())

    def add(self, captures: Iterable[Capture]) -> None:
        with self._lock:
            for capture in captures:
                if capture.complete:
                    self._drop((capture.name, False))
                older = self._waiting.get((capture.name, capture.complete))
                if older and older is not capture:
                    self._spool.release(older)
                self._waiting[capture.name, capture.complete] = capture
                self.changed.set()

    def put_back(self, captures: Iterable[Capture]) -> None:
        with self._lock:
            returned = {}
            for capture in captures:
                if {(capture.name, True), (capture.name, capture.complete)} & self._waiting.keys():
                    if self._waiting.get((capture.name, capture.complete)) is not capture:
                        self._spool.release(capture)
                else:
                    returned[capture.name, capture.complete] = capture
            self._waiting = returned | self._waiting

    def forget_deleted(self, present: set[str], *, all_of_them: bool) -> None:
        """A deleted checkpoint still goes up, unless as much that is newer is waiting behind it."""
        with self._lock:
            newer = 0
            for key, capture in reversed(list(self._waiting.items())):
                if capture.name not in present and (all_of_them or newer >= capture.size):
                    self._drop(key)
                elif capture.complete:
                    newer += capture.size

    def prefer(self, required: Globs) -> None:
        with self._lock:
            self._waiting = dict(sorted(self._waiting.items(), key=lambda item: item[0][0] not in required))

    def take(self) -> list[Capture]:
        """The next files to commit together."""
        with self._lock:
            wave: dict[str, Capture] = {}
            size = 0
            for capture in self._waiting.values():
                size += capture.size
                if wave and (size > _WAVE_BYTES or len(wave) == _WAVE_FILES or capture.name in wave):
                    break
                wave[capture.name] = capture
            return [self._waiting.pop((capture.name, capture.complete)) for capture in wave.values()]

    def _drop(self, key: tuple[str, bool]) -> None:
        if capture := self._waiting.pop(key, None):
            self._spool.release(capture)
