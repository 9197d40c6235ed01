"""Saving to one store, from the first sync to the result."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from facejob.agent.job.log import LOG_LIMIT, Log
from facejob.agent.outputs.versions import Version
from facejob.agent.outputs.watcher import Watcher
from facejob.agent.status.log_shipper import LogShipper
from facejob.agent.status.metrics import record_metrics
from facejob.agent.upload.commits import Commits
from facejob.agent.upload.sealing import make_self_contained
from facejob.agent.upload.sync import Sync
from facejob.base.globs import Globs
from facejob.base.text import readable_name, some
from facejob.base.threads import in_background, supervised
from facejob.base.units import size
from facejob.providers.host_folder import HostFolder
from facejob.records.manifest import FileEntry
from facejob.records.outside import as_written
from facejob.records.progress import Ending, Heartbeat, Result
from facejob.records.spec import Spec
from facejob.store.layout import Records
from facejob.store.retry import ServiceError

_LIVE_RETRY_SECONDS = 60  # After this, a newer restore point may take the place of the one that was begun.
_MOST_FOLDERS = 50


class Saving:
    def __init__(self, spec: Spec, records: Records, folder: HostFolder, log: Log, *, fresh: bool) -> None:
        self.records, self._spec, self._folder, self._log, self._fresh = records, spec, folder, log, fresh
        self.shipper = LogShipper(log, records, fresh=fresh)
        self.restored: Mapping[str, FileEntry] = {}
        self.sync: Sync | None = None
        self.syncing: Future[None] | None = None
        self.shipping: Future[None] | None = None

    def attach(self, watcher: Watcher, last_versions: Mapping[str, int] | None = None) -> Sync:
        if not self.sync:
            folders = list(dict.fromkeys([*self._spec.earlier_folders, str(self._folder.work)]))[-_MOST_FOLDERS:]
            commits = Commits(self.records, self._folder.uploads, folders)
            sync = Sync(watcher.outbox, self.records, commits, Globs(self._spec.outputs))
            if not self._fresh:
                commits.load(last_versions or {})
                sync.recognize()
            self.sync = sync
        return self.sync

    def follow(self, watcher: Watcher, report: Callable[[str], None]) -> None:
        """While the job runs."""
        self.records.store.retry_budget.reset(_LIVE_RETRY_SECONDS)
        self.syncing = supervised("storing the outputs", self.attach(watcher).follow, report, watcher.outbox.finished)

    def progress(self) -> dict[str, Any]:
        progress = self.sync.progress() if self.sync else {}
        return progress | {"behind": (why := progress.get("behind")) and readable_name(self._log.mask(why))}

    def store_outputs(self, watcher: Watcher) -> Sync:
        """After the watcher has finished. The caller commits."""
        syncing, self.syncing = self.syncing, None
        if syncing and isinstance(error := syncing.exception(), ServiceError):
            raise error
        sync = self.attach(watcher)
        sync.drain()
        return sync

    def seal(self, watcher: Watcher, ending: Ending, held_seconds: float, beat: Callable[[], Heartbeat]) -> None:
        logs = self.shipping or in_background(self.shipper.flush)
        sync, latest = self.store_outputs(watcher), watcher.latest
        sync.drop_outdated(latest)
        if any(entry.origin for entry in sync.catalog.entries()):
            sync.commit()  # Copying may take a while.
        lost = dict.fromkeys(
            make_self_contained(sync.catalog, self.records, sync.uploader, latest), "gone from the store"
        )
        manifest = sync.commit(full=True)
        logs.result()
        self.shipper.flush()
        lost |= watcher.tree.skipped
        lost |= {
            name: why for name, why in watcher.outbox.unreadable.items() if name in latest and not latest[name].entry
        }
        notes = [*ending.notes, *(watcher.tree.outside.notes() if watcher.tree.outside else ())]
        notes += [f"While the job ran, {fault}." for fault in self._log.faults.values()]
        if lost:
            notes.append(f"Not kept: {some(f'{readable_name(n)} ({why})' for n, why in lost.items())}.")
        if self._log.dropped:
            notes.append(f"{size(self._log.dropped)} of log was dropped: a full disk, or {size(LOG_LIMIT)}.")
        result = Result(
            **dict(ending) | {"notes": notes},
            manifest=manifest,
            file_count=len(sync.catalog.last_versions()),
            hold_seconds=held_seconds + self.records.store.retry_budget.waited,
            sealed_at=time.time(),
            traffic_gb=beat().traffic_gb,
        )
        record_metrics(result, self._spec, latest, self.restored, self._log.mask, self.records)
        if ending.status == "succeeded":
            _require_outputs(result, self._spec, latest)
        self.records.write(result)


def _require_outputs(result: Result, spec: Spec, latest: Mapping[str, Version]) -> None:
    problems = []
    for glob in spec.outputs:
        wanted, typed = Globs([glob]), as_written(glob)
        matches = [version for name, version in latest.items() if name in wanted]
        if any(version.entry and version.entry.complete and version.size for version in matches):
            continue
        result.missing_outputs.append(typed)
        elsewhere = Globs([glob.rstrip("/").rpartition("/")[2]], anywhere=True)
        if matches:
            problems.append(f"{typed} {'was cut off' if any(version.size for version in matches) else 'is empty'}")
        elif found := next((name for name in latest if name in elsewhere), None):
            problems.append(f"{typed} is missing (there is {readable_name(as_written(found))})")
        else:
            problems.append(f"{typed} is missing")
    if problems:
        result.status = "failed"
        result.reason = f"the job exited 0, but the required output {some(problems)}"
