"""A log and nothing else on stdout."""

import sys

from facejob.base.text import log_text
from facejob.cli.views.output import emit_json
from facejob.cli.views.progress import PlainReporter


class LogPrinter(PlainReporter):
    def __init__(self, *, raw: bool, as_json: bool) -> None:
        super().__init__(logs_to_stdout=True)
        self._raw = raw
        self._collected: list[str] | None = [] if as_json else None

    def log(self, data: bytes) -> None:
        if self._collected is not None:
            self._collected.append(self._decoder.decode(data))
        else:
            sys.stdout.buffer.write(data if self._raw else log_text(self._decoder.decode(data)).encode())
            sys.stdout.buffer.flush()

    def finish(self, run_id: str) -> None:
        if self._collected is not None:
            emit_json({"run_id": run_id, "log": "".join(self._collected)})
