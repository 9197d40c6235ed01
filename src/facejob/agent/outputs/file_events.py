"""What Linux reports of the job's files. It is only evidence about files that a scan finds."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from facejob.base.globs import Globs


@dataclass(slots=True)
class History:
    serial: int = 0
    """Of its last event."""
    writes: int = 0
    """How often it was closed after writing, or renamed into place."""
    closed_at: float | None = None
    renamed: bool = False


class FileEvents:
    def __init__(self, folder: Path, excluded: Globs, on_write: Callable[[str], None]) -> None:
        self._folder, self._excluded, self._on_write = folder, excluded, on_write
        self._histories: dict[str, History] = {}
        self._touched: set[str] = set()
        self._deleted_last: set[str] = set()
        self._removed: list[str] = []
        self._late = False
        """A new folder had files before it was watched, so the order of the events in hand is not known."""
        self._watched: dict[int, str] = {}
        self._read_watches: set[int] = set()
        self._lock = threading.Lock()
        self._inotify = None
        self.serial = 0
        self.unread = False
        """Whether none of the files given to `notice_reading` has been read, for certain."""

    def start(self) -> None:
        """Call it before the job starts."""
        if sys.platform == "linux":
            from inotify_simple import INotify

            with suppress(OSError):
                self._inotify = INotify()
                self._watch("", renamed=False)

    def notice_reading(self, paths: Iterable[str]) -> None:
        if self._inotify:
            from inotify_simple import flags

            # A write ends the watch too, since the agent then reads the new version.
            events = flags.ACCESS | flags.CLOSE_NOWRITE | flags.MODIFY | flags.ONESHOT
            with suppress(OSError):
                self._read_watches = {self._inotify.add_watch(path, events) for path in paths}
                self.unread = bool(self._read_watches)

    def history(self, name: str) -> History | None:
        """A copy, since events go on arriving. Call `catch_up` first."""
        with self._lock:
            known = self._histories.get(name)
            return known and History(known.serial, known.writes, known.closed_at, known.renamed)

    def was_deleted_last(self, name: str) -> bool:
        """Whether nothing has been written since, for certain."""
        return name in self._deleted_last

    def touch(self, names: Iterable[str]) -> None:
        with self._lock:
            self._touched.update(names)

    def take_touched(self) -> set[str]:
        with self._lock:
            touched, self._touched = self._touched, set()
        return touched

    def take_removed(self) -> list[str]:
        """Deleted files, those that no scan found too."""
        with self._lock:
            removed, self._removed = self._removed, []
        return removed

    def follow(self, until: threading.Event) -> None:
        while self._inotify and not until.wait(0.03):
            self.catch_up()

    def catch_up(self) -> None:
        if not self._inotify:
            return
        from inotify_simple import flags

        folder, arrived, renamed, closed, left, read = map(
            int,
            (
                flags.ISDIR,
                flags.CREATE | flags.MOVED_TO,
                flags.MOVED_TO,
                flags.CLOSE_WRITE,
                flags.DELETE | flags.MOVED_FROM,
                flags.ACCESS | flags.CLOSE_NOWRITE,
            ),
        )
        with self._lock:
            self._late = False
            for event in self._inotify.read(timeout=0):
                name = sys.intern(self._watched.get(event.wd, "") + event.name)
                if event.wd < 0:  # Events were lost.
                    self._histories.clear()
                    self.unread = False
                elif event.wd in self._read_watches:
                    self.unread &= not event.mask & read
                elif not event.name:
                    self._watched.pop(event.wd, None)
                elif event.mask & folder:
                    if event.mask & arrived:
                        self._watch(f"{name}/", renamed=bool(event.mask & renamed))
                elif event.mask & left:
                    self._histories.pop(name, None)
                    self._removed += [name] * bool(event.mask & flags.DELETE)
                    self._deleted_last |= set() if self._late else {name}
                else:
                    self._record(name, renamed=bool(event.mask & renamed), closed=bool(event.mask & closed))

    def _record(self, name: str, *, renamed: bool, closed: bool) -> None:
        history = self._histories.setdefault(name, History())
        self.serial += 1
        history.serial, history.renamed = self.serial, renamed
        history.closed_at = time.time() if renamed or closed else None
        if renamed or closed:
            history.writes += 1
            self._on_write(name)
        self._touched.add(name)
        self._deleted_last.clear()

    def _watch(self, prefix: str, *, renamed: bool) -> None:
        from inotify_simple import flags, masks

        if not self._inotify or prefix[:-1] in self._excluded:
            return
        events = flags.CREATE | flags.MODIFY | flags.CLOSE_WRITE | flags.DELETE | masks.MOVE
        with suppress(OSError):
            self._watched[self._inotify.add_watch(self._folder / prefix, events)] = prefix
            for entry in list(os.scandir(self._folder / prefix)):
                if entry.is_dir(follow_symlinks=False):
                    self._watch(f"{prefix}{entry.name}/", renamed=renamed)
                elif renamed:
                    self._record(prefix + entry.name, renamed=True, closed=False)
                else:
                    self._late = True
                    self._deleted_last.clear()
