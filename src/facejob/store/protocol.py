"""What a back end must do, and the verified writes that are built on it."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import PurePath
from typing import NamedTuple

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.base.portable import READ_FLAGS
from facejob.base.settings import Settings
from facejob.base.units import MIB
from facejob.records.launch import Credentials
from facejob.store.retry import RetryBudget, ServiceError, TransientError

BLOCK = 8 * MIB
OPEN_FLAGS = READ_FLAGS & ~getattr(os, "O_NOFOLLOW", 0)
"""For a source's location, which may be a link."""


class NotFound(ServiceError):
    pass


class SourceChanged(Exception):
    """The file being uploaded was changed, so what was read is no version of it."""


class WrongBytes(Exception):
    """What was fetched fails its hash."""


class CantCopy(Exception):
    """The store can't build this file from an earlier one, so it gets the whole."""


class Listed(NamedTuple):
    key: str
    size: int


@dataclass
class Source:
    """Bytes to upload, from a file or from memory."""

    size: int
    read: Callable[[int, int], bytes]
    """(offset, length). It returns all of them or raises SourceChanged."""
    location: str | None = None
    on_sent: Callable[[int], None] = lambda _: None
    on_copied: Callable[[int], None] = lambda _: None
    sha256: str = field(default="", init=False)
    """Of the bytes that the last whole pass of `blocks` gave."""

    @classmethod
    def of(cls, data: bytes) -> "Source":
        return cls(len(data), lambda offset, length: data[offset : offset + length])

    def blocks(self, sizes: Iterable[int] | None = None) -> Iterator[bytes]:
        digest, at = hashlib.sha256(), 0
        for size in sizes or repeat(BLOCK):
            if at == self.size:
                break
            digest.update(block := self.read(at, min(size, self.size - at)))
            yield block
            at += len(block)
        self.sha256 = digest.hexdigest()


class Fragment(NamedTuple):
    """A range of the file being stored."""

    start: int
    size: int
    copied_from: int | None = None
    """Where the earlier object has the same bytes."""

    @property
    def end(self) -> int:
        return self.start + self.size

    def split(self, size: int) -> tuple["Fragment", "Fragment"]:
        rest_from = None if self.copied_from is None else self.copied_from + size
        return self._replace(size=size), Fragment(self.start + size, self.size - size, rest_from)


@dataclass
class Earlier:
    """A stored object, and what a new file has in common with it."""

    key: str
    shared: Sequence[Fragment]
    on_multipart: Callable[[str], None] = lambda _: None
    """Told the key of an upload that a kill could leave unfinished."""

    def fragments(self, size: int, smallest_copy: int = 0) -> Iterator[Fragment]:
        """All of a file of that size, in order."""
        at = 0
        for copied in self.shared:
            if copied.size >= smallest_copy:
                if at < copied.start:
                    yield Fragment(at, copied.start - at)
                yield copied
                at = copied.end
        if at < size:
            yield Fragment(at, size - at)


def is_worthwhile(shared: int, size: int) -> bool:
    """Whether sparing so many bytes pays for the work of finding and checking them."""
    return shared > size // 8


