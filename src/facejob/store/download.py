"""From entries to local files: parallel, hash-checked and atomic."""

import hashlib
import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.base.portable import BINARY, pwrite
from facejob.records.manifest import FileEntry
from facejob.store.delta.fetching import LocalRelatives, Write, fetch_pieces, in_series
from facejob.store.layout import Records
from facejob.store.protocol import BLOCK, NotFound, SourceChanged, WrongBytes
from facejob.store.upload import LocalFile

_WORKERS = 12
_WrongBytes = WrongBytes


@dataclass
class Fetched:
    written: list[FileEntry] = field(default_factory=list)
    """Or only checked, if there was no folder."""
    already_right: list[FileEntry] = field(default_factory=list)
    bad: list[tuple[FileEntry, str]] = field(default_factory=list)


def key_of(records: Records, entry: FileEntry) -> str:
    return (entry.origin or records.prefix) + entry.key


def _block(records: Records, entry: FileEntry, start: int) -> bytes:
    key = key_of(records, entry)
    if start + BLOCK < entry.size or entry.offset is not None:
        return records.store.get(key, (entry.offset or 0) + start, min(BLOCK, entry.size - start))
    return records.store.get(key, start, entry.size - start + 1)  # One more shows an object that grew.


def verified_blocks(records: Records, entry: FileEntry) -> Iterator[bytes]:
    """The entry's bytes. After the last block it raises if they were not the right ones."""
    blocks: Iterable[bytes]
    if entry.segments:
        prefix = entry.origin or records.prefix
        ranges = (
            (prefix + s.key, at, min(BLOCK, s.size - at)) for s in entry.segments for at in range(0, s.size, BLOCK)
        )
        blocks = in_order(lambda wanted: records.store.get(*wanted), ranges, _WORKERS)
    elif entry.size <= BLOCK:
        blocks = [_block(records, entry, 0)]
    else:
        blocks = in_order(lambda start: _block(records, entry, start), range(0, entry.size, BLOCK), _WORKERS)
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
        yield block
    if digest.hexdigest() != entry.sha256:
        raise WrongBytes


def _transfer_whole(records: Records, entry: FileEntry, write: Write) -> None:
    offset = 0
    for block in verified_blocks(records, entry):
        write(block, offset)
        offset += len(block)


