"""The files in the job's folder that can be kept."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from facejob.records.globs import CACHES, CREDENTIALS, Globs
from facejob.records.spec import Spec


def stamp_of(found: os.stat_result) -> int:
    """Differs after any change, even one that keeps the size and the modification time."""
    return hash((found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


class Tree:
    def __init__(self, folder: Path, spec: Spec) -> None:
        self.folder = folder
        inputs = (f"/{given.name}" for given in spec.inputs)
        self.excluded = Globs([*CACHES, *CREDENTIALS, ".partial-*", *inputs, *spec.exclude], anywhere=True)
        self.skipped: dict[str, str] = {}
        """What the last walk could not keep, and why."""
        self.link_targets: dict[str, str] = {}
        self._kept: set[str] = set()  # Saves matching each name on every walk.

    def walk(self, *, unlock: bool = False) -> Iterator[tuple[str, os.stat_result]]:
        """With `unlock`, give back the read permissions that the job took away."""
        self.skipped, self.link_targets = {}, {}
        folders, known, self._kept = [""], self._kept, set()
        while folders:
            prefix = folders.pop()
            for entry in self._entries(prefix, unlock):
                name = sys.intern(prefix + entry.name)
                if name not in known and name in self.excluded:
                    continue
                self._kept.add(name)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{name}/")
                elif found := self._file(name, entry, unlock):
                    yield name, found

    def _entries(self, prefix: str, unlock: bool) -> list[os.DirEntry[str]]:
        path = f"{self.folder}/{prefix}"
        try:
            if unlock and not os.access(path, os.R_OK | os.X_OK):
                os.chmod(path, 0o700)
            return list(os.scandir(path))
        except OSError as error:
            self.skipped[prefix or "."] = str(error.strerror)
            return []

    def _file(self, name: str, entry: os.DirEntry[str], unlock: bool) -> os.stat_result | None:
        if entry.is_symlink():
            target = Path(os.path.realpath(entry))
            inside = target.is_relative_to(self.folder) and str(target.relative_to(self.folder))
            if not inside or inside in self.excluded or not target.is_file():
                self.skipped[name] = "a link, and not to a kept file"
                return None
            self.link_targets[name] = inside
        try:
            found = os.stat(entry)
        except OSError as error:
            self.skipped[name] = str(error.strerror)
            return None
        if not stat.S_ISREG(found.st_mode):
            self.skipped[name] = "not a regular file"
            return None
        if unlock and not found.st_mode & stat.S_IRUSR:
            with suppress(OSError):
                os.chmod(entry, found.st_mode | stat.S_IRUSR)
                return os.stat(entry)
        return found