class Store(ABC):
    """Keys are relative, with forward slashes. Methods retry under `retry_budget`, then raise ServiceError."""

    url: str
    pace: float = 1
    """Seconds between polls and between chunks of log."""

    copies_ranges = False
    """Whether it can build an object from ranges of another."""

    root: PurePath
    """Of a store that can be mounted."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.retry_budget = RetryBudget()

    @abstractmethod
    def _write(self, key: str, source: Source) -> bool:
        """Store all of it or nothing. True if the store confirmed the size and checksum, or fsynced."""

    def _build(self, key: str, source: Source, earlier: Earlier) -> bool:
        """As `_write`, but what is shared is copied, and checked against the source's own bytes."""
        raise CantCopy

    @abstractmethod
    def _read(self, key: str, start: int, length: int | None) -> Generator[bytes, None, None]:
        """One try. It gives fewer bytes than asked only if the object has no more."""

    @abstractmethod
    def list(self, prefix: str, after: str = "") -> Iterator[Listed]:
        """Lazily, in order of key."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """A key that is not there is no error."""

    def abort_uploads(self, prefix: str, keys: Sequence[str] = ()) -> None:  # noqa: B027
        """Drop unfinished uploads under the prefix. Some stores find them only by their exact `keys`."""

    def probe(self, prefix: str) -> None:
        """Write, read back and delete. Call it before the first real write."""
        key = f"{prefix}probe"
        self.put(key, b"facejob")
        if self.get(key) != b"facejob":
            raise ServiceError(f"{self.url} gives back other bytes than it was sent")
        self.delete([key])

    def probe_briefly(self, prefix: str) -> None:
        """For a caller with little to write. It may leave out finding the quickest way to verify."""
        self.probe(prefix)

    def link(self, key: str) -> tuple[str, dict[str, str]]:
        """A URL and headers with which plain HTTP can fetch the key."""
        raise ServiceError(f"{self.url} can't be reached from another machine")

    def verification(self) -> str:
        """How writes are checked, as far as `probe` found."""
        return "uploads will be verified by reading them back"

    def portable_url(self) -> str:
        """The URL with what this machine's settings added to it, since a host doesn't have them."""
        return self.url

    def own_credentials(self) -> Credentials | None:
        """The user's own, for a host that is the user's own."""
        return None

    def host_credentials(
        self, settings: Settings, *, writes: str | None, reads: Sequence[str], seconds: float
    ) -> Credentials:
        """For a stranger's host: confined to those prefixes and short-lived, or else named for the purpose."""
        raise FacejobError(f"a rented host can't reach {self.url}. Run `facejob setup` to choose a bucket.")

    def upload(self, key: str, source: Source, earlier: Earlier | None = None) -> str:
        """Store and verify, and return the SHA-256."""
        with suppress(CantCopy, TransientError):
            if earlier and (self._build(key, source, earlier) or self._stored_sha256(key) == source.sha256):
                return source.sha256

        def attempt() -> None:
            if not self._write(key, source) and self._stored_sha256(key) != source.sha256:
                raise TransientError(f"{self.url} acknowledged {key} but holds other bytes")

        self.retry_budget.call(attempt)
        return source.sha256

    def copy(self, original: Listed, key: str) -> None:
        """The caller checks the copy against the hashes that it has."""
        self.upload(key, Source(original.size, lambda offset, length: self.get(original.key, offset, length)))

    def put(self, key: str, data: bytes) -> None:
        self.upload(key, Source.of(data))

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        """Without a `length`, at most 1 GiB: a host may have written anything."""

        def attempt() -> bytes:
            blocks, room = [], 1024 * MIB if length is None else length
            for block in self._read(key, start, length):
                blocks.append(block)
                if (room := room - len(block)) < 0:
                    raise ServiceError(f"{key} in {self.url} is larger than it should be")
            return b"".join(blocks)

        return b"" if length == 0 else self.retry_budget.call(attempt)

    def find(self, key: str) -> bytes | None:
        try:
            return self.get(key)
        except NotFound:
            return None

    def find_many(self, keys: Iterable[str]) -> Iterator[bytes | None]:
        """Small objects, in the order of their keys."""
        return in_order(self.find, keys, 16)

    def delete_all(self, prefix: str) -> None:
        self.abort_uploads(prefix)
        self.delete([item.key for item in self.list(prefix)])

    def _stored_sha256(self, key: str) -> str | None:
        def attempt() -> str:
            digest = hashlib.sha256()
            for block in self._read(key, 0, None):
                digest.update(block)
            return digest.hexdigest()

        try:
            return self.retry_budget.call(attempt)
        except NotFound:
            return None
