"""Which stored files a new one may repeat, in whole or in part."""

import hashlib
from dataclasses import replace
from itertools import islice

from facejob.agent.file_kinds import place_of
from facejob.agent.outputs.versions import Version
from facejob.agent.upload.commits import Commits
from facejob.base.units import KIB, MIB
from facejob.records.manifest import FileEntry
from facejob.store.upload import LocalFile, entry_of

_RECENT, _MOST_RELATIVES = 1024, 6
_SAMPLE, _SAMPLE_EVERY = 16, 256 * KIB


class Kin:
    def __init__(self, commits: Commits) -> None:
        self._commits = commits
        self._sampled: dict[bytes, tuple[str, int, float]] = {}
        """Recent files, by a hash of bytes from all over them."""

    def twin(self, version: Version) -> FileEntry | None:
        """A stored entry with the same SHA-256, under the version's name. Raises SourceChanged."""
        catalog, modified = self._commits.catalog, version.modified_ns / 1e9
        twins = catalog.likely_twins(version.name, version.size, modified)
        if not twins and version.size >= MIB and not version.growing:
            # A frozen shard is written again with every checkpoint.
            samples = _samples(version)
            if earlier := self._sampled.pop(samples, None):
                twins = catalog.likely_twins(*earlier)
            self._sampled[samples] = version.name, version.size, modified
            if len(self._sampled) > _RECENT:
                del self._sampled[next(iter(self._sampled))]
        sha256 = version.sha256() if twins else None
        for twin in (twin for twin in twins if twin.sha256 == sha256):
            if (twin.name, twin.modified) == (version.name, modified):
                return twin
            named = entry_of(version, twin.sha256, twin.key)
            return replace(twin, path=named.path, path_hex=named.path_hex, modified=modified)
        return None

    def relatives(self, file: LocalFile) -> list[FileEntry]:
        """The newest of its series, and of those near its size: `best.pt` is much like `last.pt`."""
        series = place_of(file.name).series
        recent = [entry for entry in self._commits.catalog.recent_large(_RECENT) if entry.pieces]
        recent.sort(key=lambda entry: -entry.modified)
        own = list(islice((entry for entry in recent if place_of(entry.name).series == series), _MOST_RELATIVES // 2))
        others = [entry for entry in recent if entry not in own and file.size / 4 < entry.size < 4 * file.size]
        return [*own, *others][:_MOST_RELATIVES]


def _samples(version: Version) -> bytes:
    with version.opened() as source:
        starts = [*range(0, source.size - _SAMPLE, _SAMPLE_EVERY), source.size - _SAMPLE]
        return hashlib.sha256(b"%d" % source.size + b"".join(source.read(at, _SAMPLE) for at in starts)).digest()
