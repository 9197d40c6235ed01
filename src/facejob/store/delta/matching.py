"""Which pieces of one file are in another."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise

from facejob.store.delta.pieces import HEAD, PIECE, Piece, cut
from facejob.store.protocol import Fragment, Source

_SEARCHES = 16


def by_head(piece: Piece) -> Hashable:
    return piece.size, piece.head


def by_hash(piece: Piece) -> Hashable:
    return piece.sha256


def matches(
    new: Iterable[Piece], old: Sequence[Piece], identity: Callable[[Piece], Hashable]
) -> Iterator[tuple[Piece, Piece]]:
    """Of several equal pieces, the one that moved as far as the last match did, so that ranges stay long."""
    by_start, first = {piece.start: piece for piece in old}, {identity(piece): piece for piece in reversed(old)}
    shift = 0
    for piece in new:
        wanted, next_in_line = identity(piece), by_start.get(piece.start + shift)
        if match := next_in_line if next_in_line and identity(next_in_line) == wanted else first.get(wanted):
            shift = match.start - piece.start
            yield piece, match


def likely_shared(new: Iterable[Piece], old: Sequence[Piece]) -> int:
    """In bytes, judged by the heads alone."""
    return sum(piece.size for piece, _ in matches(new, old, by_head))


def shared_ranges(new: Iterable[Piece], old: Sequence[Piece]) -> list[Fragment]:
    ranges: list[Fragment] = []
    for piece, match in matches(new, old, by_hash):
        last = ranges[-1] if ranges else None
        if last and last.end == piece.start and last.copied_from == match.start - last.size:
            ranges[-1] = last._replace(size=last.size + piece.size)
        else:
            ranges.append(Fragment(piece.start, piece.size, match.start))
    return ranges


def cut_like(source: Source, pieces: list[Piece], other: Sequence[Piece]) -> tuple[list[Piece], int]:
    """The source's usual pieces, or ones that share more with the other's, and how many bytes they seem to share."""
    shared = likely_shared(pieces, other)
    if shared < 0.9 * source.size and (edges := _moved_edges(source, other)):
        moved = cut(source, edges)
        if (more := likely_shared(moved, other)) > shared + 2 * PIECE:
            return moved, more
    return pieces, shared


def _moved_edges(source: Source, other: Sequence[Piece]) -> set[int]:
    """For a format that we can't read, such as a pickle: where the other's pieces would lie in this file.

    A few of their heads are looked for near their old places. What is around each is taken to have moved as far.
    """
    edges: set[int] = set()
    bounds = sorted({len(other) * number // _SEARCHES for number in range(_SEARCHES + 1)})
    shift, found_any = 0, False
    for first, last in pairwise(bounds):
        sought = other[(first + last) // 2]
        if len(set(sought.head)) > HEAD // 3:  # Zeros would be found anywhere.
            start = min(max(0, sought.start + shift - PIECE // 4), source.size)
            if (at := source.read(start, min(PIECE // 2, source.size - start)).find(sought.head)) >= 0:
                shift, first, found_any = start + at - sought.start, first if found_any else 0, True
        if found_any:
            edges.update(edge + shift for piece in other[first:last] for edge in (piece.start, piece.end))
    return {edge for edge in edges if 0 < edge < source.size}