class Download:
    """Fetch into `folder`, or with None only check the stored bytes."""

    def __init__(self, records: Records, folder: Path | None) -> None:
        self._records, self._folder = records, os.path.realpath(folder) if folder else None
        self._starts_empty = not (folder and folder.is_dir() and any(folder.iterdir()))
        self._safe_folders: set[str] = set()
        self._fetched = Fetched()
        self._relatives = LocalRelatives(self._folder, starts_empty=self._starts_empty)

    def run(self, entries: Iterable[FileEntry]) -> Fetched:
        by_key: defaultdict[str, list[FileEntry]] = defaultdict(list)
        links: list[FileEntry] = []
        for entry in entries:
            (links if entry.link and self._folder else by_key[key_of(self._records, entry)]).append(entry)
        # Small files are bound by the interpreter, so only their packs are read in threads.
        packs = (self._missing(group) for group in by_key.values() if group[0].offset is not None)
        plain = [entry for group in by_key.values() if group[0].offset is None for entry in group]
        for group, data in in_order(self._read_pack, filter(None, packs), _WORKERS):
            for entry in group:
                self._unpack(entry, data, group[0].offset or 0)
        for _ in in_order(self._fetch, (entry for entry in plain if entry.size <= BLOCK), _WORKERS):
            pass
        # Each is fetched in parallel parts. One that follows another of its series can be built from it.
        for _ in in_order(self._fetch_series, in_series(entry for entry in plain if entry.size > BLOCK), 2):
            pass
        for entry in links:  # Last, so that no file is written through one.
            self._link(entry)
        return self._fetched

    def _missing(self, group: list[FileEntry]) -> list[FileEntry]:
        return sorted((entry for entry in group if not self._is_there(entry)), key=lambda entry: entry.offset or 0)

    def _read_pack(self, wanted: list[FileEntry]) -> tuple[list[FileEntry], memoryview]:
        start, end = wanted[0].offset or 0, (wanted[-1].offset or 0) + wanted[-1].size
        data = b""
        with suppress(NotFound):
            data = self._records.store.get(key_of(self._records, wanted[0]), start, min(end - start, 8 * BLOCK))
        return wanted, memoryview(data)

    def _unpack(self, entry: FileEntry, pack: memoryview, base: int) -> None:
        start = (entry.offset or 0) - base
        data = pack[start : start + entry.size]
        if hashlib.sha256(data).hexdigest() == entry.sha256:
            self._write(entry, lambda write: write(data, 0))
        else:
            self._fetch(entry)

    def _fetch_series(self, entries: list[FileEntry]) -> None:
        for entry in entries:
            self._fetch(entry)
            self._relatives.add(entry)

    def _fetch(self, entry: FileEntry) -> None:
        if self._is_there(entry):
            return
        for attempt in range(3):  # Bytes can also be damaged on their way here.
            try:
                self._write(entry, partial(self._transfer, entry, by_pieces=not attempt))
                return
            except NotFound:
                self._fetched.bad.append((entry, "is missing from the store"))
                return
            except WrongBytes:
                pass
        self._fetched.bad.append((entry, "fails its SHA-256"))

    def _transfer(self, entry: FileEntry, write: Write, *, by_pieces: bool) -> None:
        if not (by_pieces and entry.pieces and fetch_pieces(self._records, entry, write, self._relatives.of(entry))):
            _transfer_whole(self._records, entry, write)

    def _is_there(self, entry: FileEntry) -> bool:
        if self._starts_empty:
            return False
        path = f"{self._folder}/{entry.name}"
        with suppress(OSError, SourceChanged):
            found = os.stat(path)
            local = LocalFile(entry.name, path, found.st_size, found.st_mtime_ns)
            if local.size == entry.size and local.sha256() == entry.sha256:
                self._fetched.already_right.append(entry)
                return True
        return False

    def _write(self, entry: FileEntry, fill: Callable[[Write], None]) -> None:
        def make(unfinished: str) -> None:
            descriptor = os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, 0o666)

            def write(data: bytes | memoryview, offset: int) -> None:
                while data:
                    written = pwrite(descriptor, data, offset)
                    data, offset = data[written:], offset + written

            try:
                fill(write)
            finally:
                os.close(descriptor)
            if 0 < entry.modified < 2**33:  # Scripts often resume from the newest file.
                os.utime(unfinished, (entry.modified, entry.modified))

        if self._folder is None:
            fill(lambda *_: None)
        else:
            self._replace(entry, make)
        self._fetched.written.append(entry)

    def _link(self, entry: FileEntry) -> None:
        """It is made only if it leads to a folder that was fetched with it."""
        content = read_entry(self._records, entry)
        if content is None or b"\0" in content:
            return self._fetched.bad.append((entry, "is missing from the store, or fails its SHA-256"))
        path, target = Path(f"{self._folder}/{entry.name}"), os.fsdecode(content)
        leads_to = Path(os.path.realpath(path.parent / target))
        is_free = path.is_symlink() or not path.is_dir()
        if is_free and leads_to.is_relative_to(self._folder or "") and leads_to.is_dir():
            direct = os.path.relpath(leads_to, os.path.realpath(path.parent))
            self._replace(entry, lambda unfinished: os.symlink(direct, unfinished))
            self._fetched.written.append(entry)
        return None

    def _replace(self, entry: FileEntry, make: Callable[[str], None]) -> None:
        path = f"{self._folder}/{entry.name}"
        parent = os.path.dirname(path)
        unfinished = f"{parent}/.partial-{secrets.token_hex(8)}"
        try:
            if parent not in self._safe_folders:
                if not Path(os.path.realpath(parent)).is_relative_to(self._folder or ""):
                    raise FacejobError(f"{parent} is a link that leads out of {self._folder}. Use another --out.")
                os.makedirs(parent, exist_ok=True)
                self._safe_folders.add(parent)
            make(unfinished)
            os.replace(unfinished, path)
        except BaseException as error:
            with suppress(OSError):
                os.unlink(unfinished)
            if isinstance(error, OSError):
                raise FacejobError(f"can't write {entry.path} in {self._folder}: {error.strerror}.") from None
            raise


def read_entry(records: Records, entry: FileEntry) -> bytes | None:
    """None if the stored bytes are missing or wrong."""
    with suppress(NotFound, WrongBytes):
        return b"".join(verified_blocks(records, entry))
    return None


def describe(bad: Sequence[tuple[FileEntry, str]]) -> str:
    shown = "; ".join(f"{entry.path} (version {entry.version}) {why}" for entry, why in bad[:5])
    return shown + (f"; and {len(bad) - 5:,} more" if len(bad) > 5 else "")
