"""Laying a file out as S3's parts, all of which but the last must have 5 MiB.

A tensor may be smaller than that, and `torch.save` puts the file's name before each one. So that a few new bytes don't
cost 5 MiB each time, a part can be joined in the store from several fragments.
"""

import math
from collections import deque
from enum import Enum, auto

from facejob.base.units import KIB, MIB
from facejob.store.protocol import BLOCK, Earlier, Fragment

SMALLEST_PART = 5 * MIB
_MOST_PARTS = 10_000
_MOST_JOINS = 512  # Each takes four requests, and has the store copy 5 MiB.
_SMALLEST_JOINED = 1536 * KIB  # Below this, sending is quicker even on a slow link.

Part = list[Fragment]


class Shape(Enum):
    JOINED = auto()
    UNEVEN = auto()
    EQUAL = auto()


def equal_size(size: int) -> int:
    return max(BLOCK, math.ceil(size / _MOST_PARTS))


def parts_of(earlier: Earlier, size: int, shape: Shape) -> list[Part]:
    """A part that is to be sent is a single fragment."""
    least = max(SMALLEST_PART, math.ceil(size / _MOST_PARTS))
    if shape is Shape.JOINED:
        for smallest in _SMALLEST_JOINED, 2 * _SMALLEST_JOINED, least:
            parts = _uneven(deque(earlier.fragments(size, smallest)), least, joins=True)
            if sum(len(part) - 1 for part in parts) <= _MOST_JOINS:
                return parts
    fragments = deque(earlier.fragments(size, least))
    if shape is Shape.EQUAL:
        parts = [_take(fragments, equal_size(size)) for _ in range(0, size, equal_size(size))]
    else:
        parts = _uneven(fragments, least, joins=False)
    return [part if len(part) == 1 else [Fragment(part[0].start, size_of(part))] for part in parts]


def size_of(part: Part) -> int:
    return part[-1].end - part[0].start


def copied_size(part: Part) -> int:
    return sum(fragment.size for fragment in part if fragment.copied_from is not None)


def _uneven(fragments: deque[Fragment], least: int, *, joins: bool) -> list[Part]:
    parts = []
    while fragments:
        first = fragments[0].size
        # A long fragment leaves no end that is too short for a part.
        part = _take(fragments, max(least, first if first < 2 * least else min(BLOCK, first - least)))
        if joins and fragments and _is_short_rest(part[-1], fragments[0], least):
            part[-1] = part[-1]._replace(size=part[-1].size + fragments.popleft().size)
        # New bytes take one join at a part's end, and two at its start.
        if joins and len(fragments) > 1 and fragments[0].copied_from is None and fragments[0].size < least:
            part.append(fragments.popleft())
        parts.append(part)
    return parts


def _is_short_rest(taken: Fragment, following: Fragment, least: int) -> bool:
    return following.size < least and following.copied_from == taken.split(taken.size)[1].copied_from


def _take(fragments: deque[Fragment], size: int) -> Part:
    part = []
    while fragments and size:
        fragment = fragments.popleft()
        if fragment.size > size:
            fragment, rest = fragment.split(size)
            fragments.appendleft(rest)
        part.append(fragment)
        size -= fragment.size
    return part
