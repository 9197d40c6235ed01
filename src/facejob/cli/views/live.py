"""Progress in a terminal: the log scrolls above a status that is kept up to date."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from facejob.base.text import log_text, one_line
from facejob.base.units import duration, size, usd
from facejob.cli.views.progress import PlainReporter
from facejob.cli.views.trends import Trends
from facejob.metrics.names import by_interest, flat, is_number, step_name
from facejob.records.progress import LIVE
from facejob.runner.runs.cost import cost_lines

if TYPE_CHECKING:
    from facejob.runner.runs.state import RunState

_LONGEST_LINE = 10_000
_STYLES = {"succeeded": "green", "held": "yellow"} | dict.fromkeys(LIVE, "cyan")
_MOST_CURVES, _CURVE_WIDTH = 6, 24


class LiveReporter(PlainReporter):
    def __init__(self) -> None:
        super().__init__(logs_to_stdout=False)
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._spinner, self._since = Spinner("dots"), time.monotonic()
        self._unfinished_line = ""
        self._states: dict[str, tuple[str, RunState]] = {}
        self._cells: Sequence[tuple[str, Mapping[str, Any]]] = ()
        self._trends = Trends()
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
        if not self._cells and state.heartbeat:
            self._trends.add(state.heartbeat.metrics)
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
            headline += _cost(state for _, state in list(self._states.values()))
            parts.append(self._sweep_table())
        elif known := self._states.get(""):
            headline = headline or _headline(*known) + _cost([known[1]])
            parts += [_line(text) for text in (self._unfinished_line.rstrip("\r"),) if text]
            if behind := known[1].heartbeat and known[1].heartbeat.behind:
                parts.append(_line(f"saving is behind: {one_line(behind)}", "yellow"))
            parts += self._curves()
            parts += [_line(text, "dim") for text in (_host(known[1]),) if text]
        self._spinner.update(text=_line(f"{duration(int(time.monotonic() - self._since))}  {headline}", "bold"))
        return Group(*parts, self._spinner)

    def _curves(self) -> list[Text]:
        trends, latest = self._trends, self._trends.latest
        counters = [name for name in latest if step_name([name])]
        names = [name for name in by_interest(latest) if name not in counters]
        names = names[: max(1, min(_MOST_CURVES, self._console.height - 6))]
        width = max((len(one_line(name)) for name in names), default=0)
        lines = [_line("  " + "  ".join(f"{name} {_number(latest[name])}" for name in counters))] if counters else []
        for name in names:
            lines.append(_line(f"  {one_line(name):<{width}}  {_number(latest[name]):>9}  "))
            lines[-1].append(trends.curve(name, _CURVE_WIDTH), "cyan")
        return lines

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
    return " · ".join(filter(None, [f"{run_id} {state.status}", one_line(state.reason)]))


def _cost(states: Iterable["RunState"]) -> str:
    total = sum(line.usd for state in states for line in cost_lines(state.lease, {}, rents=True))
    return f" · {usd(total)} so far" if total else ""


def _host(state: "RunState") -> str:
    if not (heartbeat := state.heartbeat):
        return ""
    parts = []
    if gpus := heartbeat.gpus:
        memory = max(gpu.memory_mb for gpu in gpus) / 1024
        parts.append(f"GPU {' '.join(f'{gpu.percent:.0f}%' for gpu in gpus[:8])}, {memory:.1f} GiB")
    if heartbeat.point_at:
        parts.append(f"restore point {duration(int(max(0, heartbeat.at - heartbeat.point_at)))} old")
    elif state.status == "running":
        parts.append("no restore point yet")
    if heartbeat.bytes_waiting:
        parts.append(f"uploading: {size(heartbeat.bytes_sent)} sent, {size(heartbeat.bytes_waiting)} to go")
    elif heartbeat.bytes_sent:
        parts.append(f"{size(heartbeat.bytes_sent)} stored")
    return "  " + " · ".join(parts) if parts else ""


def _metrics(state: "RunState") -> str:
    values = flat(state.result.metrics if state.result else state.heartbeat.metrics if state.heartbeat else {})
    names = by_interest(name for name, value in values.items() if is_number(value))
    return "  ".join(f"{one_line(name)} {_number(values[name])}" for name in names[:8])


def _number(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) and abs(value) < 1e12 else f"{value:.4g}"
