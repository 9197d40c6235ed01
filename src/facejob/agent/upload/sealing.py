"""Before a run is sealed, every file becomes a plain object or a pack's member under the run's own prefix."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from facejob.agent.outputs.versions import Version
from facejob.agent.upload.catalog import Catalog
from facejob.base.parallel import in_order
from facejob.records.manifest import FileEntry
from facejob.store.download import Download, key_of
from facejob.store.layout import Records
from facejob.store.protocol import NotFound, Source, SourceChanged
from facejob.store.upload import LocalFile, Uploader


def make_self_contained(
    catalog: Catalog, records: Records, uploader: Uploader[Version], latest: Mapping[str, Version]
) -> list[str]:
    """Returns the names of which a version could be had neither from the store nor from the disk."""
    borrowed = [entry for entry in catalog.entries() if entry.origin and not entry.segments]
    for entry, copy in _copies(records, borrowed):
        catalog.relocate(entry, copy)
    lost = []
    for entry in [entry for entry in catalog.entries() if entry.origin or entry.segments]:
        for source in _sources(records, entry, latest.get(entry.name)):
            with suppress(SourceChanged, NotFound):
                copy = uploader.send(LocalFile(entry.name, "", entry.size, 0), source)
                if copy.sha256 == entry.sha256:
                    catalog.relocate(entry, copy)
                    break
                catalog.unused_keys.add(copy.key)
        else:
            catalog.remove(entry)
            lost.append(entry.name)
    return lost


def _copies(records: Records, entries: Iterable[FileEntry]) -> Iterator[tuple[FileEntry, FileEntry]]:
    """The store copies them by itself, which spares the uplink. The copies are then read back."""
    by_key: defaultdict[str, list[FileEntry]] = defaultdict(list)
    for entry in entries:
        by_key[key_of(records, entry)].append(entry)

    def copy(key: str) -> None:
        with suppress(NotFound):
            if (original := next(records.store.list(key), None)) and original.key == key:
                records.store.copy(original, records.prefix + by_key[key][0].key)

    for _ in in_order(copy, by_key, 4):
        pass
    pairs = [(entry, replace(entry, origin=None)) for group in by_key.values() for entry in group]
    good = {id(entry) for entry in Download(records, None).run(own for _, own in pairs).written} if pairs else set()
    return ((entry, own) for entry, own in pairs if id(own) in good)


def _sources(records: Records, entry: FileEntry, version: Version | None) -> Iterator[Source]:
    if version and version.entry is entry:
        with suppress(SourceChanged), version.opened() as source:
            yield source
    if not (segments := entry.segments):
        return

    def read(offset: int, length: int) -> bytes:
        pieces, start = [], 0
        for segment in segments:
            first, last = max(offset, start), min(offset + length, start + segment.size)
            if first < last:
                pieces.append(((entry.origin or records.prefix) + segment.key, first - start, last - first))
            start += segment.size
        data = b"".join(in_order(lambda piece: records.store.get(*piece), pieces, 12))
        if len(data) != length:
            raise SourceChanged("a segment is short")
        return data

    yield Source(entry.size, read)
