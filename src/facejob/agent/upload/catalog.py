"""Which versions of each file a run keeps, and which of them make up its restore points."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import islice

from facejob.base.units import MIB
from facejob.records.manifest import Change, FileEntry, Manifest, Point, by_name

KEPT_VERSIONS = KEPT_POINTS = 2


class Catalog:
    def __init__(self, manifest: Manifest | None = None, last_versions: Mapping[str, int] | None = None) -> None:
        """`last_versions` are those in another store, whose numbering this one goes on with."""
        self.points: list[Point] = []
        self.unused_keys: set[str] = set()
        self._versions: dict[str, list[FileEntry]] = {}
        self._last_elsewhere = last_versions or {}
        self._uses = Counter[str]()
        self._large: dict[tuple[int, float], FileEntry] = {}
        self._with_history: set[str] = set()
        self._changed: dict[str, FileEntry | None] = {}
        """Names, and what their newest entry was at the last commit."""
        if manifest:
            self._load(manifest)

    def _load(self, manifest: Manifest) -> None:
        self.points = manifest.points
        if manifest.format == 1 and (found := manifest.restore_point()):
            self.points = [found[0]]
            for entry in found[1]:
                entry.since = 1
        for name, versions in by_name(manifest.files).items():
            self._set(name, versions)

    def entries(self) -> list[FileEntry]:
        return [entry for versions in self._versions.values() for entry in versions]

    def versions(self, name: str) -> list[FileEntry]:
        return self._versions.get(name, [])

    def current(self, name: str) -> FileEntry | None:
        return next((entry for entry in self.versions(name) if entry.is_current), None)

    def last_versions(self) -> dict[str, int]:
        return {name: versions[-1].version for name, versions in self._versions.items()}

    def likely_twins(self, name: str, size: int, modified: float) -> list[FileEntry]:
        """Entries that may have the same bytes: it was stored by an earlier agent, or has been renamed or linked."""
        own = [entry for entry in self.versions(name) if (entry.size, entry.modified) == (size, modified)]
        return own[::-1] or [*filter(None, [self._large.get((size, modified))])]

    def recent_large(self, count: int) -> list[FileEntry]:
        """Plain objects of 1 MiB or more, the most recently changed first."""
        return list(islice(reversed(self._large.values()), count))

    def add(self, entry: FileEntry) -> None:
        """It is stored, but in no point yet."""
        versions = self.versions(entry.name)
        entry.version = max(versions[-1].version if versions else 0, self._last_elsewhere.get(entry.name, 0)) + 1
        entry.complete, entry.since, entry.until = False, None, None
        self._set(entry.name, [*versions, entry])

    def remove(self, entry: FileEntry) -> None:
        self._set(entry.name, [other for other in self.versions(entry.name) if other is not entry])

    def relocate(self, entry: FileEntry, copy: FileEntry) -> None:
        """Its bytes are now where the copy's are."""
        versions = self.versions(entry.name)
        self._set(entry.name, [])
        entry.key, entry.offset, entry.origin, entry.segments = copy.key, copy.offset, None, None
        entry.pieces = copy.pieces
        self._set(entry.name, versions)

    def advance(
        self, point: Point, entries: Iterable[FileEntry], deleted: Iterable[str], growing: Collection[str]
    ) -> None:
        """Change the newest point, or follow it with another. An unfinished version never displaces a complete one."""
        self.points = [*(older for older in self.points if older.number < point.number), point]
        certain = next((older for older in reversed(self.points) if older.certain), None)
        self.points = [p for p in self.points if p.pinned or p is certain or p in self.points[-KEPT_POINTS:]]
        for entry in entries:
            self._promote(entry, point.number, growing=entry.name in growing)
        for name in deleted:
            if current := self.current(name):
                current.until = point.number
                self._set(name, self.versions(name))
        for name in list(self._with_history):
            self._prune(name)

    def _promote(self, entry: FileEntry, number: int, *, growing: bool) -> None:
        if entry.is_current:
            return
        others = [other for other in self.versions(entry.name) if other is not entry]
        entry.complete, entry.since, entry.until = True, number, None
        if current := next((other for other in others if other.is_current), None):
            if growing or current.sha256 == entry.sha256:
                others.remove(current)
                entry.since = current.since
                entry.version = current.version if current.sha256 == entry.sha256 else entry.version
            else:
                current.until = number
        newest = max((other.version for other in others if other.complete), default=0)
        if entry.version <= newest:
            entry.version = others[-1].version + 1
        self._set(entry.name, sorted([*others, entry], key=lambda other: other.version))
        self._prune(entry.name)

    def _prune(self, name: str) -> None:
        versions = self.versions(name)
        complete = [entry for entry in versions if entry.complete]
        newest = complete[-KEPT_VERSIONS:] if complete and complete[-1].until is None else []
        kept = [
            entry
            for entry in versions
            if not entry.complete or any(entry is other for other in newest) or any(map(entry.is_in, self.points))
        ]
        if len(kept) < len(versions):
            self._set(name, kept)
        if all(entry.until is None or any(entry is other for other in newest) for entry in kept):
            self._with_history.discard(name)

    def keep_only(self, present: Collection[str]) -> None:
        """The job exited 0, so what it deleted goes at once."""
        if not self.points:
            return
        last = self.points[-1].model_copy(
            update={"number": self.points[-1].number + 1, "certain": True, "pinned": False}
        )
        self.points = [point for point in self.points if point.pinned]
        self.advance(last, (), self._versions.keys() - present, ())

    def pin(self, number: int) -> None:
        self.points = [p.model_copy(update={"pinned": True}) if p.number == number else p for p in self.points]

    def _set(self, name: str, versions: list[FileEntry]) -> None:
        before = self._versions.pop(name, [])
        self._changed.setdefault(name, before[-1] if before else None)
        for entry in before:
            if self._large.get((entry.size, entry.modified)) is entry:
                del self._large[entry.size, entry.modified]
        for entry in versions:
            if entry.size >= MIB and not entry.segments:
                self._large[entry.size, entry.modified] = entry
        if versions:
            self._versions[name] = versions
        if any(entry.until for entry in versions):
            self._with_history.add(name)
        for key in _keys(versions):
            self._uses[key] += 1
            self.unused_keys.discard(key)
        for key in _keys(before):
            self._uses[key] -= 1
            if not self._uses[key]:
                del self._uses[key]
                self.unused_keys.add(key)

    def uses(self, key: str) -> bool:
        return key in self._uses

    @property
    def changed_count(self) -> int:
        return len(self._changed)

    def change(self) -> tuple[list[FileEntry], list[str]]:
        """The entries and the removed names of a `Change` since `committed` was called."""
        entries: list[FileEntry] = []
        removed = []
        for name, last in self._changed.items():
            entries += (_without_known_segments(entry, last) for entry in self.versions(name))
            if name not in self._versions:
                removed.append(Change.spelled(name))
        return entries, removed

    def committed(self) -> None:
        self._changed = {}


def _keys(entries: Iterable[FileEntry]) -> list[str]:
    return [key for entry in entries if not entry.origin for key in entry.keys]


def _without_known_segments(entry: FileEntry, last: FileEntry | None) -> FileEntry:
    known = last.segments if last else None
    if not entry.segments or not known or entry.segments[: len(known)] != known:
        return entry
    return replace(entry, segments=entry.segments[len(known) :], kept_segments=len(known))
