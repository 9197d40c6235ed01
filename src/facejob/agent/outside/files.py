"""What the job wrote outside its folder: beside it, in its home, elsewhere in its container, or in an input."""

import os
import secrets
import shutil
import stat
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from facejob.agent.outside import choice as outside_choice
from facejob.agent.outside.baseline import Baseline, add_to_baseline
from facejob.agent.outside.choice import Choice
from facejob.agent.outside.places import Places
from facejob.agent.outside.rules import Rules, moves_something, note_moved
from facejob.agent.outside.search import Search
from facejob.base.text import readable_name, some
from facejob.base.units import counted, size
from facejob.providers.host_folder import HostFolder
from facejob.records.outside import INPUTS, PREFIX, ROOT, as_written
from facejob.records.spec import Spec


class Outside:
    def __init__(self, folder: HostFolder, spec: Spec, *, in_container: bool) -> None:
        self._folder, self._spec, self._in_container = folder, spec, in_container
        self._lock = threading.RLock()
        self._put_back: list[str] = []
        self._choice: Choice | None = None
        self._notes: list[str] = []
        if baseline := Baseline.read(folder.baseline):
            self._follow(baseline, taking_over=True)

    def put_back(self) -> list[str]:
        """Move the files that a resume fetched to where the job left them. Returns lines for the log."""
        self._remove_the_last_try()
        fetched, places = self._folder.work / PREFIX, self._places(self._present())
        names = [os.path.relpath(f"{top}/{file}", fetched) for top, _, files in os.walk(fetched) for file in files]
        astray = []
        for name in sorted(names):
            path = places.path_for(name)
            if not (path and _moved(fetched / name, path)):
                (self._folder.outside / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(fetched / name, self._folder.outside / name)
                astray.append(name)
        shutil.rmtree(fetched, ignore_errors=True)
        self._put_back = names
        if not astray:
            return []
        return [
            f"{some(map(_shown, astray))} could not be put back, since that place is not this run's to write in. "
            f"Look in {self._folder.outside}. The run keeps them all the same."
        ]

    def begin(self) -> None:
        baseline = self._present()
        places, env = self._places(baseline), {**os.environ, **self._spec.env}
        paths = {name: value for name, value in env.items() if value and moves_something(name)}
        names = {name: places.name_of(self._resolved(path, baseline.home)) for name, path in paths.items()}
        note_moved(baseline, {variable: name for variable, name in names.items() if name})
        baseline.inherited = self._put_back
        baseline.start(self._folder.baseline)
        self._follow(baseline, taking_over=False)

    def walk(self, *, final: bool) -> Iterator[tuple[str, str, os.stat_result]]:
        """The stored name, real path and status of each kept file. Only a final walk is sure to find them all."""
        with self._lock:
            if not (choice := self._choice):
                return iter(())
            found = choice.look(final=final)
            if choice.newly_kept:
                add_to_baseline(self._folder.baseline, "kept", choice.newly_kept)
                choice.newly_kept = []
            for name, status in found.items():
                kept = choice.kept[name]
                if final and not status.st_mode & stat.S_IRUSR and not kept.folder.place.only_required:
                    with suppress(OSError):  # The job took its read permission away.
                        os.chmod(kept.path, status.st_mode | stat.S_IRUSR)
                        found[name] = os.stat(kept.path)
            return iter([(PREFIX + name, choice.kept[name].path, status) for name, status in found.items()])

    def rescue(self) -> None:
        """Copy what lies on the container's own disk to the host folder, which outlives it."""
        with self._lock:
            if not (self._in_container and self._choice):
                return
            sizes = {name.removeprefix(PREFIX): status.st_size for name, _, status in self.walk(final=True)}
            failed = []
            for name, kept in sorted(self._choice.kept.items(), key=lambda item: item[1].on_budget):
                source, target = Path(kept.path), self._folder.outside / name
                is_safe = (kept.folder.place.changes or kept.folder.place.path).is_relative_to(self._folder.root)
                try:
                    if not is_safe and not _is_the_same(source, target):
                        _copy(source, target)
                except OSError as error:
                    failed.append(f"{_shown(name)} ({size(sizes[name])}, {error.strerror})")
            if failed:
                self._notes.append(f"Not moved to the disk that outlives parking: {some(failed)}.")
            add_to_baseline(self._folder.baseline, "notes", self.notes())

    def notes(self) -> list[str]:
        """For the receipt, after a final walk."""
        left = self._choice.over_budget if self._choice else {}
        budget = f"{size(outside_choice.BUDGET_BYTES)} and {counted(outside_choice.BUDGET_FILES, 'file')}"
        note = (
            f"Not kept, being outside the job's folder and over the budget of {budget}: {_summary(left)}. "
            "Name what you need with --output."
        )
        return list(dict.fromkeys([*self._notes, *[note] * bool(left)]))

    def _follow(self, baseline: Baseline, *, taking_over: bool) -> None:
        rules, known = Rules(self._spec, baseline), {*baseline.inherited, *baseline.kept}
        search = Search(self._places(baseline), rules, baseline.since_ns, self._folder, known)
        search.disk_may_be_new = taking_over and self._in_container
        self._choice, self._notes = Choice(search, rules, known, baseline.inherited), baseline.notes

    def _places(self, baseline: Baseline) -> Places:
        return Places(self._folder, self._spec, baseline, in_container=self._in_container)

    def _present(self) -> Baseline:
        root, home = self._folder.root, os.path.expanduser("~")
        links = {given.name: self._folder.work / self._spec.in_workdir(given.name) for given in self._spec.inputs}
        paths = {name: link.resolve() for name, link in links.items() if link.is_symlink()}
        inputs = {
            name: str(path.relative_to(root) if path.is_relative_to(root) else path) for name, path in paths.items()
        }
        return Baseline(self._in_container, str(self._resolved(self._spec.env.get("HOME", home), home)), inputs)

    def _resolved(self, path: str, home: str) -> Path:
        return Path(os.path.realpath(self._folder.work / (home + path[1:] if path.startswith("~/") else path)))

    def _remove_the_last_try(self) -> None:
        """After a restart on the same disk, half a checkpoint from then would look newer than the restored one."""
        if not self._choice:
            return
        self._choice.look(final=True)
        for kept in self._choice.kept.values():
            place, path = kept.folder.place, Path(kept.path)
            is_new = place.name == ROOT or place.name.startswith(INPUTS) or path.is_relative_to(self._folder.inputs)
            if not is_new and not place.only_required:
                with suppress(OSError):
                    os.unlink(kept.folder.path + path.name)
                    for folder in kept.folder.with_parents():
                        if folder.parent:
                            os.rmdir(folder.path)


def _moved(source: Path, target: Path) -> bool:
    with suppress(OSError):
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
        return True
    with suppress(OSError):
        _copy(source, target)
        source.unlink()
        return True
    return False


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".partial-{secrets.token_hex(8)}")
    try:
        shutil.copy2(source, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _is_the_same(source: Path, target: Path) -> bool:
    """It was copied before, or the two are one file through a mount."""
    return (
        target.exists() and len({(found.st_size, found.st_mtime_ns) for found in (source.stat(), target.stat())}) == 1
    )


def _shown(name: str) -> str:
    return readable_name(as_written(PREFIX + name))


def _summary(sizes: dict[str, int]) -> str:
    """The largest first. Many files in one tree are named by their folder."""
    trees: defaultdict[str, list[str]] = defaultdict(list)
    for name in sizes:
        depth = 3 if name.startswith((ROOT, INPUTS)) else 2
        trees["/".join(name.split("/")[:-1][:depth])].append(name)
    totals: Counter[str] = Counter()
    for names in trees.values():
        if len(names) > 3:
            total = sum(sizes[name] for name in names)
            totals[f"{counted(len(names), 'file')} in {_shown(os.path.commonpath(names) + '/')} ({size(total)})"] = (
                total
            )
        else:
            totals.update({f"{_shown(name)} ({size(sizes[name])})": sizes[name] for name in names})
    return some((text for text, _ in totals.most_common()), shown=10)
