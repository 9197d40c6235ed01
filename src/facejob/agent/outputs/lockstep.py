"""Files that the job writes over in turn, such as weights and optimizer.

If whole saves pass between two looks, their times no longer tell which versions belong together. Counting does.
"""

from collections.abc import Collection, Iterator

from facejob.agent.file_kinds import is_best_name, is_model_name, is_temporary_name, place_of
from facejob.agent.outputs.versions import Version

_MOST_FILES = 128


class Lockstep:
    def __init__(self) -> None:
        self._writes: dict[str, int] = {}
        """Of the files of the first save."""
        self._looked_at = 0
        self._seen: dict[str, int] = {}
        self._rounds: dict[Version, int] = {}
        self._first_save_is_over = self._missed_one = False

    def count(self, name: str) -> None:
        """Call it for each write, in the job's order."""
        if name in self._writes:
            self._writes[name] += 1
            self._first_save_is_over = True
        elif not self._first_save_is_over and self._looked_at < _MOST_FILES and is_model_name(name):
            self._looked_at += 1
            if _is_written_over(name):
                self._writes[name] = 1

    def see(self, version: Version, writes: int) -> None:
        """It is that write of its name."""
        if version.name in self._writes:
            self._missed_one |= writes > self._seen.get(version.name, 0) + 1
            self._seen[version.name] = self._rounds[version] = writes
            overtaken = (count >= writes - 1 > self._seen.get(name, 0) for name, count in dict(self._writes).items())
            self._missed_one |= any(overtaken)

    def partners(self, pending: Collection[Version]) -> Iterator[tuple[Version, str, Version | None]]:
        """Each version, a name that it must be saved with, and that name's version unless we don't have it."""
        self._missed_one |= any(version.dropped and not version.save for version in self._rounds)
        self._rounds = {
            v: number for v, number in self._rounds.items() if not v.dropped and not (v.save and v.replaced)
        }
        writes = dict(self._writes)
        self._missed_one |= any(count > self._seen.get(name, 0) + 1 for name, count in writes.items())
        if not self._missed_one:
            return
        known = {(version.name, number): version for version, number in self._rounds.items()}
        for version, number in self._rounds.items():
            for name, count in writes.items() if version in pending else ():
                if name != version.name and abs(count - writes[version.name]) <= 1:
                    yield version, name, known.get((name, number))


def _is_written_over(name: str) -> bool:
    return place_of(name).series == name and not (is_best_name(name) or is_temporary_name(name))
