"""Which versions of each file a run keeps."""

from collections.abc import Iterable, Mapping

from facejob.records.manifest import Entry

KEPT_VERSIONS = 2


class Catalog:
    def __init__(self, entries: Iterable[Entry] = (), last_versions: Mapping[str, int] | None = None) -> None:
        self._versions: dict[str, list[Entry]] = {}
        self._last_elsewhere = last_versions or {}
        self._complete_bytes = 0
        self._added_at: dict[str, int] = {}
        self._replaced_at: dict[str, int] = {}
        for entry in sorted(entries, key=lambda entry: entry.version):
            self._versions.setdefault(entry.name, []).append(entry)

    def entries(self) -> list[Entry]:
        return [entry for versions in self._versions.values() for entry in versions]

    def versions(self, name: str) -> list[Entry]:
        return self._versions.get(name, [])

    def last_versions(self) -> dict[str, int]:
        return {name: versions[-1].version for name, versions in self._versions.items()}

    def add(self, entry: Entry) -> None:
        """A suspect version never replaces or prunes a complete one."""
        versions = self.versions(entry.name)
        if versions and versions[-1].sha256 == entry.sha256:
            *versions, same = versions
            entry.version, entry.complete = same.version, entry.complete or same.complete
        else:
            last = max(versions[-1].version if versions else 0, self._last_elsewhere.get(entry.name, 0))
            entry.version = last + 1
        complete = [version for version in (*versions, entry) if version.complete][-KEPT_VERSIONS:]
        self._versions[entry.name] = complete if entry.complete else [*complete, entry]
        self._complete_bytes += entry.size * entry.complete
        self._added_at[entry.name] = self._complete_bytes
        self._replaced_at.pop(entry.name, None)

    def retire_deleted(self, present: set[str], *, at_once: bool) -> None:
        """A job that rotates checkpoints deletes old ones. We keep each until twice as much is newer."""
        deleted = self._versions.keys() - present
        just_now = [name for name in deleted if name not in self._replaced_at]
        # Files that go together are taken to be the shards of one checkpoint.
        size = sum(self._versions[name][-1].size for name in just_now)
        written_at = max((self._added_at.get(name, 0) for name in just_now), default=0)
        self._replaced_at.update(dict.fromkeys(just_now, written_at + KEPT_VERSIONS * size))
        # A path can't be both a file and a folder.
        folders = {name[:end] for name in present for end in _slashes(name)} if deleted else set()
        for name in deleted:
            clashes = name in folders or any(name[:end] in present for end in _slashes(name))
            if at_once or clashes or self._complete_bytes >= self._replaced_at[name]:
                del self._versions[name], self._replaced_at[name]
                self._added_at.pop(name, None)


def _slashes(name: str) -> list[int]:
    return [index for index, character in enumerate(name) if character == "/"]
