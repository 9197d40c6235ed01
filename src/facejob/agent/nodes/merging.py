"""Bringing the files of nodes with separate disks into one folder on node 0, which is the one that is stored.

A round names what each node has finished writing, fetches all of it, and only then shows it in that folder.
So no restore point has one node's part of a save without the parts that the others had finished before it.
"""

import hashlib
import os
import re
import shutil
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from facejob.agent.file_kinds import Kind, is_log_name, is_model_name, kind_of, place_of
from facejob.agent.nodes.disk import NodeDisk, Written, holds_up_the_save
from facejob.base.parallel import in_order
from facejob.base.units import KIB

_OVERLAP = 64 * KIB
_MARKERS = (".metadata", "trainer_state.json")
"""A library writes these last, whatever the nodes' clocks say."""


@dataclass
class _Copy:
    written: Written
    path: Path
    digest: "hashlib._Hash"

    @property
    def identity(self) -> str:
        return self.written.link or self.digest.hexdigest()


class Merger:
    def __init__(self, disks: Sequence[NodeDisk], merged: Path, spare: Path) -> None:
        """`disks` are in order of rank. `spare` is a folder on the same disk as `merged`."""
        self._disks, self._merged, self._spare = disks, merged, spare
        self._waiting: list[dict[str, Written]] = [{} for _ in disks]
        self._fetched: list[dict[str, _Copy]] = [{} for _ in disks]
        self._deleted: list[set[str]] = [set() for _ in disks]
        self._shown: dict[str, dict[int, _Copy]] = {}
        """For each name, the nodes that have written it."""
        self._targets: dict[str, dict[str, _Copy]] = {}
        self._aside: set[str] = set()
        self._lock = threading.Lock()

    def begin_with(self, restored: Iterable[tuple[str, str]]) -> None:
        """The names and paths of what every node has before the job starts."""
        for folder in self._merged, self._spare:
            folder.mkdir(parents=True)
        for name, path in restored:
            (self._merged / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, self._merged / name, follow_symlinks=False)

    def merge(self, *, final: bool = False, succeeded: bool = False) -> bool:
        """One round. False if a node is gone, so that saves could not be taken."""
        with self._lock:
            ranks = range(len(self._disks))
            # Node 0 goes first: it ends a save only after the others have written their parts.
            answered = [
                self._list(0, final, succeeded),
                *in_order(lambda k: self._list(k, final, succeeded), ranks[1:], 16),
            ]
            held_up = not final and any(holds_up_the_save(*item) for files in self._waiting for item in files.items())
            with_saves = all(answered) and not held_up
            present = [rank for rank in ranks if answered[rank]]
            with_saves &= all(list(in_order(lambda rank: self._fetch_all(rank, with_saves), present, 8)))
            self._show(with_saves)
            return with_saves or (all(answered) and not final)

    def _list(self, rank: int, final: bool, succeeded: bool) -> bool:
        try:
            changed, deleted = self._disks[rank].changes(final=final, succeeded=succeeded)
        except OSError:
            return False
        for name in (*changed, *deleted):
            self._waiting[rank].pop(name, None)
            if stale := self._fetched[rank].pop(name, None):
                self._discard(stale, name, rank)
        self._waiting[rank] |= changed
        self._deleted[rank] = {*self._deleted[rank], *deleted} - changed.keys()
        return True

    def _discard(self, copy: _Copy, name: str, rank: int) -> None:
        if not (shown := self._shown.get(name, {}).get(rank)) or shown.path != copy.path:
            copy.path.unlink(missing_ok=True)

    def _fetch_all(self, rank: int, with_saves: bool) -> bool:
        """False if the node went, or changed a model meanwhile. Small files that keep changing hold nothing up."""
        try:
            for name, written in list(self._waiting[rank].items()):
                if written.is_open or not (with_saves or _is_plain(name, written)):
                    continue
                if copy := self._fetch(rank, name, written):
                    self._fetched[rank][name] = copy
                    del self._waiting[rank][name]
                elif is_model_name(name):
                    return False
        except ConnectionError:
            return False
        return True

    def _fetch(self, rank: int, name: str, written: Written) -> _Copy | None:
        disk, is_log = self._disks[rank], is_log_name(name)
        earlier = self._shown.get(name, {}).get(rank)
        if is_log and earlier and _OVERLAP < earlier.written.size <= written.size and _goes_on(earlier, disk, name):
            copy = earlier
        else:
            key = hashlib.sha256(os.fsencode(f"{rank} {name} {written.stamp} {written.is_suspect}")).hexdigest()
            copy = _Copy(written._replace(size=0), self._spare / key[:32], hashlib.sha256())
        with copy.path.open("ab") as file:
            file.truncate(copy.written.size)
            while not written.link and (left := written.size - copy.written.size) > 0:
                data, stamp = disk.read(name, copy.written.size, left)
                if not data or (stamp != written.stamp and not is_log):
                    self._discard(copy, name, rank)
                    return None
                file.write(data)
                copy.digest.update(data)
                copy.written = written._replace(size=copy.written.size + len(data))
        os.utime(copy.path, ns=(written.modified_ns, written.modified_ns))
        return copy

    def _show(self, with_saves: bool) -> None:
        arrivals = [
            (name.endswith(_MARKERS), copy.written.modified_ns, rank, name)
            for rank, fetched in enumerate(self._fetched)
            for name, copy in fetched.items()
            if with_saves or _is_plain(name, copy.written)
        ]
        for *_, rank, name in sorted(arrivals):
            copy = self._fetched[rank].pop(name)
            self._change(name + ".partial" * copy.written.is_suspect, rank, copy)
        for rank, deleted in enumerate(self._deleted if with_saves else ()):
            while deleted:
                self._change(deleted.pop(), rank, None)

    def _change(self, name: str, rank: int, copy: _Copy | None) -> None:
        """The lowest node's is the file, and those that differ from it are kept beside it."""
        have = self._shown.setdefault(name, {})
        if name not in self._targets:  # A restore point may have it.
            self._aside |= {beside(name, k) for k in range(1, len(self._disks)) if self._has(beside(name, k))}
        before = have.pop(rank, None)
        have |= {rank: copy} if copy else {}
        first = min((k for k in have if beside(name, k) not in self._aside), default=None)
        targets = {} if first is None else {name: have[first]}
        for k, other in have.items():
            if k != first and (
                first is None or beside(name, k) in self._aside or other.identity != targets[name].identity
            ):
                targets[beside(name, k)] = other
        old = self._targets.get(name, {})
        inherited = [] if copy or before else [beside(name, rank) if beside(name, rank) in self._aside else name]
        for target in {*old, *inherited} - targets.keys():
            self._remove(target)
        for target, wanted in targets.items():
            if old.get(target) is not wanted:
                self._place(target, wanted)
        self._targets[name] = targets
        if before and before is not copy and not (copy and copy.path == before.path):
            before.path.unlink(missing_ok=True)

    def _has(self, name: str) -> bool:
        return os.path.lexists(self._merged / name)

    def _place(self, name: str, copy: _Copy) -> None:
        """Not by renaming, which would tell the watcher that the job had finished the file."""
        path = self._merged / name
        for parent in reversed(path.relative_to(self._merged).parents[:-1]):
            if (folder := self._merged / parent).is_symlink() or folder.is_file():
                folder.unlink()
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        path.symlink_to(copy.written.link) if copy.written.link else os.link(copy.path, path)

    def _remove(self, name: str) -> None:
        with suppress(OSError):
            (self._merged / name).unlink()
            for parent in Path(name).parents[:-1]:
                (self._merged / parent).rmdir()


def beside(name: str, rank: int) -> str:
    """`logs/train.log` of node 1 is `logs/train.node1.log`."""
    stem, ending = os.path.splitext(name)
    return f"{stem}.node{rank}{ending}"


def take_own_variants(work: Path, rank: int) -> None:
    """After a restore, a node has its own bytes again under the name that it wrote them to."""
    for path in list(work.rglob(f"*.node{rank}*")):
        original = path.with_name(re.sub(rf"\.node{rank}(?=\.[^.]*$|$)", "", path.name))
        if original != path and original.is_file() and path.is_file():
            shutil.copy2(path, original)


def _is_plain(name: str, written: Written) -> bool:
    """It belongs to no save."""
    place = place_of(name)
    return kind_of(name, written.size, place) == Kind.PLAIN and not place.is_step


def _goes_on(copy: _Copy, disk: NodeDisk, name: str) -> bool:
    """Whether the node's file is the copy with more at its end."""
    start = copy.written.size - _OVERLAP
    with copy.path.open("rb") as file:
        return os.pread(file.fileno(), _OVERLAP, start) == disk.read(name, start, _OVERLAP)[0]
