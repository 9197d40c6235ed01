"""Uploading a local input once. A changed one joins the prefix of its earlier version, and adds only what is new."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from facejob.base.errors import CorruptError, FacejobError
from facejob.base.units import size
from facejob.inputs.local_tree import LocalTree, Memory, hashes_of
from facejob.records.manifest import Change, FileEntry, Manifest, tree_digest, with_changes
from facejob.store.layout import Records, input_prefix
from facejob.store.protocol import BLOCK, SourceChanged, Store
from facejob.store.upload import LocalFile, Uploader, entry_of


@dataclass
class _Family:
    """The versions under one prefix."""

    first: str
    newest: str
    """Their digests."""
    size: int
    """Of all that is stored there."""


@dataclass
class Upload:
    tree: LocalTree
    hashes: Mapping[str, str]
    digest: str
    memory: Memory
    show: Callable[[str], None]

    @classmethod
    def of(cls, tree: LocalTree, memory: Memory, show: Callable[[str], None]) -> "Upload":
        hashes = hashes_of(tree, memory, show)
        return cls(tree, hashes, tree_digest(hashes.items()), memory, show)

    def to(self, store: Store) -> str:
        """Returns the prefix."""
        # A copy of a data set at another path is known by its name.
        names = [("family", store.url, name) for name in (str(self.tree.path), self.tree.path.name)]
        recalled = next(filter(None, (self.memory.recall(*name) for name in names)), None)
        family = self._store(store, _Family(**recalled) if recalled else None)
        if vars(family) != recalled:
            if family.first == self.digest:
                self.memory.remember(self.hashes, "first", self.digest)
            for name in names:
                self.memory.remember(vars(family), *name)
        return input_prefix(family.first)

    def _store(self, store: Store, family: _Family | None) -> _Family:
        own, alone = Records(store, input_prefix(self.digest)), _Family(self.digest, self.digest, self.tree.size)
        if own.manifest_names():
            return family if family and family.first == self.digest else alone
        earlier: list[FileEntry] = []
        if family and (records := Records(store, input_prefix(family.first))).manifest_names():
            if records.input_version(self.digest):
                return replace(family, newest=self.digest)
            first = self.memory.recall("first", family.first) or {e.name: e.sha256 for e in version_files(records)}
            changed = [file for file in self.tree.files if first.get(file.name) != self.hashes[file.name]]
            earlier = self._earlier_entries(records, family, first, changed)
            stored = {entry.sha256: entry for entry in earlier}
            new = [file for file in changed if self.hashes[file.name] not in stored]
            added = sum(file.size for file in new)
            # Once most of a prefix is dead weight, a new one lets it be pruned.
            if 2 * (self.tree.size - added) >= family.size:
                stored |= {entry.sha256: entry for entry in self._send(records, new, earlier)}
                files = [_renamed(stored[self.hashes[file.name]], file) for file in changed]
                removed = [Change.spelled(name) for name in first.keys() - self.hashes.keys()]
                records.add_input_version(self.digest, Change.model_construct(files=files, removed=removed))
                return _Family(family.first, self.digest, family.size + added)
            earlier = [replace(entry, origin=records.prefix) for entry in earlier]
        own.commit(Manifest.model_construct(files=self._send(own, self.tree.files, earlier)))
        return alone

    def _earlier_entries(
        self, records: Records, family: _Family, first: Mapping[str, str], changed: Sequence[LocalFile]
    ) -> list[FileEntry]:
        """The first version's manifest may be long, so it is fetched only for a renamed or a large file."""
        newest = records.input_version(family.newest) if family.newest != family.first else None
        entries = newest.files if newest else []
        lacking = {self.hashes[file.name] for file in changed} - {entry.sha256 for entry in entries}
        if any(file.size > BLOCK for file in changed) or not lacking.isdisjoint(first.values()):
            return [*version_files(records), *entries]
        return entries

    def _send(self, records: Records, files: Sequence[LocalFile], earlier: Sequence[FileEntry]) -> list[FileEntry]:
        done, total = 0, sum(file.size for file in files)
        large = {entry.name: [entry] for entry in earlier if entry.pieces}

        def count(more: int) -> None:
            nonlocal done
            done += more
            self.show(f"uploading {self.tree.path.name} ({size(total)})\t{min(done / max(total, 1), 1):.0%}")

        uploader = Uploader[LocalFile](
            records.store, records.prefix, count, on_copied=count, relatives=lambda file: large.get(file.name, ())
        )
        entries = []
        for file, outcome in uploader.upload(files):
            if isinstance(outcome, SourceChanged):
                raise FacejobError(f"can't use the input {file.location}: {outcome}.")
            if outcome.sha256 != self.hashes[file.name]:
                raise FacejobError(f"the input {self.tree.path} changed while it was uploaded. Try again.")
            entries.append(outcome)
        return entries


def _renamed(entry: FileEntry, file: LocalFile) -> FileEntry:
    return replace(entry_of(file, entry.sha256, entry.key, entry.offset), pieces=entry.pieces)


def version_files(records: Records, digest: str | None = None) -> list[FileEntry]:
    """Of the version with that digest, or else of the first. The list is checked against the digest."""
    first = records.prefix.split("/")[1]
    manifest, digest = records.latest_manifest(), digest or first
    if manifest and digest != first and (change := records.input_version(digest)):
        manifest = with_changes(manifest, [change])
    if not manifest or tree_digest((entry.name, entry.sha256) for entry in manifest.files) != digest:
        raise CorruptError(f"the uploaded input {records.prefix} in {records.store.url} is missing or was changed.")
    return manifest.files
