"""Writing the catalog to the store, as a full manifest or as what changed, and then pruning."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from facejob.agent.upload.catalog import Catalog
from facejob.base.errors import CorruptError
from facejob.records.manifest import Change, Manifest
from facejob.store.layout import CHANGES, DATA_FOLDERS, MANIFESTS, SMALL_MANIFEST, Records, sequence_of
from facejob.store.retry import ServiceError

_FEWEST_CHANGES = 100
_ENTRIES_PER_CHANGE = 20  # A reader fetches every change, so a full manifest follows when there are this many.


class Commits:
    def __init__(self, records: Records, uploads: Path, folders: list[str]) -> None:
        """`uploads` is a file of the keys that a kill could leave unfinished."""
        self._records, self._uploads, self._folders = records, uploads, folders
        self.catalog = Catalog()
        self.may_have_strays = False
        self._sequence = 0
        self._names: list[str] = []
        """The newest full manifest, and its changes."""
        self._old_names: list[str] = []
        self._entries_in_full = self._entries_in_changes = 0

    def load(self, last_versions: Mapping[str, int]) -> None:
        """Go on from what an earlier agent stored."""
        self._old_names = [*self._records.manifest_names(), *self._records.manifest_names(CHANGES)]
        self._sequence = max(map(sequence_of, self._old_names), default=0)
        manifest = None
        with suppress(CorruptError):
            manifest = self._records.latest_manifest() if self._old_names else None
        self.catalog, self.may_have_strays = Catalog(manifest, last_versions), True
        self._folders = list(dict.fromkeys([*(manifest.folders if manifest else ()), *self._folders]))

    def commit(self, *, full: bool = False) -> str:
        catalog = self.catalog
        self._sequence += 1
        self._entries_in_changes += catalog.changed_count
        most_changes = max(_FEWEST_CHANGES, self._entries_in_full // _ENTRIES_PER_CHANGE)
        full |= self._entries_in_full <= SMALL_MANIFEST or len(self._names) > most_changes
        full |= self._entries_in_changes > self._entries_in_full
        manifest: Manifest
        if full:
            manifest = Manifest.model_construct(files=catalog.entries(), folders=self._folders)
        else:
            entries, removed = catalog.change()
            manifest = Change.model_construct(files=entries, removed=removed)
        manifest.format, manifest.sequence, manifest.points = 2, self._sequence, catalog.points
        try:
            name = self._records.commit(manifest)
        except BaseException:  # It may have arrived all the same, so no change can follow.
            self.may_have_strays, self._entries_in_full = True, 0
            raise
        catalog.committed()
        if full:
            self._old_names, self._names = [*self._old_names, *self._names], []
            self._entries_in_full, self._entries_in_changes = manifest.weight, 0
        self._names.append(name)
        with suppress(ServiceError):  # The data is safe, and the next commit tries again.
            self._prune()
        return name

    def _prune(self) -> None:
        store, prefix, catalog = self._records.store, self._records.prefix, self.catalog
        if self.may_have_strays:
            store.abort_uploads(prefix, self._uploads.read_text().split() if self._uploads.exists() else [])
            listed = {
                folder: [item.key.removeprefix(prefix) for item in store.list(prefix + folder)]
                for folder in (MANIFESTS, CHANGES, *DATA_FOLDERS)
            }
            self._old_names = [
                name for name in (*listed.pop(MANIFESTS), *listed.pop(CHANGES)) if name not in self._names
            ]
            catalog.unused_keys.update(key for keys in listed.values() for key in keys if not catalog.uses(key))
            self.may_have_strays = False
        # A manifest never outlives its changes or its data.
        for folder in MANIFESTS, CHANGES:
            if names := [name for name in self._old_names if name.startswith(folder)]:
                store.delete([prefix + name for name in names])
        self._old_names = []
        if catalog.unused_keys:
            store.delete([prefix + key for key in catalog.unused_keys])
            catalog.unused_keys.clear()
        self._uploads.unlink(missing_ok=True)

    def note_multipart(self, key: str) -> None:
        with suppress(OSError), self._uploads.open("a") as uploads:
            uploads.write(f"{key}\n")
