"""Moves captured files into one store: data, then manifest, then pruning."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from facejob.agent.captures import Capture
from facejob.agent.catalog import Catalog
from facejob.agent.watcher import Watcher
from facejob.errors import CorruptError
from facejob.records.manifest import Entry, Manifest
from facejob.store.layout import DATA_FOLDERS, Records
from facejob.store.protocol import SourceChanged
from facejob.store.retry import ServiceError
from facejob.store.upload import Uploader

_BURST_OF_COMMITS = 30


class Sync:
    def __init__(self, watcher: Watcher, records: Records, uploads: Path, *, fresh: bool) -> None:
        """`fresh` says that nothing of this run's outputs can be in the store yet."""
        self._watcher, self._records, self._uploads, self._fresh = watcher, records, uploads, fresh
        self._uploader = Uploader[Capture](records.store, records.prefix, self._count, self._note_multipart)
        self.catalog = Catalog()
        self.bytes_sent = self.bytes_in_wave = 0
        self.unreadable: dict[str, str] = {}
        self._sequence = 0
        self._uncommitted: list[Capture] = []
        self._keys: set[str] = set()
        """All that we put in the store and have not pruned."""
        self._may_have_strays = not fresh

    def load(self, last_versions: Mapping[str, int]) -> None:
        """Go on from what an earlier agent stored."""
        names = self._records.manifest_names()
        self._sequence = int(names[-1].split("/")[1].split("-")[0]) if names else 0
        manifest = None
        with suppress(CorruptError):
            manifest = self._records.latest_manifest()
        self.catalog = Catalog(manifest.files if manifest else (), last_versions)
        self._keys = {*names, *(entry.key for entry in self.catalog.entries())}

    def follow(self, say: Callable[[str], None]) -> None:
        """Sync until the watcher has finished. Only a failure after that is raised."""
        finished, backlog = self._watcher.finished, self._watcher.backlog
        interval = 5 * self._records.store.pace
        allowed_at = 0.0
        while not finished.is_set():
            backlog.changed.clear()
            if not backlog and not self._uncommitted:
                if not finished.is_set():
                    backlog.changed.wait()
                continue
            try:
                self._send_wave()
                if not finished.is_set():
                    self.commit()
            except ServiceError as error:
                if finished.is_set():
                    raise
                say(f"outputs are kept on the host for now: {error}")
                finished.wait(10)
            # Requests are billed, so a job that writes without pause is synced less often.
            now = time.monotonic()
            allowed_at = max(allowed_at, now - _BURST_OF_COMMITS * interval) + interval
            if backlog.size < 64 * 2**20:
                finished.wait(allowed_at - now)

    def drain(self) -> None:
        backlog = self._watcher.backlog
        waiting = {id(capture) for capture in self._uncommitted}
        backlog.put_back(c for c in self._watcher.latest.values() if not c.stored and id(c) not in waiting)
        committed_at = time.monotonic()
        while backlog:
            self._send_wave()
            if backlog and time.monotonic() - committed_at > 5 * self._records.store.pace:
                self.commit()
                committed_at = time.monotonic()

    def hand_back(self) -> None:
        """Make everything wait again, for another store."""
        self._watcher.backlog.put_back(self._uncommitted)
        self._uncommitted = []
        for capture in self._watcher.latest.values():
            capture.stored = False

    def _send_wave(self) -> None:
        wave = self._watcher.backlog.take()
        self.bytes_in_wave = sum(capture.size for capture in wave)
        unsent = {id(capture): capture for capture in wave}
        try:
            for capture, outcome in self._outcomes(wave):
                del unsent[id(capture)]
                if isinstance(outcome, SourceChanged):
                    self.unreadable[capture.name] = str(outcome)
                    self._watcher.spool.release(capture)
                    continue
                if outcome:
                    outcome.complete, outcome.inherited = capture.complete, capture.inherited
                    self._keys.add(outcome.key)
                    self.catalog.add(outcome)
                self.unreadable.pop(capture.name, None)
                self._uncommitted.append(capture)
        except ServiceError:
            self._may_have_strays = True
            self._watcher.backlog.put_back(unsent.values())
            raise
        finally:
            self.bytes_in_wave = 0

    def _outcomes(self, wave: list[Capture]) -> Iterator[tuple[Capture, Entry | SourceChanged | None]]:
        new = []
        for capture in wave:
            if not self._fresh and self._is_stored(capture):
                yield capture, None
            else:
                new.append(capture)
        yield from self._uploader.upload(new)

    def _is_stored(self, capture: Capture) -> bool:
        for entry in self.catalog.versions(capture.name):
            same = (entry.size, entry.modified) == (capture.size, capture.modified_ns / 1e9)
            if same and entry.complete >= capture.complete:
                with suppress(SourceChanged):
                    return capture.sha256() == entry.sha256
        return False

    def commit(self, *, final_state: bool = False) -> str:
        """With `final_state`, files that the job deleted leave the manifest at once."""
        self.catalog.retire_deleted(self._watcher.present, at_once=final_state)
        self._sequence += 1
        entries = self.catalog.entries()
        try:
            name = self._records.commit(Manifest.model_construct(sequence=self._sequence, files=entries))
        except ServiceError:
            self._may_have_strays = True
            raise
        for capture in self._uncommitted:
            capture.stored = True
            self._watcher.spool.release(capture)
        self._uncommitted = []
        self._prune({name, *(entry.key for entry in entries)})
        return name

    def _prune(self, wanted: set[str]) -> None:
        store, prefix = self._records.store, self._records.prefix
        with suppress(ServiceError):  # The data is safe, and the next commit tries again.
            self._keys |= wanted
            if self._may_have_strays:
                store.abort_uploads(prefix, self._uploads.read_text().split() if self._uploads.exists() else [])
                for folder in "manifests/", *DATA_FOLDERS:
                    self._keys.update(item.key.removeprefix(prefix) for item in store.list(prefix + folder))
                self._may_have_strays = False
            # A manifest never outlives its data.
            unwanted = self._keys - wanted
            for keys in {key for key in unwanted if key.startswith("manifests/")}, unwanted:
                if keys := keys & self._keys:
                    store.delete([prefix + key for key in keys])
                    self._keys -= keys
            self._uploads.unlink(missing_ok=True)

    def _count(self, size: int) -> None:
        self.bytes_sent += size
        self.bytes_in_wave = max(0, self.bytes_in_wave - size)

    def _note_multipart(self, key: str) -> None:
        with suppress(OSError), self._uploads.open("a") as uploads:
            uploads.write(f"{key}\n")
