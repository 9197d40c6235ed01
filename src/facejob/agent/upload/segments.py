"""Sending only the new end of a file that grows."""

import hashlib
from dataclasses import replace

from facejob.agent.outputs.versions import SMALLEST_IN_SEGMENTS, Version
from facejob.base.units import MIB
from facejob.records.manifest import FileEntry, Segment
from facejob.store.protocol import BLOCK, Source
from facejob.store.upload import Uploader

_MERGED_AT_ONCE = 64


def send_new_end(uploader: Uploader[Version], version: Version, stored: FileEntry) -> FileEntry | None:
    """None unless the file starts with all that is stored. Raises SourceChanged."""
    if stored.origin or stored.offset is not None or not SMALLEST_IN_SEGMENTS <= stored.size <= version.size:
        return None
    segments = stored.segments or [Segment(stored.key, stored.size)]
    # A day of tiny segments would take minutes to read back.
    tail = sum(segment.size for segment in segments[-_MERGED_AT_ONCE:])
    merges = len(segments) > _MERGED_AT_ONCE and tail < MIB
    kept, start = (segments[:-_MERGED_AT_ONCE], stored.size - tail) if merges else (segments, stored.size)
    with version.opened() as whole:
        digest = hashlib.sha256()

        def hash_up_to(begin: int, end: int) -> None:
            for offset in range(begin, end, BLOCK):
                digest.update(whole.read(offset, min(BLOCK, end - offset)))

        hash_up_to(0, start)
        before = digest.copy()
        hash_up_to(start, stored.size)
        if digest.hexdigest() != stored.sha256:
            return None
        if stored.size == version.size:
            return replace(stored, modified=version.modified_ns / 1e9)

        def read(offset: int, length: int) -> bytes:
            nonlocal digest
            digest = digest if offset else before.copy()  # The hash is of the bytes that the last try sent.
            digest.update(data := whole.read(start + offset, length))
            return data

        entry = uploader.send(version, Source(version.size - start, read), in_pieces=False)
    entry.sha256, entry.segments = digest.hexdigest(), [*kept, Segment(entry.key, version.size - start)]
    return entry
