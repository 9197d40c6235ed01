"""Progress as plain lines."""

import codecs
import os
import sys
import threading
from typing import TYPE_CHECKING

from facejob.base.text import log_text
from facejob.cli.views.output import tell
from facejob.runner.reporter import Reporter

if TYPE_CHECKING:
    from facejob.runner.runs.state import RunState


class PlainReporter(Reporter):
    wants_logs = True

    def __init__(self, *, logs_to_stdout: bool) -> None:
        super().__init__()
        self._logs = sys.stdout if logs_to_stdout else sys.stderr
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._step, self._statuses = "", dict[str, str]()
        self._in_sweep = self._mid_line = False
        self._lock = threading.RLock()

    def step(self, text: str) -> None:
        if (step := text.partition("\t")[0]) != self._step:
            self._step = step
            self.note(step)

    def note(self, text: str) -> None:
        with self._lock:
            tell(text)

    def log(self, data: bytes) -> None:
        if text := log_text(self._decoder.decode(data)):
            self._mid_line = not text.endswith("\n")
            try:
                self._logs.write(text)
                self._logs.flush()
            except BrokenPipeError:  # Whoever reads our log has left. The run is still ours to see through.
                os.dup2(os.open(os.devnull, os.O_WRONLY), self._logs.fileno())

    def sweep(self, cells: object) -> None:
        self._in_sweep = True

    def state(self, run_id: str, state: "RunState") -> None:
        if self._in_sweep and self._statuses.get(run_id) != state.status and not state.is_live:
            self._statuses[run_id] = state.status
            self.note(f"{run_id} {state.status}{'' if state.status == 'succeeded' else f': {state.reason}'}")
        elif (
            not self._in_sweep
            and state.status in ("queued", "starting")
            and state.reason
            and state.host
            and state.host.id != run_id
        ):
            self.step(state.reason)

    def close(self) -> None:
        if self._mid_line:
            self.log(b"\n")
