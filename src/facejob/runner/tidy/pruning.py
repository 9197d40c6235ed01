"""`artifacts prune`."""

import json
import posixpath
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from facejob.agent.file_kinds import numbers_in
from facejob.base.errors import FacejobError
from facejob.base.units import counted
from facejob.records.manifest import FileEntry, Manifest, by_name, current_versions
from facejob.records.progress import Result
from facejob.runner.client import Client
from facejob.runner.history.query import Query
from facejob.runner.plan.resume import check_has_no_heirs
from facejob.runner.runs import artifacts
from facejob.runner.runs.run import Run
from facejob.runner.runs.status import look_at
from facejob.runner.tidy.checkpoints import old_checkpoints
from facejob.runner.tidy.choosing import Catalogs, Skipped, choose_runs
from facejob.store.layout import CHANGES, DATA_FOLDERS, Records
from facejob.store.protocol import Listed


@dataclass
class Pruning:
    run: Run
    records: Records
    result: Result
    kept: Manifest
    dropped: list[FileEntry]
    objects: list[Listed]
    """Those that no kept file needs, with any that an interrupted pruning left."""

    @property
    def size(self) -> int:
        return sum(item.size for item in self.objects)

    def carry_out(self) -> None:
        """Manifest, then result, then deletions: wherever it is cut off, the run is whole."""
        records, name = self.records, self.result.manifest
        if records.read(Result) != self.result:
            raise FacejobError(f"run {self.run.id} has changed meanwhile. Try again.")
        check_has_no_heirs(self.run)
        if self.dropped:
            name = records.commit(self.kept)
            records.named_manifest(name)
            note = f"Pruned on {time.strftime('%Y-%m-%d')}: {counted(len(self.dropped), 'old file')}."
            changes = {"manifest": name, "file_count": len(by_name(self.kept.files))}
            records.write(self.result.model_copy(update={**changes, "notes": [*self.result.notes, note]}))
        older = [other for other in (*records.manifest_names(), *records.manifest_names(CHANGES)) if other != name]
        records.store.delete([records.prefix + other for other in older])
        records.store.delete([item.key for item in self.objects])


def plan_pruning(client: Client, typed: Sequence[str], query: Query, keep: int) -> tuple[list[Pruning], list[Skipped]]:
    catalogs, plans, skipped = Catalogs(client), [], []
    for run in choose_runs(client, catalogs, typed, query):
        try:
            plan = _plan(run, [use.member for use in catalogs.takers(run)], keep)
            plans += [plan] if plan.dropped or plan.objects else []
        except FacejobError as error:
            if typed:
                raise
            skipped.append(Skipped(run.id, str(error)))
    return plans, skipped


def _plan(run: Run, taken: Sequence[str], keep: int) -> Pruning:
    state = look_at(run)
    if not state.result or not state.records or state.to_do or run.entry.staging_store == state.records.store.url:
        raise FacejobError(
            f"run {run.id} is {state.status}, and only a sealed run is pruned. {state.to_do or ''}".strip()
        )
    check_has_no_heirs(run)
    *others, (records, manifest) = artifacts.manifests_of(run, state)
    if others:
        raise FacejobError(f"run {run.id} has its files in two stores, so it is left as it is.")
    files = current_versions(manifest.files)
    wanted = [*run.spec.outputs, *run.spec.published, *_paths_named_in(files, records)]
    old = old_checkpoints(files, keep, [path.removeprefix("./") for path in wanted])
    names = {entry.name for entry in old if not any(map(entry.is_within, taken))}
    current = {entry.name: entry for entry in files}
    dropped = [
        entry
        for name, versions in by_name(manifest.files).items()
        for entry in (versions if name in names else _earlier(versions, current.get(name), keep))
    ]
    gone = set(map(id, dropped))
    kept = [entry for entry in manifest.files if id(entry) not in gone]
    points = [point for point in manifest.points[:-1] if not any(entry.is_in(point) for entry in dropped)]
    changes = {"files": kept, "sequence": manifest.sequence + 1, "points": [*points, *manifest.points[-1:]]}
    needed = {records.prefix + key for entry in kept for key in entry.keys}
    stored = [item for folder in DATA_FOLDERS for item in records.store.list(records.prefix + folder)]
    if dropped and needed - {item.key for item in stored}:
        raise FacejobError(f"files of run {run.id} are missing, so its old ones stay. See `facejob artifacts verify`.")
    unused = [item for item in stored if item.key not in needed]
    return Pruning(run, records, state.result, manifest.model_copy(update=changes), dropped, unused)


def _earlier(versions: list[FileEntry], current: FileEntry | None, keep: int) -> list[FileEntry]:
    """Of one path, those that the job overwrote or deleted. An unfinished one that is the newest stays."""
    if not current:
        return versions if keep == 1 else []
    whole = [entry for entry in versions if entry.complete and entry.version <= current.version]
    oldest_kept = whole[-keep:][0] if whole else current
    return [entry for entry in versions if entry.version < oldest_kept.version]


def _paths_named_in(files: Sequence[FileEntry], records: Records) -> Iterator[str]:
    """What links lead to, and the checkpoints that Trainer found best."""
    states: dict[str, FileEntry] = {}
    for entry in sorted(files, key=lambda entry: numbers_in(entry.name)):
        folder, base = posixpath.split(entry.name)
        if entry.link:
            yield posixpath.normpath(f"{folder or '.'}/{_text(entry, records)}")
        elif base == "trainer_state.json" and entry.complete:
            # Each checkpoint names the best so far, so the newest has the last word.
            states[re.sub(r"checkpoint-\d+$", "checkpoint-", folder)] = entry
    for folder, entry in states.items():
        with suppress(ValueError, AttributeError):
            best = json.loads(_text(entry, records)).get("best_model_checkpoint").rstrip("/")
            yield posixpath.join(folder.removesuffix("checkpoint-"), posixpath.basename(best))


def _text(entry: FileEntry, records: Records) -> str:
    return artifacts.read_file(artifacts.Stored(entry, records)).decode(errors="surrogateescape")
