"""Reading a run's log with no gap or repeat, from the host's folder or from a store."""

from collections.abc import Iterator
from contextlib import suppress

from facejob.providers.host_folder import JOB_LOG
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.store.logs import chunks_after, read_log
from facejob.store.protocol import BLOCK, NotFound


class LogReader:
    def __init__(self, run: Run) -> None:
        self._run, self.offset = run, 0

    def read(self, state: RunState | None = None) -> Iterator[bytes]:
        """What has been added since the last call. The same offsets count everywhere."""
        for data in self._pieces(state):
            self.offset += len(data)
            yield data

    def _pieces(self, state: RunState | None) -> Iterator[bytes]:
        run = self._run
        if state and state.records:
            yield from read_log(state.records, self.offset)
            return
        if run.lease.teardown != "confirmed" and (host_files := run.host_files):
            with suppress(NotFound):
                while data := host_files.store.get(JOB_LOG, self.offset, BLOCK):
                    yield data
                return
        having, failure = run.ask_stores(lambda records: chunks_after(records, self.offset) or None)
        if failure and not having:
            raise failure
        for records, _ in having:
            yield from read_log(records, self.offset)


def print_log(run: Run) -> None:
    for data in LogReader(run).read():
        run.client.reporter.log(data)
