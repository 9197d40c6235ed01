"""A run's log in the store: chunks named `logs/<end>-<start>` by their byte offsets.

Chunks may overlap, so they can be resent and merged while a reader follows with no gap or repeat.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from facejob.base.parallel import in_order
from facejob.store.layout import Records
from facejob.store.protocol import BLOCK, NotFound


class Chunk(NamedTuple):
    start: int
    end: int

    def key(self, records: Records) -> str:
        return f"{records.prefix}logs/{self.end:014}-{self.start:014}"


def chunks_after(records: Records, offset: int) -> list[Chunk]:
    folder = f"{records.prefix}logs/"
    names = (item.key.removeprefix(folder) for item in records.store.list(folder, f"{folder}{offset:014}~"))
    matches = (re.fullmatch(r"([0-9]{14})-([0-9]{14})", name) for name in names)
    return [Chunk(int(found[2]), int(found[1])) for found in matches if found]


def read_log(records: Records, offset: int = 0) -> Iterator[bytes]:
    """All that is stored from `offset` on."""

    def read(piece: tuple[Chunk, int]) -> bytes:
        chunk, start = piece
        return records.store.get(chunk.key(records), start - chunk.start, min(chunk.end - start, BLOCK))

    for _ in range(10):
        pieces, reached = [], offset
        for chunk in sorted(chunks_after(records, offset), key=lambda chunk: (chunk.start, -chunk.end)):
            if chunk.start <= reached < chunk.end:
                pieces.append((chunk, reached))
                reached = chunk.end
        try:
            for (chunk, _), data in zip(pieces, in_order(read, pieces, 8), strict=True):
                offset += len(data)
                yield data
                if offset != chunk.end:
                    return
        except NotFound:  # It was merged into a larger chunk just now.
            continue
        return


def node_prefix(node: int) -> bytes:
    """Of each line of a node other than 0."""
    return b"[node %d] " % node


class NodeFilter:
    """One node's part of a log that arrives in pieces."""

    def __init__(self, node: int) -> None:
        self._node, self._held = node, b""
        self._line_is_ours: bool | None = None
        """None at the start of a line."""

    def feed(self, data: bytes) -> bytes:
        kept, text, self._held = [], self._held + data, b""
        for line in re.findall(rb"[^\n]*\n|[^\n]+", text):
            if self._line_is_ours is None:
                if b"[node ".startswith(line) or re.fullmatch(rb"\[node \d+\]?", line):
                    self._held = line
                    break
                named = re.match(rb"\[node (\d{1,6})\] ", line)
                self._line_is_ours = self._node == (int(named[1]) if named else 0)
                line = line[named.end() :] if named else line
            if self._line_is_ours:
                kept.append(line)
            if line.endswith(b"\n"):
                self._line_is_ours = None
        return b"".join(kept)
