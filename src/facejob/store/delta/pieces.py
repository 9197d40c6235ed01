"""A large file as pieces of up to 1 MiB, each with its own SHA-256, and the stored list of them."""

import hashlib
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from facejob.base.parallel import in_order
from facejob.base.units import MIB
from facejob.records.manifest import FileEntry
from facejob.store.delta.tensors import tensor_edges
from facejob.store.protocol import BLOCK, OPEN_FLAGS, NotFound, Source, Store

PIECE, HEAD = MIB, 12
_ROW = struct.Struct(f">I{HEAD}s32s")
_LARGEST_LIST = 512 * MIB


class Piece(NamedTuple):
    start: int
    size: int
    head: bytes
    """Its first bytes. They tell, without reading a file through, whether it is worth comparing."""
    sha256: bytes = b""

    @property
    def end(self) -> int:
        return self.start + self.size


def cut(source: Source, edges: Iterable[int] = ()) -> list[Piece]:
    """Not hashed yet. Pieces are counted from each tensor's start, so the same tensor gives the same pieces."""
    edges = {0, source.size, *edges}
    if source.location:
        with suppress(OSError), open(os.open(source.location, OPEN_FLAGS), "rb") as file:
            edges |= tensor_edges(file, source.size)
    spans = ((at, min(PIECE, end - at)) for start, end in pairwise(sorted(edges)) for at in range(start, end, PIECE))
    return [Piece(at, size, source.read(at, min(HEAD, size)).ljust(HEAD, b"\0")) for at, size in spans]


def in_blocks(pieces: Iterable[Piece], gap: int = 0) -> Iterator[list[Piece]]:
    """Neighbours, as many as one request or one thread should take."""
    block: list[Piece] = []
    for piece in pieces:
        if block and (piece.start > block[-1].end + gap or piece.end - block[0].start > BLOCK):
            yield block
            block = []
        block.append(piece)
    if block:
        yield block


def hashed(source: Source, pieces: Sequence[Piece]) -> list[Piece]:
    def hash_block(block: list[Piece]) -> list[Piece]:
        return [p._replace(sha256=hashlib.sha256(source.read(p.start, p.size)).digest()) for p in block]

    return [piece for block in in_order(hash_block, in_blocks(pieces), 4) for piece in block]


class HashingSource(Source):
    """It tells `on_hashed` its pieces after each whole pass. If need be, it hashes them on another core meanwhile."""

    def __init__(self, source: Source, pieces: list[Piece], on_hashed: Callable[[list[Piece]], None]) -> None:
        super().__init__(source.size, source.read, source.location, source.on_sent, source.on_copied)
        self._pieces, self._on_hashed = pieces, on_hashed

    def blocks(self, sizes: Iterable[int] | None = None) -> Iterator[bytes]:
        if self._pieces[0].sha256:
            yield from super().blocks(sizes)
            self._on_hashed(self._pieces)
            return
        done: list[Piece] = []
        digest = hashlib.sha256()

        def update(offset: int, data: memoryview) -> None:
            nonlocal digest
            while data:
                piece = self._pieces[len(done)]
                taken = min(piece.end - offset, len(data))
                digest.update(data[:taken])
                offset, data = offset + taken, data[taken:]
                if offset == piece.end:
                    done.append(piece._replace(sha256=digest.digest()))
                    digest = hashlib.sha256()

        with ThreadPoolExecutor(1) as pool:
            offset = 0
            for block in super().blocks(sizes):
                hashing = pool.submit(update, offset, memoryview(block))
                yield block
                hashing.result()
                offset += len(block)
        self._on_hashed(done)


def packed(pieces: Iterable[Piece]) -> bytes:
    return b"".join(_ROW.pack(*piece[1:]) for piece in pieces)


def unpacked(data: bytes) -> list[Piece]:
    pieces, start = [], 0
    for size, head, sha256 in _ROW.iter_unpack(data):
        pieces.append(Piece(start, size, head, sha256))
        start += size
    return pieces


def stored_list(store: Store, prefix: str, entry: FileEntry) -> bytes:
    """Empty unless it is there and sound. A list only saves time, so a file is never lost with it."""
    if not entry.pieces_key:
        return b""
    with suppress(NotFound):
        data = store.get(prefix + entry.pieces_key, 0, _LARGEST_LIST)
        if hashlib.sha256(data).hexdigest() == entry.pieces and not len(data) % _ROW.size:
            sizes = [size for size, *_ in _ROW.iter_unpack(data)]
            if sum(sizes) == entry.size and all(0 < size <= PIECE for size in sizes):
                return data
    return b""
