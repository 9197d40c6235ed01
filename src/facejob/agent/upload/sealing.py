"""Before a run is sealed, every file becomes a plain object or a pack's member under the run's own prefix."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from facejob.agent.outputs.versions import Version
from facejob.agent.upload.catalog import Catalog
from facejob.base.parallel import in_order
from facejob.records.manifest import FileEntry
from facejob.store.download import Download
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
        for source, is_local in _sources(records, entry, latest.get(entry.name)):
            with suppress(SourceChanged, NotFound):
                copy = uploader.send(LocalFile(entry.name, "", entry.size, 0), source, in_pieces=is_local)
                if copy.sha256 == entry.sha256:
                    catalog.relocate(entry, copy)
                    break
                catalog.unused_keys.update(key for key in copy.keys if not catalog.uses(key))
        else:
            catalog.remove(entry)
            lost.append(entry.name)
    return lost


def _copies(records: Records, entries: list[FileEntry]) -> Iterator[tuple[FileEntry, FileEntry]]:
    """The store copies them by itself, which spares the uplink. The copies are then read back."""
    originals = {(entry.origin or "") + key: key for entry in entries for key in entry.keys}

    def copy(key: str) -> None:
        with suppress(NotFound):
            if (original := next(records.store.list(key), None)) and original.key == key:
                records.store.copy(original, records.prefix + originals[key])

    for _ in in_order(copy, originals, 4):
        pass
    pairs = [(entry, replace(entry, origin=None)) for entry in entries]
    good = {id(entry) for entry in Download(records, None).run(own for _, own in pairs).written} if pairs else set()
    return ((entry, own) for entry, own in pairs if id(own) in good)


def _sources(records: Records, entry: FileEntry, version: Version | None) -> Iterator[tuple[Source, bool]]:
    if version and version.entry is entry:
        with suppress(SourceChanged), version.opened() as source:
            yield source, True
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

    yield Source(entry.size, read), False
