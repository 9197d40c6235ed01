"""Moves the outbox into one store: data, then manifest, then pruning."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from facejob.agent.file_kinds import Kind
from facejob.agent.outputs.formats import SQLITE
from facejob.agent.outputs.outbox import Batch, Outbox
from facejob.agent.outputs.versions import Version
from facejob.agent.upload.catalog import Catalog
from facejob.agent.upload.commits import Commits
from facejob.agent.upload.kin import Kin
from facejob.agent.upload.segments import send_new_end
from facejob.base.globs import Globs
from facejob.base.units import MIB
from facejob.records.manifest import FileEntry, Point
from facejob.store.layout import Records
from facejob.store.protocol import SourceChanged
from facejob.store.retry import ServiceError
from facejob.store.upload import Uploader

_BURST_OF_COMMITS = 30
_WAVE_BYTES = 128 * MIB
_WAVE_FILES = 20_000
_UNFINISHED_SECONDS = 3


class Sync:
    def __init__(self, outbox: Outbox, records: Records, commits: Commits, required: Globs) -> None:
        self._outbox, self._commits, self._required = outbox, commits, required
        self._interval = 5 * records.store.pace
        self._kin = Kin(commits)
        self.uploader = Uploader[Version](
            records.store, records.prefix, self._count, commits.note_multipart, self._count_copied, self._kin.relatives
        )
        self.bytes_sent = self._bytes_of_wave = 0
        self.pin_first_point = False
        self._in_no_point: set[Version] = set()
        self._committed_at, self._allowed_at = time.monotonic(), 0.0
        self._point: Point | None = None
        """The newest that is committed."""

    @property
    def catalog(self) -> Catalog:
        return self._commits.catalog

    def progress(self) -> dict[str, Any]:
        """For the heartbeat."""
        return {
            "bytes_sent": self.bytes_sent,
            "bytes_waiting": max(0, self._outbox.waiting_bytes - self._bytes_of_wave),
            "point_at": self._point.at if self._point and self._point.weight else None,
            "behind": self._outbox.behind,
        }

    def inherit(self, versions: Sequence[Version], point: Point) -> None:
        """Commit the restored point by reference, so that losing this host too costs nothing."""
        for version in versions:
            assert version.entry
            if (known := self.catalog.current(version.name)) and known.sha256 == version.entry.sha256:
                version.entry, version.inherited = known, known.inherited
            else:
                version.entry.inherited = True
                self.catalog.add(version.entry)
        number = self.catalog.points[-1].number if self.catalog.points else 1
        entries = [version.entry for version in versions if version.entry]
        self.catalog.advance(point.model_copy(update={"number": number, "pinned": False}), entries, (), ())
        self.commit()

    def recognize(self) -> None:
        """What an earlier agent stored counts, even if the job has taken its bytes away since."""
        for version in self._outbox.finished_versions():
            if not version.entry and not version.can_be_read():
                twins = self.catalog.likely_twins(version.name, version.size, version.modified_ns / 1e9)
                version.entry = next((entry for entry in twins if entry.name == version.name), None)

    def follow(self) -> None:
        """Sync until the outbox is finished. Only a failure after that is raised."""
        outbox = self._outbox
        while not outbox.finished.is_set():
            outbox.changed.clear()
            try:
                if not self._step():
                    outbox.changed.wait(1)
            except ServiceError as error:
                if outbox.finished.is_set():
                    raise
                outbox.fall_behind(
                    f"the store is not taking the outputs, which wait on the host ({str(error).rstrip('.')})"
                )
                if outbox.batch:
                    outbox.batch.stalled = True
                outbox.finished.wait(10)

    def _step(self) -> bool:
        outbox = self._outbox
        if batch := outbox.next_batch():
            self._store(batch)
            self._pause()
            outbox.take_next()
        # Logs make a batch every second, and must not keep unfinished files waiting for good.
        if unfinished := outbox.unfinished_to_send():
            self._send_unfinished(next(_waves(unfinished)))
        elif not batch and self.catalog.changed_count and not self._is_about_to_finish():
            self.commit()
        return bool(batch or unfinished)

    def _is_about_to_finish(self) -> bool:
        """A save that has only just been written is committed once, when it is a point."""
        return any(time.time() - version.at < _UNFINISHED_SECONDS for version in self._in_no_point)

    def _pause(self) -> None:
        """Requests are billed, so a job that writes without pause is synced less often."""
        now = time.monotonic()
        self._allowed_at = max(self._allowed_at, now - _BURST_OF_COMMITS * self._interval) + self._interval
        while (left := self._allowed_at - time.monotonic()) > 0 and self._outbox.waiting_bytes < 64 * MIB:
            if self._outbox.finished.wait(min(left, 0.5)):
                return

    def drain(self) -> None:
        """After the job has ended. The caller commits."""
        outbox = self._outbox
        while batch := outbox.next_batch():
            if self.catalog.changed_count and outbox.waiting_bytes > _WAVE_BYTES // 16:
                self.commit()
            self._store(batch, commit=False)
            outbox.take_next()
        for wave in _waves(outbox.unfinished_to_send()):
            self._commit_now_and_then()
            self._send_unfinished(wave)

    def _store(self, batch: Batch, *, commit: bool = True) -> None:
        failed: dict[Version, str] = {}
        while unsent := self._outbox.unsent_of(batch, failed):
            unsent.sort(key=lambda version: (version.name not in self._required, -version.kind))
            for number, wave in enumerate(_waves(unsent)):
                if number:
                    self._commit_now_and_then()
                if failures := self._send(wave):
                    failed |= failures
                    break
        deletions = self._outbox.deletions_with(batch)
        if batch.versions:
            entries = [version.entry for version in batch.versions if version.entry]
            growing = {version.name for version in batch.versions if version.growing}
            self._in_no_point.difference_update(batch.versions)
            if self.pin_first_point:
                self.catalog.pin(1)
            self.catalog.advance(self._next_point(batch.versions), entries, deletions, growing)
            if commit:
                self.commit()
        self._outbox.sent(batch, deletions)
        if commit:
            self._outbox.committed()

    def _next_point(self, versions: Collection[Version]) -> Point:
        """Only a save as weighty as the last makes a new point. Logs and the like join the one there is."""
        last = self.catalog.points[-1] if self.catalog.points else None
        new = [version for version in versions if version.entry and not version.entry.is_current]
        saved = [v for v in new if v.is_saved_state and (not v.growing or v.format == SQLITE)]
        weight = max((version.kind for version in saved), default=Kind.PLAIN)
        if last and weight < last.weight:
            return last
        return Point(
            number=last.number + (weight > Kind.PLAIN) if last else 1,
            at=max(version.at for version in saved or versions),
            weight=weight,
            certain=all(version.save.root.certain for version in saved if version.save),
        )

    def _send_unfinished(self, wave: list[Version]) -> None:
        for version, why in self._send(wave).items():
            self._outbox.failed_to_send(version, why)

    def _send(self, wave: list[Version]) -> dict[Version, str]:
        """Returns those that could not be read."""
        failures = {}
        try:
            for version, outcome in self._outcomes(wave):
                if isinstance(outcome, SourceChanged):
                    failures[version] = str(outcome)
                    continue
                if not any(outcome is known for known in self.catalog.versions(version.name)):
                    outcome.inherited, outcome.link = version.inherited, version.is_link or None
                    self.catalog.add(outcome)
                version.entry = outcome
                self._in_no_point.add(version)
        except BaseException:
            self._commits.may_have_strays = True
            raise
        finally:
            self._bytes_of_wave = 0
        return failures

    def _outcomes(self, wave: list[Version]) -> Iterator[tuple[Version, FileEntry | SourceChanged]]:
        new = []
        for version in wave:
            try:
                if entry := self._kin.twin(version) or self._new_end(version):
                    yield version, entry
                else:
                    new.append(version)
            except SourceChanged as change:
                yield version, change
        yield from self.uploader.upload(new)

    def _new_end(self, version: Version) -> FileEntry | None:
        stored = self.catalog.current(version.name) if version.growing and not self._outbox.finished.is_set() else None
        return send_new_end(self.uploader, version, stored) if stored else None

    def _commit_now_and_then(self) -> None:
        if self.catalog.changed_count and time.monotonic() - self._committed_at > self._interval:
            self.commit()

    def commit(self, *, full: bool = False) -> str:
        for version in [version for version in self._in_no_point if version.dropped]:
            self._in_no_point.remove(version)
            if version.entry and not version.entry.complete:
                self.catalog.remove(version.entry)
        name = self._commits.commit(full=full)
        self._committed_at = time.monotonic()
        self._outbox.committed()
        self._point = self.catalog.points[-1] if self.catalog.points else None
        return name

    def drop_outdated(self, latest: Mapping[str, Version]) -> None:
        """Of a file's unfinished versions, only the one that the job left is kept."""
        for entry in self.catalog.entries():
            version = latest.get(entry.name)
            is_outdated = version.entry not in (None, entry) if version else self._outbox.succeeded
            if not entry.complete and is_outdated:
                self.catalog.remove(entry)
        if self._outbox.succeeded:
            self.catalog.keep_only(latest)

    def _count(self, size: int) -> None:
        self.bytes_sent += size
        self._bytes_of_wave += size

    def _count_copied(self, size: int) -> None:
        self._bytes_of_wave += size


def _waves(versions: Iterable[Version]) -> Iterator[list[Version]]:
    """A second name for the same file waits for the next wave, where it needs no upload."""
    wave: list[Version] = []
    size, large = 0, set[tuple[int, int]]()
    for version in versions:
        identity = version.size, version.modified_ns
        if wave and (size + version.size > _WAVE_BYTES or len(wave) == _WAVE_FILES or identity in large):
            yield wave
            wave, size, large = [], 0, set()
        wave.append(version)
        size += version.size
        if version.size >= MIB:
            large.add(identity)
    if wave:
        yield wave
