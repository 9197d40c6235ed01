"""Copies the log to a store."""

import threading

from facejob.agent.job.log import Log
from facejob.store.layout import Records
from facejob.store.logs import Chunk, chunks_after
from facejob.store.protocol import BLOCK
from facejob.store.retry import ServiceError

_MERGE_EVERY = 60


class LogShipper:
    def __init__(self, log: Log, records: Records, *, fresh: bool) -> None:
        self._log, self._records = log, records
        self._shipped = 0 if fresh else None
        self._small: list[Chunk] = []

    def follow(self, finished: threading.Event) -> None:
        """Ship until `finished` is set and all is stored. Only a failure after that is raised."""
        while True:
            # A user is waiting for the first line.
            last = finished.wait(self._records.store.pace / (1 if self._shipped else 5))
            try:
                self.flush()
            except ServiceError:
                if finished.is_set():
                    raise
                finished.wait(10)
            if last:
                return

    def flush(self) -> None:
        if self._shipped is None:
            self._shipped = max((chunk.end for chunk in chunks_after(self._records, 0)), default=0)
        size = self._log.size
        while self._shipped < size:
            end = min(size, self._shipped + BLOCK)
            # A day of one-second chunks would take minutes to read back.
            if self._small and end - self._small[0].start > BLOCK:
                self._small = []
            merged = self._small if len(self._small) >= _MERGE_EVERY else []
            chunk = Chunk(merged[0].start if merged else self._shipped, end)
            self._records.store.put(chunk.key(self._records), self._log.read(*chunk))
            self._shipped, self._small = end, [] if merged else [*self._small, chunk]
            if merged:
                self._records.store.delete([small.key(self._records) for small in merged])
