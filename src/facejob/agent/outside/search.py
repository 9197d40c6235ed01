"""Finding the files that the job wrote outside its folder, without reading a whole disk on every look."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from facejob.agent.file_kinds import is_model_name
from facejob.agent.outside.places import Place, Places
from facejob.agent.outside.rules import Rules
from facejob.providers.host_folder import HostFolder
from facejob.records.outside import BESIDE, INPUTS

_BUSY_SECONDS = 5
_CLOCK_TICK_NS = 20_000_000  # Two changes within one tick of the file clock leave a folder the same time.
_SWEEP_SLICE_SECONDS = 0.005
_SWEEP_PAUSE_SECONDS = 0.5
_SWEEP_PAUSE_FACTOR = 30


@dataclass(eq=False, slots=True)
class Folder:
    place: Place
    within: str = ""
    """Its path in the place: empty, or with a slash at its end."""
    parent: "Folder | None" = None
    children: dict[str, "Folder"] = field(default_factory=dict)
    written: dict[str, int] = field(default_factory=dict)
    """The sizes of the job's files in it."""
    stamp: tuple[int, int] | None = None

    @property
    def name(self) -> str:
        return self.place.name + self.within

    @property
    def path(self) -> str:
        return os.path.join(self.place.path, self.within)

    def with_parents(self) -> Iterator["Folder"]:
        folder: Folder | None = self
        while folder:
            yield folder
            folder = folder.parent


class Search:
    def __init__(self, places: Places, rules: Rules, since_ns: int, host: HostFolder, known: set[str]) -> None:
        """Files in `known` are the job's whatever their times say."""
        self._places, self._rules, self._since_ns, self._host, self._known = places, rules, since_ns, host, known
        self.tops = [Folder(place) for place in places.to_search(rules.globs)]
        self.disk_may_be_new = False
        """In a replaced container, all of the image's files were made after the job began."""
        self._borders = places.borders()
        self._busy_until: dict[Folder, float] = {}
        self._sweep: list[Folder] = []
        self._sweep_at = self._sweep_took = 0.0

    def everything(self, listed: Callable[[Folder], None]) -> None:
        waiting = self.tops[::-1]
        while waiting:
            self._list(folder := waiting.pop(), final=True)
            listed(folder)
            waiting += folder.children.values()

    def news(self, watched: Iterable[Folder], listed: Callable[[Folder], None]) -> None:
        """List those of the watched and busy folders that changed, and go on with the sweep of all others."""
        now = time.monotonic()
        self._busy_until = {folder: until for folder, until in self._busy_until.items() if until > now}
        for folder in dict.fromkeys([*self.tops, *watched, *self._busy_until]):
            if folder.stamp is None or folder.stamp != _stamp(self._listed_path(folder)):
                self._list_with_new_folders(folder, listed)
        started = time.monotonic()
        if not self._sweep and started >= self._sweep_at:
            self._sweep, self._sweep_took = self.tops[::-1], 0
        while self._sweep:
            self._list_with_new_folders(folder := self._sweep.pop(), listed)
            self._sweep += folder.children.values()
            if (took := time.monotonic() - started) > _SWEEP_SLICE_SECONDS or not self._sweep:
                self._sweep_took += took
                self._sweep_at = time.monotonic() + max(_SWEEP_PAUSE_SECONDS, _SWEEP_PAUSE_FACTOR * self._sweep_took)
                break

    def _list_with_new_folders(self, top: Folder, listed: Callable[[Folder], None]) -> None:
        waiting = [top]
        while waiting:
            waiting += self._list(folder := waiting.pop(), final=False)
            listed(folder)

    def _listed_path(self, folder: Folder) -> str:
        return os.path.join(folder.place.changes or folder.place.path, folder.within)

    def _list(self, folder: Folder, *, final: bool) -> list[Folder]:
        """Returns its folders that the job has made or changed since the last listing."""
        path, rules, fresh = self._listed_path(folder), self._rules, []
        stamp = _stamp(path)
        touched = stamp is not None and stamp[1] >= self._since_ns
        if touched and stamp != folder.stamp:
            self._busy_until[folder] = time.monotonic() + _BUSY_SECONDS
        folder.stamp = None if stamp and 0 <= time.time_ns() - stamp[1] < _CLOCK_TICK_NS else stamp
        entries = _entries(path, unlock=final and touched and not folder.place.only_required)
        if folder.within and rules.is_foreign(folder.name[:-1], {entry.name for entry in entries}):
            entries = []
        earlier, children, written, above = folder.children, {}, {}, folder.name
        for entry in entries:
            name = above + entry.name
            # Where no file was added, only an overwritten model can't wait for the end.
            if not (final or touched or entry.is_dir() or is_model_name(name) or self._is_wanted(folder, entry.name)):
                continue
            found = self._stat(folder, entry)
            if found and stat.S_ISREG(found.st_mode):
                if self._is_the_jobs(folder, entry.name, found) and not rules.leaves_out(name):
                    written[entry.name] = found.st_size
            elif found and stat.S_ISDIR(found.st_mode):
                if entry.name in earlier:
                    children[entry.name] = earlier[entry.name]
                elif self._may_enter(name, entry.path, found):
                    children[entry.name] = Folder(folder.place, f"{folder.within}{entry.name}/", folder)
                    fresh += [children[entry.name]] * (found.st_ctime_ns >= self._since_ns)
        folder.children, folder.written = children, written
        return fresh

    def _stat(self, folder: Folder, entry: os.DirEntry[str]) -> os.stat_result | None:
        """None for what is no business of ours. A link is followed only if --output spells it out."""
        place, name = folder.place, folder.name + entry.name
        if folder.name == BESIDE and place.name and self._host.is_the_agents(entry.name):
            return None
        if place.only_required and not (self._rules.leads_to_required(name) and place.only_file in (None, entry.name)):
            return None
        follow = name in self._rules.spelled_out and entry.is_symlink() and self._places.may_follow(entry.path)
        with suppress(OSError):
            return entry.stat(follow_symlinks=follow)
        return None

    def _may_enter(self, name: str, path: str, found: os.stat_result) -> bool:
        is_border = path in self._borders or (found.st_dev, found.st_ino) in self._borders
        return not is_border and not self._rules.leaves_out(name)

    def name_of(self, folder: Folder, file: str) -> str:
        name, alias = folder.name + file, folder.place.alias
        if alias and name not in self._known and name not in self._rules.required:
            other = alias + folder.within + file
            if other in self._known or other in self._rules.required:
                return other
        return name

    def _is_wanted(self, folder: Folder, file: str) -> bool:
        name = self.name_of(folder, file)
        return name in self._known or name in self._rules.required

    def _is_the_jobs(self, folder: Folder, file: str, found: os.stat_result) -> bool:
        name = self.name_of(folder, file)
        if name in self._known and not folder.place.only_required:
            return True
        if found.st_ctime_ns < self._since_ns or (folder.place.only_required and name not in self._rules.required):
            return False
        if found.st_mtime_ns >= self._since_ns:
            return True
        # Older content that was renamed, linked or copied. In an input, that is the input's own data.
        on_new_disk = self.disk_may_be_new and not folder.place.path.is_relative_to(self._host.root)
        return not name.startswith(INPUTS) and not on_new_disk


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns


def _entries(path: str, *, unlock: bool) -> list[os.DirEntry[str]]:
    with suppress(OSError):
        if unlock and not os.access(path, os.R_OK | os.X_OK):
            os.chmod(path, 0o700)
        return list(os.scandir(path))
    return []
