"""A log and nothing else on stdout."""

import sys

from facejob.base.text import log_text
from facejob.cli.views.output import emit_json
from facejob.cli.views.progress import PlainReporter
from facejob.store.logs import NodeFilter


class LogPrinter(PlainReporter):
    def __init__(self, *, raw: bool, as_json: bool, node: int | None = None) -> None:
        super().__init__(logs_to_stdout=True)
        self._raw, self._node = raw, None if node is None else NodeFilter(node)
        self._collected: list[str] | None = [] if as_json else None

    def log(self, data: bytes) -> None:
        data = self._node.feed(data) if self._node else data
        if self._collected is not None:
            self._collected.append(self._decoder.decode(data))
        else:
            sys.stdout.buffer.write(data if self._raw else log_text(self._decoder.decode(data)).encode())
            sys.stdout.buffer.flush()

    def finish(self, run_id: str) -> None:
        if self._collected is not None:
            emit_json({"run_id": run_id, "log": "".join(self._collected)})
