"""Storing a large file with its list of pieces, built on the stored file that it is most like."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from facejob.base.parallel import in_order
from facejob.records.manifest import FileEntry, pieces_key
from facejob.store.delta.matching import cut_like, likely_shared, shared_ranges
from facejob.store.delta.pieces import HashingSource, Piece, cut, hashed, packed, stored_list, unpacked
from facejob.store.protocol import Earlier, Source, Store, is_worthwhile

_REMEMBERED_LISTS = 64


class Sent(NamedTuple):
    sha256: str
    pieces: str
    """The SHA-256 of the list."""


class LargeFiles:
    def __init__(self, store: Store, prefix: str, on_multipart: Callable[[str], None]) -> None:
        self._store, self._prefix, self._on_multipart = store, prefix, on_multipart
        self._lists: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def send(self, key: str, source: Source, relatives: Sequence[FileEntry]) -> Sent:
        """`relatives` are stored files that it may be a version of, the likeliest first."""
        pieces, base, old = self._most_alike(source, relatives if self._store.copies_ranges else ())
        earlier = None
        if base:
            pieces = hashed(source, pieces)
            earlier = Earlier((base.origin or self._prefix) + base.key, shared_ranges(pieces, old), self._on_multipart)
        with ThreadPoolExecutor(1) as pool:  # The list goes up beside the last parts.
            lists: list[Future[str]] = []
            source = HashingSource(source, pieces, lambda all: lists.append(pool.submit(self._store_list, packed(all))))
            return Sent(self._store.upload(self._prefix + key, source, earlier), lists[-1].result())

    def _most_alike(
        self, source: Source, relatives: Sequence[FileEntry]
    ) -> tuple[list[Piece], FileEntry | None, list[Piece]]:
        """The source's pieces, and the relative with its own. If all has changed, the file isn't read through."""
        pieces = cut(source)
        lists = zip(relatives, in_order(self._list_of, relatives, 8), strict=True)
        known = [(entry, data) for entry, data in lists if data]
        if not known:
            return pieces, None, []
        base, data = max(known, key=lambda relative: likely_shared(pieces, unpacked(relative[1])))
        pieces, shared = cut_like(source, pieces, old := unpacked(data))
        return (pieces, base, old) if is_worthwhile(shared, source.size) else (pieces, None, [])

    def _list_of(self, entry: FileEntry) -> bytes:
        sha256 = entry.pieces or ""
        data = self._lists.get(sha256) or stored_list(self._store, entry.origin or self._prefix, entry)
        self._remember(sha256, data)
        return data

    def _store_list(self, data: bytes) -> str:
        sha256 = hashlib.sha256(data).hexdigest()
        self._store.put(self._prefix + pieces_key(sha256), data)
        self._remember(sha256, data)
        return sha256

    def _remember(self, sha256: str, data: bytes) -> None:
        with self._lock:
            self._lists.pop(sha256, None)
            self._lists[sha256] = data
            if len(self._lists) > _REMEMBERED_LISTS:
                del self._lists[next(iter(self._lists))]
