"""Giving a resumed job the restore point of the run before."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from facejob.agent.file_kinds import Kind, is_model_name, is_set_up_name, numbers_in, place_of
from facejob.base.text import readable_name, some
from facejob.inputs.stored import fetch_all
from facejob.metrics.files import METRICS_FILE
from facejob.providers.host_folder import HostFolder
from facejob.records.base import RUN_ID_PATTERN
from facejob.records.manifest import FileEntry, Point
from facejob.records.spec import Spec
from facejob.store.layout import Records

_OWN_FOLDER_OF_EACH_PROCESS = "/proc/self/cwd/.."


@dataclass
class Restored:
    point: Point
    entries: dict[str, FileEntry]
    notes: list[str] = field(default_factory=list)

    @property
    def has_saved_state(self) -> bool:
        return self.point.weight > Kind.PLAIN


def restore(source: Records, own: Records, spec: Spec, folder: HostFolder, code: Collection[str]) -> Restored | None:
    """Into the job's folder, which has the files named in `code`."""
    manifest = source.manifest()
    if not manifest or not (found := manifest.restore_point()):
        return None
    point, inputs = found[0], {given.name for given in spec.inputs}
    entries = {
        e.name: e
        for e in found[1]
        if e.name != spec.in_workdir(METRICS_FILE) and e.name.partition("/")[0] not in inputs
    }
    restored = Restored(point, entries)
    # What the user edits between two runs is theirs. All else is the run's, however new the project's copy looks.
    for name in entries.keys() & code:
        if is_set_up_name(name) and not place_of(name).is_step:
            del entries[name]
    if replaced := sorted({*(entries.keys() & code), *_set_rivals_aside(entries, folder.work, code)}):
        restored.notes.append(
            f"the resumed run's files take the place of the project's {some(map(readable_name, replaced))}."
        )
    fetch_all(source, list(entries.values()), folder.work)
    if source.prefix != own.prefix:
        restored.entries = {name: replace(e, origin=e.origin or source.prefix) for name, e in entries.items()}
    return restored


def _set_rivals_aside(entries: Mapping[str, FileEntry], work: Path, code: Collection[str]) -> list[str]:
    """Scripts go on from the highest number or the newest time, so no checkpoint in the project may have either."""
    places = {name: place_of(name) for name in entries if is_model_name(name)}
    highest: dict[str, list[float]] = {}
    for name, place in places.items():
        highest[place.series] = max(highest.get(place.series, []), numbers_in(name))
    oldest = min((entries[name].modified for name in places), default=0)
    removed = []
    for name in filter(is_model_name, code) if places else ():
        place = place_of(name)
        with suppress(OSError):
            if name not in entries and numbers_in(name) > highest.get(place.series, [float("inf")]):
                shutil.rmtree(work / place.folder) if place.is_step else os.unlink(work / name)
                removed.append(place.folder if place.is_step else name)
            for path in filter(None, [name, place.folder]):
                os.utime(work / path, (oldest - 1, oldest - 1))
    return removed


def date_folders(entries: Mapping[str, FileEntry], work: Path) -> None:
    """Libraries rotate their checkpoint folders by time."""
    newest: dict[str, float] = {}
    for name, entry in entries.items():
        while name := name.rpartition("/")[0]:
            newest[name] = max(newest.get(name, 0), entry.modified)
    for name, modified in newest.items():
        with suppress(OSError, OverflowError):
            os.utime(work / name, (modified, modified))


def answer_to_earlier_paths(paths: Sequence[str], folder: HostFolder, *, in_container: bool) -> None:
    """A checkpoint may hold an absolute path into the folder that its job had."""
    for work in (Path(path) for path in paths if path != str(folder.work)):
        with suppress(OSError):
            if work.parent.parent == folder.root.parent and re.fullmatch(RUN_ID_PATTERN, work.parent.name):
                _link_earlier_host(work.parent, folder.root)
            elif in_container and work.is_absolute():
                work.parent.mkdir(parents=True, exist_ok=True)
                work.symlink_to(folder.work)


def _link_earlier_host(earlier: Path, root: Path) -> None:
    target = str(root)
    if earlier.is_symlink():
        # Another run goes on from the same one just now, and neither may be led into the other's folder.
        if os.readlink(earlier) == _OWN_FOLDER_OF_EACH_PROCESS or (earlier / "work").is_dir():
            target = _OWN_FOLDER_OF_EACH_PROCESS
        earlier.unlink()
    earlier.symlink_to(target)


def drop_links_to(folder: HostFolder, paths: Sequence[str]) -> None:
    for work in map(Path, paths):
        with suppress(OSError):
            if os.readlink(work.parent) == str(folder.root):
                work.parent.unlink()
