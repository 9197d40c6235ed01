"""Saving to one store, from the first sync to the result."""

import time
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import suppress

from facejob.agent.log import LOG_LIMIT, Log
from facejob.agent.log_shipper import LogShipper
from facejob.agent.sync import Sync
from facejob.agent.watcher import Watcher
from facejob.background import in_background
from facejob.providers.host_folder import HostFolder
from facejob.records.globs import Globs
from facejob.records.metrics import METRICS_FILE, METRICS_LIMIT, parse_metrics
from facejob.records.progress import Ending, Result
from facejob.records.spec import Spec
from facejob.records.text import readable_name, some
from facejob.records.units import size
from facejob.store.layout import Records
from facejob.store.protocol import SourceChanged


class Saving:
    def __init__(self, spec: Spec, records: Records, folder: HostFolder, log: Log, *, fresh: bool) -> None:
        self.records, self._spec, self._folder, self._log, self._fresh = records, spec, folder, log, fresh
        self.shipper = LogShipper(log, records, fresh=fresh)
        self.sync: Sync | None = None
        self.syncing: Future[None] | None = None
        self.shipping: Future[None] | None = None

    def attach(self, watcher: Watcher, last_versions: Mapping[str, int] | None = None) -> Sync:
        if not self.sync:
            sync = Sync(watcher, self.records, self._folder.uploads, fresh=self._fresh)
            if not self._fresh:
                sync.load(last_versions or {})
            self.sync = sync
        return self.sync

    def store_outputs(self, watcher: Watcher, *, exited_0: bool) -> str:
        """After the watcher has finished. Returns the manifest's name."""
        if self.syncing:
            wait([self.syncing])
            syncing, self.syncing = self.syncing, None
            syncing.result()
        sync = self.attach(watcher)
        sync.drain()
        return sync.commit(final_state=exited_0)

    def seal(self, watcher: Watcher, ending: Ending, held_seconds: float) -> None:
        logs = self.shipping or in_background(self.shipper.flush)
        manifest = self.store_outputs(watcher, exited_0=ending.exit_code == 0)
        logs.result()
        self.shipper.flush()
        sync = self.attach(watcher)
        lost = watcher.tree.skipped | {n: why for n, why in sync.unreadable.items() if n in watcher.present}
        notes = list(ending.notes)
        if lost:
            notes.append(f"Not kept: {some(f'{readable_name(n)} ({why})' for n, why in lost.items())}.")
        if self._log.dropped:
            notes.append(f"{size(self._log.dropped)} of log was dropped: a full disk, or {size(LOG_LIMIT)}.")
        result = Result(
            **dict(ending) | {"notes": notes},
            manifest=manifest,
            file_count=len(sync.catalog.last_versions()),
            hold_seconds=held_seconds + self.records.store.patience.waited,
            sealed_at=time.time(),
        )
        try:
            result.metrics = self._metrics(watcher)
        except ValueError as error:
            result.notes.append(f"{METRICS_FILE} is stored but can't be read: {error}.")
        if ending.status == "succeeded":
            _require_outputs(result, self._spec, watcher)
        self.records.write(result)

    def _metrics(self, watcher: Watcher) -> dict[str, object]:
        capture = watcher.latest.get(METRICS_FILE)
        with suppress(SourceChanged):
            if capture and capture.stored:
                with capture.opened() as source:
                    data = source.read(0, min(source.size, METRICS_LIMIT + 1))
                return parse_metrics(self._log.mask(data.decode("utf-8-sig")).encode())
        return {}


def _require_outputs(result: Result, spec: Spec, watcher: Watcher) -> None:
    problems = []
    for glob in spec.outputs:
        wanted = Globs([glob])
        matches = [capture for name, capture in watcher.latest.items() if name in wanted]
        if any(capture.stored and capture.complete and capture.size for capture in matches):
            continue
        result.missing_outputs.append(glob)
        elsewhere = Globs([glob.rstrip("/").rpartition("/")[2]], anywhere=True)
        if matches:
            problems.append(f"{glob} {'was cut off' if any(c.size for c in matches) else 'is empty'}")
        elif found := next((name for name in watcher.latest if name in elsewhere), None):
            problems.append(f"{glob} is missing (there is {readable_name(found)})")
        else:
            problems.append(f"{glob} is missing")
    if problems:
        result.status = "failed"
        result.reason = f"the job exited 0, but the required output {some(problems)}"
