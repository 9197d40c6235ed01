"""This machine's record of the runs it started. A host is entered before it is asked for."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from facejob.records.base import Record
from facejob.records.hosts import Hosts
from facejob.records.spec import Spec
from facejob.store.backends.folder import FolderStore
from facejob.store.layout import index_name


class LedgerEntry(Record):
    """Unlike the store's copies, no host can have changed it."""

    spec: Spec
    hosts: Hosts
    staging_store: str | None = None


class Ledger:
    def __init__(self, home: Path) -> None:
        self._root = home / "ledger"
        self._files = FolderStore(self._root)

    def save(self, entry: LedgerEntry) -> None:
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        name, is_open = index_name(entry.spec), entry.hosts.teardown != "confirmed"
        if is_open and not (self._root / "open" / entry.spec.run_id).exists():
            self._files.put(f"open/{entry.spec.run_id}", b"")
        self._files.put(f"runs/{entry.spec.run_id}.json", entry.to_bytes())
        (self._root / "index").mkdir(exist_ok=True)
        (self._root / "index" / name).touch()
        if not is_open:
            self._files.delete([f"open/{entry.spec.run_id}"])

    def read(self, run_id: str) -> LedgerEntry | None:
        data = self._files.find(f"runs/{run_id}.json")
        return None if data is None else LedgerEntry.parse(data, f"{self._root}/runs/{run_id}.json")

    def remove(self, spec: Spec) -> None:
        self._files.delete([f"index/{index_name(spec)}", f"open/{spec.run_id}", f"runs/{spec.run_id}.json"])

    def newest_first(self) -> list[str]:
        """Index names, as a store has them."""
        return self._names("index")

    def open_entries(self) -> list[LedgerEntry]:
        """The runs whose hosts are not known to be gone."""
        return [entry for run_id in self._names("open") if (entry := self.read(run_id))]

    def _names(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(name for name in os.listdir(self._root / folder) if not name.startswith("."))
        return []

    @contextmanager
    def working_on(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        """While one command starts or recovers a run, others leave it alone. False if one has it."""
        path = self._root / "locks" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            with path.open("w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                except BlockingIOError:
                    yield False
                    return
                if os.fstat(lock.fileno()).st_nlink:  # Otherwise its last holder has just removed it.
                    try:
                        yield True
                    finally:
                        path.unlink()
                    return
