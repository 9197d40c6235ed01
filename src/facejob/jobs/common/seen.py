"""What weights were trained on. They carry it with them, so that they are never tested on it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from facejob.jobs.common.tables import slug

_MARKED_IMAGES = 5
MARK_LENGTH = 16


def _marks(paths: Iterable[Path]) -> Iterable[str]:
    for path in paths:
        try:
            yield hashlib.sha256(path.read_bytes()).hexdigest()[:MARK_LENGTH]
        except OSError:  # Decoding reports it.
            continue


@dataclass(frozen=True)
class Seen:
    names: frozenset[str] = frozenset()
    marks: frozenset[str] = frozenset()
    """Hashes of images, which still tell when a folder is renamed."""

    @classmethod
    def of(cls, identities: Mapping[str, Iterable[Path]]) -> "Seen":
        """A few images of each identity are marked."""
        marked = (path for paths in identities.values() for path in sorted(paths)[:_MARKED_IMAGES])
        return cls(frozenset(identities), frozenset(_marks(marked)))

    @classmethod
    def recorded_in(cls, metadata: Mapping[str, str]) -> "Seen":
        names, marks = (frozenset(json.loads(metadata.get(key, "[]"))) for key in ("people", "seen_images"))
        return cls(names, marks)

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(self.names | other.names, self.marks | other.marks)

    @property
    def metadata(self) -> dict[str, str]:
        return {"people": json.dumps(sorted(self.names)), "seen_images": json.dumps(sorted(self.marks))}

    def among(self, identities: Mapping[str, Iterable[Path]], *, by_name: bool = True) -> list[str]:
        """Those that have a seen name or a seen image."""
        names = set(map(slug, self.names)) if by_name else set()
        return [
            name
            for name, paths in identities.items()
            if slug(name) in names or (self.marks and not self.marks.isdisjoint(_marks(paths)))
        ]
