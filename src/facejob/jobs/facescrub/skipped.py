"""Why a listed line or an image was left out. Each kind is also the name of its count in metrics.json."""

from typing import NamedTuple

MALFORMED = "malformed_lines"
DUPLICATE = "duplicates"
DEAD_LINK = "dead_links"
HASH_MISMATCH = "hash_mismatches"
NOT_DOWNLOADED = "not_downloaded"
UNREADABLE = "unreadable_images"
KINDS = (MALFORMED, DUPLICATE, DEAD_LINK, HASH_MISMATCH, NOT_DOWNLOADED, UNREADABLE)


class Skip(NamedTuple):
    where: str
    kind: str
    reason: str
