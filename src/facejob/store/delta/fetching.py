"""Fetching a large file by its pieces: each thread checks its own, and those that a local file has stay here."""

import glob
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice

from facejob.base.parallel import in_order
from facejob.base.units import KIB
from facejob.records.manifest import FileEntry
from facejob.store.delta.matching import by_head, cut_like, matches
from facejob.store.delta.pieces import Piece, cut, in_blocks, stored_list, unpacked
from facejob.store.layout import Records
from facejob.store.protocol import BLOCK, Source, SourceChanged, WrongBytes, is_worthwhile
from facejob.store.upload import LocalFile

_WORKERS = 12
_CHEAPER_THAN_A_REQUEST = 256 * KIB
_MOST_RELATIVES, _MOST_LOOKED_AT = 4, 1000
Write = Callable[[bytes | memoryview, int], None]
"""Takes bytes and their offset."""


def _series(name: str, number: str = "#") -> str:
    return re.sub(r"(\d+-of-\d+)|\d+", lambda found: found[1] or number, name)


def in_series(entries: Iterable[FileEntry]) -> list[list[FileEntry]]:
    """Names that differ only in their numbers go together, in runs short enough to leave work for a second thread."""
    series: dict[str, list[FileEntry]] = {}
    for entry in entries:
        series.setdefault(_series(entry.name) if entry.pieces else entry.name, []).append(entry)
    return [group[start : start + 16] for group in series.values() for start in range(0, len(group), 16)]


class LocalRelatives:
    """Files in the folder that an entry may be a version of."""

    def __init__(self, folder: str | None, *, starts_empty: bool) -> None:
        self._folder, self._starts_empty = folder, starts_empty
        self._fetched: dict[str, str] = {}

    def add(self, entry: FileEntry) -> None:
        self._fetched[_series(entry.name)] = entry.name

    def of(self, entry: FileEntry) -> list[LocalFile]:
        if not self._folder:
            return []
        names = [entry.name, self._fetched.get(_series(entry.name), entry.name)]
        if not self._starts_empty:
            pattern = _series(glob.escape(entry.name), "[0-9]*")
            others = self._large(islice(glob.iglob(pattern, root_dir=self._folder), _MOST_LOOKED_AT))
            names += [file.name for file in sorted(others, key=lambda file: -file.modified_ns)]
        return list(islice(self._large(dict.fromkeys(names)), _MOST_RELATIVES))

    def _large(self, names: Iterable[str]) -> Iterator[LocalFile]:
        for name in names:
            with suppress(OSError):
                if (found := os.stat(path := f"{self._folder}/{name}")).st_size > BLOCK:
                    yield LocalFile(name, path, found.st_size, found.st_mtime_ns)


def fetch_pieces(records: Records, entry: FileEntry, write: Write, relatives: Sequence[LocalFile]) -> bool:
    """False if it has no list. Raises WrongBytes."""
    prefix = entry.origin or records.prefix
    if not (pieces := unpacked(stored_list(records.store, prefix, entry))):
        return False

    def from_store(wanted: list[Piece]) -> Iterator[tuple[Piece, bytes | memoryview]]:
        start, end = wanted[0].start, wanted[-1].end
        # One more shows an object that grew.
        data = memoryview(records.store.get(prefix + entry.key, start, end - start + (end == entry.size)))
        for piece in wanted:
            content = data[piece.start - start : piece.end - start]
            if len(data) != end - start or hashlib.sha256(content).digest() != piece.sha256:
                raise WrongBytes
            yield piece, content

    def fetch(block: list[Piece]) -> list[bytes | memoryview]:
        found: dict[Piece, bytes | memoryview] = dict(_from_disk(local, places, block)) if local else {}
        for missing in in_blocks([piece for piece in block if piece not in found], gap=_CHEAPER_THAN_A_REQUEST):
            found |= from_store(missing)
        for piece in block:
            write(found[piece], piece.start)
        return [found[piece] for piece in block] if local else []

    with ExitStack() as stack:
        local, places = _most_alike(stack, relatives, pieces)
        digest = hashlib.sha256()
        for contents in in_order(fetch, in_blocks(pieces), _WORKERS):
            for content in contents:
                digest.update(content)
    # The store vouched for its own bytes, but only the list ties the local ones to this version.
    if local and digest.hexdigest() != entry.sha256:
        raise WrongBytes
    return True


def _most_alike(
    stack: ExitStack, relatives: Sequence[LocalFile], pieces: list[Piece]
) -> tuple[Source | None, dict[Piece, Piece]]:
    best: tuple[Source | None, dict[Piece, Piece]] = None, {}
    most = 0
    for file in relatives:
        with suppress(SourceChanged):
            source = stack.enter_context(file.opened())
            own, shared = cut_like(source, cut(source), pieces)
            if shared > most and is_worthwhile(shared, pieces[-1].end):
                best, most = (source, dict(matches(pieces, own, by_head))), shared
    return best


def _from_disk(local: Source, places: dict[Piece, Piece], block: list[Piece]) -> Iterator[tuple[Piece, bytes]]:
    with suppress(SourceChanged):
        for piece in (piece for piece in block if piece in places):
            if hashlib.sha256(content := local.read(places[piece].start, piece.size)).digest() == piece.sha256:
                yield piece, content
