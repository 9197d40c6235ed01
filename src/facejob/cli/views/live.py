"""Progress in a terminal: the log scrolls above a status that is kept up to date."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from facejob.base.text import log_text, one_line
from facejob.base.units import duration, size
from facejob.cli.views.progress import PlainReporter
from facejob.reports.tables import flat, is_number, shown

if TYPE_CHECKING:
    from facejob.runner.runs.state import RunState

_LONGEST_LINE = 10_000
_STYLES = {"succeeded": "green", "held": "yellow", "running": "cyan", "starting": "cyan", "saving": "cyan"}


class LiveReporter(PlainReporter):
    def __init__(self) -> None:
        super().__init__(logs_to_stdout=False)
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._spinner, self._since = Spinner("dots"), time.monotonic()
        self._unfinished_line = ""
        self._states: dict[str, tuple[str, RunState]] = {}
        self._cells: Sequence[tuple[str, Mapping[str, Any]]] = ()
        self._live: Live | None = None

    def _start(self) -> None:
        with self._lock:
            if not self._live:
                self._live = Live(
                    console=self._console,
                    get_renderable=self._render,
                    transient=True,
                    refresh_per_second=8,
                    redirect_stdout=False,
                )
                self._live.start()

    def step(self, text: str) -> None:
        self._step = text.replace("\t", ": ")
        self._start()

    def note(self, text: str) -> None:
        self._console.print(Text(f"facejob: {one_line(text)}", "dim"), soft_wrap=True)

    def log(self, data: bytes) -> None:
        *lines, rest = log_text(self._unfinished_line + self._decoder.decode(data)).split("\n")
        # A progress bar redraws its line after a carriage return.
        self._unfinished_line = rest[rest.rfind("\r", 0, -1) + 1 :]
        if len(self._unfinished_line) > _LONGEST_LINE:
            lines, self._unfinished_line = [*lines, self._unfinished_line], ""
        if lines:
            self._console.out("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))

    def sweep(self, cells: Sequence[tuple[str, Mapping[str, Any]]]) -> None:  # type: ignore[override]
        self._cells = cells
        self._start()

    def state(self, run_id: str, state: "RunState") -> None:
        self._states[run_id[:-2] if self._cells else ""] = (run_id, state)
        self._step = ""
        self._start()

    def close(self) -> None:
        if self._unfinished_line:
            self.log(b"\n")
        if self._live:
            self._live.stop()
            self._live = None

    def _render(self) -> RenderableType:
        parts: list[RenderableType] = []
        headline = one_line(self._step)
        if self._cells:
            counts = Counter(state.status for _, state in list(self._states.values()))
            headline = f"{len(self._cells)} cells: " + ", ".join(
                f"{count} {status}" for status, count in counts.items()
            )
            parts.append(self._sweep_table())
        elif known := self._states.get(""):
            headline = headline or _headline(*known)
            parts += [_line(text) for text in (self._unfinished_line.rstrip("\r"),) if text]
            if behind := known[1].heartbeat and known[1].heartbeat.behind:
                parts.append(_line(f"saving is behind: {one_line(behind)}", "yellow"))
            parts += [_line(text, "cyan") for text in (_metrics(known[1]),) if text]
        self._spinner.update(text=_line(f"{duration(int(time.monotonic() - self._since))}  {headline}", "bold"))
        return Group(*parts, self._spinner)

    def _sweep_table(self) -> Table:
        table = Table("Run", "Cell", "Status", "Latest metrics", box=None, pad_edge=False)
        rows = [(values, *self._states[first[:-2]]) for first, values in self._cells if first[:-2] in self._states]
        for values, run_id, state in sorted(rows, key=lambda row: row[2].is_live)[-max(3, self._console.height - 5) :]:
            cell = " ".join(f"{name}={value}" for name, value in values.items())
            status = _line(state.status, _STYLES.get(state.status, "red"))
            table.add_row(run_id, _line(one_line(cell)), status, _line(_metrics(state)))
        return table


def _line(text: str, style: str = "") -> Text:
    return Text(text, style, no_wrap=True, overflow="ellipsis")


def _headline(run_id: str, state: "RunState") -> str:
    parts = [f"{run_id} {state.status}", one_line(state.reason)]
    if heartbeat := state.heartbeat:
        if heartbeat.bytes_waiting:
            parts.append(f"uploading: {size(heartbeat.bytes_sent)} sent, {size(heartbeat.bytes_waiting)} to go")
        elif heartbeat.bytes_sent:
            parts.append(f"{size(heartbeat.bytes_sent)} stored")
        if heartbeat.point_at:
            parts.append(f"restore point {duration(int(max(0, heartbeat.at - heartbeat.point_at)))} old")
        parts += [f"GPU {gpu.percent:.0f}% {gpu.memory_mb / 1024:.1f} GiB" for gpu in heartbeat.gpus[:4]]
    return " · ".join(filter(None, parts))


def _metrics(state: "RunState") -> str:
    values = state.result.metrics if state.result else state.heartbeat.metrics if state.heartbeat else {}
    numbers = [(name, value) for name, value in flat(values).items() if is_number(value)]
    return "  ".join(f"{one_line(name)} {shown(float(f'{value:.4g}'))}" for name, value in numbers[:8])
