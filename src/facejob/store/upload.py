"""From local files to verified entries. Large files become plain objects, and many small ones share a tar."""

import hashlib
import io
import os
import re
import secrets
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from facejob.base.parallel import in_order
from facejob.base.portable import pread
from facejob.base.text import readable_name
from facejob.base.units import MIB
from facejob.records.manifest import FileEntry
from facejob.store.delta.sending import LargeFiles
from facejob.store.protocol import BLOCK, OPEN_FLAGS, Source, SourceChanged, Store
from facejob.store.tar import TAR_END, tar_header, tar_padding

_SMALL = MIB
_FEW = 16
_LARGEST_PACK = BLOCK - 2 * _SMALL  # Fits one request even with its last member.
_PACKS_AT_ONCE = 8
_TAR_OVERHEAD = 1024


def stamp_of(found: os.stat_result) -> int:
    """Differs after any change, even one that keeps the size and the modification time."""
    return hash((found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


@dataclass(slots=True)
class LocalFile:
    name: str
    location: str
    size: int
    modified_ns: int

    @property
    def may_be_packed(self) -> bool:
        return self.size < _SMALL

    def matches(self, found: os.stat_result) -> bool:
        return (found.st_size, found.st_mtime_ns) == (self.size, self.modified_ns)

    @contextmanager
    def opened(self) -> Iterator[Source]:
        """Its reads raise SourceChanged unless the file is still as it was seen."""

        def read(offset: int, length: int) -> bytes:
            try:
                data = pread(descriptor, length, offset)
            except OSError as error:
                raise SourceChanged(error.strerror) from None
            if len(data) != length or not self.matches(os.fstat(descriptor)):
                raise SourceChanged("it changed while it was read")
            return data

        try:
            descriptor = os.open(self.location, OPEN_FLAGS)
        except OSError as error:
            raise SourceChanged(error.strerror) from None
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise SourceChanged("it is no longer a file")
            yield Source(self.size, read, self.location)
        finally:
            os.close(descriptor)

    def sha256(self) -> str:
        with self.opened() as source:
            for _ in source.blocks():
                pass
            return source.sha256


File = TypeVar("File", bound=LocalFile)


@dataclass
class _Pack(Generic[File]):
    key: str
    tar: bytes
    outcomes: list[tuple[File, FileEntry | SourceChanged]]


@dataclass
class Uploader(Generic[File]):
    store: Store
    prefix: str
    on_sent: Callable[[int], None] = lambda _: None
    on_multipart: Callable[[str], None] = lambda _: None
    """Told the key of an upload that a kill could leave unfinished."""
    on_copied: Callable[[int], None] = lambda _: None
    relatives: Callable[[LocalFile], Sequence[FileEntry]] = lambda _: ()
    """Stored files that a large one may be a version of, the likeliest first."""

    @cached_property
    def _large_files(self) -> LargeFiles:
        return LargeFiles(self.store, self.prefix, self.on_multipart)

    def upload(self, files: Sequence[File]) -> Iterator[tuple[File, FileEntry | SourceChanged]]:
        small = [file for file in files if file.may_be_packed]
        packed = len(small) > _FEW
        whole = [file for file in files if file.size <= BLOCK and not (packed and file.may_be_packed)]
        yield from in_order(self._plain, whole, 12)
        if packed:
            # Packing is bound by the interpreter, so only the sending has threads.
            for outcomes in in_order(self._send, map(_pack, _groups(small)), _PACKS_AT_ONCE):
                yield from outcomes
        # Each of these is sent in parallel parts, within its own share of memory.
        yield from in_order(self._plain, (f for f in files if BLOCK < f.size <= 3 * BLOCK), 4)
        yield from map(self._plain, (file for file in files if file.size > 3 * BLOCK))

    def _plain(self, file: File) -> tuple[File, FileEntry | SourceChanged]:
        try:
            with file.opened() as source:
                return file, self.send(file, source)
        except SourceChanged as change:
            return file, change

    def send(self, file: LocalFile, source: Source, *, in_pieces: bool = True) -> FileEntry:
        """As one plain object, under a fresh key."""
        basename = re.sub(r"[^A-Za-z0-9._-]|^\.", "_", file.name.rpartition("/")[2][-100:])
        key = f"files/{secrets.token_hex(8)}/{basename}"
        if source.size > BLOCK:
            self.on_multipart(self.prefix + key)
        source.on_sent, source.on_copied = self.on_sent, self.on_copied
        if source.size <= BLOCK or not in_pieces:
            return entry_of(file, self.store.upload(self.prefix + key, source), key)
        sent = self._large_files.send(key, source, self.relatives(file))
        entry = entry_of(file, sent.sha256, key)
        entry.pieces = sent.pieces
        return entry

    def _send(self, pack: _Pack[File]) -> list[tuple[File, FileEntry | SourceChanged]]:
        self.store.put(self.prefix + pack.key, pack.tar)
        self.on_sent(sum(file.size for file, _ in pack.outcomes))
        return pack.outcomes


def _pack(files: list[File]) -> _Pack[File]:
    key = f"packs/{secrets.token_hex(8)}/pack.tar"
    outcomes: list[tuple[File, FileEntry | SourceChanged]] = []
    tar = io.BytesIO()
    for file in files:
        try:
            with file.opened() as source:
                data = source.read(0, file.size)
        except SourceChanged as change:
            outcomes.append((file, change))
            continue
        tar.write(tar_header(file.name, file.size))
        outcomes.append((file, entry_of(file, hashlib.sha256(data).hexdigest(), key, tar.tell())))
        tar.write(data + tar_padding(file.size))
    tar.write(TAR_END)
    return _Pack(key, tar.getvalue(), outcomes)


def _groups(files: Sequence[File]) -> Iterator[list[File]]:
    """Enough of them to use several connections, since a far store is slow on each."""
    total = sum(file.size + _TAR_OVERHEAD for file in files)
    limit = min(max(total / _PACKS_AT_ONCE, _SMALL), _LARGEST_PACK)
    group: list[File] = []
    size = 0
    for file in files:
        group.append(file)
        size += file.size + _TAR_OVERHEAD
        if size >= limit:
            yield group
            group, size = [], 0
    if group:
        yield group


def entry_of(file: LocalFile, sha256: str, key: str, offset: int | None = None) -> FileEntry:
    path = readable_name(file.name)
    return FileEntry(
        path=path,
        path_hex=None if path == file.name else os.fsencode(file.name).hex(),
        size=file.size,
        sha256=sha256,
        key=key,
        offset=offset,
        modified=file.modified_ns / 1e9,
    )
