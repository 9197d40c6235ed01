"""The files that the job has made or changed, and that can be kept."""

import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from facejob.agent.outside.files import Outside
from facejob.base.globs import CACHES, CREDENTIALS, Globs
from facejob.records.spec import Spec
from facejob.store.protocol import SourceChanged
from facejob.store.upload import LocalFile, stamp_of

Found = tuple[str, str, os.stat_result]
"""A name, its real path, and what is there."""


class Tree:
    def __init__(self, folder: Path, spec: Spec, outside: Outside | None = None) -> None:
        self.folder, self.outside = folder, outside
        inputs = (f"/{spec.in_workdir(given.name)}" for given in spec.inputs)
        self.excluded = Globs([*CACHES, *CREDENTIALS, ".partial-*", *inputs, *spec.exclude], anywhere=True)
        self.skipped: dict[str, str] = {}
        """What the last walk could not keep, and why."""
        self.link_targets: dict[str, str] = {}
        self._required = Globs(spec.outputs)
        self._shipped: dict[str, int] = {}
        self._code_hashes: dict[str, str] = {}
        self._kept: set[str] = set()  # Saves matching each name on every walk.

    def leave_out_code(self, stamps: Mapping[str, int], hashes: Mapping[str, str]) -> None:
        self._shipped, self._code_hashes = dict(stamps), dict(hashes)

    def walk(self, *, final: bool = False) -> Iterator[Found]:
        """The final walk gives back the read permissions that the job took away."""
        skipped: dict[str, str] = {}
        self.link_targets = {}
        folders, known, self._kept = [""], self._kept, set()
        while folders:
            prefix = folders.pop()
            for entry in self._entries(prefix, skipped, unlock=final):
                name = sys.intern(prefix + entry.name)
                if name not in known and name in self.excluded:
                    continue
                self._kept.add(name)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{name}/")
                elif isinstance(found := self._file(name, entry, unlock=final), str):
                    skipped[name] = found
                elif name not in self._shipped or not self._is_as_shipped(*found):
                    yield found
        self.skipped = skipped
        if self.outside:
            yield from self.outside.walk(final=final)

    def _entries(self, prefix: str, skipped: dict[str, str], *, unlock: bool) -> list[os.DirEntry[str]]:
        path = f"{self.folder}/{prefix}"
        try:
            if unlock and not os.access(path, os.R_OK | os.X_OK):
                os.chmod(path, 0o700)
            return list(os.scandir(path))
        except OSError as error:
            skipped[prefix or "."] = str(error.strerror)
            return []

    def _file(self, name: str, entry: os.DirEntry[str], *, unlock: bool) -> Found | str:
        """Or why it can't be kept. A link to a folder is given as itself, and any other as its target."""
        path = entry.path
        try:
            if entry.is_symlink():
                target = Path(os.path.realpath(entry))
                inside = target.is_relative_to(self.folder) and str(target.relative_to(self.folder))
                if not inside or inside in self.excluded or not target.exists() or Path(path).is_relative_to(target):
                    return "a link, and not to a kept file"
                if target.is_dir():
                    return name, path, os.lstat(path)
                path, self.link_targets[name] = str(target), inside
            found = os.stat(path)
        except OSError as error:
            return str(error.strerror)
        if not stat.S_ISREG(found.st_mode):
            return "not a regular file"
        if unlock and not found.st_mode & stat.S_IRUSR:
            with suppress(OSError):
                os.chmod(path, found.st_mode | stat.S_IRUSR)
                found = os.stat(path)
        return name, path, found

    def _is_as_shipped(self, name: str, path: str, found: os.stat_result) -> bool:
        """`chmod` or `touch` doesn't make code an output. Writing a required output again does, whatever the bytes."""
        if self._shipped[name] == stamp_of(found):
            return True
        if name in self._required and found.st_mtime_ns == found.st_ctime_ns:
            return False
        with suppress(SourceChanged):
            expected = self._code_hashes.get(name)
            if expected and LocalFile(name, path, found.st_size, found.st_mtime_ns).sha256().startswith(expected):
                self._shipped[name] = stamp_of(found)
                return True
        del self._shipped[name]
        return False
