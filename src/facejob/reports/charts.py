"""The geometry of a report's line charts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from facejob.reports.tables import flat, is_number

WIDTH, HEIGHT, LEFT, BOTTOM, TOP, RIGHT = 420, 240, 56, 36, 10, 14
_STEP_NAMES = ("step", "global_step", "iteration", "update", "epoch")
_MOST_POINTS, _MOST_CHARTS = 400, 24

Point = tuple[float, float]


@dataclass
class Chart:
    title: str
    x_label: str
    lines: dict[int, list[Point]]
    """By the number of the run, in pixels."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def charts_of(series: Sequence[Sequence[Mapping[str, Any]]]) -> list[Chart]:
    """One for each numeric column of the runs' metrics.jsonl."""
    runs = [[flat(row) for row in rows] for rows in series]
    names = dict.fromkeys(name for rows in runs for row in rows for name, value in row.items() if is_number(value))
    charts = []
    for name in [name for name in names if name not in _STEP_NAMES][:_MOST_CHARTS]:
        having = [[row for row in rows if is_number(row.get(name)) and abs(row[name]) < 1e300] for rows in runs]
        every = [row for rows in having for row in rows]
        x = next(
            (s for s in _STEP_NAMES if all(is_number(row.get(s)) and abs(row[s]) < 1e300 for row in every)),
            None,
        )
        lines = {
            number: _thinned([(row[x] if x else index, row[name]) for index, row in enumerate(rows, 1)])
            for number, rows in enumerate(having)
            if rows
        }
        if lines:
            charts.append(_chart(name, x or "row", lines))
    return charts


def _thinned(points: list[Point]) -> list[Point]:
    """The lowest and highest of each stretch, so that spikes stay."""
    stretch = math.ceil(2 * len(points) / _MOST_POINTS)
    if len(points) <= _MOST_POINTS:
        return points
    stretches = (points[start : start + stretch] for start in range(0, len(points), stretch))
    return [p for part in stretches for p in sorted({f(part, key=lambda p: p[1]) for f in (min, max)})]


def _chart(title: str, x_label: str, lines: dict[int, list[Point]]) -> Chart:
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    x_ticks, y_ticks = ticks(min(xs), max(xs), whole=all(x == int(x) for x in xs)), ticks(min(ys), max(ys))

    def across(x: float) -> float:
        return round(LEFT + (x - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]) * (WIDTH - LEFT - RIGHT), 1)

    def down(y: float) -> float:
        return round(HEIGHT - BOTTOM - (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]) * (HEIGHT - BOTTOM - TOP), 1)

    return Chart(
        title,
        x_label,
        {number: [(across(x), down(y)) for x, y in points] for number, points in lines.items()},
        [(across(x), f"{x:.6g}") for x in x_ticks],
        [(down(y), f"{y:.5g}") for y in y_ticks],
    )


def ticks(low: float, high: float, *, whole: bool = False) -> list[float]:
    """Round values that enclose the range."""
    if high - low <= max(abs(high) * 1e-9, 1e-300):
        margin = abs(high) / 10 or 1
        low, high = low - margin, high + margin
    magnitude = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = max(next(m * magnitude for m in (1, 2, 5, 10, 20) if (high - low) / (m * magnitude) <= 6), whole)
    return [number * step for number in range(math.floor(low / step), math.ceil(high / step) + 1)]
