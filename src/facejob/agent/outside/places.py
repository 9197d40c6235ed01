"""Where a job can write outside its folder, and what those places are called. Names here have no prefix."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from facejob.agent.outside.baseline import Baseline
from facejob.agent.outside.rules import literal_start
from facejob.providers.gpu_queue import CONTAINER_GPU_QUEUE
from facejob.providers.host_folder import CONTAINER_STORES, HostFolder
from facejob.records.outside import BESIDE, HOME, INPUTS, ROOT
from facejob.records.spec import Spec

SYSTEM_ROOT = Path("/")


@dataclass(frozen=True)
class Place:
    name: str
    """Empty, or with a slash at its end."""
    path: Path
    changes: Path | None = None
    """An overlay's upper folder, which is listed in its stead: it has only what the job touched."""
    only_required: bool = False
    """It is the user's own, so we look at nothing but what --output names."""
    only_file: str | None = None
    alias: str | None = None
    """Its other name: a home also has an absolute path."""


class Places:
    def __init__(self, folder: HostFolder, spec: Spec, baseline: Baseline, *, in_container: bool) -> None:
        self._folder, self._in_container = folder, in_container
        self.writable = [Place(BESIDE, folder.root)]
        self._users: list[Place] = []
        # The paths of a container mean nothing to the local agent that recovers its folder.
        self._reachable = in_container == baseline.in_container
        for name, recorded in baseline.inputs.items():
            if self._reachable or not os.path.isabs(recorded):
                self._add_input(name, folder.root / recorded)
        home, tmp = Path(baseline.home), SYSTEM_ROOT / "tmp"
        if in_container:
            if home not in (SYSTEM_ROOT, tmp) and (home == folder.home or not home.is_relative_to(folder.root)):
                self.writable.append(Place(HOME, home, alias=f"{ROOT}{os.path.relpath(home, SYSTEM_ROOT)}/"))
            self.writable += [Place(f"{ROOT}tmp/", tmp), Place(ROOT, SYSTEM_ROOT)]
        elif self._reachable:
            self._users += [Place(HOME, home, only_required=True), Place(ROOT, SYSTEM_ROOT, only_required=True)]
        stores = [Path(url) for url in (spec.store, spec.fallback_store) if url and url.startswith("/")]
        mounted = [Path(CONTAINER_STORES), Path(CONTAINER_GPU_QUEUE)]
        self._not_the_jobs = mounted if in_container else [path.resolve() for path in stores]
        if not in_container and folder.root.parent.name == "hosts":
            self._not_the_jobs.append(folder.root.parent)

    def _add_input(self, name: str, path: Path) -> None:
        top, only_file = (path.parent, path.name) if path.is_file() else (path, None)
        upper = self._folder.written_into(name)
        if path.is_relative_to(self._folder.inputs):
            self.writable.append(Place(f"{INPUTS}{name}/", top))
        elif not self._in_container:
            self._users.append(Place(f"{INPUTS}{name}/", top, only_required=True, only_file=only_file))
        elif upper.is_dir() and os.access(path, os.W_OK):
            self.writable.append(Place(f"{INPUTS}{name}/", top, changes=upper))
        else:
            self._not_the_jobs.append(path)

    def to_search(self, required: Iterable[str]) -> list[Place]:
        """Of two files with one name, the one in the earlier place counts."""
        narrowed = []
        for glob in required:
            start = literal_start(glob)
            above = f"{start.rpartition('/')[0] if start == glob else start}/"
            for place in self._users:
                if f"{glob}/".startswith(place.name):
                    name = max(above, place.name, key=len)
                    path = (place.path / name.removeprefix(place.name)).resolve()
                    if not self.is_ours(path):
                        narrowed.append(Place(name, path, only_required=True, only_file=place.only_file))
        return [*dict.fromkeys(narrowed), *self.writable, Place("", self._folder.outside)]

    def is_ours(self, path: Path) -> bool:
        """Whether it is in a store or a host folder."""
        return any(path.is_relative_to(top) for top in (*self._not_the_jobs, self._folder.root))

    def may_follow(self, link: str) -> bool:
        target = Path(os.path.realpath(link))
        if target.is_relative_to(self._folder.root):
            return not target.is_relative_to(self._folder.scratch)
        return self._reachable and not self.is_ours(target)

    def borders(self) -> set[str | tuple[int, int]]:
        """The folders that a search never walks into, by path and by inode, since a mount has two paths."""
        tops = [*self._not_the_jobs, *(place.changes or place.path for place in self.writable)]
        found: set[str | tuple[int, int]] = {str(place.path) for place in self.writable}
        for path in tops:
            found.add(str(path))
            with suppress(OSError):
                found.add((path.stat().st_dev, path.stat().st_ino))
        return found

    def name_of(self, path: Path) -> str | None:
        holding = [place for place in (*self.writable, *self._users) if path.is_relative_to(place.path)]
        place = max(holding, key=lambda place: len(place.path.parts), default=None)
        return os.path.normpath(place.name + str(path.relative_to(place.path))) if place else None

    def path_for(self, name: str) -> Path | None:
        """Where a stored file belongs, if we may write there."""
        place = next((place for place in self.writable if name.startswith(place.name)), None)
        if place is None:
            return None
        within = name.removeprefix(place.name)
        path = (place.path / within).parent.resolve() / os.path.basename(name)
        if place.name == BESIDE and self._folder.is_the_agents(within.partition("/")[0]):
            return None
        if place.path.is_relative_to(self._folder.root):
            return path if path.is_relative_to(place.path) else None
        return None if self.is_ours(path) else path
