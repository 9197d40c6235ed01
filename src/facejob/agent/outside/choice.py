"""Which of the files that the job wrote outside its folder are kept. Names here have no prefix."""

import os
import stat
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from facejob.agent.file_kinds import is_model_name
from facejob.agent.outside.rules import Rules, may_be_private
from facejob.agent.outside.search import Folder, Search
from facejob.base.units import MIB
from facejob.records.outside import HOME

BUDGET_BYTES, BUDGET_FILES = 256 * MIB, 10_000
_LIVE_SHARE = 0.5  # Live files are taken as they come, so the rest is saved for a fair choice at the end.
_COMPANION_BYTES, _COMPANION_FILES = 64 * MIB, 100
_SETTINGS_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".txt", ".model")


@dataclass(slots=True)
class Kept:
    folder: Folder
    path: str
    on_budget: bool


class Choice:
    def __init__(self, search: Search, rules: Rules, known: set[str], inherited: Collection[str]) -> None:
        self._search, self._rules, self._known, self._inherited = search, rules, known, set(inherited)
        self._rank = {top.place: rank for rank, top in enumerate(search.tops)}
        self.kept: dict[str, Kept] = {}
        self.over_budget: dict[str, int] = {}
        """Sizes, as of the last final look."""
        self.newly_kept: list[str] = []
        self._undecided: dict[Folder, dict[str, int]] = {}
        self._outgrown: dict[str, int] = {}
        self._bytes = self._files = 0

    def look(self, *, final: bool) -> dict[str, os.stat_result]:
        if final:
            self.kept = {}
            self._search.everything(self._sort_out)
            self._measure()
            self._spend_the_rest()
        else:
            holding = {kept.folder for kept in self.kept.values()}
            self._search.news({above for folder in holding for above in folder.with_parents()}, self._sort_out)
            for folder, files in self._undecided.items():
                self._keep_if_they_fit(folder, files, _LIVE_SHARE)
        self._undecided = {}
        return self._measure()

    def _sort_out(self, folder: Folder) -> None:
        names = {file: self._search.name_of(folder, file) for file in folder.written}
        models = {file for file, name in names.items() if is_model_name(name)}
        certain = models | {file for file, name in names.items() if name in self._rules.required}
        if models:
            certain |= _companions(folder, certain)
        undecided = {}
        for file, name in names.items():
            if file in certain or name in self._known:
                self._keep(folder, file, on_budget=file not in certain)
            elif not may_be_private(name):
                undecided[file] = folder.written[file]
        self._undecided.pop(folder, None)
        if undecided:
            self._undecided[folder] = undecided

    def _keep(self, folder: Folder, file: str, *, on_budget: bool) -> None:
        name = self._search.name_of(folder, file)
        if name not in self.kept or self._rank[folder.place] <= self._rank[self.kept[name].folder.place]:
            self.kept[name] = Kept(folder, os.path.realpath(folder.path + file), on_budget)
        if name not in self._known:
            self._known.add(name)
            self.newly_kept.append(name)

    def _keep_if_they_fit(self, folder: Folder, files: dict[str, int], share: float = 1) -> bool:
        """All or none, but for those that could never fit."""
        possible = {file: size for file, size in files.items() if size <= BUDGET_BYTES * share}
        total, count = self._bytes + sum(possible.values()), self._files + len(possible)
        if total > BUDGET_BYTES * share or count > BUDGET_FILES * share:
            return False
        self._bytes, self._files = total, count
        for file in possible:
            self._keep(folder, file, on_budget=True)
        return True

    def _spend_the_rest(self) -> None:
        """Whole folders first, those in the smallest trees before others: a data set is many small folders."""
        weights: Counter[Folder] = Counter()
        for folder, files in self._undecided.items():
            weight = sum(files.values()) + len(files) * BUDGET_BYTES // BUDGET_FILES
            weights.update(dict.fromkeys(folder.with_parents(), weight))

        def trees(folder: Folder) -> list[int]:
            below_the_top = [weights[above] for above in folder.with_parents() if above.parent]
            return [*reversed(below_the_top), sum(self._undecided[folder].values())]

        ranked = [(folder, self._undecided[folder]) for folder in sorted(self._undecided, key=trees)]
        too_large = [(folder, files) for folder, files in ranked if not self._keep_if_they_fit(folder, files)]
        for folder, files in too_large:
            for file in sorted(files, key=lambda file: (files[file], file)):
                if not self._keep_if_they_fit(folder, {file: files[file]}):
                    break
        sizes = {self._search.name_of(folder, file): size for folder, files in ranked for file, size in files.items()}
        self.over_budget = self._outgrown | {name: size for name, size in sizes.items() if name not in self.kept}

    def _measure(self) -> dict[str, os.stat_result]:
        found = {}
        for name, kept in list(self.kept.items()):
            try:
                if stat.S_ISREG((status := os.lstat(kept.path)).st_mode):
                    found[name] = status
                    continue
            except OSError:
                pass
            del self.kept[name]
        sizes = {name: status.st_size for name, status in found.items() if self.kept[name].on_budget}
        self._bytes, self._files, self._outgrown = sum(sizes.values()), len(sizes), {}
        if self._bytes > BUDGET_BYTES:  # A download is small when it is first seen.
            growing = sorted(sizes.keys() - self._inherited, key=sizes.__getitem__)
            while growing and self._bytes > BUDGET_BYTES:
                name = growing.pop()
                self._known.discard(name)
                self._bytes, self._files, self._outgrown[name] = self._bytes - sizes[name], self._files - 1, sizes[name]
                del self.kept[name], found[name]
        return found


def _companions(folder: Folder, certain: set[str]) -> set[str]:
    """The small files beside a model, without which it may not load."""
    others = [file for file in folder.written if file not in certain and not (folder.name == HOME and file[0] == ".")]
    others.sort(key=lambda file: (not file.endswith(_SETTINGS_SUFFIXES), folder.written[file], file))
    chosen, room = set(), _COMPANION_BYTES
    for file in others[:_COMPANION_FILES]:
        if folder.written[file] <= room:
            chosen.add(file)
            room -= folder.written[file]
    return chosen
