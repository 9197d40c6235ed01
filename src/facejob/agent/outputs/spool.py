"""Holds on versions that wait for their upload: a link against deletion, or a copy against rewriting."""

import fcntl
import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from facejob.agent.outputs.databases import back_up
from facejob.agent.outputs.versions import Version
from facejob.base.units import GIB, KIB, MIB

_FICLONE = 0x40049409
_FULL = 64 * KIB
_FAR_FROM_FULL = 2 * GIB  # From here, we notice a disk that is filling before the job reaches its end.


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self._held: set[Version] = set()
        self._lock = threading.RLock()
        self._margin = min(256 * MIB, shutil.disk_usage(folder).total // 16)
        self._full_at = 0.0

    @property
    def count(self) -> int:
        return len(self._held)

    def free(self) -> int:
        free = shutil.disk_usage(self.folder).free
        if free < _FULL:
            self._full_at = time.time()
        return free

    def was_full_since(self, moment: float) -> bool:
        """A write that failed for want of room is judged later, when there may be room again."""
        return self.free() < _FULL or self._full_at >= moment

    def path_for(self, version: Version) -> str:
        """A later agent can work it out."""
        identity = os.fsencode(f"{version.name}\0{version.size}\0{version.modified_ns}")
        return f"{self.folder}/{hashlib.sha256(identity).hexdigest()[:24]}"

    def adopt(self, version: Version, path: str) -> None:
        with self._lock:
            version.location = path
            self._held.add(version)

    def hold(self, version: Version, *, needless: Callable[[], bool]) -> bool:
        """Whether it is now safe from what the job is likely to do to it."""
        path = self.path_for(version)
        may_be_rewritten = version.in_place or (version.first and not version.place.is_step) or version.size < MIB
        if not (may_be_rewritten and self._copy(version, path, needless)):
            try:
                os.link(version.original, path)
            except OSError:  # It may be on another disk.
                if may_be_rewritten or not self._copy(version, path, needless):
                    return False
            else:
                self.adopt(version, path)
                return not version.in_place
        self.adopt(version, path)
        return True

    def hold_link(self, version: Version) -> None:
        """A link to a folder is stored as the way there."""
        with suppress(OSError):
            target = os.fsencode(os.path.relpath(os.path.realpath(version.original), os.path.dirname(version.original)))
            version.size = len(target)
            Path(self.path_for(version)).write_bytes(target)
            os.utime(self.path_for(version), ns=(version.modified_ns, version.modified_ns))
            self.adopt(version, self.path_for(version))

    def hold_database(self, version: Version) -> bool:
        path = self.path_for(version)
        if self.free() < 2 * version.size + self._reserve() or not back_up(version.original, path):
            return False
        version.size = os.stat(path).st_size
        self.adopt(version, path)
        return True

    def _copy(self, version: Version, path: str, needless: Callable[[], bool]) -> bool:
        with suppress(OSError):
            with open(version.original, "rb", buffering=0) as original, open(path, "xb", buffering=0) as copy:
                done = _clone(original, copy) or self._fill(version, original, copy, needless)
                done = done and version.matches(os.fstat(original.fileno()))
            if done:
                os.utime(path, ns=(version.modified_ns, version.modified_ns))
                return True
        self._remove(path)
        return False

    def _fill(self, version: Version, original: BinaryIO, copy: BinaryIO, needless: Callable[[], bool]) -> bool:
        reserve = self._reserve(0 if version.in_place else version.size)
        while (left := version.size - copy.tell()) > 0:
            if needless() or self.free() < left + reserve or not copy.write(original.read(min(4 * MIB, left))):
                return False
        return True

    def _reserve(self, more: int = 0) -> int:
        """What the job needs for its next save. One that is written over the last needs no more room."""
        with self._lock:
            anew = sum(version.size for version in self._held if not version.in_place)
        return min(anew + more, _FAR_FROM_FULL) + self._margin

    def make_room(self, written_of_next_save: int) -> list[Version]:
        """Give up the holds that take space, if the job could otherwise run out of it. Returns them."""
        free = self.free()  # With nothing held too, so that a disk that is full for a moment is noticed.
        if not self._held or free >= _FAR_FROM_FULL + self._margin:
            return []
        if free >= max(self._reserve() - written_of_next_save, self._margin):
            return []
        with self._lock:
            costly = [version for version in self._held if version.size >= MIB and _is_only_ours(version.location)]
            for version in costly:
                self.release(version)
        return costly

    def release(self, version: Version) -> None:
        with self._lock:
            if version in self._held and not (version.is_link and not version.replaced):
                self._held.remove(version)
                path, version.location = version.location, version.original
                self._remove(path)

    def _remove(self, path: str) -> None:
        with suppress(OSError):
            self.free()  # The room that we make must not hide that the job ran out of it.
            if _is_only_ours(path):  # An upload that has it open would keep the space.
                os.truncate(path, 0)
            os.unlink(path)


def _clone(original: BinaryIO, copy: BinaryIO) -> bool:
    """Some file systems can share the blocks until they are written."""
    with suppress(OSError):
        fcntl.ioctl(copy.fileno(), _FICLONE, original.fileno())
        return True
    return False


def _is_only_ours(path: str) -> bool:
    with suppress(OSError):
        return os.stat(path).st_nlink == 1
    return False
