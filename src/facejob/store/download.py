"""From entries to local files: parallel, hash-checked and atomic."""

import hashlib
import os
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from facejob.errors import FacejobError
from facejob.records.manifest import Entry
from facejob.store.layout import Records
from facejob.store.parallel import alongside, in_order
from facejob.store.protocol import BLOCK, NotFound

_WORKERS = 12


@dataclass
class Fetched:
    written: list[Entry] = field(default_factory=list)
    """Or only checked, if there was no folder."""
    already_right: list[Entry] = field(default_factory=list)
    bad: list[tuple[Entry, str]] = field(default_factory=list)


class _WrongBytes(Exception):
    pass


def verified_blocks(records: Records, entry: Entry) -> Iterator[bytes]:
    """The entry's bytes. After the last block it raises if they were not the right ones."""
    key, base = records.prefix + entry.key, entry.offset or 0

    def read(start: int) -> bytes:
        if start + BLOCK < entry.size or entry.offset is not None:
            return records.store.get(key, base + start, min(BLOCK, entry.size - start))
        return records.store.get(key, start, entry.size - start + 1)  # One more shows an object that grew.

    digest = hashlib.sha256()
    if entry.size <= BLOCK:
        digest.update(block := read(0))
        yield block
    else:
        yield from alongside(digest.update, in_order(read, range(0, entry.size, BLOCK), _WORKERS))
    if digest.hexdigest() != entry.sha256:
        raise _WrongBytes


class Download:
    """Fetch into `folder`, or with None only check the stored bytes."""

    def __init__(self, records: Records, folder: Path | None) -> None:
        self._records, self._folder = records, folder and os.path.realpath(folder)
        self._starts_empty = not (folder and folder.is_dir() and any(folder.iterdir()))
        self._safe_folders: set[str] = set()
        self._fetched = Fetched()

    def run(self, entries: Iterable[Entry]) -> Fetched:
        by_key: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_key[entry.key].append(entry)
        # Small files are bound by the interpreter, so only their packs are read in threads.
        packs = (self._missing(group) for group in by_key.values() if group[0].offset is not None)
        plain = [group for group in by_key.values() if group[0].offset is None]
        for group, data in in_order(self._read_pack, filter(None, packs), _WORKERS):
            for entry in group:
                self._unpack(entry, data, group[0].offset or 0)
        for workers, large in (_WORKERS, False), (2, True):
            chosen = (entry for group in plain for entry in group if (entry.size > BLOCK) == large)
            for _ in in_order(self._fetch, chosen, workers):
                pass
        return self._fetched

    def _missing(self, group: list[Entry]) -> list[Entry]:
        return sorted((entry for entry in group if not self._is_there(entry)), key=lambda entry: entry.offset or 0)

    def _read_pack(self, wanted: list[Entry]) -> tuple[list[Entry], memoryview]:
        start, end = wanted[0].offset or 0, (wanted[-1].offset or 0) + wanted[-1].size
        data = b""
        with suppress(NotFound):
            data = self._records.store.get(self._records.prefix + wanted[0].key, start, min(end - start, 8 * BLOCK))
        return wanted, memoryview(data)

    def _unpack(self, entry: Entry, pack: memoryview, base: int) -> None:
        start = (entry.offset or 0) - base
        data = pack[start : start + entry.size]
        if hashlib.sha256(data).hexdigest() == entry.sha256:
            self._write(entry, [data])
        else:
            self._fetch(entry)

    def _fetch(self, entry: Entry) -> None:
        if self._is_there(entry):
            return
        for _ in range(3):  # Bytes can also be damaged on their way here.
            try:
                self._write(entry, verified_blocks(self._records, entry))
                return
            except NotFound:
                self._fetched.bad.append((entry, "is missing from the store"))
                return
            except _WrongBytes:
                pass
        self._fetched.bad.append((entry, "fails its SHA-256"))

    def _is_there(self, entry: Entry) -> bool:
        if self._starts_empty:
            return False
        path = f"{self._folder}/{entry.name}"
        with suppress(OSError):
            if os.lstat(path).st_size == entry.size and os.path.isfile(path):
                digest = hashlib.sha256()
                with open(path, "rb", buffering=0) as file:
                    while block := file.read(min(entry.size + 1, BLOCK)):
                        digest.update(block)
                if digest.hexdigest() == entry.sha256:
                    self._fetched.already_right.append(entry)
                    return True
        return False

    def _write(self, entry: Entry, blocks: Iterable[bytes | memoryview]) -> None:
        if self._folder is None:
            for _ in blocks:
                pass
        else:
            try:
                self._replace(f"{self._folder}/{entry.name}", blocks, entry.modified)
            except OSError as error:
                raise FacejobError(f"can't write {entry.path} in {self._folder}: {error.strerror}.") from None
        self._fetched.written.append(entry)

    def _replace(self, path: str, blocks: Iterable[bytes | memoryview], modified: float) -> None:
        parent = os.path.dirname(path)
        if parent not in self._safe_folders:
            if not Path(os.path.realpath(parent)).is_relative_to(self._folder or ""):
                raise FacejobError(f"{parent} is a link that leads out of {self._folder}. Use another --out.")
            os.makedirs(parent, exist_ok=True)
            self._safe_folders.add(parent)
        partial = f"{parent}/.partial-{secrets.token_hex(8)}"
        try:
            with open(partial, "xb") as file:
                file.writelines(blocks)
            if 0 < modified < 2**33:  # Scripts often resume from the newest file.
                os.utime(partial, (modified, modified))
            os.replace(partial, path)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(partial)
            raise


def read_entry(records: Records, entry: Entry) -> bytes | None:
    """None if the stored bytes are missing or wrong."""
    with suppress(NotFound, _WrongBytes):
        return b"".join(verified_blocks(records, entry))
    return None


def describe(bad: Sequence[tuple[Entry, str]]) -> str:
    shown = "; ".join(f"{entry.path} (version {entry.version}) {why}" for entry, why in bad[:5])
    return shown + (f"; and {len(bad) - 5:,} more" if len(bad) > 5 else "")
