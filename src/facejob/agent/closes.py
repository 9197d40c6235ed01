"""When each file was last closed or renamed into place, as Linux reports it.

It is only evidence about files that a scan finds. Without it they take a second longer to count as complete.
"""

import math
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from facejob.records.globs import Globs

RENAMED = -math.inf


class Closes:
    def __init__(self, folder: Path, excluded: Globs) -> None:
        self._folder, self._excluded = folder, excluded
        self._closed_at: dict[str, float] = {}
        self._watched: dict[int, str] = {}
        self._lock = threading.Lock()
        self._inotify = None
        if sys.platform == "linux":
            from inotify_simple import INotify

            with suppress(OSError):
                self._inotify = INotify()
                self._watch("", renamed=False)

    def closed_at(self, name: str) -> float | None:
        """On the monotonic clock, or RENAMED. Call `catch_up` first."""
        return self._closed_at.get(name)

    def follow(self, until: threading.Event) -> None:
        while self._inotify and not until.wait(0.03):
            self.catch_up()
        self.catch_up()

    def catch_up(self) -> None:
        if not self._inotify:
            return
        from inotify_simple import flags

        folder, arrived, renamed, closed = map(
            int, (flags.ISDIR, flags.CREATE | flags.MOVED_TO, flags.MOVED_TO, flags.CLOSE_WRITE)
        )
        with self._lock:
            for event in self._inotify.read(timeout=0):
                name = sys.intern(self._watched.get(event.wd, "") + event.name)
                if event.wd < 0:  # Events were lost.
                    self._closed_at.clear()
                elif event.mask & folder:
                    if event.mask & arrived:
                        self._watch(f"{name}/", renamed=bool(event.mask & renamed))
                elif event.mask & renamed:
                    self._closed_at[name] = RENAMED
                elif event.mask & closed:
                    self._closed_at.setdefault(name, time.monotonic())
                else:
                    self._closed_at.pop(name, None)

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
                    self._closed_at[prefix + entry.name] = RENAMED
